//! Connects to Agones's allocator, and checks its health.

use anyhow::anyhow;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use roadstead_api::member::Error;
use roadstead_platform::transport::{self, pki::Credentials};
use tokio::time::Interval;
use tonic::Code;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

/// These come from a Secret in the layout of Agones's own multi-cluster allocation.
#[derive(Clone, PartialEq)]
pub struct AllocatorCredentials {
    credentials: Credentials,
    ca: String,
    server_name: Option<String>,
}

impl AllocatorCredentials {
    /// `value` looks up a key of the Secret.
    pub fn read(
        value: &dyn Fn(&str) -> Option<Vec<u8>>,
        server_name: Option<String>,
    ) -> anyhow::Result<Self> {
        let text = |key: &str| {
            let text = value(key).and_then(|bytes| String::from_utf8(bytes).ok());
            text.ok_or_else(|| anyhow!("has no text under {key}"))
        };
        Ok(Self {
            credentials: Credentials {
                cert: text("tls.crt")?,
                key: text("tls.key")?,
            },
            ca: text("ca.crt")?,
            server_name,
        })
    }

    pub fn dial(&self, endpoint: &str) -> anyhow::Result<Channel> {
        let host = endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host);
        let name = (self.server_name.as_deref()).unwrap_or(host.trim_matches(['[', ']']));
        transport::connect(endpoint, name, &self.ca, Some(&self.credentials))
    }
}

/// Returns false if the allocator's replica is stopping. Older allocators have no health service,
/// and their saying so is as good a sign of life.
pub async fn check(channel: Channel) -> Result<bool, Error> {
    let mut client = HealthClient::new(channel);
    match client.check(HealthCheckRequest::default()).await {
        Ok(reply) => Ok(reply.into_inner().status() != ServingStatus::NotServing),
        Err(status) if status.code() == Code::Unimplemented => Ok(true),
        Err(status) => Err(status.into()),
    }
}

/// Turns health checks into pongs like an agent's. A replica that is stopping still finishes its
/// calls, so its first pong says that it serves, and then the stream ends as a stopping agent's
/// does.
pub fn pulse(channel: Channel, pings: Interval) -> BoxStream<'static, Result<bool, Error>> {
    let pongs = stream::unfold((channel, pings, true), |state| async move {
        let (channel, mut pings, first) = state;
        if !first {
            pings.tick().await;
        }
        match check(channel.clone()).await {
            Ok(false) if !first => None,
            pong => Some((pong.map(|_| true), (channel, pings, false))),
        }
    });
    pongs.boxed()
}

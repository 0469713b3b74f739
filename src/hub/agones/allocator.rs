//! The way to Agones's allocator: its credentials, and its pulse.

use std::sync::Arc;

use anyhow::anyhow;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::sync::watch;
use tokio::time::Interval;
use tonic::Code;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::api::member::Error;
use crate::cluster::watch_secret;
use crate::hub::way::Way;
use crate::transport::{self, pki::Credentials};

/// A Secret in the layout of Agones's own multi-cluster allocation.
#[derive(Clone, PartialEq)]
pub struct Access {
    credentials: Credentials,
    ca: String,
    server_name: Option<String>,
}

impl Access {
    /// `value` gives the Secret's keys.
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

/// What a MemberCluster says of its allocator.
#[derive(Clone, Default, PartialEq)]
pub struct Whereabouts {
    pub endpoints: Vec<String>,
    pub secret_name: String,
    pub server_name: Option<String>,
}

/// Keeps `ways` current. While the Secret is missing or incomplete, the last whole one is used.
pub async fn follow(
    secrets: Api<Secret>,
    mut declared: watch::Receiver<Whereabouts>,
    ways: watch::Sender<Vec<Way>>,
) {
    let mut access = None;
    loop {
        let now = declared.borrow_and_update().clone();
        let mut versions = watch_secret(&secrets, &now.secret_name);
        loop {
            if let Some(access) = &access {
                let way = |endpoint: &String| Way::Allocator {
                    endpoint: endpoint.clone(),
                    access: Arc::clone(access),
                };
                ways.send_replace(now.endpoints.iter().map(way).collect());
            }
            tokio::select! {
                Some(secret) = versions.next() => {
                    let data = secret.and_then(|it| it.data).unwrap_or_default();
                    let value = |key: &str| data.get(key).map(|it| it.0.clone());
                    let new = Access::read(&value, now.server_name.clone());
                    access = new.ok().map(Arc::new).or(access);
                }
                changed = declared.changed() => match changed {
                    Ok(()) => break,
                    Err(_) => return,
                },
            }
        }
    }
}

/// Whether the replica means to stay. Older allocators have no health service, and their saying so
/// is as good a sign of life.
pub async fn check(channel: Channel) -> Result<bool, Error> {
    let mut client = HealthClient::new(channel);
    match client.check(HealthCheckRequest::default()).await {
        Ok(reply) => Ok(reply.into_inner().status() != ServingStatus::NotServing),
        Err(status) if status.code() == Code::Unimplemented => Ok(true),
        Err(status) => Err(status.into()),
    }
}

/// Pongs as an agent's. A replica that is stopping still finishes its calls, so its first pong
/// says that it serves, and then the pulse ends as in an agent's farewell.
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

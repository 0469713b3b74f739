//! Connects to etcd's members over mutual TLS.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use parking_lot::Mutex;
use roadstead_api::status::describe;
use roadstead_platform::cluster::{secret_text, watch_secret};
use roadstead_platform::transport;
use roadstead_platform::transport::pki::{Credentials, Identity};
use roadstead_proto::etcd::kv_client::KvClient;
use roadstead_proto::etcd::maintenance_client::MaintenanceClient;
use roadstead_proto::etcd::{StatusRequest, StatusResponse, TxnRequest, TxnResponse};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_stream::wrappers::WatchStream;
use tonic::transport::Channel;

use super::args::Args;
use super::etcd::{Etcd, Unavailable};
use crate::members::dialer::Dialer;

/// A connection that is silent for this long is replaced, since its pod may have a new address.
const MAX_SILENCE: Duration = Duration::from_secs(3);
/// A page of the largest records fits into this.
const MAX_ANSWER_BYTES: usize = 64 << 20;

struct Access {
    ca: String,
    credentials: Credentials,
    /// Without this, each member's certificate must be for its host.
    server_name: Option<String>,
}

struct GrpcEtcd {
    address: String,
    access: Mutex<Result<Arc<Access>, Unavailable>>,
    channel: Mutex<Option<Channel>>,
}

/// Returns the members, and a future that keeps their credentials current for ever.
pub fn connect(
    args: &Args,
    secrets: &Api<Secret>,
    dialer: watch::Receiver<Dialer>,
) -> (Vec<Arc<dyn Etcd>>, impl Future<Output = ()> + use<>) {
    let members = Vec::from_iter(args.store.iter().map(|address| {
        Arc::new(GrpcEtcd {
            address: address.clone(),
            access: Mutex::new(Err(Unavailable("its credentials are not loaded".into()))),
            channel: Mutex::default(),
        })
    }));
    let mut versions = access(args, secrets, dialer);
    let endpoints = members.iter().map(|it| it.clone() as _).collect();
    let follow = async move {
        while let Some(version) = versions.next().await {
            let version = version.map(Arc::new);
            let version = version.map_err(|error| Unavailable(format!("{error:#}")));
            for member in &members {
                let mut access = member.access.lock();
                // The last good credentials outlast a Secret that is deleted or half written.
                if version.is_ok() || access.is_err() {
                    *access = version.clone();
                }
            }
        }
        std::future::pending().await
    };
    (endpoints, follow)
}

fn access(
    args: &Args,
    secrets: &Api<Secret>,
    dialer: watch::Receiver<Dialer>,
) -> BoxStream<'static, anyhow::Result<Access>> {
    let Some(name) = &args.store_secret else {
        let own = WatchStream::new(dialer).map(|dialer| {
            Ok(Access {
                ca: dialer.keyring.bundle(),
                credentials: dialer.credentials,
                server_name: Some(Identity::Store.server_name()),
            })
        });
        return own.boxed();
    };
    let read = |secret: Option<Secret>| {
        let secret = secret.context("there is no such Secret")?;
        anyhow::Ok(Access {
            ca: secret_text(&secret, "ca.crt")?.into(),
            credentials: Credentials::from_secret(&secret)?,
            server_name: None,
        })
    };
    let versions = watch_secret(secrets, name);
    (versions.map(move |secret| read(secret).context("--store-secret"))).boxed()
}

impl GrpcEtcd {
    fn channel(&self) -> Result<Channel, Unavailable> {
        let mut kept = self.channel.lock();
        if let Some(channel) = &*kept {
            return Ok(channel.clone());
        }
        let access = self.access.lock().clone()?;
        let host = transport::split_address(&self.address).map(|(host, _)| host);
        let name = access.server_name.clone().or(host).unwrap_or_default();
        let channel =
            transport::connect(&self.address, &name, &access.ca, Some(&access.credentials));
        let channel = channel.map_err(|error| Unavailable(format!("{error:#}")))?;
        Ok(kept.insert(channel).clone())
    }

    fn failed(&self, status: &tonic::Status) -> Unavailable {
        Unavailable(format!("{}: {}", self.address, describe(status)))
    }
}

#[tonic::async_trait]
impl Etcd for GrpcEtcd {
    async fn txn(&self, request: TxnRequest) -> Result<TxnResponse, Unavailable> {
        let mut client = KvClient::new(self.channel()?).max_decoding_message_size(MAX_ANSWER_BYTES);
        let answer = client.txn(request).await;
        Ok(answer.map_err(|it| self.failed(&it))?.into_inner())
    }

    async fn status(&self) -> Result<StatusResponse, Unavailable> {
        let mut client = MaintenanceClient::new(self.channel()?);
        let status = match timeout(MAX_SILENCE, client.status(StatusRequest {})).await {
            Ok(answer) => answer.map_err(|it| self.failed(&it)),
            Err(_) => Err(Unavailable(format!("{}: no answer", self.address))),
        };
        // Only a connection that fails is replaced, and so takes up new credentials.
        if status.is_err() {
            *self.channel.lock() = None;
        }
        Ok(status?.into_inner())
    }
}

//! The two ways to an agent, and the one to Agones's allocator.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::TryFutureExt;
use rand::seq::IndexedRandom;
use tokio::time::timeout;
use tonic::transport::Channel;

use super::agones::Access;
use super::trust::Dialer;
use super::tunnel;
use crate::cluster::{describe, kubeconfig};
use crate::transport::pki::Identity;

/// For TCP, TLS and the first pong, across an ocean.
pub const OPENING: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq)]
pub enum Way {
    /// `HOST:PORT`.
    Direct(String),
    /// Through the API server of this kubeconfig.
    Tunnel {
        kubeconfig: Arc<[u8]>,
        allow_unsafe: bool,
    },
    /// Agones's, at `HOST:PORT`.
    Allocator {
        endpoint: String,
        access: Arc<Access>,
    },
}

impl std::fmt::Display for Way {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Direct(endpoint) | Self::Allocator { endpoint, .. } => endpoint,
            Self::Tunnel { .. } => "the tunnel",
        })
    }
}

impl Way {
    /// Each replica finds the agent's pods itself, so it needs neither its leader nor its own API
    /// server. The client is a new one, since an old one's connections may be frozen.
    pub async fn dial(&self, dialer: &Dialer, agent: &Identity) -> anyhow::Result<Channel> {
        let file = match self {
            Self::Direct(endpoint) => return dialer.dial(endpoint, agent),
            Self::Allocator { endpoint, access } => return access.dial(endpoint),
            Self::Tunnel {
                kubeconfig: text,
                allow_unsafe,
            } => kubeconfig::parse(text, *allow_unsafe)?,
        };
        let api = kubeconfig::connect(file).await?;
        let listed = tunnel::agent_pods(&api).map_err(|error| anyhow!(describe(&error)));
        let pods = in_time(listed).await?;
        let pod = pods.choose(&mut rand::rng()).cloned();
        dialer.tunnel(api, pod.context("the agent has no ready pod")?, agent)
    }
}

pub async fn in_time<T>(step: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let outcome = timeout(OPENING, step).await;
    outcome.map_err(|_| anyhow!("no answer in {OPENING:?}"))?
}

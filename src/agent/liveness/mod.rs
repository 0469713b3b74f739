//! Whether a server is alive right now. Its stored state learns of a dead node only after most of
//! a minute, and of a frozen pod never.
//!
//! ```text
//! sidecar's acks ──► sidecars ◄──exchange──► the other replicas
//! kubelets' Leases ─► nodes       pods
//!                       └──► Liveness ──► the allocator, and `silent`
//! ```

pub mod exchange;
mod nodes;
mod sidecars;
pub mod silent;

pub use nodes::NodeLeases;
pub use sidecars::{Lease, SidecarLeases};

use super::pods::Pods;
use super::store::ServerKey;
use crate::resources::game_server::{GameServer, State};
use crate::resources::server_spec::Sdk;

/// Every replica keeps this, so that a new leader starts with it. Clones share their contents.
#[derive(Clone, Default)]
pub struct Liveness {
    pub sidecars: SidecarLeases,
    pub nodes: NodeLeases,
    pub pods: Pods,
}

impl Liveness {
    pub fn is_alive(&self, key: &ServerKey, server: &GameServer) -> bool {
        let was_heard = match server.spec.own.sdk() {
            Sdk::None => !self.nodes.is_overdue(&server.status().node_name),
            _ => self.sidecars.of(server).is_some_and(Lease::is_current),
        };
        // The pod's news takes a write to reach the server, and a request can come before that.
        was_heard
            && self.pods.get(key).is_none_or(|pod| {
                let lacks_helper = pod.helper_failure.is_some() && server.state() == State::Ready;
                pod.ending.is_none() && !lacks_helper
            })
    }
}

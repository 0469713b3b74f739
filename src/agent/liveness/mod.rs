//! Whether a server is alive right now. Its stored state learns of a dead node only after most of a
//! minute, and never learns of a frozen pod.
//!
//! ```text
//! sidecar's acks ──► sidecars ◄──exchange──► the other replicas
//! kubelets' Leases ─► nodes       pods
//!                       └──► Liveness ──► the allocator
//! ```

pub mod exchange;
mod nodes;
mod sidecars;

use roadstead_model::resources::game_server::{GameServer, State};
use roadstead_model::resources::server_spec::Sdk;

use self::nodes::NodeLeases;
pub use self::sidecars::{SidecarLease, SidecarLeases};
use crate::keys::ServerKey;
use crate::watched::pods::Pods;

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
            _ => self
                .sidecars
                .of(server)
                .is_some_and(SidecarLease::is_current),
        };
        // The pod is checked too, because a request can come before its failure is written to the
        // server.
        was_heard
            && self.pods.get(key).is_none_or(|pod| {
                let lacks_helper = pod.helper_failure.is_some() && server.state() == State::Ready;
                pod.ending.is_none() && !lacks_helper
            })
    }
}

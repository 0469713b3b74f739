//! Gives servers their host ports. What is in use follows from the servers, so a restart loses nothing.

use std::sync::atomic::{AtomicU16, Ordering};

use super::index::{PortRange, PortUse};
use super::pods::Cause;
use crate::resources::game_server::{GameServerStatus, Port, State};
use crate::resources::server_spec::ServerSpec;

pub struct PortRegistry {
    range: PortRange,
    previous: AtomicU16,
}

impl PortRegistry {
    pub fn new(range: PortRange) -> Self {
        Self {
            range,
            previous: AtomicU16::new(0),
        }
    }

    /// The status of a new server. The caller records it under the lock that guards `used`.
    pub fn first_status(
        &self,
        used: &PortUse,
        spec: &ServerSpec,
        nodes: u32,
    ) -> Result<GameServerStatus, Cause> {
        Ok(GameServerStatus {
            state: Some(State::Starting),
            ports: self.assign(used, spec, nodes)?,
            ..GameServerStatus::default()
        })
    }

    /// One port for each of the spec's, in its order. The caller records them under the same lock.
    pub fn assign(
        &self,
        used: &PortUse,
        spec: &ServerSpec,
        nodes: u32,
    ) -> Result<Vec<Port>, Cause> {
        let previous = self.previous.load(Ordering::Relaxed);
        // With no node at all, pending pods are what makes an autoscaler add one.
        let numbers = used
            .pick(spec.ports.len(), self.range, nodes.max(1), previous)
            .ok_or_else(|| {
                let PortRange { first, last } = self.range;
                Cause::new(
                    "NoFreePort",
                    format!("ports {first}-{last} are in use on all {nodes} nodes"),
                )
            })?;
        self.previous.store(
            numbers.last().copied().unwrap_or(previous),
            Ordering::Relaxed,
        );
        let named = spec.ports.iter().zip(numbers);
        Ok(named
            .map(|(spec, port)| Port {
                name: spec.name.clone(),
                port,
                ..Port::default()
            })
            .collect())
    }
}

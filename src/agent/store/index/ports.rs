//! Counts the use of host ports. A number can be used once on each node, and the scheduler finds a
//! node where it is free.

use std::collections::HashMap;

use roadstead_model::resources::game_server::{GameServer, GameServerStatus};

use crate::watched::nodes::{NODE_CORDONED, NODE_DELETED, NODE_NOT_READY};

/// How many servers use each number on the nodes that take pods.
#[derive(Debug, Default, PartialEq)]
pub struct PortUse(HashMap<u16, u32>);

impl PortUse {
    pub fn users(&self, port: u16) -> u32 {
        self.0.get(&port).copied().unwrap_or(0)
    }

    pub fn add(&mut self, server: &GameServer) {
        for port in counted(server.status()) {
            *self.0.entry(port).or_default() += 1;
        }
    }

    pub fn remove(&mut self, server: &GameServer) {
        for port in counted(server.status()) {
            match self.0.get_mut(&port) {
                Some(users) if *users > 1 => *users -= 1,
                _ => drop(self.0.remove(&port)),
            }
        }
    }
}

/// A node that takes no pods is not counted, so neither are its servers. Otherwise they would
/// keep their own replacements from getting a port.
fn counted(status: &GameServerStatus) -> Vec<u16> {
    match status.withheld.as_deref() {
        Some(NODE_CORDONED | NODE_NOT_READY | NODE_DELETED) => Vec::new(),
        _ => host_ports(status),
    }
}

/// The numbers that a server takes on its node, each once.
pub fn host_ports(status: &GameServerStatus) -> Vec<u16> {
    let of_game = status.ports.iter().filter(|it| !it.pod_only);
    let mut numbers: Vec<u16> = of_game.map(|it| it.port).collect();
    numbers.extend(&status.sidecar_ports);
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

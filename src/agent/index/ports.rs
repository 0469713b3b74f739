//! Host ports. A number can be in use once on each node; the scheduler finds a node where it is free.

use std::collections::HashMap;

use crate::resources::game_server::GameServer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl std::str::FromStr for PortRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('-').and_then(|(first, last)| {
            Some(Self {
                first: first.parse().ok()?,
                last: last.parse().ok()?,
            })
        });
        parsed
            .filter(|range| range.first > 0 && range.first <= range.last)
            .ok_or("expected FIRST-LAST, such as 7000-8000")
    }
}

/// How many servers that have not ended use each number.
#[derive(Debug, Default, PartialEq)]
pub struct PortUse(HashMap<u16, u32>);

impl PortUse {
    /// `count` distinct ports that each have a free node, or none at all.
    ///
    /// The least used come first, since the pod may fit on only some of the nodes. Among those the
    /// search starts after `previous`, so a port whose pod is still stopping comes round last.
    pub fn pick(
        &self,
        count: usize,
        range: PortRange,
        nodes: u32,
        previous: u16,
    ) -> Option<Vec<u16>> {
        let previous = previous.clamp(range.first - 1, range.last);
        let after = (previous..range.last).map(|port| port + 1);
        let users = |port: &u16| self.0.get(port).copied().unwrap_or(0);
        let mut free: Vec<u16> = after
            .chain(range.first..=previous)
            .filter(|port| users(port) < nodes)
            .collect();
        free.sort_by_cached_key(users);
        free.truncate(count);
        (free.len() == count).then_some(free)
    }

    pub(super) fn add(&mut self, server: &GameServer) {
        for port in &server.status().ports {
            *self.0.entry(port.port).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, server: &GameServer) {
        for port in &server.status().ports {
            match self.0.get_mut(&port.port) {
                Some(users) if *users > 1 => *users -= 1,
                _ => drop(self.0.remove(&port.port)),
            }
        }
    }
}

//! Gives a pending server other host ports, when its numbers may be all that keeps it from a node.
//!
//! The scheduler checks ports before room, so a clash can hide that the node is full. One try with
//! numbers that are free on those nodes settles that. After it the pod waits, and an autoscaler
//! can count on it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kube::api::{DeleteParams, Preconditions};
use moka::sync::Cache;

use super::room::renumber;
use super::{Servers, stored};
use crate::agent::driver::ask;
use crate::agent::index::host_ports;
use crate::agent::pods::{Clash, PodFacts, Pods};
use crate::agent::store::{ServerKey, Table};
use crate::resources::game_server::GameServer;
use crate::resources::server_spec::ServerSpec;

/// Longer than an autoscaler takes to add a node.
const QUIET: Duration = Duration::from_secs(600);
/// Other programs' ports are found only by running into them, one after the other.
const TRIES_AMONG_STRANGERS: u32 = 8;

/// For each server's uid, the changes of its ports since it was last left quiet.
pub struct Tries(Cache<String, u32>);

impl Default for Tries {
    fn default() -> Self {
        Self(Cache::builder().time_to_live(QUIET).build())
    }
}

/// What our own pods hold on the nodes where one of them has one of a server's numbers.
#[derive(Debug, Default)]
struct Neighbours {
    nodes: usize,
    /// The nodes that hold a Static port, which no other number frees.
    fixed: usize,
    /// For each number, how many of those nodes hold it.
    held: HashMap<u16, u16>,
}

impl Neighbours {
    fn of(pods: &Pods, numbers: &[u16], fixed: &[u16]) -> Self {
        let holding = |numbers: &[u16]| {
            let mut nodes = HashSet::new();
            pods.for_each(|pod| {
                if pod.scheduled.is_some() && pod.host_ports.iter().any(|it| numbers.contains(it)) {
                    nodes.insert(pod.node_name.clone());
                }
            });
            nodes
        };
        let (nodes, mut held) = (holding(numbers), HashMap::<u16, u16>::new());
        pods.for_each(|pod| {
            if nodes.contains(&pod.node_name) {
                for port in pod.host_ports.iter().collect::<HashSet<_>>() {
                    let count = held.entry(*port).or_default();
                    *count = count.saturating_add(1);
                }
            }
        });
        Self {
            nodes: nodes.len(),
            fixed: holding(fixed).len(),
            held,
        }
    }

    /// Something that we do not know of holds one of the numbers.
    fn has_strangers(&self, clash: &Clash) -> bool {
        clash.nodes > self.nodes
    }

    fn tries_allowed(&self, clash: &Clash, has_fixed_ports: bool) -> u32 {
        if self.fixed >= clash.nodes {
            0
        } else if self.has_strangers(clash) && !has_fixed_ports {
            TRIES_AMONG_STRANGERS
        } else {
            1
        }
    }

    /// A number that all those nodes hold is no cure.
    fn penalty(&self, port: u16) -> Option<u16> {
        let held = self.held.get(&port).copied().unwrap_or(0);
        (held == 0 || usize::from(held) < self.nodes).then_some(held)
    }
}

impl Servers<'_> {
    pub(super) async fn cure_clash(
        &self,
        server: &GameServer,
        spec: &ServerSpec,
        pod: &PodFacts,
        clash: &Clash,
    ) -> anyhow::Result<()> {
        let (term, key) = (self.term, ServerKey::of(server));
        let uid = server.metadata.uid.clone().unwrap_or_default();
        let fixed: Vec<u16> = spec.ports.iter().filter_map(|it| it.host_port).collect();
        let mut numbers = host_ports(server.status());
        // The cache may still show the pod from before the last change.
        if numbers.iter().any(|it| !pod.host_ports.contains(it)) {
            return Ok(());
        }
        let neighbours = Neighbours::of(&term.pods, &pod.host_ports, &fixed);
        numbers.retain(|number| !fixed.contains(number));
        let tries = self.tries.0.get(&uid).unwrap_or(0);
        if numbers.is_empty() || tries >= neighbours.tries_allowed(clash, !fixed.is_empty()) {
            return Ok(());
        }
        if neighbours.has_strangers(clash) {
            term.ports.shun(&numbers);
        }
        let nodes = term.node_count();
        let penalty = |port| {
            neighbours
                .penalty(port)
                .filter(|_| !numbers.contains(&port))
        };
        let pick = |table: &Table| (term.ports).assign(table.index().ports(), spec, nodes, penalty);
        if term.store.transact(|table| pick(table)).is_err() {
            return Ok(());
        }

        // The version guards against a pod that has found a node since.
        let unscheduled = DeleteParams::default().preconditions(Preconditions {
            uid: Some(pod.uid.clone()),
            resource_version: Some(clash.version.clone()),
        });
        match ask(self.pods(&key).delete(&key.name, &unscheduled)).await {
            Err(failure) if matches!(failure.code, Some(404 | 409)) => return Ok(()),
            outcome => drop(outcome?),
        }
        self.tries.0.insert(uid, tries + 1);
        tracing::info!(server = %key, ?numbers, "trying other host ports");
        let receipt = term.store.transact(|table| {
            let numbers = pick(table).ok()?;
            Some(table.change(&key, renumber(server, numbers)))
        });
        match receipt {
            Some(receipt) => stored(receipt.outcome().await),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clash_that_a_number_may_cure_is_tried() {
        for (clashing, nodes, fixed, has_fixed_ports, expected) in [
            (3, 3, 0, false, 1),
            (1, 0, 0, false, TRIES_AMONG_STRANGERS),
            (3, 3, 3, true, 0),
            (3, 3, 2, true, 1),
            (1, 0, 0, true, 1),
        ] {
            let clash = Clash {
                nodes: clashing,
                version: String::new(),
            };
            let neighbours = Neighbours {
                nodes,
                fixed,
                held: HashMap::new(),
            };
            assert_eq!(neighbours.tries_allowed(&clash, has_fixed_ports), expected);
        }
        let neighbours = Neighbours {
            nodes: 2,
            fixed: 0,
            held: HashMap::from([(1, 2), (2, 1)]),
        };
        let penalties = [1, 2, 3].map(|port| neighbours.penalty(port));
        assert_eq!(penalties, [None, Some(1), Some(0)]);
    }
}

//! Available servers, in the order in which they are given out.
//!
//! Servers with the same fleet and labels form a pool, so a selector is tested once for each pool.
//! A pool keeps its nodes sorted, so its best server is its first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use kube::ResourceExt;

use crate::agent::store::ServerKey;
use crate::resources::game_server::GameServer;

type Labels = BTreeMap<String, String>;

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Pool {
    namespace: String,
    fleet: String,
    labels: Labels,
}

/// The fullest node first, so that the others can empty and be removed.
type Rank = (Reverse<u32>, Reverse<u32>, Arc<str>);

#[derive(Debug, Default, PartialEq)]
pub struct ReadyServers {
    pools: BTreeMap<Arc<Pool>, BTreeSet<Rank>>,
    nodes: HashMap<Arc<str>, Node>,
}

#[derive(Debug, Default, PartialEq)]
struct Node {
    busy: u32,
    available: u32,
    servers: BTreeMap<Arc<Pool>, BTreeSet<String>>,
}

impl ReadyServers {
    pub fn best(
        &self,
        namespace: &str,
        fleet: Option<&str>,
        matches: impl Fn(&Labels) -> bool,
        usable: impl Fn(&str) -> bool,
    ) -> Option<&str> {
        let first = Pool {
            namespace: namespace.to_owned(),
            fleet: fleet.unwrap_or_default().to_owned(),
            labels: Labels::new(),
        };
        let best_of = |pool: &Pool, rank: &Rank| {
            let names = self.nodes.get(&rank.2)?.servers.get(pool)?;
            names.iter().find(|name| usable(name))
        };
        let (_, _, name) = (self.pools.range::<Pool, _>(&first..))
            .take_while(|(pool, _)| {
                pool.namespace == namespace && fleet.is_none_or(|fleet| pool.fleet == fleet)
            })
            .filter(|(pool, _)| matches(&pool.labels))
            .filter_map(|(pool, ranks)| {
                (ranks.iter()).find_map(|rank| Some((rank, pool, best_of(pool, rank)?)))
            })
            .min()?;
        Some(name)
    }

    pub fn load(&self, node: &str) -> (u32, u32) {
        self.nodes
            .get(node)
            .map_or((0, 0), |node| (node.busy, node.available))
    }

    pub fn add(&mut self, key: &ServerKey, server: &GameServer) {
        if server.is_available() {
            let pool = self.pool_of(key, server);
            self.update_node(server, |node| {
                node.available += 1;
                node.servers
                    .entry(pool)
                    .or_default()
                    .insert(key.name.clone());
            });
        } else if !server.state().is_idle() {
            self.update_node(server, |node| node.busy += 1);
        }
    }

    pub fn remove(&mut self, key: &ServerKey, server: &GameServer) {
        if server.is_available() {
            let pool = self.pool_of(key, server);
            self.update_node(server, |node| {
                node.available = node.available.saturating_sub(1);
                let emptied = node.servers.get_mut(&pool).is_some_and(|names| {
                    names.remove(&key.name);
                    names.is_empty()
                });
                if emptied {
                    node.servers.remove(&pool);
                }
            });
        } else if !server.state().is_idle() {
            self.update_node(server, |node| node.busy = node.busy.saturating_sub(1));
        }
    }

    fn pool_of(&self, key: &ServerKey, server: &GameServer) -> Arc<Pool> {
        let pool = Pool {
            namespace: key.namespace.clone(),
            fleet: server.fleet().unwrap_or_default().to_owned(),
            labels: server.labels().clone(),
        };
        match self.pools.get_key_value(&pool) {
            Some((shared, _)) => shared.clone(),
            None => Arc::new(pool),
        }
    }

    /// Changes a node, and moves it to its new place in each of its pools.
    fn update_node(&mut self, server: &GameServer, change: impl FnOnce(&mut Node)) {
        let name = server.status().node_name.as_str();
        let (name, mut node) = self
            .nodes
            .remove_entry(name)
            .unwrap_or_else(|| (name.into(), Node::default()));
        let rank = |node: &Node| (Reverse(node.busy), Reverse(node.available), name.clone());
        for pool in node.servers.keys() {
            let emptied = self.pools.get_mut(pool).is_some_and(|ranks| {
                ranks.remove(&rank(&node));
                ranks.is_empty()
            });
            if emptied {
                self.pools.remove(pool);
            }
        }
        change(&mut node);
        for pool in node.servers.keys() {
            self.pools
                .entry(pool.clone())
                .or_default()
                .insert(rank(&node));
        }
        if node.busy + node.available > 0 {
            self.nodes.insert(name, node);
        }
    }
}

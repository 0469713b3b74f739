//! Available servers, in the orders in which they are given out.
//!
//! Servers with the same fleet, revision and labels form a pool, so a selector is tested once for each pool.
//! A pool keeps its nodes sorted for each scheduling, so its best server is its first.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use kube::ResourceExt;
use roadstead_model::allocation::Scheduling;
use roadstead_model::resources::game_server::GameServer;

use crate::keys::ServerKey;

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pool {
    namespace: String,
    pub fleet: String,
    pub revision: String,
    pub labels: BTreeMap<String, String>,
}

/// A node's rank under one scheduling strategy. The lowest is taken first.
pub type NodeRank = [i64; 3];

/// One order of the nodes for each scheduling strategy.
type Orders = [BTreeSet<(NodeRank, Arc<str>)>; Scheduling::ALL.len()];

#[derive(Debug, Default, PartialEq)]
pub struct ReadyServers {
    pools: BTreeMap<Arc<Pool>, Orders>,
    nodes: HashMap<Arc<str>, NodeServers>,
}

#[derive(Debug, Default, PartialEq)]
struct NodeServers {
    busy: u32,
    available: u32,
    /// Counts the node's servers by the creation time that they record for it. These differ after
    /// an upgrade.
    created: BTreeMap<i64, u32>,
    servers: BTreeMap<Arc<Pool>, BTreeSet<ServerKey>>,
}

impl NodeServers {
    fn rank(&self, scheduling: Scheduling) -> NodeRank {
        let (busy, available) = (i64::from(self.busy), i64::from(self.available));
        let created = self.created.last_key_value().map_or(0, |(time, _)| *time);
        match scheduling {
            Scheduling::Packed => [-busy, -available, 0],
            Scheduling::Distributed => [busy, -available, 0],
            Scheduling::NewestNode => [-created, -busy, -available],
        }
    }
}

impl ReadyServers {
    pub fn pools(&self, namespace: &str, fleet: Option<&str>) -> impl Iterator<Item = &Pool> {
        let first = Pool {
            namespace: namespace.to_owned(),
            fleet: fleet.unwrap_or_default().to_owned(),
            ..Pool::default()
        };
        (self.pools.range::<Pool, _>(first..))
            .map(|(pool, _)| &**pool)
            .take_while(move |pool| {
                pool.namespace == namespace && fleet.is_none_or(|fleet| pool.fleet == fleet)
            })
    }

    /// Lists the pool's servers by the node's rank, then the node's name, then the server's name.
    pub fn in_order<'a>(
        &'a self,
        pool: &'a Pool,
        scheduling: Scheduling,
    ) -> impl Iterator<Item = &'a ServerKey> {
        (self.pools.get(pool).into_iter())
            .flat_map(move |orders| &orders[scheduling as usize])
            .filter_map(move |(_, node)| self.nodes.get(node)?.servers.get(pool))
            .flatten()
    }

    pub fn rank(&self, node: &str, scheduling: Scheduling) -> NodeRank {
        (self.nodes.get(node)).map_or([0; 3], |node| node.rank(scheduling))
    }

    pub fn add(&mut self, key: &ServerKey, server: &GameServer) {
        let pool = server.is_available().then(|| self.pool_of(key, server));
        if pool.is_none() && server.state().is_idle() {
            return;
        }
        self.update_node(server, |node| {
            *node.created.entry(node_created(server)).or_default() += 1;
            let Some(pool) = pool else {
                node.busy += 1;
                return;
            };
            node.available += 1;
            node.servers.entry(pool).or_default().insert(key.clone());
        });
    }

    pub fn remove(&mut self, key: &ServerKey, server: &GameServer) {
        let pool = server.is_available().then(|| self.pool_of(key, server));
        if pool.is_none() && server.state().is_idle() {
            return;
        }
        self.update_node(server, |node| {
            node.created.retain(|time, servers| {
                *servers -= u32::from(*time == node_created(server));
                *servers > 0
            });
            let Some(pool) = pool else {
                node.busy = node.busy.saturating_sub(1);
                return;
            };
            node.available = node.available.saturating_sub(1);
            let emptied = node.servers.get_mut(&pool).is_some_and(|keys| {
                keys.remove(key);
                keys.is_empty()
            });
            if emptied {
                node.servers.remove(&pool);
            }
        });
    }

    fn pool_of(&self, key: &ServerKey, server: &GameServer) -> Arc<Pool> {
        let pool = Pool {
            namespace: key.namespace.clone(),
            fleet: server.fleet().unwrap_or_default().to_owned(),
            revision: server.spec.revision.clone().unwrap_or_default(),
            labels: server.labels().clone(),
        };
        match self.pools.get_key_value(&pool) {
            Some((shared, _)) => shared.clone(),
            None => Arc::new(pool),
        }
    }

    /// Changes a node, and moves it to its new rank in each of its pools.
    fn update_node(&mut self, server: &GameServer, change: impl FnOnce(&mut NodeServers)) {
        let name = server.status().node_name.as_str();
        let (name, mut node) = self
            .nodes
            .remove_entry(name)
            .unwrap_or_else(|| (name.into(), NodeServers::default()));
        for pool in node.servers.keys() {
            let emptied = self.pools.get_mut(pool).is_some_and(|orders| {
                for scheduling in Scheduling::ALL {
                    orders[scheduling as usize].remove(&(node.rank(scheduling), name.clone()));
                }
                orders.iter().all(BTreeSet::is_empty)
            });
            if emptied {
                self.pools.remove(pool);
            }
        }
        change(&mut node);
        for pool in node.servers.keys() {
            let orders = self.pools.entry(pool.clone()).or_default();
            for scheduling in Scheduling::ALL {
                orders[scheduling as usize].insert((node.rank(scheduling), name.clone()));
            }
        }
        if node.busy + node.available > 0 {
            self.nodes.insert(name, node);
        }
    }
}

fn node_created(server: &GameServer) -> i64 {
    (server.status().node_created).map_or(0, |time| time.as_second())
}

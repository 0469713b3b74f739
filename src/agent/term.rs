//! One spell as leader. What it decides on was listed afresh when it began.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::Api;
use kube::runtime::watcher::Config;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::allocator::{self, claims};
use super::fleets::{self, Demand, KnownFleet, Ledger, Revision};
use super::index::{FleetKey, fleet_of};
use super::key::ObjectKey;
use super::liveness::silent;
use super::mirror::Mirror;
use super::nodes::NodeFacts;
pub use super::replica::Replica;
use super::reservations::{self, Rooms};
use super::servers;
use super::store::{Edit, Observer, ServerKey};
use crate::cluster::WorkQueue;
use crate::resources::fleet::Fleet;
use crate::resources::game_server::{FLEET_LABEL, GameServer};

pub struct Term {
    replica: Replica,
    pub epoch: u64,
    pub began: Timestamp,
    pub queues: Queues,
    fleets: Mirror<KnownFleet>,
    pub revisions: Mirror<Revision>,
    pub nodes: Mirror<NodeFacts>,
    /// Taken under the store's lock, never before it.
    pub ledger: Mutex<Ledger>,
    pub demand: Demand,
    pub rooms: Rooms,
    pub memory: allocator::Memory,
}

pub struct Queues {
    pub servers: WorkQueue<ServerKey>,
    pub fleets: WorkQueue<FleetKey>,
    pub statuses: WorkQueue<FleetKey>,
}

impl std::ops::Deref for Term {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replica
    }
}

impl Term {
    pub fn new(replica: Replica, epoch: u64) -> Arc<Self> {
        let fleets = WorkQueue::new();
        Arc::new(Self {
            demand: Demand::new(fleets.clone()),
            memory: allocator::Memory::new(replica.pins.clone()),
            replica,
            epoch,
            began: Timestamp::now(),
            queues: Queues {
                servers: WorkQueue::new(),
                fleets,
                statuses: WorkQueue::new(),
            },
            fleets: Mirror::default(),
            revisions: Mirror::default(),
            nodes: Mirror::default(),
            ledger: Mutex::default(),
            rooms: Rooms::default(),
        })
    }

    pub fn is_current(&self) -> bool {
        self.election.holds(self.epoch)
    }

    /// A fleet that is being deleted counts as gone.
    pub fn fleet(&self, key: &FleetKey) -> Option<Arc<KnownFleet>> {
        self.fleets
            .get(key)
            .filter(|known| !known.is_being_deleted())
    }

    /// The fleets whose new servers would have labels that pass the test, by name.
    pub fn fleets_matching(
        &self,
        namespace: &str,
        matches: impl Fn(&BTreeMap<String, String>) -> bool,
    ) -> Vec<FleetKey> {
        let mut keys = self.fleets.keys_where(|key, known| {
            key.namespace == namespace && !known.is_being_deleted() && matches(known.labels())
        });
        keys.sort_unstable();
        keys
    }

    pub fn node_count(&self) -> u32 {
        u32::try_from(self.nodes.count(|node| node.takes_pods)).unwrap_or(u32::MAX)
    }

    /// Leads until dropped. `begun` is called when requests can be answered.
    pub async fn run(self: &Arc<Self>, begun: impl FnOnce()) {
        let _detach = Detach(self);
        self.pods.report_to(Some(self.queues.servers.clone()));
        let (listed, servers_listed) = oneshot::channel();
        let follow_servers = self.store.follow(|table| {
            for key in table.keys() {
                if let Some(server) = table.projected(key) {
                    self.ledger.lock().inherit(key, server);
                    self.metrics.servers.projected(None, Some(server));
                }
            }
            table.set_observer(Some(self.clone()));
            self.memory.undo_unanswered(table);
            table
                .keys()
                .for_each(|key| self.queues.servers.add(key.clone()));
            table
                .index()
                .fleets()
                .for_each(|(key, _)| self.queues.fleets.add(key.clone()));
            let _ = listed.send(());
        });
        let control = async {
            let _ = servers_listed.await;
            self.fleets.listed().await;
            begun();
            let controllers = async {
                tokio::join!(
                    self.revisions.listed(),
                    self.nodes.listed(),
                    self.pods.listed()
                );
                tokio::join!(
                    fleets::run(self),
                    servers::run(self),
                    reservations::run(self)
                );
            };
            tokio::join!(
                controllers,
                allocator::expire_holds(self),
                silent::replace(&self.store, &self.liveness.sidecars),
            );
        };
        tokio::join!(follow_servers, self.follow_the_rest(), control);
    }

    async fn follow_the_rest(&self) {
        let (client, queue) = (&self.client, &self.queues.fleets);
        let fleets = self.fleets.follow(
            Api::<Fleet>::all(client.clone()),
            Config::default(),
            KnownFleet::from,
            |key, _| {
                queue.add(key.clone());
            },
        );
        let revisions = self.revisions.follow(
            Api::<ControllerRevision>::all(client.clone()),
            Config::default().labels(FLEET_LABEL),
            Revision::from,
            |key, revision| queue.add(FleetKey::new(&key.namespace, &revision.fleet)),
        );
        tokio::join!(fleets, revisions, super::nodes::follow(self));
    }
}

impl Observer for Term {
    fn projected(&self, key: &ObjectKey, before: Option<&GameServer>, after: Option<&GameServer>) {
        self.queues.servers.add(key.clone());
        self.metrics.servers.projected(before, after);
        let started = self.ledger.lock().observe(key, before, after);
        if let Some((server, took)) = after.zip(started) {
            self.metrics.servers.started(server, took);
        }
        if let Some(fleet) = before.and_then(fleet_of) {
            self.queues.fleets.add(fleet);
        }
        if let Some((server, fleet)) = after.and_then(|it| Some((it, fleet_of(it)?))) {
            // New claims come last, and a shared server may have many earlier ones.
            if let Some(claim) = server.live_claims().last() {
                self.demand.served(&fleet, &claim.request_id);
            }
            self.queues.fleets.add(fleet);
        }
    }

    fn stored(&self, before: Option<&GameServer>, after: &GameServer) -> Option<Edit> {
        self.metrics.servers.stored(before, after);
        let late = claims::late_attempts(before, after, self.epoch);
        if late.is_empty() {
            return self.ledger.lock().retire_if_outdated(before?, after);
        }
        tracing::info!(server = %ServerKey::of(after), "undoing a former leader's late write");
        Some(self.memory.undo(after, late))
    }
}

struct Detach<'a>(&'a Term);

impl Drop for Detach<'_> {
    fn drop(&mut self) {
        self.0.pods.report_to(None);
        self.0.store.transact(|table| table.set_observer(None));
        self.0.metrics.servers.clear();
    }
}

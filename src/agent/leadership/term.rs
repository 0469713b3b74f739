//! Builds and starts everything that runs during one term, which is one spell as leader.
//!
//! A term lists fleets and nodes afresh, and begins only when the store has every write that an
//! earlier leader answered for.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::Api;
use kube::runtime::watcher::Config;
use parking_lot::Mutex;
use roadstead_model::resources::game_server::FLEET_LABEL;
use roadstead_platform::cluster::{SharedCache, WorkQueue};

use super::observer::LeaderObserver;
use super::replica::Replica;
use crate::allocator::{AllocatorState, LeaderAllocator};
use crate::controllers::disruption_budgets::BudgetController;
use crate::controllers::fleets::{FleetController, FleetTracker, Webhooks};
use crate::controllers::ingress::IngressController;
use crate::controllers::match_limits::LimitController;
use crate::controllers::reservations::{ReservationController, ReservationState};
use crate::controllers::servers::{KeptPods, RecentActions, ServerController};
use crate::controllers::{drain, silent_sidecars};
use crate::demand::Demand;
use crate::game_namespaces::GameNamespaces;
use crate::keys::{FleetKey, ServerKey};
use crate::store::Table;
use crate::watched::fleets::Fleets;
use crate::watched::fleets::revision::Revision;
use crate::watched::nodes::Nodes;

pub struct Term<'a> {
    replica: &'a Replica,
    /// When this replica won the election, on the wall clock that pods' times are compared with.
    elected_at: Timestamp,
    server_queue: WorkQueue<ServerKey>,
    limit_queue: WorkQueue<ServerKey>,
    fleet_queue: WorkQueue<FleetKey>,
    fleets: Arc<Fleets>,
    revisions: SharedCache<Revision>,
    nodes: Nodes,
    kept_pods: KeptPods,
    tracker: Arc<Mutex<FleetTracker>>,
    demand: Arc<Demand>,
    allocator: Arc<LeaderAllocator>,
}

impl<'a> Term<'a> {
    pub fn new(replica: &'a Replica, epoch: u64) -> Self {
        let (fleet_queue, fleets) = (WorkQueue::new(), Arc::new(Fleets::default()));
        let demand = Arc::new(Demand::new(fleet_queue.clone()));
        let election = replica.election.clone();
        let allocator = Arc::new(LeaderAllocator {
            store: replica.store.clone(),
            liveness: replica.liveness.clone(),
            fleets: fleets.clone(),
            demand: demand.clone(),
            metrics: replica.metrics.clone(),
            membership: replica.membership.clone(),
            state: Arc::new(AllocatorState::new(replica.pending_claims.clone())),
            epoch,
            leads: Arc::new(move || election.is_leader(epoch)),
        });
        Self {
            replica,
            elected_at: Timestamp::now(),
            server_queue: WorkQueue::new(),
            limit_queue: WorkQueue::new(),
            fleet_queue,
            fleets,
            revisions: SharedCache::default(),
            nodes: Nodes::default(),
            kept_pods: KeptPods::default(),
            tracker: Arc::default(),
            demand,
            allocator,
        }
    }

    pub fn allocator(&self) -> Arc<LeaderAllocator> {
        self.allocator.clone()
    }

    /// Leads until dropped. `begun` is called when requests can be answered.
    pub async fn run(&self, begun: impl FnOnce()) {
        let Replica {
            store,
            liveness,
            election,
            ..
        } = self.replica;
        let _detach = Detach(self.replica);
        liveness.pods.report_to(Some(self.server_queue.clone()));
        let control = async {
            let (epoch, own) = (self.allocator.epoch, store.clone());
            store.catch_up(election.inherited(epoch)).await;
            // Only now does the newest version cover the earlier terms too.
            election.hand_over(epoch, move || own.transact(|table| table.newest_version()));
            store.transact(|table| self.take_over(table));
            // Requests need only the servers and the fleets, so they do not wait for the rest.
            self.fleets.listed().await;
            begun();
            tokio::join!(
                self.run_controllers(),
                self.allocator.expire_holds(),
                silent_sidecars::replace(store, &liveness.sidecars)
            );
        };
        tokio::join!(self.run_watches(), control);
    }

    /// Takes over the servers, under the store's lock. The observer is attached
    /// after they are counted and before any is changed, so that it sees each change exactly once.
    fn take_over(&self, table: &mut Table) {
        let metrics = &self.replica.metrics.servers;
        for key in table.keys() {
            if let Some(server) = table.projected(key) {
                self.tracker.lock().inherit(key, server);
                metrics.projected(None, Some(server));
            }
        }
        table.set_observer(Some(Arc::new(LeaderObserver {
            epoch: self.allocator.epoch,
            server_queue: self.server_queue.clone(),
            limit_queue: self.limit_queue.clone(),
            fleet_queue: self.fleet_queue.clone(),
            tracker: self.tracker.clone(),
            demand: self.demand.clone(),
            allocator_state: self.allocator.state.clone(),
            metrics: metrics.clone(),
        })));
        self.allocator.state.undo_unanswered(table);
        for key in table.keys() {
            self.server_queue.add(key.clone());
            self.limit_queue.add(key.clone());
        }
        for (key, _) in table.index().fleets() {
            self.fleet_queue.add(key.clone());
        }
    }

    async fn run_watches(&self) {
        let (client, queue) = (&self.replica.client, &self.fleet_queue);
        let fleets = self.fleets.follow(client.clone(), |key| {
            queue.add(key.clone());
            if self.fleets.get(key).is_none() {
                for server in self.kept_pods.of_fleet(key) {
                    self.server_queue.add(server);
                }
            }
        });
        let revisions = self.revisions.follow(
            Api::<ControllerRevision>::all(client.clone()),
            Config::default().labels(FLEET_LABEL),
            Revision::from,
            |key, revision| queue.add(FleetKey::new(&key.namespace, &revision.fleet)),
        );
        // The first list of nodes need not wake anything, because a term begins by queueing every
        // server.
        let wake_servers = |node: &str| {
            for key in self.replica.liveness.pods.on_node(node) {
                self.server_queue.add(key);
            }
        };
        let nodes = self
            .nodes
            .follow(client.clone(), &self.replica.rules.nodes, wake_servers);
        tokio::join!(fleets, revisions, nodes);
    }

    /// Waits for the remaining lists, since a controller would take what it has not seen for gone.
    async fn run_controllers(&self) {
        let Replica {
            client,
            store,
            ports,
            sidecar,
            ..
        } = self.replica;
        let (pods, nodes, revisions) = (&self.replica.liveness.pods, &self.nodes, &self.revisions);
        tokio::join!(revisions.listed(), nodes.listed(), pods.listed());

        let namespaces = GameNamespaces::new(client.clone(), &self.replica.namespace);
        let fleets = FleetController {
            namespaces: &namespaces,
            client,
            store,
            fleets: &self.fleets,
            revisions,
            nodes,
            ports,
            demand: &self.demand,
            webhook_args: &self.replica.webhook_args,
            webhooks: Webhooks::default(),
            tracker: &self.tracker,
            metrics: &self.replica.metrics.servers,
            queue: &self.fleet_queue,
            status_queue: WorkQueue::new(),
        };
        let budgets = BudgetController::new(client, store);
        let ingress = IngressController::new(client, store, revisions);
        let reservations = ReservationController {
            client,
            pods,
            nodes,
            fleets: &self.fleets,
            sidecar,
            priority: &self.replica.priority,
            server_queue: &self.server_queue,
            state: ReservationState::default(),
        };
        let servers = ServerController {
            namespaces: &namespaces,
            priority: &self.replica.priority,
            client,
            store,
            pods,
            nodes,
            fleets: &self.fleets,
            revisions,
            ports,
            endings: &self.replica.endings,
            kept_pods: &self.kept_pods,
            rules: &self.replica.rules,
            sidecar,
            membership: &self.replica.membership,
            budgets: &budgets,
            ingress: &ingress,
            reservations: &reservations,
            queue: &self.server_queue,
            elected_at: self.elected_at,
            recent: RecentActions::default(),
        };
        let limits = LimitController {
            store,
            revisions,
            sidecars: &self.replica.liveness.sidecars,
            pending_claims: &self.replica.pending_claims,
            pollers: &self.allocator.state.pollers,
            queue: &self.limit_queue,
        };
        tokio::join!(
            limits.run(),
            drain::run(store, &self.fleets, &self.replica.membership),
            fleets.run(),
            budgets.run(),
            ingress.run(),
            servers.run(),
            reservations.run()
        );
    }
}

/// Disconnects a term from what outlives it, however the term ends.
struct Detach<'a>(&'a Replica);

impl Drop for Detach<'_> {
    fn drop(&mut self) {
        self.0.liveness.pods.report_to(None);
        self.0.store.transact(|table| table.set_observer(None));
        self.0.metrics.servers.clear();
    }
}

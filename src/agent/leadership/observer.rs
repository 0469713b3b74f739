//! Passes each change in the store on to the parts of the leader that follow servers.

use std::sync::Arc;

use parking_lot::Mutex;
use roadstead_model::claims::{self, Edit};
use roadstead_model::resources::game_server::GameServer;
use roadstead_platform::cluster::{ObjectKey, WorkQueue};

use crate::allocator::AllocatorState;
use crate::controllers::fleets::FleetTracker;
use crate::controllers::match_limits;
use crate::demand::Demand;
use crate::keys::{FleetKey, ServerKey, fleet_of};
use crate::metrics::ServerMetrics;
use crate::store::Observer;

/// Both of its calls run under the store's lock.
pub struct LeaderObserver {
    pub epoch: u64,
    pub server_queue: WorkQueue<ServerKey>,
    pub limit_queue: WorkQueue<ServerKey>,
    pub fleet_queue: WorkQueue<FleetKey>,
    pub tracker: Arc<Mutex<FleetTracker>>,
    pub demand: Arc<Demand>,
    pub allocator_state: Arc<AllocatorState>,
    pub metrics: ServerMetrics,
}

impl Observer for LeaderObserver {
    fn projected(&self, key: &ObjectKey, before: Option<&GameServer>, after: Option<&GameServer>) {
        self.server_queue.add(key.clone());
        if after.is_some_and(match_limits::applies_to) {
            self.limit_queue.add(key.clone());
        }
        self.metrics.projected(before, after);
        let started = self.tracker.lock().observe(key, before, after);
        if let Some((server, took)) = after.zip(started) {
            self.metrics.started(server, took);
        }
        if let Some(fleet) = before.and_then(fleet_of) {
            self.fleet_queue.add(fleet);
        }
        if let Some((server, fleet)) = after.and_then(|it| Some((it, fleet_of(it)?))) {
            // Only the last claim can be new, and a shared server may have many earlier ones.
            if let Some(claim) = server.live_claims().last() {
                self.demand.served(&fleet, &claim.request_id);
            }
            self.fleet_queue.add(fleet);
        }
    }

    fn stored(&self, before: Option<&GameServer>, after: &GameServer) -> Option<Edit> {
        self.metrics.stored(before, after);
        let late = claims::late_attempts(before, after, self.epoch);
        if late.is_empty() {
            return self.tracker.lock().retire_if_outdated(before?, after);
        }
        tracing::info!(server = %ServerKey::of(after), "undoing a former leader's late write");
        Some(self.allocator_state.undo(after, late))
    }
}

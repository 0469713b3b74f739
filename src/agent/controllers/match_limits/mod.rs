//! Holds each match to the limits in its server's `spec.match`, and ends a load that nobody waits for.

mod clocks;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use roadstead_model::allocation::Key;
use roadstead_model::claims::{self, lapsing};
use roadstead_model::resources::game_server::{GameServer, State};
use roadstead_model::resources::server_spec::{Sdk, ServerSpec};
use roadstead_platform::cluster::{ObjectKey, SharedCache, WorkQueue, run_controller};
use tokio::time::Instant;

use self::clocks::{Observation, enforce};
use super::edit::{if_same_server, ignore_if_obsolete};
use crate::allocator::{PendingClaims, Pollers};
use crate::keys::ServerKey;
use crate::liveness::SidecarLeases;
use crate::store::Store;
use crate::watched::fleets::revision::Revision;

const WORKERS: usize = 16;
/// Kubernetes has this default for `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// A server is looked at this often while its sidecar or a caller is waited for.
const RECHECK: Duration = Duration::from_millis(500);
/// The wall clock can jump.
const MAX_SLEEP: Duration = Duration::from_secs(60);
/// A change that has waited longer for the API server is decided again, or the wait would come out
/// of the game's grace period.
const MAX_DELAY: Duration = Duration::from_secs(2);

pub struct LimitController<'a> {
    pub store: &'a Store,
    pub revisions: &'a SharedCache<Revision>,
    pub sidecars: &'a SidecarLeases,
    pub pending_claims: &'a PendingClaims,
    pub pollers: &'a Pollers,
    pub queue: &'a WorkQueue<ServerKey>,
}

/// Whether a change to the server concerns this controller.
pub fn applies_to(server: &GameServer) -> bool {
    let has_limits = server.spec.own.match_limits.is_some() || server.current_match().is_some();
    has_limits && server.state() == State::Allocated
}

impl LimitController<'_> {
    /// Runs until dropped.
    pub async fn run(&self) {
        run_controller(self.queue, WORKERS, |key| self.reconcile(key)).await;
    }

    async fn reconcile(&self, key: ServerKey) -> anyhow::Result<()> {
        let (server, stored) = (self.store)
            .transact(|table| (table.projected(&key).cloned(), table.stored(&key).cloned()));
        let Some(server) = server.filter(|it| applies_to(it)) else {
            return Ok(());
        };
        let (observed, now) = (Instant::now(), Timestamp::now());
        // While writes fail, a game's word of its players may be among them.
        let heard = (self.sidecars.steadily_heard(&server)).filter(|_| self.store.is_writable());
        let observation = Observation {
            now,
            heard: heard.map(|heard| now - observed.saturating_duration_since(heard)),
            grace: self.grace(&key, &server),
        };
        if lapsing::attempts(&server).next().is_some() {
            self.queue.add_after(key.clone(), RECHECK);
        }
        // A sender begins to ask only once its claim is stored.
        let lapsing = stored.iter().flat_map(|it| lapsing::attempts(it));
        let mut lapsed = Vec::from_iter(lapsing.map(str::to_owned));
        lapsed.retain(|id| self.pollers.is_silent(id));
        let apply = move |server: &mut GameServer| {
            claims::revoke(server, |it| it.lapses && lapsed.contains(&it.id));
            enforce(server, observation)
        };
        let mut updated = GameServer::clone(&server);
        if let Some(next) = apply(&mut updated) {
            let left = now.duration_until(next).try_into().unwrap_or(RECHECK);
            self.queue.add_after(key.clone(), left.min(MAX_SLEEP));
        }
        if updated == *server {
            return Ok(());
        }
        let edit = move |it: &mut GameServer| {
            if observed.elapsed() < MAX_DELAY {
                apply(it);
            }
        };
        // The edit may end the match and yet be dropped, so its ids must stay here meanwhile.
        let keys = server.live_claims().iter().map(|claim| Key {
            namespace: key.namespace.clone(),
            request_id: claim.request_id.clone(),
        });
        let edit = self
            .pending_claims
            .track(Arc::new(if_same_server(&server, edit)), &key, keys);
        let receipt = self.store.transact(|table| table.change(&key, edit));
        ignore_if_obsolete(receipt.outcome().await)
    }

    fn grace(&self, key: &ServerKey, server: &GameServer) -> SignedDuration {
        let of = |spec: &ServerSpec| spec.pod_field("terminationGracePeriodSeconds")?.as_i64();
        let seconds = match &server.spec.revision {
            // Only SIGTERM can warn this game, and the pod's grace period follows that.
            _ if server.spec.own.sdk() == Sdk::None => Some(0),
            Some(name) => (self.revisions.get(&ObjectKey::new(&key.namespace, name)))
                .and_then(|it| of(&it.template.spec)),
            None => of(&server.spec.own),
        };
        let seconds = seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
        SignedDuration::from_secs(seconds.clamp(0, i32::MAX.into()))
    }
}

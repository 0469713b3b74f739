//! What the leader's allocator knows that no server records.

use std::hash::Hash;
use std::time::Duration;

use moka::sync::Cache;
use roadstead_api::queue::{DeadlineQueue, QueueLimits};
use roadstead_model::allocation::Key;
use roadstead_model::claims::{self, Edit};
use roadstead_model::resources::game_server::{Claim, ClaimAttempt, GameServer};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::pending_claims::PendingClaims;
use super::pollers::Pollers;
use crate::keys::ServerKey;
use crate::store::{MAX_FOR_CALLERS, Table};

/// A hub that sees no call succeed for half of a request's time, or 3 s, takes the member for
/// stalled. The wait must be well short of that.
const QUEUE: QueueLimits = QueueLimits {
    permits: MAX_FOR_CALLERS,
    wait_divisor: 4,
    longest_wait: Duration::from_millis(2500),
};

/// A server whose write was refused, or whose seats were not confirmed, is the last choice for this
/// long.
const DENIAL_MEMORY: Duration = Duration::from_secs(30);

/// The hub repeats a revocation until its attempt has expired, so forgetting one is safe.
/// Remembering it only saves a server from being wasted.
const REVOCATION_MEMORY: Duration = Duration::from_secs(120);

const MAX_REMEMBERED: u64 = 100_000;

pub struct AllocatorState {
    /// These attempts were revoked, and may yet arrive after their revocation.
    pub(super) revoked: Cache<String, ()>,
    /// The servers that are chosen last for now.
    pub(super) denied: Cache<ServerKey, ()>,
    pub(super) pending_claims: PendingClaims,
    pub pollers: Pollers,
    pub(super) hold_made: Notify,
    pub(super) queue: DeadlineQueue,
    /// When this replica won the election, on the monotonic clock.
    pub(super) elected_at: Instant,
}

impl AllocatorState {
    /// `pending_claims` must live as long as the store, because queued changes outlive a term.
    pub fn new(pending_claims: PendingClaims) -> Self {
        fn cache<K: Hash + Eq + Send + Sync + 'static>(life: Duration) -> Cache<K, ()> {
            let bounded = Cache::builder().max_capacity(MAX_REMEMBERED);
            bounded.time_to_live(life).build()
        }
        Self {
            revoked: cache(REVOCATION_MEMORY),
            denied: cache(DENIAL_MEMORY),
            pending_claims,
            pollers: Pollers::default(),
            hold_made: Notify::new(),
            queue: DeadlineQueue::new(QUEUE),
            elected_at: Instant::now(),
        }
    }

    /// Takes back attempts that no leader answered.
    pub fn undo(&self, server: &GameServer, attempts: Vec<ClaimAttempt>) -> Edit {
        let server_key = ServerKey::of(server);
        let claims = server.live_claims().iter();
        let undone = claims.filter(|claim| claim.attempts.iter().any(|it| attempts.contains(it)));
        let keys = Vec::from_iter(undone.map(|claim| key_of(&server_key, claim)));
        self.pending_claims
            .track(claims::undo(attempts), &server_key, keys)
    }

    /// Undoes the late writes that a new leader finds stored.
    ///
    /// If an id has servers from two leaders, the later leader had not seen the earlier one's
    /// write, so that write was late and was never answered. If both are from one leader, either
    /// may have the match, so both stay.
    pub fn undo_unanswered(&self, table: &mut Table) {
        let epoch_of = |attempts: &[ClaimAttempt]| attempts.iter().map(|it| it.epoch).max();
        for key in table.index().contested_ids() {
            let keys = table.index().claimed_by(&key);
            let servers = keys.iter().filter_map(|it| table.projected(it));
            let holders = servers.map(|it| (it.clone(), claims::attempts(it, &key.request_id)));
            let holders = Vec::from_iter(holders);
            let latest = holders.iter().filter_map(|(_, it)| epoch_of(it)).max();
            for (server, attempts) in holders {
                if epoch_of(&attempts) < latest {
                    table.change(&ServerKey::of(&*server), self.undo(&server, attempts));
                }
            }
        }
    }
}

pub fn key_of(server: &ServerKey, claim: &Claim) -> Key {
    Key {
        namespace: server.namespace.clone(),
        request_id: claim.request_id.clone(),
    }
}

//! Takes back attempts whose answers no caller got.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use roadstead_api::fair_limit::FairPermit;
use roadstead_model::allocation::{Key, Superseded};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::journal::{Entry, Journal, Receipt};
use crate::members::connection::MemberConnection;
use crate::members::directory::MemberTarget;
use crate::members::throttle::MAX_ATTEMPT_LIFE;
use crate::metrics::Metrics;

/// A member's clock may be this far behind the hub's.
const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// A revocation can overtake its attempt, so it is repeated until the attempt has expired.
/// Jitter adds up to as much again.
const REPEAT: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// Servers store the attempts that they supersede. Older ones are in the journal alone.
const MAX_SUPERSEDED: usize = 8;

/// Clones share one set of pending revocations.
#[derive(Clone)]
pub struct Revocations {
    pending: Arc<Mutex<PendingRevocations>>,
    /// This has a token for each revocation that its member has not yet confirmed even once.
    unconfirmed: TaskTracker,
    journal: Journal,
    metrics: Metrics,
}

#[derive(Default)]
struct PendingRevocations {
    attempts: HashSet<String>,
    /// These are the latest attempts that may have taken a server, by the hub's key and oldest
    /// first.
    unsettled: HashMap<Key, Vec<Superseded>>,
}

/// An attempt that may have to be revoked, with its permit among the member's open attempts.
struct Revocation {
    connection: Arc<MemberConnection>,
    /// The key has the member's name for the namespace.
    key: Key,
    attempt: Superseded,
    /// This is the hub's key, if the next attempt with that key should supersede this one.
    hub_key: Option<Key>,
    _permit: FairPermit,
}

impl Revocation {
    fn new(target: &MemberTarget<'_>, attempt: Superseded, hub_key: Option<Key>) -> Option<Self> {
        Some(Self {
            _permit: target
                .connection()
                .open_attempts
                .take(&target.key.namespace)?,
            connection: target.connection().clone(),
            key: Key::clone(&target.key),
            attempt,
            hub_key,
        })
    }
}

impl PendingRevocations {
    /// Returns false if it is there already.
    fn insert(&mut self, revocation: &Revocation) -> bool {
        let new = self.attempts.insert(revocation.attempt.attempt.clone());
        if new && let Some(key) = &revocation.hub_key {
            let earlier = self.unsettled.entry(key.clone()).or_default();
            earlier.push(revocation.attempt.clone());
            earlier.drain(..earlier.len().saturating_sub(MAX_SUPERSEDED));
        }
        new
    }

    fn remove(&mut self, revocation: &Revocation) {
        self.attempts.remove(&revocation.attempt.attempt);
        if let Some(key) = &revocation.hub_key
            && let Some(earlier) = self.unsettled.get_mut(key)
        {
            earlier.retain(|attempt| *attempt != revocation.attempt);
            if earlier.is_empty() {
                self.unsettled.remove(key);
            }
        }
    }
}

impl Revocations {
    pub fn new(journal: Journal, metrics: Metrics) -> Self {
        Self {
            pending: Arc::default(),
            unconfirmed: TaskTracker::new(),
            journal,
            metrics,
        }
    }

    pub fn is_pending(&self, attempt: &str) -> bool {
        self.pending.lock().attempts.contains(attempt)
    }

    /// Returns what the next attempt to allocate supersedes, be it of the same call or of a retry.
    pub fn unsettled(&self, hub_key: &Key) -> Vec<Superseded> {
        let pending = self.pending.lock();
        pending.unsettled.get(hub_key).cloned().unwrap_or_default()
    }

    /// Returns `None` if the namespace has too many open attempts at that member. `hub_key` is
    /// given for an attempt to allocate.
    pub fn guard(
        &self,
        target: &MemberTarget<'_>,
        attempt: Superseded,
        hub_key: Option<Key>,
        last_revocation: &LastRevocation,
    ) -> Option<RevokeOnDrop> {
        Some(RevokeOnDrop {
            armed: Some(Revocation::new(target, attempt, hub_key)?),
            revocations: self.clone(),
            last_revocation: last_revocation.clone(),
        })
    }

    /// Revokes what may be another replica's attempt. Returns false if too many attempts are open.
    pub fn adopt(&self, target: &MemberTarget<'_>, attempt: Superseded) -> bool {
        if self.is_pending(&attempt.attempt) {
            return true;
        }
        let revocation = Revocation::new(target, attempt, None);
        revocation
            .map(|revocation| self.revoke(revocation, None))
            .is_some()
    }

    /// Revokes an attempt of this replica, and tells the others.
    fn record_and_revoke(&self, revocation: Revocation) -> Receipt {
        let receipt = self
            .journal
            .record(Entry::new(&revocation.key, &revocation.attempt));
        self.revoke(revocation, Some(receipt));
        receipt
    }

    /// Waits a short while for a call's revocations to be safe from this replica's death.
    pub async fn stored(&self, last_revocation: &LastRevocation) {
        let receipt = *last_revocation.0.lock();
        if let Some(receipt) = receipt {
            self.journal.wait_for(receipt).await;
        }
    }

    fn revoke(&self, revocation: Revocation, receipt: Option<Receipt>) {
        // There is no runtime when calls are dropped as the process ends.
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        if !self.pending.lock().insert(&revocation) {
            return;
        }
        self.metrics.revocations_pending.inc();
        let (this, unconfirmed) = (self.clone(), self.unconfirmed.token());
        runtime.spawn(async move {
            let (key, attempt) = (&revocation.key, &revocation.attempt);
            match settle(&revocation.connection, key, attempt, unconfirmed).await {
                Some(()) => drop(this.metrics.revocations_settled.inc()),
                None => this.note_dropped(&attempt.member, key),
            }
            if let Some(receipt) = receipt {
                this.journal.withdraw(receipt);
            }
            this.pending.lock().remove(&revocation);
            this.metrics.revocations_pending.dec();
        });
    }

    pub fn note_dropped(&self, member: &str, key: &Key) {
        self.metrics.revocations_dropped.inc();
        tracing::warn!(member, request = %key, "a removed member may keep a server allocated");
    }

    /// Waits at most `limit` for each revocation to be stored and confirmed once. A replica calls
    /// this before it stops.
    pub async fn flush(&self, limit: Duration) {
        self.unconfirmed.close();
        let confirmed = timeout(limit, self.unconfirmed.wait());
        let (confirmed, ()) = tokio::join!(confirmed, self.journal.flush(limit));
        if confirmed.is_err() {
            let count = self.unconfirmed.len();
            tracing::warn!(count, "stopping with revocations unconfirmed");
        }
    }
}

/// Repeats until the agent confirms a call that was sent after the attempt could last be acted
/// on. Returns nothing if the member is removed first.
async fn settle(
    connection: &MemberConnection,
    key: &Key,
    attempt: &Superseded,
    unconfirmed: TaskTrackerToken,
) -> Option<()> {
    let since_expiry = Timestamp::now().duration_since(attempt.expires);
    let harmless_at = Instant::now() + time_until_harmless(since_expiry);
    let mut unconfirmed = Some(unconfirmed);
    let mut serving = connection.agent.serving();
    loop {
        serving.has_changed().ok()?;
        serving.wait_for(|up| *up).await.ok()?;
        let permit = connection.revocation_permit(&key.namespace).await?;
        let sent = Instant::now();
        let call = connection
            .agent
            .revoke(key.clone(), attempt.attempt.clone());
        let confirmed = tokio::select! {
            reply = timeout(CALL_DEADLINE, call) => matches!(reply, Ok(Ok(()))),
            _ = serving.changed() => false,
        };
        drop(permit);
        if confirmed && unconfirmed.take().is_some() {
            tracing::info!(member = attempt.member, request = %key, "revoked an attempt");
        }
        if confirmed && sent >= harmless_at {
            return Some(());
        }
        sleep(REPEAT.mul_f64(1.0 + rand::random::<f64>())).await;
    }
}

/// An attempt from the journal may be hours old, and then one confirmation settles it.
fn time_until_harmless(since_expiry: SignedDuration) -> Duration {
    let span = since_expiry.unsigned_abs();
    match since_expiry.is_negative() {
        true => span.min(MAX_ATTEMPT_LIFE) + CLOCK_SKEW,
        false => CLOCK_SKEW.saturating_sub(span),
    }
}

/// The last attempt that one call has given up on.
#[derive(Clone, Default)]
pub struct LastRevocation(Arc<Mutex<Option<Receipt>>>);

/// Revokes its attempt when dropped, unless disarmed. That covers every way to lose an answer,
/// a caller who hangs up among them.
pub struct RevokeOnDrop {
    revocations: Revocations,
    armed: Option<Revocation>,
    last_revocation: LastRevocation,
}

impl RevokeOnDrop {
    pub fn disarm(mut self) {
        self.armed = None;
    }
}

impl Drop for RevokeOnDrop {
    fn drop(&mut self) {
        if let Some(revocation) = self.armed.take() {
            *self.last_revocation.0.lock() = Some(self.revocations.record_and_revoke(revocation));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_is_harmless_once_a_slow_clock_has_seen_it_expire() {
        for (since_expiry, left) in [(-3600, 15), (-3, 8), (0, 5), (2, 3), (3600, 0)] {
            let found = time_until_harmless(SignedDuration::from_secs(since_expiry));
            assert_eq!(found, Duration::from_secs(left), "{since_expiry}");
        }
    }
}

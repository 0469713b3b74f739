//! Takes back attempts whose answers no caller got.
//!
//! A revocation needs no word from the store, because its member spares a server that another
//! attempt has disclosed. The store only lets it outlive its replica.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use roadstead_api::fair_limit::FairPermit;
use roadstead_model::allocation::Key;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::record::{Fact, StoredAttempt};
use super::records::{Records, Versioned};
use crate::members::connection::MemberConnection;
use crate::members::throttle::{CLOCK_SKEW, MAX_ATTEMPT_LIFE};
use crate::metrics::{InFlight, Metrics};
use crate::store::Urgency;

/// A revocation can overtake its attempt, so it is repeated until the attempt has expired.
/// Jitter adds up to as much again.
const REPEAT: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
const STORE_RETRY: Duration = Duration::from_millis(250);

/// Clones share one set of pending revocations.
#[derive(Clone)]
pub struct Revocations {
    /// These are the ids of the attempts that this replica is revoking.
    pending: Arc<Mutex<HashSet<String>>>,
    /// This has a token for each revocation that is not yet stored, or not yet confirmed once.
    unfinished: TaskTracker,
    records: Arc<Records>,
    metrics: Metrics,
}

/// An abandoned attempt, with its permit among the member's open attempts.
pub struct Revocation {
    /// The key is that of the record.
    pub key: Key,
    pub attempt: StoredAttempt,
    pub connection: Arc<MemberConnection>,
    pub _permit: FairPermit,
}

impl Revocations {
    pub fn new(records: Arc<Records>, unfinished: TaskTracker, metrics: Metrics) -> Self {
        Self {
            pending: Arc::default(),
            unfinished,
            records,
            metrics,
        }
    }

    /// Revokes an attempt without telling the store, unless too many are open at its member.
    pub fn resume(&self, key: &Key, attempt: &StoredAttempt, connection: &Arc<MemberConnection>) {
        if !self.pending.lock().contains(&attempt.id)
            && let Some(permit) = connection.open_attempts.take(&attempt.namespace)
        {
            let revocation = Revocation {
                key: key.clone(),
                attempt: attempt.clone(),
                connection: connection.clone(),
                _permit: permit,
            };
            self.start(revocation, None);
        }
    }

    /// `unstored` is the record as last seen, if the store has yet to be told.
    pub fn start(&self, revocation: Revocation, unstored: Option<Versioned>) {
        if !self.pending.lock().insert(revocation.attempt.id.clone()) {
            return;
        }
        let pending = InFlight::begin(&self.metrics.revocations_pending);
        let (this, unconfirmed) = (self.clone(), self.unfinished.token());
        let unstored = unstored.map(|seen| (seen, self.unfinished.token()));
        tokio::spawn(async move {
            let (key, attempt) = (&revocation.key, &revocation.attempt);
            let store = async {
                if let Some((seen, _token)) = unstored {
                    this.store(key, attempt, seen).await;
                }
                std::future::pending().await
            };
            let settled = tokio::select! {
                biased;
                never = store => never,
                settled = settle(&revocation, unconfirmed) => settled,
            };
            match settled {
                Some(()) => {
                    this.metrics.revocations_settled.inc();
                    this.forget(key, attempt).await;
                }
                None => this.give_up(key, attempt).await,
            }
            this.pending.lock().remove(&attempt.id);
            drop(pending);
        });
    }

    async fn store(&self, key: &Key, attempt: &StoredAttempt, mut seen: Versioned) {
        let _unstored = InFlight::begin(&self.metrics.revocations_unstored);
        let abandoned = [Fact::Closed(attempt.clone())];
        while (self
            .records
            .apply(key, &mut seen, Urgency::BACKGROUND, &abandoned)
            .await)
            .is_err()
        {
            sleep(STORE_RETRY).await;
        }
    }

    /// Drops the revocation of an attempt whose member has been removed.
    pub async fn give_up(&self, key: &Key, attempt: &StoredAttempt) {
        self.metrics.revocations_dropped.inc();
        let member = &attempt.member;
        tracing::warn!(member, request = %key, "a removed member may keep a server allocated");
        self.forget(key, attempt).await;
    }

    /// If this fails, the attempt is only revoked once more.
    async fn forget(&self, key: &Key, attempt: &StoredAttempt) {
        let (gone, mut seen) = ([Fact::Gone(attempt.id.clone())], Versioned::default());
        let _ = self
            .records
            .apply(key, &mut seen, Urgency::BACKGROUND, &gone)
            .await;
    }
}

/// Repeats until the agent confirms a call that was sent after the attempt could last be acted
/// on. Returns nothing if the member is removed first.
async fn settle(revocation: &Revocation, unconfirmed: TaskTrackerToken) -> Option<()> {
    let (attempt, connection) = (&revocation.attempt, &revocation.connection);
    let key = attempt.key_at_member(&revocation.key);
    let since_expiry = Timestamp::now().duration_since(attempt.expires.unwrap_or_default());
    let harmless_at = Instant::now() + time_until_harmless(since_expiry);
    let (mut unconfirmed, mut is_first) = (Some(unconfirmed), true);
    let mut serving = connection.agent.serving();
    loop {
        serving.has_changed().ok()?;
        // A link that has died may only have lost its replies, and this replica may not live to see
        // another. So the first call does not wait for one.
        if !std::mem::take(&mut is_first) {
            serving.wait_for(|up| *up).await.ok()?;
        }
        let permit = connection.revocation_permit(&key.namespace).await?;
        let (sent, was_up) = (Instant::now(), *serving.borrow_and_update());
        let call = connection.agent.revoke(key.clone(), attempt.id.clone());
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
        if was_up {
            sleep(REPEAT.mul_f64(1.0 + rand::random::<f64>())).await;
        }
    }
}

/// An attempt from the store may be hours old, and then one confirmation settles it.
fn time_until_harmless(since_expiry: SignedDuration) -> Duration {
    let span = since_expiry.unsigned_abs();
    match since_expiry.is_negative() {
        true => span.min(MAX_ATTEMPT_LIFE) + CLOCK_SKEW,
        false => CLOCK_SKEW.saturating_sub(span),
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

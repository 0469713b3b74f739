//! Takes back attempts whose answers no caller got.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::contact::Contact;
use super::metrics::Metrics;
use crate::allocation::{Key, Superseded};

/// The longest that an agent may act on an attempt.
pub const MAX_ATTEMPT_LIFE: Duration = Duration::from_secs(10);
/// How far a member's clock may be behind the hub's.
const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// A revocation can overtake its attempt, so it is repeated until the attempt has expired.
/// Jitter adds up to as much again.
const REPEAT: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// A member that is down gets no attempts, so only those in flight as it went down wait here.
const MAX_PENDING: usize = 50_000;

/// Clones share one set of pending revocations.
#[derive(Clone)]
pub struct Revocations {
    pending: Arc<Mutex<HashSet<String>>>,
    /// Has a token for each revocation that its member has not yet confirmed even once.
    unconfirmed: TaskTracker,
    metrics: Metrics,
}

impl Revocations {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            pending: Arc::default(),
            unconfirmed: TaskTracker::new(),
            metrics,
        }
    }

    pub fn is_pending(&self, attempt: &str) -> bool {
        self.pending.lock().contains(attempt)
    }

    /// `key` is in the member's namespace. Does nothing if the attempt is being revoked already.
    pub fn revoke(&self, contact: &Arc<Contact>, key: Key, attempt: Superseded) {
        // There is no runtime when calls are dropped as the process ends.
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let mut pending = self.pending.lock();
        if pending.contains(&attempt.attempt) {
            return;
        }
        if pending.len() >= MAX_PENDING {
            return self.give_up(&key, &attempt, "too many revocations are pending");
        }
        pending.insert(attempt.attempt.clone());
        drop(pending);
        self.metrics.revocations_pending.inc();
        let (this, contact, unconfirmed) =
            (self.clone(), contact.clone(), self.unconfirmed.token());
        runtime.spawn(async move {
            match settle(&contact, &key, &attempt, unconfirmed).await {
                Some(()) => drop(this.metrics.revocations_settled.inc()),
                None => this.give_up(&key, &attempt, "the member was removed"),
            }
            this.pending.lock().remove(&attempt.attempt);
            this.metrics.revocations_pending.dec();
        });
    }

    fn give_up(&self, key: &Key, attempt: &Superseded, cause: &str) {
        self.metrics.revocations_dropped.inc();
        let member = &attempt.member;
        tracing::warn!(member, request = %key, cause, "a server may be left allocated");
    }

    /// Before a stop: waits, at most `patience`, for each revocation to be confirmed once.
    pub async fn flush(&self, patience: Duration) {
        self.unconfirmed.close();
        if timeout(patience, self.unconfirmed.wait()).await.is_err() {
            let count = self.unconfirmed.len();
            tracing::warn!(count, "stopping with revocations unconfirmed");
        }
    }
}

/// Repeats until the agent confirms a call that was sent after the attempt could last be acted
/// on. Returns nothing if the member is removed first.
async fn settle(
    contact: &Contact,
    key: &Key,
    attempt: &Superseded,
    unconfirmed: TaskTrackerToken,
) -> Option<()> {
    let life = Timestamp::now().duration_until(attempt.expires);
    let life = Duration::try_from(life).unwrap_or_default();
    let harmless_at = Instant::now() + life.min(MAX_ATTEMPT_LIFE) + CLOCK_SKEW;
    let mut unconfirmed = Some(unconfirmed);
    let mut serving = contact.agent.serving();
    loop {
        serving.has_changed().ok()?;
        serving.wait_for(|up| *up).await.ok()?;
        let turn = contact.revoking.acquire().await.ok()?;
        let sent = Instant::now();
        let call = contact.agent.revoke(key.clone(), attempt.attempt.clone());
        let confirmed = tokio::select! {
            reply = timeout(CALL_DEADLINE, call) => matches!(reply, Ok(Ok(()))),
            _ = serving.changed() => false,
        };
        drop(turn);
        if confirmed && unconfirmed.take().is_some() {
            tracing::info!(member = attempt.member, request = %key, "revoked an attempt");
        }
        if confirmed && sent >= harmless_at {
            return Some(());
        }
        sleep(REPEAT.mul_f64(1.0 + rand::random::<f64>())).await;
    }
}

/// Revokes its attempt when dropped, unless disarmed. That covers every way to lose an answer,
/// a caller who hangs up among them.
pub struct RevokeOnDrop {
    revocations: Revocations,
    contact: Arc<Contact>,
    armed: Option<(Key, Superseded)>,
}

impl RevokeOnDrop {
    pub fn new(
        revocations: &Revocations,
        contact: &Arc<Contact>,
        key: Key,
        attempt: Superseded,
    ) -> Self {
        Self {
            revocations: revocations.clone(),
            contact: contact.clone(),
            armed: Some((key, attempt)),
        }
    }

    pub fn disarm(mut self) {
        self.armed = None;
    }
}

impl Drop for RevokeOnDrop {
    fn drop(&mut self) {
        if let Some((key, attempt)) = self.armed.take() {
            self.revocations.revoke(&self.contact, key, attempt);
        }
    }
}

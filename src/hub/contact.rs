//! What one hub replica knows of one member first hand.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};

use super::estimate::Estimate;
use super::room::Line;
use super::route::Health;
use super::throttle::Throttles;
use crate::api::member::Member;
use crate::api::shares::Shares;

/// How long a member that stalled is tried after the others, unless a call there succeeds.
const STALL_MEMORY: Duration = Duration::from_secs(30);
/// Meanwhile one request this often gives it its usual turn, to learn whether it has recovered.
const TRIAL_INTERVAL: Duration = Duration::from_secs(5);
/// A member that comes back must not be swamped by what piled up while it was away.
const CONCURRENT_REVOCATIONS: usize = 256;
const CONCURRENT_REVOCATIONS_PER_NAMESPACE: usize = 128;
/// One namespace can take half, which is over twice the calls that it may have in progress.
const MAX_OPEN_ATTEMPTS: usize = 20_000;

/// Lasts as long as the member is registered, through any change to its spec.
pub struct Contact {
    /// `serving()` is false whenever the member should not be waited for, and changes only when
    /// that does. Its sender is dropped when the member is removed.
    pub agent: Arc<dyn Member>,
    pub estimate: RwLock<Estimate>,
    /// When the estimator last said that it was current.
    pub estimated_at: Mutex<Option<Instant>>,
    pub estimator: Line,
    /// Changes when the estimate shows a server or a seat more.
    pub gains: watch::Sender<()>,
    /// Attempts in flight or being revoked, by namespace. An attempt takes its place before it is
    /// sent, so there is always room for its revocation.
    pub open_attempts: Shares,
    pub throttles: Throttles,
    revoking: Semaphore,
    revoking_by_namespace: Mutex<HashMap<String, Weak<Semaphore>>>,
    pace: Mutex<Pace>,
}

#[derive(Default)]
struct Pace {
    last_success: Option<Instant>,
    stall: Option<Stall>,
}

struct Stall {
    at: Instant,
    next_trial: Instant,
}

impl Contact {
    pub fn new(agent: Arc<dyn Member>) -> Self {
        Self {
            agent,
            estimate: RwLock::default(),
            estimated_at: Mutex::default(),
            estimator: Line::default(),
            gains: watch::Sender::default(),
            open_attempts: Shares::new(MAX_OPEN_ATTEMPTS),
            throttles: Throttles::default(),
            revoking: Semaphore::new(CONCURRENT_REVOCATIONS),
            revoking_by_namespace: Mutex::default(),
            pace: Mutex::default(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.agent.is_serving()
    }

    pub fn estimate_age(&self) -> Option<Duration> {
        self.estimated_at.lock().map(|at| at.elapsed())
    }

    pub fn health(&self) -> Health {
        let recent = |stall: &Stall| stall.at.elapsed() < STALL_MEMORY;
        if !self.is_up() {
            Health::Down
        } else if self.pace.lock().stall.as_ref().is_some_and(recent) {
            Health::Stalled
        } else {
            Health::Up
        }
    }

    /// Whether it falls to the caller to find out if a stall is over.
    pub fn take_trial(&self) -> bool {
        let (mut pace, now) = (self.pace.lock(), Instant::now());
        let due = pace.stall.as_mut().filter(|stall| stall.next_trial <= now);
        due.map(|stall| stall.next_trial = now + TRIAL_INTERVAL)
            .is_some()
    }

    pub fn note_success(&self) {
        *self.pace.lock() = Pace {
            last_success: Some(Instant::now()),
            stall: None,
        };
    }

    pub fn note_stall(&self) {
        let at = Instant::now();
        let next_trial = at + TRIAL_INTERVAL;
        self.pace.lock().stall = Some(Stall { at, next_trial });
    }

    /// A namespace queues with itself first, so its backlog does not stand before another's.
    pub async fn turn_to_revoke(
        &self,
        namespace: &str,
    ) -> Option<(OwnedSemaphorePermit, SemaphorePermit<'_>)> {
        let own = {
            let mut queues = self.revoking_by_namespace.lock();
            let existing = queues.get(namespace).and_then(Weak::upgrade);
            existing.unwrap_or_else(|| {
                let queue = Arc::new(Semaphore::new(CONCURRENT_REVOCATIONS_PER_NAMESPACE));
                queues.retain(|_, queue| queue.strong_count() > 0);
                queues.insert(namespace.to_owned(), Arc::downgrade(&queue));
                queue
            })
        };
        let own = own.acquire_owned().await.ok()?;
        Some((own, self.revoking.acquire().await.ok()?))
    }

    /// Returns once no call at all has succeeded for `span`. A member that is only busy keeps
    /// finishing other calls, so a burst does not set this off.
    pub async fn idle_for(&self, span: Duration) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + span).await;
            match self.pace.lock().last_success {
                Some(success) if success > since => since = success,
                _ => return,
            }
        }
    }
}

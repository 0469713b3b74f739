//! What one hub replica has learnt of one member through its own connections.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use roadstead_api::fair_limit::FairLimit;
use roadstead_api::member::Member;
use roadstead_model::routing::Health;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};

use super::answer_times::AnswerTimes;
use super::estimate::Estimate;
use super::room_client::RoomClient;
use super::throttle::Throttles;

/// A member that stalled is tried after the others for this long, unless a call there succeeds.
const STALL_MEMORY: Duration = Duration::from_secs(30);
/// Meanwhile, one request in each such interval tries it in its usual order, to learn whether it
/// has recovered.
const TRIAL_INTERVAL: Duration = Duration::from_secs(5);
/// A member that comes back must not be swamped by what piled up while it was away.
const CONCURRENT_REVOCATIONS: usize = 256;
const CONCURRENT_REVOCATIONS_PER_NAMESPACE: usize = 128;
/// One namespace can take half of these, which is over twice the calls that it may have in
/// progress.
const MAX_OPEN_ATTEMPTS: usize = 20_000;

/// A connection lasts as long as the member is registered, through any change to its spec.
pub struct MemberConnection {
    /// `serving()` is false whenever the member should not be waited for, and changes only when
    /// that does. Its sender is dropped when the member is removed.
    pub agent: Arc<dyn Member>,
    pub estimate: RwLock<Estimate>,
    /// This is when the estimator last said that it was current.
    pub estimated_at: Mutex<Option<Instant>>,
    pub estimator: RoomClient,
    /// This is the last good one, and may list the member's servers.
    pub kubeconfig: Mutex<Option<Arc<[u8]>>>,
    /// This changes whenever the estimate gains a server or a seat.
    pub gains: watch::Sender<()>,
    /// This limits the attempts that are in flight or being revoked, by namespace. An attempt takes
    /// its permit before it is sent, so its revocation can never be refused.
    pub open_attempts: FairLimit,
    pub throttles: Throttles,
    pub answer_times: AnswerTimes,
    revoking: Semaphore,
    revoking_by_namespace: Mutex<HashMap<String, Weak<Semaphore>>>,
    history: Mutex<CallHistory>,
}

#[derive(Default)]
struct CallHistory {
    last_success: Option<Instant>,
    stall: Option<Stall>,
}

struct Stall {
    at: Instant,
    next_trial: Instant,
}

impl MemberConnection {
    pub fn new(agent: Arc<dyn Member>) -> Self {
        Self {
            agent,
            estimate: RwLock::default(),
            estimated_at: Mutex::default(),
            estimator: RoomClient::default(),
            kubeconfig: Mutex::default(),
            gains: watch::Sender::default(),
            open_attempts: FairLimit::new(MAX_OPEN_ATTEMPTS),
            throttles: Throttles::default(),
            answer_times: AnswerTimes::default(),
            revoking: Semaphore::new(CONCURRENT_REVOCATIONS),
            revoking_by_namespace: Mutex::default(),
            history: Mutex::default(),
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
        } else if self.history.lock().stall.as_ref().is_some_and(recent) {
            Health::Stalled
        } else {
            Health::Up
        }
    }

    pub fn is_silent(&self) -> bool {
        self.agent.silent().is_some_and(|it| *it.borrow())
    }

    /// Returns whether the caller should try the member, to find out if its stall is over.
    pub fn take_trial(&self) -> bool {
        let (mut history, now) = (self.history.lock(), Instant::now());
        let due = history
            .stall
            .as_mut()
            .filter(|stall| stall.next_trial <= now);
        due.map(|stall| stall.next_trial = now + TRIAL_INTERVAL)
            .is_some()
    }

    pub fn note_success(&self) {
        *self.history.lock() = CallHistory {
            last_success: Some(Instant::now()),
            stall: None,
        };
    }

    pub fn note_stall(&self) {
        let at = Instant::now();
        let next_trial = at + TRIAL_INTERVAL;
        self.history.lock().stall = Some(Stall { at, next_trial });
    }

    /// Each namespace has a limit of its own, which it passes first, so that its backlog does not
    /// hold up another namespace.
    pub async fn revocation_permit(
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
            match self.history.lock().last_success {
                Some(success) if success > since => since = success,
                _ => return,
            }
        }
    }
}

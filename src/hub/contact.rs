//! What one hub replica knows of one member first hand.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::estimate::Estimate;
use crate::api::member::Member;

/// How long a member that stalled is tried after the others.
const STALL_MEMORY: Duration = Duration::from_secs(10);
/// A member that comes back must not be swamped by what piled up while it was away.
const CONCURRENT_REVOCATIONS: usize = 64;

/// Lasts as long as the member is registered, through any change to its spec.
pub struct Contact {
    /// `serving()` is false whenever the member should not be waited for, and changes only when
    /// that does. Its sender is dropped when the member is removed.
    pub agent: Arc<dyn Member>,
    pub estimate: RwLock<Estimate>,
    pub revoking: Semaphore,
    pace: Mutex<Pace>,
}

#[derive(Default)]
struct Pace {
    last_success: Option<Instant>,
    stalled_at: Option<Instant>,
}

impl Contact {
    pub fn new(agent: Arc<dyn Member>) -> Self {
        Self {
            agent,
            estimate: RwLock::default(),
            revoking: Semaphore::new(CONCURRENT_REVOCATIONS),
            pace: Mutex::default(),
        }
    }

    pub fn is_up(&self) -> bool {
        *self.agent.serving().borrow()
    }

    pub fn stalled_lately(&self) -> bool {
        let stalled_at = self.pace.lock().stalled_at;
        stalled_at.is_some_and(|at| at.elapsed() < STALL_MEMORY)
    }

    pub fn note_success(&self) {
        *self.pace.lock() = Pace {
            last_success: Some(Instant::now()),
            stalled_at: None,
        };
    }

    pub fn note_stall(&self) {
        self.pace.lock().stalled_at = Some(Instant::now());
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

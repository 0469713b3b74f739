//! What a failing API server or store does to a request: it delays it, loses it or loses its reply.

use std::sync::Arc;

use parking_lot::Mutex;
use rand::{random_bool, random_range};

use crate::runtime::clock::{self, Time};

#[derive(Clone, Copy, Debug, Default)]
pub struct Failures {
    /// The share of requests that are affected.
    pub share: f64,
    /// No request waits for longer than this.
    pub max_delay: Time,
}

/// Clones share their state.
#[derive(Clone, Default)]
pub struct Unreliable(Arc<Mutex<(Failures, Time)>>);

impl Unreliable {
    /// Every delayed request takes effect by `until`, or never.
    pub fn fail(&self, failures: Failures, until: Time) {
        *self.0.lock() = (failures, until);
    }

    /// Gives `None` for a failure, after which the request may have taken effect or may still.
    pub async fn pass<T: Send + 'static>(
        &self,
        perform: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (Failures { share, max_delay }, until) = *self.0.lock();
        let left = until.saturating_sub(clock::now());
        if left == 0 || !random_bool(share) {
            return Some(perform());
        }
        let delay = random_range(0..=max_delay.min(left));
        // The task outlives a caller that hangs up or dies.
        let perform_after = |delay| {
            tokio::spawn(async move {
                clock::sleep(delay).await;
                perform()
            })
        };
        match random_range(0..5) {
            0 => perform_after(delay).await.ok(),
            1 => {
                let outcome = perform_after(0).await.ok();
                clock::sleep(delay).await;
                outcome
            }
            2 => {
                drop(perform_after(delay));
                clock::sleep(random_range(0..=delay)).await;
                None
            }
            3 => perform_after(0).await.ok().and(None),
            _ => {
                clock::sleep(delay).await;
                None
            }
        }
    }
}

//! Notices that the sender of an attempt which [lapses](roadstead_model::claims::lapsing) has died.

use std::time::Duration;

use moka::sync::Cache;
use tokio::time::Instant;

/// A sender asks twice a second.
const MAX_SILENCE: Duration = Duration::from_secs(3);
const POLLER_MEMORY: Duration = Duration::from_secs(60);

/// When the sender of each such attempt last asked about its game.
pub struct Pollers(Cache<String, Instant>);

impl Default for Pollers {
    fn default() -> Self {
        Self(Cache::builder().time_to_idle(POLLER_MEMORY).build())
    }
}

impl Pollers {
    /// The silence counts from the first such question, so a new leader gives each sender time.
    pub fn is_silent(&self, attempt_id: &str) -> bool {
        self.0.get_with_by_ref(attempt_id, Instant::now).elapsed() > MAX_SILENCE
    }

    pub(super) fn heard(&self, attempt_id: &str) {
        if self.0.contains_key(attempt_id) {
            self.0.insert(attempt_id.into(), Instant::now());
        }
    }
}

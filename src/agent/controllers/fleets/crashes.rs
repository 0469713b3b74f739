//! Counts the present revision's failures, for `crashesToMarkUnhealthy`.

use std::time::Duration;

use tokio::time::Instant;

use super::event::{ServerEvent, is_crash};
use crate::cause::Cause;

/// Crashes below the threshold are forgotten after this long without one.
pub const CRASH_MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default)]
pub struct Crashes {
    pub count: u32,
    pub last_cause: Option<Cause>,
    pub threshold: Option<u32>,
    pub forgotten_at: Option<Instant>,
}

impl Crashes {
    pub fn recorded(count: u32, threshold: Option<u32>, now: Instant) -> Self {
        Self {
            count,
            last_cause: None,
            threshold,
            forgotten_at: (count > 0).then(|| now + CRASH_MEMORY),
        }
    }

    pub fn are_too_many(&self) -> bool {
        self.threshold.is_some_and(|it| self.count >= it)
    }

    pub fn note(&mut self, event: &ServerEvent, now: Instant) {
        match event {
            ServerEvent::Failed { cause, .. } if is_crash(cause) => {
                self.count = self.count.saturating_add(1);
                self.last_cause = Some(cause.clone());
                self.forgotten_at = Some(now + CRASH_MEMORY);
            }
            ServerEvent::MatchEnded if !self.are_too_many() => self.forget(),
            _ => {}
        }
    }

    pub fn expire(&mut self, now: Instant) {
        if !self.are_too_many() && self.forgotten_at.is_some_and(|at| at <= now) {
            self.forget();
        }
    }

    pub fn forget(&mut self) {
        (self.count, self.last_cause, self.forgotten_at) = (0, None, None);
    }
}

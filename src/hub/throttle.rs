//! Keeps a hub from sending a member more requests than can be answered in time.

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::revocations::MAX_ATTEMPT_LIFE;
use crate::allocation::admission::{Admission, Limits};

/// Requests for a new server that are on their way at once. Without a bound, a hub that is short of
/// processor time takes calls in faster than it reads the answers, until every answer is too late.
/// At a round trip of 200 ms, this still lets 1,280 a second through.
pub const MAX_IN_FLIGHT: usize = 256;
const QUEUE: Limits = Limits {
    turns: MAX_IN_FLIGHT,
    wait_divisor: 2,
    // However patient the callers, the queue is gone this soon after an overload ends.
    longest_wait: Duration::from_secs(4),
};
/// Whatever a member asks for, it is tried again this soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(60);

/// By the member's namespace, so that one holds up no other.
pub struct Throttles(Cache<String, Arc<Throttle>>);

impl Default for Throttles {
    fn default() -> Self {
        Self(Cache::builder().time_to_idle(IDLE).build())
    }
}

impl Throttles {
    pub fn of(&self, namespace: &str) -> Arc<Throttle> {
        self.0.get_with_by_ref(namespace, || {
            Arc::new(Throttle {
                admission: Admission::new(QUEUE),
                pause: Mutex::default(),
            })
        })
    }
}

pub struct Throttle {
    pub admission: Admission,
    pause: Mutex<Option<Pause>>,
}

#[derive(Clone, Copy)]
struct Pause {
    ends: Instant,
    /// A request with more time than this may still be served.
    too_short: Duration,
}

impl Throttle {
    /// The member has refused a request that had `time_left`, and asked for a pause.
    pub fn pause(&self, time_left: Duration, length: Duration) {
        let (mut pause, now) = (self.pause.lock(), Instant::now());
        pause.take_if(|pause| pause.ends <= now);
        // Requests with one timeout arrive with slightly different times left.
        let too_short = time_left + time_left / 8;
        let ends = now + length.min(LONGEST_PAUSE);
        // Refusals of calls that were already on their way do not lengthen it.
        let pause = pause.get_or_insert(Pause { ends, too_short });
        pause.too_short = pause.too_short.max(too_short);
    }

    pub fn is_paused_for(&self, time_left: Duration) -> bool {
        self.pause.lock().is_some_and(|pause| {
            Instant::now() < pause.ends && time_left.min(MAX_ATTEMPT_LIFE) <= pause.too_short
        })
    }
}

//! Keeps a hub from sending a member more requests than can be answered in time.

use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use parking_lot::Mutex;
use roadstead_api::queue::{DeadlineQueue, QueueLimits};
use tokio::time::Instant;

/// An agent may act on an attempt for at most this long.
pub const MAX_ATTEMPT_LIFE: Duration = Duration::from_secs(10);
/// A member's clock may be this far ahead of the hub's, or behind it.
pub const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// At most this many requests for a new server are in flight at once. Without a bound, a hub that
/// is short of processor time takes calls in faster than it reads the answers, until every answer
/// is too late. At a round trip of 200 ms, this still lets 1,280 a second through.
pub const MAX_IN_FLIGHT: usize = 256;
const QUEUE: QueueLimits = QueueLimits {
    permits: MAX_IN_FLIGHT,
    wait_divisor: 2,
    // However patient the callers, the queue is gone this soon after an overload ends.
    longest_wait: Duration::from_secs(4),
};
/// Two replicas with this many still keep all of an agent's writes busy.
pub const MIN_WINDOW: usize = 16;
/// Each success adds this much to the window. When the window is full, about one request in five is
/// then refused.
const GROWTH: f32 = 0.25;
/// A window lasts this long after the member's last refusal.
const WINDOW_LIFE: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(60);

/// Each of the member's namespaces has its own throttle, so that one holds up no other.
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
                queue: DeadlineQueue::new(QUEUE),
                window: Mutex::default(),
            })
        })
    }
}

pub struct Throttle {
    pub queue: DeadlineQueue,
    window: Mutex<Option<Window>>,
}

/// How many requests an overloaded member has been seen to take at once. Refusing the rest here
/// leaves its processor to those that it can serve.
#[derive(Clone, Copy)]
struct Window {
    size: f32,
    ends: Instant,
    /// A request with more time than this may still be served.
    too_short: Duration,
}

impl Throttle {
    /// Records that the member was too busy for a request that had `time_left`. That request must
    /// still hold its permit.
    pub fn note_refusal(&self, time_left: Duration) {
        let (mut window, now) = (self.window.lock(), Instant::now());
        let taken = self.queue.permits_in_use().saturating_sub(1);
        // Requests with one timeout arrive with slightly different times left.
        let too_short = time_left + time_left / 8;
        let earlier = window.filter(|it| now < it.ends);
        *window = Some(Window {
            size: taken.max(MIN_WINDOW) as f32,
            ends: now + WINDOW_LIFE,
            too_short: earlier.map_or(too_short, |it| it.too_short.max(too_short)),
        });
    }

    pub fn note_success(&self) {
        if let Some(window) = &mut *self.window.lock() {
            window.size += GROWTH;
        }
    }

    pub fn is_full_for(&self, time_left: Duration) -> bool {
        self.window.lock().is_some_and(|window| {
            Instant::now() < window.ends
                && time_left.min(MAX_ATTEMPT_LIFE) <= window.too_short
                && self.queue.permits_in_use() >= window.size as usize
        })
    }
}

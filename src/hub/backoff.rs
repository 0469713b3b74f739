//! Spares a member the requests that it has just said it cannot serve in time.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::revocations::MAX_ATTEMPT_LIFE;

/// Whatever a member asks for, it is tried again this soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// By the member's namespace, since each has its own queue there.
#[derive(Default)]
pub struct Backoff(Mutex<HashMap<String, Pause>>);

#[derive(Clone, Copy)]
struct Pause {
    ends: Instant,
    /// A request with more time than this may still be served.
    too_short: Duration,
}

impl Backoff {
    /// The member has refused a request that had `time_left`.
    pub fn begin(&self, namespace: &str, time_left: Duration, length: Duration) {
        let (mut pauses, now) = (self.0.lock(), Instant::now());
        pauses.retain(|_, pause| now < pause.ends);
        // Requests with one timeout arrive with slightly different times left.
        let too_short = time_left + time_left / 8;
        let ends = now + length.min(LONGEST_PAUSE);
        let pause = pauses.entry(namespace.to_owned());
        let pause = pause.or_insert(Pause { ends, too_short });
        // Refusals of calls that were already on their way do not lengthen it.
        pause.too_short = pause.too_short.max(too_short);
    }

    pub fn refuses(&self, namespace: &str, time_left: Duration) -> bool {
        (self.0.lock().get(namespace)).is_some_and(|pause| {
            Instant::now() < pause.ends && time_left.min(MAX_ATTEMPT_LIFE) <= pause.too_short
        })
    }
}

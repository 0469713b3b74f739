//! Notices when a connection brings calls faster than this process can start them.
//!
//! Such calls crowd out the work that is already under way, until every answer is late and pings go
//! unread. A refusal that is given here is spared the cost of decoding and routing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

/// This many calls of one connection may always wait to be started, so a quiet caller is never
/// refused.
const MAX_BACKLOG: usize = 64;
/// No call of a burst is refused if the process catches up within this time.
const MAX_BUSY: Duration = Duration::from_millis(250);

/// One connection's calls that have been read and not yet started.
#[derive(Default)]
pub struct Backlog {
    /// Each of those calls holds a copy.
    calls: Arc<()>,
    /// How often the process had been idle, and when that count was first seen.
    busy_since: Mutex<Option<(u64, Instant)>>,
}

impl Backlog {
    /// The call counts until this is dropped.
    pub fn enter(&self) -> Arc<()> {
        self.calls.clone()
    }

    pub fn is_too_long(&self) -> bool {
        self.is_too_long_after(|| {
            let runtime = Handle::current().metrics();
            let workers = 0..runtime.num_workers();
            workers.map(|it| runtime.worker_park_count(it)).sum()
        })
    }

    fn is_too_long_after(&self, times_idle: impl FnOnce() -> u64) -> bool {
        if Arc::strong_count(&self.calls) <= MAX_BACKLOG {
            return false;
        }
        let (times_idle, mut busy_since) = (times_idle(), self.busy_since.lock());
        busy_since.take_if(|(seen, _)| *seen != times_idle);
        let (_, since) = busy_since.get_or_insert_with(|| (times_idle, Instant::now()));
        since.elapsed() >= MAX_BUSY
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_long_backlog_of_a_process_that_stays_busy_is_too_long() {
        let backlog = Backlog::default();
        let mut calls = Vec::from_iter((0..MAX_BACKLOG).map(|_| backlog.enter()));
        assert!(!backlog.is_too_long_after(|| 7), "a burst");
        sleep(MAX_BUSY).await;
        assert!(backlog.is_too_long_after(|| 7));
        calls.pop();
        assert!(!backlog.is_too_long_after(|| 7), "room for one");
        calls.push(backlog.enter());
        assert!(backlog.is_too_long_after(|| 7));
        assert!(!backlog.is_too_long_after(|| 8), "it has caught up since");
    }
}

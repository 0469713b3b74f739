//! The signals that tell a pod or a container to stop.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// The kubelet gives a container this long even when the grace period is zero or used up.
const MIN_GRACE: Duration = Duration::from_secs(2);
/// This keeps a huge grace period from overflowing the clock.
const MAX_GRACE: Duration = Duration::from_secs(365 * 24 * 3600);

/// The signals that the dispatcher sends to a pod's task.
#[derive(Clone)]
pub struct PodSignals {
    /// This is requested when the pod is being deleted, or has passed its deadline.
    pub stop: StopSignal,
    pub deleted: CancellationToken,
    /// The pod's `activeDeadlineSeconds`, which may be set while it runs.
    pub deadline: watch::Sender<Option<Duration>>,
    /// This is cancelled when the pod's object is gone or the node is stopping, so that its status
    /// need not be written any more.
    pub gone: CancellationToken,
    /// A change to the annotations refreshes the pod's volumes.
    pub annotations: watch::Sender<BTreeMap<String, String>>,
}

impl PodSignals {
    pub async fn deadline_passed(&self, started: Timestamp) {
        let mut deadlines = self.deadline.subscribe();
        loop {
            let age = Timestamp::now().duration_since(started).unsigned_abs();
            let left = (*deadlines.borrow_and_update()).map(|it| it.saturating_sub(age));
            tokio::select! {
                () = sleep(left.unwrap_or_default()), if left.is_some() => return,
                _ = deadlines.changed() => {}
            }
        }
    }
}

/// A request to stop. A later request can shorten its grace period, but cannot extend it.
#[derive(Clone, Default)]
pub struct StopSignal(watch::Sender<Option<Instant>>);

impl StopSignal {
    pub fn request(&self, grace: Duration) {
        let wanted = Instant::now() + grace.clamp(MIN_GRACE, MAX_GRACE);
        self.0.send_modify(|deadline| {
            *deadline = Some(deadline.map_or(wanted, |earlier| earlier.min(wanted)));
        });
    }

    pub fn is_requested(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub fn remaining(&self) -> Option<Duration> {
        let deadline = (*self.0.borrow())?;
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    pub async fn requested(&self) {
        // This cannot fail, because `self` is a sender.
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn grace_expired(&self) {
        let mut deadlines = self.0.subscribe();
        loop {
            let deadline = *deadlines.borrow_and_update();
            tokio::select! {
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return,
                _ = deadlines.changed() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::durations::seconds;

    #[tokio::test(start_paused = true)]
    async fn the_earliest_deadline_holds() {
        let (stop, start) = (StopSignal::default(), Instant::now());
        stop.request(seconds(i64::MAX));
        tokio::join!(stop.grace_expired(), async {
            tokio::time::sleep(seconds(1)).await;
            stop.request(seconds(0));
            stop.request(seconds(30));
        });
        assert_eq!(start.elapsed(), seconds(1) + MIN_GRACE);
    }
}

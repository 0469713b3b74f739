//! An order to stop, with a grace period that a later order can shorten but not extend.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// The kubelet gives a container this long even when the grace period is zero or used up.
const MIN_GRACE: Duration = Duration::from_secs(2);
/// Keeps an absurd grace period from overflowing the clock.
const MAX_GRACE: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Default)]
pub struct Stop(watch::Sender<Option<Instant>>);

impl Stop {
    pub fn within(&self, grace: Duration) {
        let wanted = Instant::now() + grace.clamp(MIN_GRACE, MAX_GRACE);
        self.0.send_modify(|deadline| {
            *deadline = Some(deadline.map_or(wanted, |earlier| earlier.min(wanted)));
        });
    }

    pub fn is_ordered(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub fn remaining(&self) -> Option<Duration> {
        let deadline = (*self.0.borrow())?;
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    pub async fn ordered(&self) {
        // Cannot fail: `self` is a sender.
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn overdue(&self) {
        let mut orders = self.0.subscribe();
        loop {
            let deadline = *orders.borrow_and_update();
            tokio::select! {
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return,
                _ = orders.changed() => {}
            }
        }
    }
}

/// Kubernetes counts in signed seconds.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_earliest_deadline_holds() {
        let (stop, start) = (Stop::default(), Instant::now());
        stop.within(seconds(i64::MAX));
        tokio::join!(stop.overdue(), async {
            tokio::time::sleep(seconds(1)).await;
            stop.within(seconds(0));
            stop.within(seconds(30));
        });
        assert_eq!(start.elapsed(), seconds(1) + MIN_GRACE);
    }
}

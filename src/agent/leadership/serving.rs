//! Tells the hub whether this replica would answer a call.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::IntervalStream;

use crate::allocator::{LeaderLocation, LeaderRouter};

const PULSE: Duration = Duration::from_millis(100);

/// A replica still says that it serves for this many pulses. That bridges a planned handover, and
/// keeps a lost leader's cost to a caller under a second.
const GRACE: u32 = 8;

/// Keeps `router.serving` up to date. Runs until dropped.
pub async fn report_serving(router: Arc<LeaderRouter>) {
    let report = ServingReport::new(router.serving.clone());
    let good = || report.renew();
    let probe = async {
        let mut locations = router.leader.subscribe();
        loop {
            let location = locations.borrow_and_update().clone();
            tokio::select! {
                _ = locations.changed() => {}
                () = probe_leader(location, &good) => {}
            }
        }
    };
    tokio::join!(probe, report.let_lapse());
}

/// Says that this replica serves, until the grace passes without a renewal.
struct ServingReport {
    serving: watch::Sender<bool>,
    silent_pulses: Mutex<u32>,
}

impl ServingReport {
    fn new(serving: watch::Sender<bool>) -> Self {
        let silent_pulses = Mutex::default();
        Self {
            serving,
            silent_pulses,
        }
    }

    fn renew(&self) {
        *self.silent_pulses.lock() = 0;
        self.publish(true);
    }

    /// Counts its own pulses, not the time. A burst that keeps this process from reading the
    /// leader's pongs would otherwise have the hub revoke every call of that burst.
    async fn let_lapse(&self) {
        loop {
            sleep(PULSE).await;
            let mut silent = self.silent_pulses.lock();
            if *silent < GRACE {
                *silent += 1;
            } else if self.publish(false) {
                tracing::info!("not serving: no leader answers, or its writes do not");
            }
        }
    }

    /// Returns whether the value changed.
    fn publish(&self, serving: bool) -> bool {
        (self.serving).send_if_modified(|was| std::mem::replace(was, serving) != serving)
    }
}

/// Calls `good` whenever the location proves to work.
async fn probe_leader(location: LeaderLocation, good: &(dyn Fn() + Sync)) {
    /// A connection that is silent for this long is opened again.
    const SILENCE: Duration = Duration::from_secs(3);
    loop {
        match &location {
            LeaderLocation::Here(allocator) if allocator.is_serving() => good(),
            LeaderLocation::Remote(leader) => {
                let mut pings = interval(PULSE);
                pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
                if let Ok(Ok(mut pongs)) =
                    timeout(SILENCE, leader.pulse(IntervalStream::new(pings))).await
                {
                    while let Ok(Some(Ok(pong))) = timeout(SILENCE, pongs.next()).await {
                        if pong.serving {
                            good();
                        }
                    }
                }
            }
            LeaderLocation::Here(_) | LeaderLocation::Unknown => {}
        }
        sleep(PULSE).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, advance};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn silence_ends_the_report_and_a_pause_of_this_replica_does_not() {
        let report = Arc::new(ServingReport::new(watch::Sender::new(false)));
        let (mut serving, lapsing) = (report.serving.subscribe(), report.clone());
        tokio::spawn(async move { lapsing.let_lapse().await });
        report.renew();
        tokio::task::yield_now().await;
        advance(Duration::from_secs(5)).await;
        sleep(PULSE / 2).await;
        assert!(*serving.borrow());

        report.renew();
        let renewed = Instant::now();
        serving.wait_for(|it| !it).await.unwrap();
        let silence = renewed.elapsed().as_millis();
        assert!((800..=900).contains(&silence), "{silence}");
    }
}

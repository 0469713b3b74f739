//! Leads or follows as the election says, and tells the hub whether calls would be answered.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::IntervalStream;
use tokio_util::sync::CancellationToken;

use super::allocator::{Desk, Route};
use super::liveness::exchange;
use super::settings;
use super::term::{Replica, Term};
use super::trust::Trust;
use crate::api::member::Client;
use crate::cluster::lease::Leadership;

const PULSE: Duration = Duration::from_millis(100);
/// In pulses. Bridges a planned handover, and keeps a lost leader's cost to a caller under a second.
const GRACE: u32 = 8;

/// Runs until dropped. `listed` is cancelled once the store holds every server, and `retiring` by
/// a replica that must lead no more.
pub async fn run(
    replica: Replica,
    desk: Arc<Desk>,
    trust: Arc<Trust>,
    listed: CancellationToken,
    retiring: CancellationToken,
) {
    let mut changes = replica.election.subscribe();
    loop {
        let epoch = {
            let follow = async {
                tokio::join!(
                    replica.store.follow(|_| listed.cancel()),
                    follow(&replica, &desk, &trust)
                );
            };
            let elected = changes.wait_for(|it| {
                matches!(it, Leadership::Leading { .. }) && !retiring.is_cancelled()
            });
            let elected = async { elected.await.map(|it| it.clone()) };
            tokio::select! {
                Ok(Leadership::Leading { epoch }) = elected => epoch,
                () = follow => return,
            }
        };
        desk.route.send_replace(Route::Nowhere);
        let term = Term::new(replica.clone(), epoch);
        let begun = || {
            listed.cancel();
            if !retiring.is_cancelled() {
                desk.route.send_replace(Route::Here(term.clone()));
            }
        };
        let deposed = async {
            changes
                .wait_for(|it| *it != Leadership::Leading { epoch })
                .await
                .map(drop)
        };
        tokio::select! {
            _ = deposed => {}
            () = term.run(begun) => {}
            () = settings::publish(&replica) => {}
        }
        desk.route.send_replace(Route::Nowhere);
    }
}

/// Points the desk at whichever other replica leads, and shares the sidecars' leases with it.
async fn follow(replica: &Replica, desk: &Desk, trust: &Trust) {
    let mut changes = replica.election.subscribe();
    loop {
        let leadership = changes.borrow_and_update().clone();
        let connect = || match &leadership {
            Leadership::Following { holder } => {
                let connected = trust.connect_to_replica(holder).inspect_err(|error| {
                    let cause = format!("{error:#}");
                    tracing::warn!(holder, cause, "cannot reach the leader");
                });
                connected.ok()
            }
            _ => None,
        };
        let route = connect().map(|it| Route::Leader(Client::new(it)));
        desk.route.send_replace(route.unwrap_or_default());
        // A second connection, since an overload can fill the first with forwarded calls.
        let leases = &replica.liveness.sidecars;
        let exchange = OptionFuture::from(connect().map(|it| exchange::with_leader(leases, it)));
        tokio::select! {
            Some(()) = exchange => {}
            changed = changes.changed() => if changed.is_err() {
                return;
            },
        }
    }
}

/// Keeps `desk.serving` true to the facts. Runs until dropped.
pub async fn report_serving(desk: Arc<Desk>) {
    let report = Report::new(desk.serving.clone());
    let good = || report.renew();
    let probe = async {
        let mut routes = desk.route.subscribe();
        loop {
            let route = routes.borrow_and_update().clone();
            tokio::select! {
                _ = routes.changed() => {}
                () = watch_over(route, &good) => {}
            }
        }
    };
    tokio::join!(probe, report.let_lapse());
}

/// Says that this replica serves, until the grace passes without a renewal.
struct Report {
    serving: watch::Sender<bool>,
    silent_pulses: Mutex<u32>,
}

impl Report {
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

    /// True if that is news.
    fn publish(&self, serving: bool) -> bool {
        (self.serving).send_if_modified(|was| std::mem::replace(was, serving) != serving)
    }
}

/// Calls `good` whenever the route proves to work.
async fn watch_over(route: Route, good: &(dyn Fn() + Sync)) {
    /// A connection that is silent for this long is opened again.
    const SILENCE: Duration = Duration::from_secs(3);
    loop {
        match &route {
            Route::Here(term) if term.is_current() && term.store.is_writable() => good(),
            Route::Leader(leader) => {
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
            Route::Here(_) | Route::Nowhere => {}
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
        let report = Arc::new(Report::new(watch::Sender::new(false)));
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

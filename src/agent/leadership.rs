//! Leads or follows as the election says, and tells the hub whether calls would be answered.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::IntervalStream;
use tokio_util::sync::CancellationToken;

use super::allocator::{Desk, Route};
use super::settings;
use super::term::{Replica, Term};
use super::trust::Trust;
use crate::api::member::Client;
use crate::cluster::lease::Leadership;

const PULSE: Duration = Duration::from_millis(100);
/// Bridges a planned handover, and keeps a lost leader's cost to a caller under a second.
const GRACE: Duration = Duration::from_millis(800);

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

/// Points the desk at whichever other replica leads.
async fn follow(replica: &Replica, desk: &Desk, trust: &Trust) {
    let mut changes = replica.election.subscribe();
    loop {
        let route = match &*changes.borrow_and_update() {
            Leadership::Following { holder } => match trust.connect_to_replica(holder) {
                Ok(channel) => Route::Leader(Client::new(channel)),
                Err(error) => {
                    tracing::warn!(
                        holder,
                        cause = format!("{error:#}"),
                        "cannot reach the leader"
                    );
                    Route::Nowhere
                }
            },
            _ => Route::Nowhere,
        };
        desk.route.send_replace(route);
        if changes.changed().await.is_err() {
            return;
        }
    }
}

/// Keeps `desk.serving` true to the facts. Runs until dropped.
pub async fn report_serving(desk: Arc<Desk>) {
    let last_good = parking_lot::Mutex::new(None::<Instant>);
    let publish = || {
        let serving = last_good.lock().is_some_and(|at| at.elapsed() < GRACE);
        desk.serving
            .send_if_modified(|was| std::mem::replace(was, serving) != serving);
    };
    let good = || {
        *last_good.lock() = Some(Instant::now());
        publish();
    };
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
    let expire = async {
        loop {
            sleep(PULSE).await;
            publish();
        }
    };
    tokio::join!(probe, expire);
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
                    while let Ok(Some(Ok(serving))) = timeout(SILENCE, pongs.next()).await {
                        if serving {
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

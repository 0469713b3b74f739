//! Leads or follows, as the election says. This folder only wires the other parts together.

mod observer;
mod replica;
mod serving;
mod term;

use std::sync::Arc;

use futures::future::OptionFuture;
use roadstead_api::member::Client;
use roadstead_platform::cluster::lease::Leadership;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

pub use self::replica::Replica;
pub use self::serving::report_serving;
use self::term::Term;
use crate::allocator::{LeaderLocation, LeaderRouter};
use crate::controllers::settings;
use crate::liveness::exchange;

/// Runs until dropped. This cancels `listed` once the store holds every server. The caller cancels
/// `retiring` when this replica must not lead again.
pub async fn run(
    replica: Replica,
    router: Arc<LeaderRouter>,
    connect_to_replica: impl Fn(&str) -> anyhow::Result<Channel>,
    listed: CancellationToken,
    retiring: CancellationToken,
) {
    (replica.endings).listen_to(&replica.store, replica.membership.clone());
    tokio::select! {
        () = replica.store.follow(|| listed.cancel()) => {}
        () = lead_or_follow(&replica, &router, connect_to_replica, &retiring) => {}
    }
}

async fn lead_or_follow(
    replica: &Replica,
    router: &LeaderRouter,
    connect_to_replica: impl Fn(&str) -> anyhow::Result<Channel>,
    retiring: &CancellationToken,
) {
    let mut changes = replica.election.subscribe();
    loop {
        let epoch = {
            let follow = async {
                tokio::join!(
                    replica.endings.follow(),
                    follow(replica, router, &connect_to_replica)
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
        router.leader.send_replace(LeaderLocation::Unknown);
        let term = Term::new(replica, epoch);
        let begun = || {
            if !retiring.is_cancelled() {
                router
                    .leader
                    .send_replace(LeaderLocation::Here(term.allocator()));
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
            () = replica.endings.lead(&replica.client, &replica.namespace, &replica.membership) => {}
            () = settings::publish(&replica.client, &replica.namespace, replica.settings()) => {}
        }
        router.leader.send_replace(LeaderLocation::Unknown);
    }
}

/// Points the router at whichever other replica leads, and shares the sidecars' leases with it.
async fn follow(
    replica: &Replica,
    router: &LeaderRouter,
    connect_to_replica: impl Fn(&str) -> anyhow::Result<Channel>,
) {
    let mut changes = replica.election.subscribe();
    let mut renewals = replica.renewals.clone();
    loop {
        renewals.mark_unchanged();
        let leadership = changes.borrow_and_update().clone();
        let connect = || match &leadership {
            Leadership::Following { holder } => {
                let connected = connect_to_replica(holder).inspect_err(|error| {
                    let cause = format!("{error:#}");
                    tracing::warn!(holder, cause, "cannot reach the leader");
                });
                connected.ok()
            }
            _ => None,
        };
        let location = connect().map(|it| LeaderLocation::Remote(Client::new(it)));
        router.leader.send_replace(location.unwrap_or_default());
        // The leases get a second connection, since an overload can fill the first with forwarded
        // calls.
        let leases = &replica.liveness.sidecars;
        let exchange = OptionFuture::from(connect().map(|it| exchange::with_leader(leases, it)));
        tokio::select! {
            Some(()) = exchange => {}
            Ok(()) = renewals.changed() => {}
            changed = changes.changed() => if changed.is_err() {
                return;
            },
        }
    }
}

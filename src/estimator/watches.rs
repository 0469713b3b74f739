//! What the estimator watches in its member.

use std::sync::Arc;

use futures::{StreamExt, future};
use kube::Api;
use kube::runtime::watcher;

use super::feed::Feed;
use super::room::Surveyor;
use crate::cluster::{self, Change};

/// Short, so that a frozen connection shows as stale within 15 s. Renewing a watch is cheap.
pub const WATCH_SECONDS: u32 = 10;

/// Never returns. A new kubeconfig drops it, and calls [`lose_touch`] and then this again.
pub async fn follow(client: kube::Client, feed: &Feed, surveyor: &Arc<Surveyor>) {
    let config = watcher::Config::default().timeout(WATCH_SECONDS);
    let room = surveyor.follow(client.clone(), config.clone());
    let servers = cluster::watch(Api::all(client.clone()), config.clone()).for_each(|change| {
        feed.change(|inventory| inventory.observe_servers(change));
        future::ready(())
    });
    let fleets = cluster::watch(Api::all(client), config).for_each(|change| {
        feed.change(|inventory| inventory.observe_fleets(change));
        future::ready(())
    });
    tokio::join!(servers, fleets, room);
}

/// All that was seen is stale until it is listed again. If the kubeconfig has `moved` to another
/// cluster it is also forgotten, since that cluster may never answer.
pub fn lose_touch(feed: &Feed, moved: bool) {
    feed.change(|inventory| {
        ending(moved).for_each(|change| inventory.observe_servers(change));
        ending(moved).for_each(|change| inventory.observe_fleets(change));
    });
}

/// How a watch that was dropped looks to its reader.
fn ending<K>(moved: bool) -> impl Iterator<Item = Change<K>> {
    let emptied = moved.then(|| Change::Listed(Vec::new()));
    (emptied.into_iter()).chain([Change::Lost("the kubeconfig has changed".into())])
}

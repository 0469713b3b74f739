//! What the estimator watches in its member.

use std::sync::Arc;

use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::feed::Feed;
use super::inventory::{Inventory, Key, key_of};
use super::room::Surveyor;
use super::{agones, roadstead};
use crate::cluster::{Change, Watcher};
use crate::resources::member_cluster::Provider;

/// Short, so that a frozen connection shows as stale within 15 s. Renewing a watch is cheap.
const WATCH_SECONDS: u32 = 10;

/// Never returns. A new kubeconfig drops it, and calls [`lose_touch`] and then this again.
pub async fn follow(provider: Provider, client: Client, feed: &Feed, surveyor: &Arc<Surveyor>) {
    match provider {
        Provider::Roadstead => {
            tokio::join!(
                supply(&client, feed, roadstead::sight, Inventory::observe_servers),
                supply(&client, feed, roadstead::growth, Inventory::observe_fleets),
                surveyor.follow(client.clone(), config()),
            );
        }
        Provider::Agones => {
            tokio::join!(
                supply(&client, feed, agones::sight, Inventory::observe_servers),
                supply(&client, feed, agones::growth, Inventory::observe_fleets),
            );
        }
    }
}

fn config() -> Config {
    Config::default().timeout(WATCH_SECONDS)
}

/// Each object is digested as it is read, so a list of all servers holds none of them whole.
async fn supply<K, D>(
    client: &Client,
    feed: &Feed,
    digest: fn(&K) -> D,
    observe: fn(&mut Inventory, Change<(Key, D)>),
) where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let mut watcher = Watcher::new(Api::<K>::all(client.clone()), config());
    loop {
        let change = watcher.next(|it| (key_of(&it), digest(&it))).await;
        feed.change(|inventory| observe(inventory, change));
    }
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

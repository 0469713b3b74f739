//! Keeps the store current with one watch, whether or not this replica leads.

use std::sync::Arc;

use kube::Api;
use kube::runtime::watcher;
use roadstead_model::resources::game_server::GameServer;
use roadstead_platform::cluster::{Change, Watcher};
use tokio::time::Instant;

use super::Store;
use super::slim::slim;
use super::watch_state::Progress;
use crate::keys::ServerKey;

impl Store {
    /// Runs until dropped. `listed` is called after each consistent list.
    ///
    /// A `Cache` would not do here, because the table merges the watch with the store's own writes.
    pub async fn follow(&self, listed: impl Fn()) {
        let mut wanted = self.0.watch.lists_wanted.subscribe();
        loop {
            let list = *wanted.borrow_and_update();
            tokio::select! {
                biased;
                _ = wanted.changed() => {}
                () = self.list_and_watch(list, &listed) => {}
            }
        }
    }

    /// Returns once the table has every change up to `version`. Without one, or if the watch is
    /// slow to reach it, that takes a new list, which has everything that is stored by now.
    pub async fn catch_up(&self, version: Option<u64>) {
        self.0.watch.catch_up(version).await;
    }

    /// Returns once the watch has been lost for so long that subscribers may be missing changes.
    pub async fn gone_stale(&self) {
        self.0.watch.gone_stale().await;
    }

    async fn list_and_watch(&self, list: u64, listed: &impl Fn()) {
        let (api, state) = (Api::<GameServer>::all(self.0.client.clone()), &self.0.watch);
        let mut watcher = Watcher::new(api, watcher::Config::default());
        loop {
            match watcher.next(|server| self.share(server)).await {
                Change::Listed(servers) => {
                    self.transact(|table| table.relist(servers));
                    state.lost_at.send_replace(None);
                    listed();
                }
                Change::Applied(server) => self.transact(|table| table.observe(server)),
                Change::Deleted(server) => self.transact(|table| table.forget(&server)),
                // Writes are conditional, so only subscribers need to know.
                Change::Lost(_) => {
                    state.lost_at.send_modify(|at| {
                        at.get_or_insert_with(Instant::now);
                    });
                    continue;
                }
                Change::Resumed => state.lost_at.send_modify(|at| *at = None),
            }
            let version = watcher.version();
            state
                .progress
                .send_replace(Some(Progress { list, version }));
        }
    }

    /// Reuses our own copy if it is the same, so that a second list does not double the memory.
    fn share(&self, server: GameServer) -> Arc<GameServer> {
        let (key, server) = (ServerKey::of(&server), slim(server));
        let known = self.0.table.lock().stored(&key).cloned();
        known.filter(|known| *known == server).unwrap_or(server)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::convert::Infallible;
    use std::time::Duration;

    use axum::body::Body;
    use futures::{StreamExt, stream};
    use roadstead_model::fixtures::server;
    use roadstead_model::resources::game_server::State;
    use serde_json::json;
    use tokio::time::sleep;

    use super::*;
    use crate::store::watch_state::STALE_AFTER;

    #[tokio::test(start_paused = true)]
    async fn a_store_that_cannot_list_goes_stale() {
        let store = Store::new(kube::Client::new(axum::Router::new(), "default"));
        let started = Instant::now();
        tokio::select! {
            () = store.follow(|| {}) => {}
            () = store.gone_stale() => {}
        }
        assert_eq!(started.elapsed(), STALE_AFTER);
    }

    /// A list has the version 5. Its watch shows the version 7 after 200 ms, and then nothing.
    async fn answer(uri: http::Uri) -> Body {
        if !uri.to_string().contains("watch=true") {
            return json!({"metadata": {"resourceVersion": "5"}})
                .to_string()
                .into();
        }
        let event = async {
            sleep(Duration::from_millis(200)).await;
            let mut server = server("a", State::Allocated);
            server.metadata.resource_version = Some("7".into());
            Ok::<_, Infallible>(format!("{}\n", json!({"type": "ADDED", "object": server})))
        };
        Body::from_stream(stream::once(event).chain(stream::pending()))
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_version_that_the_watch_reaches_spares_a_list() {
        for (version, expected) in [
            (Some(5), (0, 1)),
            (Some(7), (100, 1)),
            (Some(8), (500, 2)),
            (None, (0, 2)),
        ] {
            let api = axum::Router::new().fallback(answer);
            let (store, lists) = (Store::new(kube::Client::new(api, "default")), Cell::new(0));
            let catch_up = async {
                sleep(Duration::from_millis(100)).await;
                let started = Instant::now();
                store.catch_up(version).await;
                started.elapsed().as_millis()
            };
            tokio::select! {
                () = store.follow(|| lists.update(|it| it + 1)) => unreachable!(),
                took = catch_up => assert_eq!((took, lists.get()), expected, "{version:?}"),
            }
        }
    }
}

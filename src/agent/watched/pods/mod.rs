//! The game pods of the cluster, as the watch last showed them.

mod ending;
mod summary;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::runtime::watcher::Config;
use moka::sync::Cache;
use parking_lot::Mutex;
use roadstead_model::resources::game_server::SERVER_LABEL;
use roadstead_platform::cluster::{SharedCache, WorkQueue};
use tokio::sync::watch;

#[cfg(test)]
pub use self::ending::GameExit;
pub use self::ending::{DEADLINE_EXCEEDED, NODE_LOST, POD_DELETED};
#[cfg(test)]
pub use self::summary::Deletion;
pub use self::summary::{PartialPod, PodSummary, PortConflict, STOP_DEADLINE_SECONDS};
use crate::keys::ServerKey;

/// Lists come in small pages, because pods are large and the memory of a page is seldom given back.
const PAGE: u32 = 200;

/// Every replica keeps this, since any may serve a sidecar.
#[derive(Clone, Default)]
pub struct Pods(Arc<PodsState>);

struct PodsState {
    cache: SharedCache<PodSummary>,
    running: Mutex<HashMap<ServerKey, watch::Sender<bool>>>,
    listener: Mutex<Option<WorkQueue<ServerKey>>>,
    /// The pods that vanished lately, by the uid of their server. A pod can be gone before its
    /// server is reconciled.
    departed: Cache<String, Arc<PodSummary>>,
}

impl Default for PodsState {
    fn default() -> Self {
        Self {
            cache: SharedCache::default(),
            running: Mutex::default(),
            listener: Mutex::default(),
            departed: Cache::builder()
                .max_capacity(10_000)
                .time_to_live(Duration::from_secs(60))
                .build(),
        }
    }
}

impl Pods {
    pub fn get(&self, key: &ServerKey) -> Option<Arc<PodSummary>> {
        self.0.cache.get(key)
    }

    pub fn on_node(&self, node: &str) -> Vec<ServerKey> {
        self.0.cache.keys_where(|_, pod| pod.node_name == node)
    }

    pub fn for_each(&self, mut visit: impl FnMut(&PodSummary)) {
        self.0
            .cache
            .read(|pods| pods.values().for_each(|pod| visit(pod)));
    }

    /// The pod of the server with this uid, even if it has just vanished.
    pub fn last_seen(&self, key: &ServerKey, server_uid: &str) -> Option<Arc<PodSummary>> {
        (self.get(key))
            .filter(|pod| pod.owner.as_deref() == Some(server_uid))
            .or_else(|| self.0.departed.get(server_uid))
    }

    pub fn is_listed(&self) -> bool {
        self.0.cache.is_listed()
    }

    /// Whether the game's container runs. The channel closes when the pod is gone, or is not known.
    pub fn subscribe_running(&self, key: &ServerKey) -> watch::Receiver<bool> {
        let mut running = self.0.running.lock();
        let Some(pod) = self.get(key) else {
            return watch::channel(false).1;
        };
        let sender = running
            .entry(key.clone())
            .or_insert_with(|| watch::Sender::new(pod.game_running));
        sender.subscribe()
    }

    /// Names the queue that hears of every changed pod.
    pub fn report_to(&self, queue: Option<WorkQueue<ServerKey>>) {
        *self.0.listener.lock() = queue;
    }

    pub async fn listed(&self) {
        self.0.cache.listed().await;
    }

    /// Runs until dropped.
    pub async fn follow(&self, client: kube::Client) {
        let (api, config) = (
            Api::<PartialPod>::all(client),
            Config::default().labels(SERVER_LABEL).page_size(PAGE),
        );
        self.0
            .cache
            .follow(api, config, PodSummary::from, |key, pod| {
                self.announce(key, pod)
            })
            .await;
    }

    fn announce(&self, key: &ServerKey, latest: &PodSummary) {
        if let (None, Some(owner), Some(_)) = (self.get(key), &latest.owner, latest.final_state()) {
            (self.0.departed).insert(owner.clone(), Arc::new(latest.clone()));
        }
        let mut running = self.0.running.lock();
        match (self.get(key), running.get(key)) {
            (Some(pod), Some(sender)) => {
                sender.send_if_modified(|was| std::mem::replace(was, pod.game_running) != *was);
            }
            (None, Some(_)) => drop(running.remove(key)),
            (_, None) => {}
        }
        if let Some(queue) = &*self.0.listener.lock() {
            queue.add(key.clone());
        }
    }
}

//! Game pods: how one is made, and what is known of each.

mod ending;
mod facts;
mod manifest;
mod sidecar;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use ending::{NODE_LOST, POD_DELETED};
#[cfg(test)]
pub use facts::Deletion;
pub use facts::{Cause, Clash, PodFacts, PodOutline};
use kube::Api;
use kube::runtime::watcher::Config;
pub use manifest::manifest;
use moka::sync::Cache;
use parking_lot::Mutex;
pub use sidecar::{Sidecar, SidecarArgs};
use tokio::sync::watch;

use super::mirror::Mirror;
use super::store::ServerKey;
use crate::cluster::WorkQueue;
use crate::resources::game_server::State;
pub use crate::resources::game_server::{AGONES_ROLE, SERVER_LABEL};

/// Agones's labels, which its users' dashboards, policies and budgets select on.
pub const AGONES_SERVER_LABEL: &str = "agones.dev/gameserver";
pub const EVICTION_LABEL: &str = "agones.dev/safe-to-evict";
const GAME_CONTAINER_ANNOTATION: &str = "roadstead.dev/container";
/// Pods are large, and the memory that a page of them took is seldom given back.
const PAGE: u32 = 200;

/// Every replica keeps this, since any may serve a sidecar.
#[derive(Clone, Default)]
pub struct Pods(Arc<Shared>);

struct Shared {
    mirror: Mirror<PodFacts>,
    running: Mutex<HashMap<ServerKey, watch::Sender<bool>>>,
    listener: Mutex<Option<WorkQueue<ServerKey>>>,
    /// How lately vanished pods ended, by the uid of their server. A pod can be gone before its
    /// server's turn comes.
    departed: Cache<String, (State, Cause)>,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            mirror: Mirror::default(),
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
    pub fn get(&self, key: &ServerKey) -> Option<Arc<PodFacts>> {
        self.0.mirror.get(key)
    }

    pub fn on_node(&self, node: &str) -> Vec<ServerKey> {
        self.0.mirror.keys_where(|_, pod| pod.node_name == node)
    }

    pub fn for_each(&self, visit: impl FnMut(&PodFacts)) {
        self.0.mirror.for_each(visit);
    }

    pub fn last_word(&self, server_uid: &str) -> Option<(State, Cause)> {
        self.0.departed.get(server_uid)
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
        self.0.mirror.listed().await;
    }

    /// Runs until dropped.
    pub async fn follow(&self, client: kube::Client) {
        let (api, config) = (
            Api::<PodOutline>::all(client),
            Config::default().labels(SERVER_LABEL).page_size(PAGE),
        );
        self.0
            .mirror
            .follow(api, config, PodFacts::from, |key, pod| {
                self.announce(key, pod)
            })
            .await;
    }

    fn announce(&self, key: &ServerKey, latest: &PodFacts) {
        if let (None, Some(owner), Some(word)) = (self.get(key), &latest.owner, latest.last_word())
        {
            self.0.departed.insert(owner.clone(), word);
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

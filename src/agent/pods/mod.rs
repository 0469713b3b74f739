//! Game pods: how one is made, and what is known of each.

mod facts;
mod manifest;

use std::collections::HashMap;
use std::sync::Arc;

pub use facts::{Cause, Ending, PodFacts, PodOutline};
use kube::Api;
use kube::runtime::watcher::Config;
pub use manifest::{SidecarSettings, manifest};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::mirror::Mirror;
use super::store::ServerKey;
use crate::cluster::WorkQueue;

const SERVER_LABEL: &str = "roadstead.dev/gameserver";
const GAME_CONTAINER_ANNOTATION: &str = "roadstead.dev/container";

/// Every replica keeps this, since any may serve a sidecar.
#[derive(Clone, Default)]
pub struct Pods(Arc<Shared>);

#[derive(Default)]
struct Shared {
    mirror: Mirror<PodFacts>,
    running: Mutex<HashMap<ServerKey, watch::Sender<bool>>>,
    listener: Mutex<Option<WorkQueue<ServerKey>>>,
}

impl Pods {
    pub fn get(&self, key: &ServerKey) -> Option<Arc<PodFacts>> {
        self.0.mirror.get(key)
    }

    pub fn on_node(&self, node: &str) -> Vec<ServerKey> {
        self.0.mirror.keys_where(|_, pod| pod.node_name == node)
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
            Config::default().labels(SERVER_LABEL),
        );
        self.0
            .mirror
            .follow(api, config, PodFacts::from, |key, _| self.announce(key))
            .await;
    }

    fn announce(&self, key: &ServerKey) {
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

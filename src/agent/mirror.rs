//! A watched copy of what the agent needs to know of one kind of object.

use std::collections::HashMap;
use std::sync::Arc;

use kube::Api;
use kube::runtime::watcher::Config;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::key::ObjectKey;
use crate::cluster::{Change, Watcher};

pub struct Mirror<V> {
    objects: RwLock<HashMap<ObjectKey, Arc<V>>>,
    listed: CancellationToken,
}

impl<V> Default for Mirror<V> {
    fn default() -> Self {
        Self {
            objects: RwLock::default(),
            listed: CancellationToken::new(),
        }
    }
}

impl<V: PartialEq> Mirror<V> {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<V>> {
        self.objects.read().get(key).cloned()
    }

    pub fn keys_where(&self, test: impl Fn(&ObjectKey, &V) -> bool) -> Vec<ObjectKey> {
        let objects = self.objects.read();
        let passing = objects.iter().filter(|(key, value)| test(key, value));
        passing.map(|(key, _)| key.clone()).collect()
    }

    pub fn count(&self, test: impl Fn(&V) -> bool) -> usize {
        self.objects
            .read()
            .values()
            .filter(|value| test(value))
            .count()
    }

    pub fn for_each(&self, mut visit: impl FnMut(&V)) {
        self.objects.read().values().for_each(|value| visit(value));
    }

    /// False also while the first list is being announced.
    pub fn is_listed(&self) -> bool {
        self.listed.is_cancelled()
    }

    /// Until this returns, an object that is missing may merely be unseen.
    pub async fn listed(&self) {
        self.listed.cancelled().await;
    }

    /// Runs until dropped. `changed` hears of each key whose digest is new, different or gone, with
    /// the latest digest that it had.
    pub async fn follow<K>(
        &self,
        api: Api<K>,
        config: Config,
        digest: impl Fn(K) -> V,
        changed: impl Fn(&ObjectKey, &V),
    ) where
        K: kube::Resource + DeserializeOwned + Send + 'static,
    {
        let entry = |object: K| {
            let (key, value) = (ObjectKey::of(&object), digest(object));
            // Sharing what has not changed keeps a second list from doubling the memory.
            let known = self.get(&key).filter(|known| **known == value);
            (key, known.unwrap_or_else(|| Arc::new(value)))
        };
        let mut watcher = Watcher::new(api, config);
        loop {
            match watcher.next(&entry).await {
                Change::Listed(all) => {
                    let now: HashMap<_, _> = all.iter().cloned().collect();
                    let mut before = std::mem::replace(&mut *self.objects.write(), now);
                    for (key, value) in all {
                        if before.remove(&key).as_ref() != Some(&value) {
                            changed(&key, &value);
                        }
                    }
                    before.iter().for_each(|(key, value)| changed(key, value));
                    self.listed.cancel();
                }
                Change::Applied((key, value)) => {
                    let before = self.objects.write().insert(key.clone(), value.clone());
                    if before.as_ref() != Some(&value) {
                        changed(&key, &value);
                    }
                }
                Change::Deleted((key, _)) => {
                    let before = self.objects.write().remove(&key);
                    if let Some(value) = before {
                        changed(&key, &value);
                    }
                }
                Change::Lost(_) => {}
            }
        }
    }
}

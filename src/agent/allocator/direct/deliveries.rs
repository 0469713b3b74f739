//! Remembers which attempt told this replica's caller of each request id's server.

use std::collections::HashMap;
use std::sync::Arc;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use roadstead_model::allocation::{Earlier, Key};
use tokio::sync::OwnedMutexGuard;

/// An id that is forgotten costs its next call one write.
const MAX_REMEMBERED: u64 = 20_000;

pub struct Deliveries {
    delivered: Cache<Key, Earlier>,
    queues: Mutex<HashMap<Key, Queue>>,
}

/// An id has one of these while it has any [`Turn`].
#[derive(Default)]
struct Queue {
    lock: Arc<tokio::sync::Mutex<()>>,
    turns: usize,
}

/// Calls with one id take turns, so that a burst of them records one attempt and repeats it.
pub struct Turn<'a> {
    deliveries: &'a Deliveries,
    key: &'a Key,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Default for Deliveries {
    fn default() -> Self {
        let bounded = Cache::builder().max_capacity(MAX_REMEMBERED);
        Self {
            delivered: bounded.eviction_policy(EvictionPolicy::lru()).build(),
            queues: Mutex::default(),
        }
    }
}

impl Deliveries {
    pub async fn take_turn<'a>(&'a self, key: &'a Key) -> Turn<'a> {
        let lock = {
            let mut queues = self.queues.lock();
            let queue = queues.entry(key.clone()).or_default();
            queue.turns += 1;
            queue.lock.clone()
        };
        // The turn exists before the wait, so that a caller who hangs up leaves no entry behind.
        let mut turn = Turn {
            deliveries: self,
            key,
            guard: None,
        };
        turn.guard = Some(lock.lock_owned().await);
        turn
    }

    pub fn forget(&self, key: &Key) {
        self.delivered.invalidate(key);
    }
}

impl Turn<'_> {
    pub fn delivered(&self) -> Option<Earlier> {
        self.deliveries.delivered.get(self.key)
    }

    /// The attempt must be one that will never be revoked.
    pub fn deliver(self, earlier: Earlier) {
        self.deliveries.delivered.insert(self.key.clone(), earlier);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut queues = self.deliveries.queues.lock();
        match queues.get_mut(self.key) {
            Some(queue) if queue.turns > 1 => queue.turns -= 1,
            _ => drop(queues.remove(self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use roadstead_model::fixtures::request;

    use super::*;

    #[tokio::test]
    async fn only_calls_with_one_id_wait_and_none_leaves_an_entry() {
        let deliveries = Deliveries::default();
        let (key, other) = (request("a").key(), request("b").key());
        let first = deliveries.take_turn(&key).await;
        for _ in 0..2 {
            assert!(deliveries.take_turn(&key).now_or_never().is_none());
        }
        assert!(deliveries.take_turn(&other).now_or_never().is_some());
        drop(first);
        assert!(deliveries.queues.lock().is_empty());
    }
}

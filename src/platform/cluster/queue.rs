//! The keys that wait to be reconciled.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// An empty queue keeps memory for this many keys.
const USUAL_LENGTH: usize = 1024;

/// Keys come out in the order in which they were added. A key is held at most once as ready and
/// once as delayed, so the number of objects bounds the queue. A key that was handed out can be
/// added again at once.
#[derive(Clone)]
pub struct WorkQueue<K> {
    state: Arc<Mutex<QueueState<K>>>,
    changed: Arc<Notify>,
}

/// The number tells apart keys that are due at the same instant.
type Due = (Instant, u64);

struct QueueState<K> {
    ready: VecDeque<K>,
    is_ready: HashSet<K>,
    delayed: BTreeMap<Due, K>,
    due: HashMap<K, Due>,
    serial: u64,
}

impl<K: Clone + Eq + Hash> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Clone + Eq + Hash> WorkQueue<K> {
    pub fn new() -> Self {
        let state = QueueState {
            ready: VecDeque::new(),
            is_ready: HashSet::new(),
            delayed: BTreeMap::new(),
            due: HashMap::new(),
            serial: 0,
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            changed: Arc::default(),
        }
    }

    pub fn add(&self, key: K) {
        self.state.lock().push(key);
        self.changed.notify_waiters();
    }

    /// If a key is delayed twice, the delay that ends first applies.
    pub fn add_after(&self, key: K, delay: Duration) {
        if let Some(at) = Instant::now().checked_add(delay) {
            self.state.lock().delay(key, at);
            self.changed.notify_waiters();
        }
    }

    /// This is safe to cancel, and to call from several workers.
    pub async fn next(&self) -> K {
        loop {
            // We subscribe before we look, so that a key that is added in between is not missed.
            let changed = self.changed.notified();
            let next_due = {
                let mut state = self.state.lock();
                if let Some(key) = state.pop(Instant::now()) {
                    return key;
                }
                state.delayed.keys().next().map(|(at, _)| *at)
            };
            match next_due {
                Some(at) => timeout_at(at, changed).await.unwrap_or(()),
                None => changed.await,
            }
        }
    }
}

impl<K: Clone + Eq + Hash> QueueState<K> {
    fn push(&mut self, key: K) {
        if self.is_ready.insert(key.clone()) {
            self.ready.push_back(key);
        }
    }

    fn delay(&mut self, key: K, at: Instant) {
        if let Some(earlier) = self.due.get(&key) {
            if earlier.0 <= at {
                return;
            }
            self.delayed.remove(earlier);
        }
        self.serial += 1;
        self.due.insert(key.clone(), (at, self.serial));
        self.delayed.insert((at, self.serial), key);
    }

    fn pop(&mut self, now: Instant) -> Option<K> {
        while let Some(first) = self.delayed.first_entry().filter(|due| due.key().0 <= now) {
            let key = first.remove();
            self.due.remove(&key);
            self.push(key);
        }
        let Some(key) = self.ready.pop_front() else {
            // A new leader queues every object at once, so we give that memory back afterwards.
            self.ready.shrink_to(USUAL_LENGTH);
            self.is_ready.shrink_to(USUAL_LENGTH);
            return None;
        };
        self.is_ready.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_waiting_key_is_held_once_and_keeps_its_place() {
        let queue = WorkQueue::new();
        for key in ["a", "b", "a"] {
            queue.add(key);
        }
        assert_eq!(queue.next().await, "a");
        queue.add("a");
        assert_eq!([queue.next().await, queue.next().await], ["b", "a"]);
        assert_eq!(queue.next().now_or_never(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_delay_stands_and_wakes_a_waiting_worker() {
        let queue = WorkQueue::new();
        let start = Instant::now();
        let worker = queue.clone();
        let worker = tokio::spawn(async move { worker.next().await });
        for seconds in [9, 3, 6] {
            tokio::task::yield_now().await;
            queue.add_after("a", Duration::from_secs(seconds));
        }
        assert_eq!(worker.await.unwrap(), "a");
        assert_eq!(start.elapsed(), Duration::from_secs(3));
        let again = tokio::time::timeout(Duration::from_secs(60), queue.next());
        assert!(again.await.is_err());
    }
}

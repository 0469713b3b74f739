//! Runs the calls with one request id one at a time, so that a retry finds what the first call got.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use roadstead_model::allocation::Key;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// An id's mutex, and how many calls hold it or wait for it.
type Waiters = (Arc<AsyncMutex<()>>, usize);

#[derive(Default)]
pub struct RequestLocks(Mutex<HashMap<Key, Waiters>>);

pub struct RequestLock<'a> {
    locks: &'a RequestLocks,
    key: &'a Key,
    _guard: Option<OwnedMutexGuard<()>>,
}

impl RequestLocks {
    pub async fn acquire<'a>(&'a self, key: &'a Key) -> RequestLock<'a> {
        let mutex = {
            let mut by_key = self.0.lock();
            let (mutex, calls) = by_key.entry(key.clone()).or_default();
            *calls += 1;
            mutex.clone()
        };
        // The lock is made before the wait, so that a call which is dropped while it waits is
        // counted out too.
        let mut lock = RequestLock {
            locks: self,
            key,
            _guard: None,
        };
        lock._guard = Some(mutex.lock_owned().await);
        lock
    }
}

impl Drop for RequestLock<'_> {
    fn drop(&mut self) {
        let mut by_key = self.locks.0.lock();
        match by_key.get_mut(self.key) {
            Some((_, calls)) if *calls > 1 => *calls -= 1,
            _ => drop(by_key.remove(self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_the_same_id_waits_and_nothing_is_left_behind() {
        let [a, b] = ["a", "b"].map(|id| Key {
            namespace: "games".into(),
            request_id: id.into(),
        });
        let locks = RequestLocks::default();
        let first = locks.acquire(&a).await;
        assert!(locks.acquire(&a).now_or_never().is_none());
        assert!(locks.acquire(&b).now_or_never().is_some());
        drop(first);
        assert!(locks.0.lock().is_empty());
    }
}

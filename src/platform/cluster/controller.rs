//! The loop of every controller that reconciles a set of objects.
//!
//! kube's `Controller` takes its objects from kube's own watcher and store, which we do not use.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use super::queue::WorkQueue;

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Reconciles the keys of `queue` until it is dropped: at most `workers` at once, and never one key
/// twice at once. A key that fails is logged, and tried again a second later however often it is
/// queued meanwhile. A reconciler that wants to run again puts its own key on the queue.
pub async fn run_controller<K, F>(queue: &WorkQueue<K>, workers: usize, reconcile: impl Fn(K) -> F)
where
    K: Clone + Eq + Hash + Display,
    F: Future<Output = anyhow::Result<()>>,
{
    let mut running = FuturesUnordered::new();
    // For each running key, whether it was queued again.
    let mut active: HashMap<K, bool> = HashMap::new();
    let mut retry_at: HashMap<K, Instant> = HashMap::new();
    loop {
        tokio::select! {
            key = queue.next(), if running.len() < workers => {
                // A delay of zero is over. On a paused clock it would requeue the key for ever.
                let now = Instant::now();
                let delay = retry_at.get(&key).filter(|end| **end > now).map(|end| *end - now);
                if let Some(again) = active.get_mut(&key) {
                    *again = true;
                } else if let Some(delay) = delay {
                    queue.add_after(key, delay);
                } else {
                    retry_at.remove(&key);
                    active.insert(key.clone(), false);
                    let work = reconcile(key.clone());
                    running.push(async move { (key, work.await) });
                }
            }
            Some((key, outcome)) = running.next() => {
                let again = active.remove(&key) == Some(true);
                if let Err(error) = outcome {
                    tracing::warn!(object = %key, cause = format!("{error:#}"), "will try again");
                    retry_at.insert(key.clone(), Instant::now() + RETRY_DELAY);
                    queue.add_after(key, RETRY_DELAY);
                } else if again {
                    queue.add(key);
                }
            }
        }
        // A long queue of keys that need no I/O must not starve the tasks beside this one.
        tokio::task::consume_budget().await;
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Each start of a reconcile, as its key and its millisecond.
    async fn starts(fails: bool) -> Vec<(&'static str, u128)> {
        let (queue, began, starts) = (WorkQueue::new(), Instant::now(), Mutex::new(Vec::new()));
        ["a", "b"].into_iter().for_each(|key| queue.add(key));
        let reconcile = async |key| {
            starts.lock().push((key, began.elapsed().as_millis()));
            if key == "a" && began.elapsed().is_zero() {
                queue.add(key);
                sleep(Duration::from_millis(100)).await;
                anyhow::ensure!(!fails, "as asked");
            }
            Ok(())
        };
        let controller = run_controller(&queue, 2, &reconcile);
        assert!(timeout(RETRY_DELAY * 5, controller).await.is_err());
        starts.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_changes_during_its_reconcile_runs_again_and_holds_up_no_other() {
        assert_eq!(starts(false).await, [("a", 0), ("b", 0), ("a", 100)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_fails_waits_though_it_has_changed() {
        assert_eq!(starts(true).await, [("a", 0), ("b", 0), ("a", 1100)]);
    }
}

//! What a controller remembers of each object between its passes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Every key that is due gets a worker, so that one slow object never delays another.
pub const UNLIMITED_WORKERS: usize = usize::MAX;

/// States are kept by uid, so a new object with an old name starts afresh.
pub struct ObjectStates<S>(Mutex<HashMap<String, Entry<S>>>);

struct Entry<S> {
    state: Arc<AsyncMutex<S>>,
    removed: CancellationToken,
}

impl<S> Drop for Entry<S> {
    fn drop(&mut self) {
        self.removed.cancel();
    }
}

impl<S> Default for ObjectStates<S> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<S> ObjectStates<S> {
    /// Drops the object's state, and ends its pass if one is running.
    pub fn remove(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    /// Removes every object that fails the test.
    pub fn retain(&self, exists: impl Fn(&str) -> bool) {
        self.0.lock().retain(|uid, _| exists(uid));
    }

    /// Runs `pass` with the object's state, which `new` makes the first time. The pass is spawned,
    /// so that neither its processor time nor a panic affects the other objects.
    pub async fn run_pass<F>(
        &self,
        uid: String,
        new: impl FnOnce() -> S,
        pass: impl FnOnce(OwnedMutexGuard<S>) -> F,
    ) -> anyhow::Result<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (state, removed) = {
            let mut entries = self.0.lock();
            let entry = entries.entry(uid).or_insert_with(|| Entry {
                state: Arc::new(AsyncMutex::new(new())),
                removed: CancellationToken::new(),
            });
            (entry.state.clone(), entry.removed.clone())
        };
        let task = AbortOnDropHandle::new(tokio::spawn(pass(state.lock_owned().await)));
        Ok(removed.run_until_cancelled(task).await.unwrap_or(Ok(()))?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn removing_an_object_ends_its_pass_and_drops_its_state() {
        let (states, alive) = (ObjectStates::default(), Arc::new(()));
        let pass = states.run_pass(
            "1".into(),
            || alive.clone(),
            |state| async move {
                let _state = state;
                std::future::pending().await
            },
        );
        let removal = async {
            sleep(Duration::from_secs(1)).await;
            assert_eq!(Arc::strong_count(&alive), 2);
            states.remove("1");
        };
        tokio::join!(pass, removal).0.unwrap();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}

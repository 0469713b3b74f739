//! How far the store's watch has come, and the ways to wait for it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

/// A watch that breaks is usually back well within this time.
pub const STALE_AFTER: Duration = Duration::from_secs(3);
/// A watch that works is milliseconds behind. After this long, a list is the quicker way.
const MAX_CATCH_UP: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct WatchState {
    pub lost_at: watch::Sender<Option<Instant>>,
    /// Counts the requests for a new list.
    pub lists_wanted: watch::Sender<u64>,
    pub progress: watch::Sender<Option<Progress>>,
}

#[derive(Clone, Copy)]
pub struct Progress {
    /// The table has a list that began after this many requests for one.
    pub list: u64,
    /// The table has every change up to this resourceVersion.
    pub version: u64,
}

impl WatchState {
    pub async fn catch_up(&self, version: Option<u64>) {
        let mut progress = self.progress.subscribe();
        if let Some(version) = version.filter(|_| self.lost_at.borrow().is_none()) {
            let reached = progress.wait_for(|it| it.is_some_and(|it| it.version >= version));
            if timeout(MAX_CATCH_UP, reached).await.is_ok() {
                return;
            }
        }
        tracing::info!("listing the servers again");
        self.lists_wanted.send_modify(|count| *count += 1);
        let list = *self.lists_wanted.borrow();
        let _ = (progress.wait_for(|it| it.is_some_and(|it| it.list >= list))).await;
    }

    pub async fn gone_stale(&self) {
        let mut changes = self.lost_at.subscribe();
        loop {
            let lost_at = *changes.borrow_and_update();
            let stale_at = lost_at.map(|at| at + STALE_AFTER);
            tokio::select! {
                () = sleep_until(stale_at.unwrap_or_else(Instant::now)), if stale_at.is_some() => return,
                _ = changes.changed() => {}
            }
        }
    }
}

//! Keeps revocations in the hub's own cluster, so that they outlive every replica.
//!
//! ```text
//! revocations ─► Journal ─► writer ─► pages ─► reader, at every replica ─► revocations
//!                what is    batches   ConfigMaps
//!                unstored
//! ```
//!
//! A page has no owner and never changes. Revoking twice does no harm, so every replica works on
//! every page, and the first to finish one deletes it.

pub mod page;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::page::Entry;

/// A call waits for its entry to be stored until this long after it gave up on the attempt. That
/// fits into the 250 ms by which an answer may be late, and into the second that a dead member may
/// cost.
const STORE_WAIT: Duration = Duration::from_millis(200);
/// This limit is shared by all replicas. Each goes by its own watch, so together they may write a
/// few more.
const MAX_PAGES: usize = 512;
/// Each request to the API server gets this long.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(2);

/// Clones share one backlog.
#[derive(Clone)]
pub struct Journal(Arc<watch::Sender<Backlog>>);

#[derive(Default)]
struct Backlog {
    /// The oldest entry comes first. An entry leaves with its revocation, so the open attempts
    /// bound these.
    unstored: BTreeMap<u64, Entry>,
    last_number: u64,
    pages: usize,
    last_write_failed: bool,
    gauge: Gauge,
}

/// Stands for one entry and all before it.
#[derive(Clone, Copy)]
pub struct Receipt {
    number: u64,
    recorded: Instant,
}

impl Backlog {
    fn is_full(&self) -> bool {
        self.pages >= MAX_PAGES
    }

    fn is_worth_waiting_for(&self, receipt: Receipt) -> bool {
        let is_unstored = self.unstored.range(..=receipt.number).next().is_some();
        is_unstored && !self.last_write_failed && !self.is_full()
    }

    fn remove(&mut self, number: u64) -> bool {
        let removed = self.unstored.remove(&number);
        // No write follows that could clear it, and the next fault may be days away.
        self.last_write_failed &= !self.unstored.is_empty();
        removed.map(|_| self.gauge.dec()).is_some()
    }
}

impl Journal {
    pub fn new(unstored: Gauge) -> Self {
        Self(Arc::new(watch::Sender::new(Backlog {
            gauge: unstored,
            ..Backlog::default()
        })))
    }

    pub fn record(&self, entry: Entry) -> Receipt {
        let mut number = 0;
        self.0.send_if_modified(|backlog| {
            backlog.last_number += 1;
            number = backlog.last_number;
            backlog.unstored.insert(number, entry);
            backlog.gauge.inc();
            // Only an idle writer needs waking.
            backlog.unstored.len() == 1
        });
        let recorded = Instant::now();
        Receipt { number, recorded }
    }

    /// Withdraws an entry whose revocation is over. If it is not stored yet, it never will be.
    pub fn withdraw(&self, receipt: Receipt) {
        (self.0).send_if_modified(|backlog| backlog.remove(receipt.number));
    }

    /// Returns once the entry is stored, or is known not to be soon, or after [`STORE_WAIT`].
    pub async fn wait_for(&self, receipt: Receipt) {
        let mut backlog = self.0.subscribe();
        let over = backlog.wait_for(|it| !it.is_worth_waiting_for(receipt));
        let _ = timeout_at(receipt.recorded + STORE_WAIT, over).await;
    }

    /// Waits at most `limit` for every entry to be stored. A replica calls this before it stops.
    pub async fn flush(&self, limit: Duration) {
        let mut backlog = self.0.subscribe();
        let stored = backlog.wait_for(|it| it.unstored.is_empty());
        if timeout(limit, stored).await.is_err() {
            let count = self.0.borrow().unstored.len();
            tracing::warn!(count, "stopping with revocations that are not stored");
        }
    }

    pub fn note_pages(&self, count: usize) {
        (self.0).send_if_modified(|backlog| std::mem::replace(&mut backlog.pages, count) != count);
    }
}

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

mod page;
mod reader;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::page::Entry;
pub use self::reader::Reader;
use crate::cluster::describe;

/// How long after giving up on an attempt a call waits for its entry. That fits into the 250 ms
/// by which an answer may be late, and into the second that a dead member may cost.
const PATIENCE: Duration = Duration::from_millis(200);
/// Of all replicas. Each goes by its own watch, so together they may write a few more.
const MAX_PAGES: usize = 512;
/// For a request to the API server.
const REQUEST_DEADLINE: Duration = Duration::from_secs(2);

/// Clones share one backlog.
#[derive(Clone)]
pub struct Journal(Arc<watch::Sender<Backlog>>);

#[derive(Default)]
struct Backlog {
    /// Oldest first. An entry leaves with its revocation, so the open attempts bound these.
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

    /// For an entry whose revocation is over. If it is not stored yet, it never will be.
    pub fn withdraw(&self, receipt: Receipt) {
        (self.0).send_if_modified(|backlog| backlog.remove(receipt.number));
    }

    /// Returns once the entry is stored, or is known not to be soon, or after [`PATIENCE`].
    pub async fn wait_for(&self, receipt: Receipt) {
        let mut backlog = self.0.subscribe();
        let over = backlog.wait_for(|it| !it.is_worth_waiting_for(receipt));
        let _ = timeout_at(receipt.recorded + PATIENCE, over).await;
    }

    /// Before a stop: waits, at most `patience`, for every entry to be stored.
    pub async fn flush(&self, patience: Duration) {
        let mut backlog = self.0.subscribe();
        let stored = backlog.wait_for(|it| it.unstored.is_empty());
        if timeout(patience, stored).await.is_err() {
            let count = self.0.borrow().unstored.len();
            tracing::warn!(count, "stopping with revocations that are not stored");
        }
    }

    /// Never returns.
    pub async fn store_in(&self, pages: &Api<ConfigMap>) {
        self.write(|page| async move { ask(pages.create(&PostParams::default(), &page)).await })
            .await;
    }

    pub(super) fn note_pages(&self, count: usize) {
        (self.0).send_if_modified(|backlog| std::mem::replace(&mut backlog.pages, count) != count);
    }
}

async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<(), String> {
    match timeout(REQUEST_DEADLINE, request).await {
        Ok(outcome) => outcome.map(drop).map_err(|error| describe(&error)),
        Err(_) => Err(format!("no answer in {REQUEST_DEADLINE:?}")),
    }
}

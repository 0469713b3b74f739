//! Counts the requests to allocate, by namespace, for the web page's rates and latencies.

pub mod series;
pub mod shared;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::{Allocator, Scope};
use roadstead_model::allocation::{Allocation, Error, Operation, Reason};
use tokio::time::Instant;

use self::series::{Outcome, Series, Step, Totals};

/// The namespace that has been quiet longest makes way for a new one.
const MAX_NAMESPACES: usize = 256;

/// Each series has the time of its last request beside it. Clones share their contents.
#[derive(Clone, Default)]
pub struct RequestCounts(Arc<Mutex<HashMap<String, (Timestamp, Series)>>>);

impl RequestCounts {
    fn add_to(&self, totals: &mut Totals, scope: &Scope) {
        let all = self.0.lock();
        for (namespace, (_, series)) in all.iter().filter(|(name, _)| scope.includes(name)) {
            totals.add(namespace, series);
        }
    }

    /// Returns that step of each namespace that had a request in it.
    fn step(&self, number: i64) -> Vec<(String, Step)> {
        let all = self.0.lock();
        (all.iter())
            .filter_map(|(name, (_, series))| Some((name.clone(), series.get(number)?.clone())))
            .collect()
    }

    fn count(&self, namespace: String, outcome: Outcome, took: Duration, now: Timestamp) {
        let mut all = self.0.lock();
        if all.len() >= MAX_NAMESPACES && !all.contains_key(&namespace) {
            let quietest = all.iter().min_by_key(|(_, (last, _))| *last);
            if let Some(name) = quietest.map(|(name, _)| name.clone()) {
                all.remove(&name);
            }
        }
        let (last, series) = all.entry(namespace).or_default();
        *last = now;
        series.count(now, outcome, took);
    }
}

pub struct CountingAllocator<A>(pub A, pub RequestCounts);

/// A request in progress. It is counted when this is dropped, so also if its caller hangs up.
struct Pending<'a> {
    counts: &'a RequestCounts,
    namespace: String,
    outcome: Outcome,
    started: Instant,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let namespace = std::mem::take(&mut self.namespace);
        let took = self.started.elapsed();
        (self.counts).count(namespace, self.outcome, took, Timestamp::now());
    }
}

#[tonic::async_trait]
impl<A: Allocator> Allocator for CountingAllocator<A> {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        let mut pending = matches!(operation, Operation::Allocate(_)).then(|| Pending {
            counts: &self.1,
            namespace: operation.namespace().to_owned(),
            outcome: Outcome::Failed,
            started: Instant::now(),
        });
        let answer = self.0.perform(operation, deadline).await;
        if let Some(pending) = &mut pending {
            pending.outcome = match &answer {
                Ok(_) => Outcome::Served,
                Err(error) if error.reason == Reason::NoCapacity => Outcome::Full,
                Err(_) => Outcome::Failed,
            };
        }
        answer
    }
}

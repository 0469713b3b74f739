//! What this replica lately did with requests to allocate, by namespace, for the page.
//!
//! A request costs a few short strings and one brief lock of its namespace. Nothing is formatted
//! or sorted until somebody looks.

pub mod series;
#[cfg(test)]
mod tests;
mod trail;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::{Serialize, Serializer};
use tokio::time::Instant;

use self::series::{Point, Series, Totals};
use self::trail::Trail;
pub use self::trail::{Try, note_route};
use crate::allocation::{Allocation, Error, Reason, Request, State};
use crate::api::status::clip;

/// The namespace that has been quiet longest makes way for a new one.
const MAX_NAMESPACES: usize = 256;
/// Of each of the two lists.
const MAX_DECISIONS: usize = 50;
/// The outcome of what was dropped before it ended, as when the caller hung up.
const CANCELLED: &str = "CANCELLED";

/// Clones share their contents.
#[derive(Clone, Default)]
pub struct Decisions(Arc<RwLock<HashMap<String, Arc<Mutex<Record>>>>>);

/// Oldest first.
#[derive(Default)]
struct Record {
    latest: VecDeque<Arc<Decision>>,
    /// Kept apart, since under load the latest span only milliseconds.
    troubled: VecDeque<Arc<Decision>>,
    series: Series,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// When it ended.
    time: Timestamp,
    namespace: String,
    request_id: String,
    fleet: Option<String>,
    policy: String,
    waits: bool,
    #[serde(rename = "tookMs", serialize_with = "as_millis")]
    took: Duration,
    /// `ALLOCATED`, `HELD`, an error's reason, or [`CANCELLED`].
    outcome: &'static str,
    message: String,
    cluster: String,
    game_server: String,
    trail: Trail,
}

/// What some namespaces have seen, together. The lists begin with the newest.
#[derive(Serialize)]
pub struct Digest {
    pub namespaces: BTreeSet<String>,
    latest: Vec<Arc<Decision>>,
    troubled: Vec<Arc<Decision>>,
    points: Vec<Point>,
}

/// A request in progress. It is recorded when this is dropped.
pub struct Pending<'a> {
    decisions: &'a Decisions,
    decision: Decision,
    trail: Arc<Mutex<Trail>>,
    started: Instant,
}

impl Decisions {
    pub fn begin(&self, request: &Request) -> Pending<'_> {
        Pending {
            decisions: self,
            decision: Decision {
                namespace: request.namespace.clone(),
                request_id: request.request_id.clone(),
                fleet: request.fleet.clone(),
                policy: request.policy.clone(),
                waits: request.wait_for_capacity,
                outcome: CANCELLED,
                ..Default::default()
            },
            trail: Arc::default(),
            started: Instant::now(),
        }
    }

    pub fn digest(&self, now: Timestamp, includes: impl Fn(&str) -> bool) -> Digest {
        let mut records = self.0.read().clone();
        records.retain(|namespace, _| includes(namespace));
        let (mut latest, mut troubled, mut totals) = (Vec::new(), Vec::new(), Totals::until(now));
        for record in records.values() {
            let record = record.lock();
            latest.extend(record.latest.iter().rev().cloned());
            troubled.extend(record.troubled.iter().rev().cloned());
            totals.add(&record.series);
        }
        for decisions in [&mut latest, &mut troubled] {
            decisions.sort_by_key(|decision| std::cmp::Reverse(decision.time));
            decisions.truncate(MAX_DECISIONS);
        }
        Digest {
            namespaces: records.into_keys().collect(),
            latest,
            troubled,
            points: totals.points(),
        }
    }

    fn keep(&self, decision: Decision) {
        let (record, decision) = (self.record_of(&decision.namespace), Arc::new(decision));
        let mut record = record.lock();
        (record.series).count(decision.time, decision.result(), decision.took);
        if decision.is_troubled() {
            push(&mut record.troubled, decision.clone());
        }
        push(&mut record.latest, decision);
    }

    fn record_of(&self, namespace: &str) -> Arc<Mutex<Record>> {
        if let Some(record) = self.0.read().get(namespace) {
            return record.clone();
        }
        let mut records = self.0.write();
        if records.len() >= MAX_NAMESPACES && !records.contains_key(namespace) {
            let last_use = |record: &Mutex<Record>| record.lock().latest.back().map(|it| it.time);
            let quietest = records.iter().min_by_key(|(_, record)| last_use(record));
            if let Some(name) = quietest.map(|(name, _)| name.clone()) {
                records.remove(&name);
            }
        }
        records.entry(namespace.to_owned()).or_default().clone()
    }
}

impl Pending<'_> {
    /// Runs `call`, and collects the route and the tries that it notes.
    pub async fn follow(
        mut self,
        call: impl Future<Output = Result<Allocation, Error>>,
    ) -> Result<Allocation, Error> {
        let outcome = trail::CURRENT.scope(self.trail.clone(), call).await;
        let decision = &mut self.decision;
        match &outcome {
            Ok(allocation) => {
                decision.outcome = match allocation.state {
                    State::Held => "HELD",
                    _ => "ALLOCATED",
                };
                decision.cluster = allocation.cluster.clone();
                decision.game_server = clip(&allocation.game_server).to_owned();
            }
            Err(error) => {
                decision.outcome = error.reason.as_str();
                decision.message = clip(&error.message).to_owned();
            }
        }
        outcome
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let trail = std::mem::take(&mut *self.trail.lock());
        self.decisions.keep(Decision {
            time: Timestamp::now(),
            took: self.started.elapsed(),
            trail,
            ..std::mem::take(&mut self.decision)
        });
    }
}

impl Decision {
    fn result(&self) -> series::Outcome {
        match self.outcome {
            "ALLOCATED" | "HELD" => series::Outcome::Served,
            reason if reason == Reason::NoCapacity.as_str() => series::Outcome::Full,
            _ => series::Outcome::Failed,
        }
    }

    fn is_troubled(&self) -> bool {
        self.result() != series::Outcome::Served || self.trail.has_miss()
    }
}

fn push(decisions: &mut VecDeque<Arc<Decision>>, decision: Arc<Decision>) {
    if decisions.len() >= MAX_DECISIONS {
        decisions.pop_front();
    }
    decisions.push_back(decision);
}

fn as_millis<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1000.0)
}

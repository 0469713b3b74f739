//! Records what this replica lately did with requests to allocate, by namespace, for the web page.
//!
//! A request costs a few short strings and one brief lock of its namespace. Nothing is formatted
//! or sorted until somebody looks.

mod history;
pub mod series;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use roadstead_api::status::clip;
use roadstead_model::allocation::{Allocation, Error, Reason, Request, State};
use serde::Serialize;
use tokio::time::Instant;

pub use self::history::{AttemptRecorder, note_route};
use self::history::{CANCELLED, RequestHistory, as_millis};
use self::series::{Point, Series, Totals};

/// The namespace that has been quiet longest makes way for a new one.
const MAX_NAMESPACES: usize = 256;
/// Each of a namespace's two lists keeps this many decisions.
const MAX_DECISIONS: usize = 50;

/// Clones share their contents.
#[derive(Clone, Default)]
pub struct Decisions(Arc<RwLock<HashMap<String, Arc<Mutex<NamespaceHistory>>>>>);

/// Both lists begin with the oldest.
#[derive(Default)]
struct NamespaceHistory {
    latest: VecDeque<Arc<Decision>>,
    /// Decisions with a failure are kept apart, since under load the latest span only milliseconds.
    troubled: VecDeque<Arc<Decision>>,
    series: Series,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// This is when the request ended.
    time: Timestamp,
    namespace: String,
    request_id: String,
    fleet: Option<String>,
    policy: String,
    waits: bool,
    #[serde(rename = "tookMs", serialize_with = "as_millis")]
    took: Duration,
    /// This is `ALLOCATED`, `HELD`, an error's reason, or [`CANCELLED`].
    outcome: &'static str,
    message: String,
    cluster: String,
    game_server: String,
    #[serde(rename = "trail")]
    history: RequestHistory,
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
pub struct PendingDecision<'a> {
    decisions: &'a Decisions,
    decision: Decision,
    history: Arc<Mutex<RequestHistory>>,
    started: Instant,
}

impl Decisions {
    pub fn begin(&self, request: &Request) -> PendingDecision<'_> {
        PendingDecision {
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
            history: Arc::default(),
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

    fn record_of(&self, namespace: &str) -> Arc<Mutex<NamespaceHistory>> {
        if let Some(record) = self.0.read().get(namespace) {
            return record.clone();
        }
        let mut records = self.0.write();
        if records.len() >= MAX_NAMESPACES && !records.contains_key(namespace) {
            let last_use =
                |record: &Mutex<NamespaceHistory>| record.lock().latest.back().map(|it| it.time);
            let quietest = records.iter().min_by_key(|(_, record)| last_use(record));
            if let Some(name) = quietest.map(|(name, _)| name.clone()) {
                records.remove(&name);
            }
        }
        records.entry(namespace.to_owned()).or_default().clone()
    }
}

impl PendingDecision<'_> {
    /// Runs `call`, and collects the route and the attempts that it records.
    pub async fn follow(
        mut self,
        call: impl Future<Output = Result<Allocation, Error>>,
    ) -> Result<Allocation, Error> {
        let outcome = history::CURRENT.scope(self.history.clone(), call).await;
        let decision = &mut self.decision;
        match &outcome {
            Ok(allocation) => {
                decision.outcome = match allocation.state {
                    State::Held => "HELD",
                    _ => "ALLOCATED",
                };
                // A generated id takes its last form only at its member.
                decision.request_id.clone_from(&allocation.request_id);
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

impl Drop for PendingDecision<'_> {
    fn drop(&mut self) {
        let history = std::mem::take(&mut *self.history.lock());
        self.decisions.keep(Decision {
            time: Timestamp::now(),
            took: self.started.elapsed(),
            history,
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
        self.result() != series::Outcome::Served || self.history.has_failed_attempt()
    }
}

fn push(decisions: &mut VecDeque<Arc<Decision>>, decision: Arc<Decision>) {
    if decisions.len() >= MAX_DECISIONS {
        decisions.pop_front();
    }
    decisions.push_back(decision);
}

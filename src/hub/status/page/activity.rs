//! What the page shows besides the status and the matches: the last minutes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::{Overview, Scope};
use serde_json::{Value, json};

use super::ready_history::ReadyHistory;
use crate::status::requests::RequestCounts;
use crate::status::requests::series::{STEP_SECONDS, STEPS, step_of};
use crate::status::requests::shared::SharedCounts;
use crate::store::Keyspace;

const STEP_MILLIS: i64 = STEP_SECONDS * 1000;
/// A step is written this long after its end, when the last of its requests have been counted.
const PUBLISH_AFTER_MILLIS: i64 = 50;
/// And it is shown this long after its end, when every replica should have written it.
const SHOW_AFTER: Duration = Duration::from_secs(1);

/// Clones share their contents.
#[derive(Clone)]
pub struct Activity {
    replica: String,
    first_step: i64,
    requests: Arc<SharedCounts>,
    ready_history: Arc<Mutex<ReadyHistory>>,
}

impl Activity {
    /// The replica is named after its pod, or else after its address.
    pub fn new(requests: RequestCounts, listen: SocketAddr, store: Keyspace) -> Self {
        Self {
            replica: std::env::var("HOSTNAME").unwrap_or_else(|_| listen.to_string()),
            first_step: step_of(Timestamp::now()),
            requests: Arc::new(SharedCounts::new(requests, store)),
            ready_history: Arc::default(),
        }
    }

    /// Samples the Ready servers in the middle of each step, and publishes the requests after its
    /// end, so that the page has a history when it opens. Never returns.
    pub async fn sample(&self, overview: &dyn Overview) {
        let sample = async {
            loop {
                let step = next_step(STEP_MILLIS / 2).await;
                let status = overview.status(&Scope::All);
                self.ready_history.lock().note(step, status);
            }
        };
        let publish = async {
            let mut unwritten = self.first_step;
            loop {
                let current = next_step(PUBLISH_AFTER_MILLIS).await;
                unwritten = self.requests.publish(unwritten, current).await;
            }
        };
        tokio::join!(sample, publish);
    }

    /// `assets/hub.js` describes the result.
    pub async fn report(&self, scope: &Scope) -> Value {
        let end = step_of(Timestamp::now() - SHOW_AFTER);
        let (totals, all_replicas) = self.requests.totals(end, scope).await;
        let busy_namespaces = totals.namespaces();
        let points = totals.points();
        // The others' requests may be older than this replica.
        let first_request = points.first().map_or(end, |it| it.time / STEP_SECONDS);
        let start = self.first_step.min(first_request).max(end - STEPS);
        let ready = self.ready_history.lock().by_member(start..end, scope);
        json!({
            "replica": self.replica,
            "allReplicas": all_replicas,
            "start": start * STEP_SECONDS,
            "end": end * STEP_SECONDS,
            "stepSeconds": STEP_SECONDS,
            "maxSteps": STEPS,
            "ready": ready,
            "points": points,
            "busyNamespaces": busy_namespaces,
        })
    }
}

/// Waits until a step is that many milliseconds old, and returns its number.
async fn next_step(age: i64) -> i64 {
    let wait = STEP_MILLIS - (Timestamp::now().as_millisecond() - age).rem_euclid(STEP_MILLIS);
    tokio::time::sleep(Duration::from_millis(wait.unsigned_abs())).await;
    step_of(Timestamp::now())
}

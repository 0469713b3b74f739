//! What the page shows besides the status: this replica's last minutes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::{Overview, Scope};
use serde_json::{Value, json};

use super::ready_history::ReadyHistory;
use crate::status::decisions::Decisions;
use crate::status::decisions::series::{STEP_SECONDS, STEPS, step_of};

const STEP_MILLIS: i64 = STEP_SECONDS * 1000;

/// Clones share their contents.
#[derive(Clone)]
pub struct Activity {
    replica: String,
    first_step: i64,
    decisions: Decisions,
    ready_history: Arc<Mutex<ReadyHistory>>,
}

impl Activity {
    /// The replica is named after its pod, or else after its address.
    pub fn new(decisions: Decisions, listen: SocketAddr) -> Self {
        Self {
            replica: std::env::var("HOSTNAME").unwrap_or_else(|_| listen.to_string()),
            first_step: step_of(Timestamp::now()),
            decisions,
            ready_history: Arc::default(),
        }
    }

    /// Samples the Ready servers in the middle of each step, so that the page has a history when it
    /// opens. Never returns.
    pub async fn sample(&self, overview: &dyn Overview) {
        loop {
            let past_middle = Timestamp::now().as_millisecond() - STEP_MILLIS / 2;
            let wait = STEP_MILLIS - past_middle.rem_euclid(STEP_MILLIS);
            tokio::time::sleep(Duration::from_millis(wait.unsigned_abs())).await;
            let status = overview.status(&Scope::All);
            (self.ready_history.lock()).note(step_of(Timestamp::now()), status);
        }
    }

    /// `assets/hub.js` describes the result.
    pub fn report(&self, scope: &Scope) -> Value {
        let now = Timestamp::now();
        let end = step_of(now);
        let start = self.first_step.clamp(end - STEPS, end);
        let ready = self.ready_history.lock().by_member(start..end, scope);
        json!({
            "replica": self.replica,
            "start": start * STEP_SECONDS,
            "end": end * STEP_SECONDS,
            "stepSeconds": STEP_SECONDS,
            "ready": ready,
            "decisions": self.decisions.digest(now, |namespace| scope.includes(namespace)),
        })
    }
}

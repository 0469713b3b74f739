//! What the page shows besides the status: this replica's last minutes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::capacity::Capacity;
use crate::api::{Overview, Scope};
use crate::hub::decisions::Decisions;
use crate::hub::decisions::series::{STEP_SECONDS, STEPS, step_of};

const STEP_MILLIS: i64 = STEP_SECONDS * 1000;

/// Clones share their contents.
#[derive(Clone)]
pub struct Activity {
    replica: String,
    first_step: i64,
    decisions: Decisions,
    capacity: Arc<Mutex<Capacity>>,
}

impl Activity {
    /// The replica goes by its pod's name, or else by its address.
    pub fn new(decisions: Decisions, listen: SocketAddr) -> Self {
        Self {
            replica: std::env::var("HOSTNAME").unwrap_or_else(|_| listen.to_string()),
            first_step: step_of(Timestamp::now()),
            decisions,
            capacity: Arc::default(),
        }
    }

    /// Notes the Ready servers in the middle of each step, so that the page opens with a past.
    /// Never returns.
    pub async fn sample(&self, overview: &dyn Overview) {
        loop {
            let past_middle = Timestamp::now().as_millisecond() - STEP_MILLIS / 2;
            let wait = STEP_MILLIS - past_middle.rem_euclid(STEP_MILLIS);
            tokio::time::sleep(Duration::from_millis(wait.unsigned_abs())).await;
            let status = overview.status(&Scope::All);
            (self.capacity.lock()).note(step_of(Timestamp::now()), status);
        }
    }

    /// `page/assets/hub.js` describes the result.
    pub fn report(&self, scope: &Scope) -> Value {
        let now = Timestamp::now();
        let end = step_of(now);
        let start = self.first_step.clamp(end - STEPS, end);
        let ready = self.capacity.lock().by_member(start..end, scope);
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

//! Records the order of members for one request, and what each said when it was asked.
//!
//! The history belongs to the caller's task, so the waiting line need not pass it along. Outside an
//! allocation there is none, and nothing is recorded.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_model::allocation::Reason;
use roadstead_model::routing::Exclusion;
use roadstead_model::routing::{Candidate, Route, explain};
use serde::{Serialize, Serializer};
use tokio::time::Instant;

const MAX_MEMBERS: usize = 16;
/// A request that waits may ask hundreds of times. The first and the last are kept, half each.
const MAX_ATTEMPTS: usize = 12;
/// This is the outcome of a call that was dropped before it ended, as when the caller hung up.
pub(super) const CANCELLED: &str = "CANCELLED";
const OK: &str = "OK";

tokio::task_local! {
    pub(super) static CURRENT: Arc<Mutex<RequestHistory>>;
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RequestHistory {
    /// This is the route of the last round.
    route: OwnedRoute,
    omitted_members: usize,
    attempts: Vec<AttemptRecord>,
    omitted_attempts: usize,
}

/// A [`Route`] that owns its members' names.
#[derive(Default)]
struct OwnedRoute {
    order: Vec<(String, Candidate<'static>)>,
    excluded: Vec<(String, Exclusion)>,
}

#[derive(Serialize)]
struct AttemptRecord {
    member: String,
    call: &'static str,
    outcome: &'static str,
    #[serde(rename = "tookMs", serialize_with = "as_millis")]
    took: Duration,
}

impl RequestHistory {
    /// A lookup that finds nothing does not count as a failure.
    pub(super) fn has_failed_attempt(&self) -> bool {
        let found_nothing =
            |it: &AttemptRecord| it.call == "get" && it.outcome == Reason::NotFound.as_str();
        (self.attempts.iter()).any(|it| it.outcome != OK && !found_nothing(it))
    }
}

pub fn note_route(order: &[Candidate<'_>], excluded: &[(&str, Exclusion)]) {
    let _ = CURRENT.try_with(|history| {
        let owned = |it: &Candidate<'_>| {
            let unnamed = Candidate {
                member: "",
                weighting: it.weighting,
                fit: it.fit,
                availability: it.availability,
                health: it.health,
            };
            (it.member.to_owned(), unnamed)
        };
        let left_out = (excluded.iter()).map(|(member, why)| ((*member).to_owned(), *why));
        let left = MAX_MEMBERS.saturating_sub(order.len());
        let mut history = history.lock();
        history.route = OwnedRoute {
            order: order.iter().take(MAX_MEMBERS).map(owned).collect(),
            excluded: left_out.take(left).collect(),
        };
        history.omitted_members = (order.len() + excluded.len()).saturating_sub(MAX_MEMBERS);
    });
}

pub(super) fn as_millis<S: Serializer>(
    duration: &Duration,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1000.0)
}

/// A route is serialized in the same form as for `roadstead explain`.
impl Serialize for OwnedRoute {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let order = (self.order.iter()).map(|(member, it)| Candidate { member, ..*it });
        let excluded = (self.excluded.iter()).map(|(member, why)| (member.as_str(), *why));
        let route = Route {
            order: order.collect(),
            excluded: excluded.collect(),
        };
        explain(&route, |_| String::new()).serialize(serializer)
    }
}

/// Adds one attempt to the request's history when it is dropped.
pub struct AttemptRecorder<'a> {
    history: Option<Arc<Mutex<RequestHistory>>>,
    member: &'a str,
    call: &'static str,
    outcome: &'static str,
    started: Instant,
}

impl<'a> AttemptRecorder<'a> {
    pub fn begin(member: &'a str, call: &'static str) -> Self {
        Self {
            history: CURRENT.try_with(Arc::clone).ok(),
            member,
            call,
            outcome: CANCELLED,
            started: Instant::now(),
        }
    }

    pub fn end(mut self, failure: Option<Reason>) {
        self.outcome = failure.map_or(OK, Reason::as_str);
    }
}

impl Drop for AttemptRecorder<'_> {
    fn drop(&mut self) {
        let Some(history) = &self.history else { return };
        let mut history = history.lock();
        if history.attempts.len() >= MAX_ATTEMPTS {
            history.attempts.remove(MAX_ATTEMPTS / 2);
            history.omitted_attempts += 1;
        }
        history.attempts.push(AttemptRecord {
            member: self.member.to_owned(),
            call: self.call,
            outcome: self.outcome,
            took: self.started.elapsed(),
        });
    }
}

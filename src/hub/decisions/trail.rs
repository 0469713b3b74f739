//! The way that one request took: the order of members, and what each said when asked.
//!
//! The trail belongs to the caller's task, so the waiting line need not pass it along. Outside an
//! allocation there is none, and nothing is noted.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::{CANCELLED, as_millis};
use crate::allocation::Reason;
use crate::hub::admission::Exclusion;
use crate::hub::estimate::Outlook;
use crate::hub::route::{Candidate, Health};

const MAX_MEMBERS: usize = 16;
/// A request that waits may ask hundreds of times. The first and the last are kept, half each.
const MAX_ATTEMPTS: usize = 12;
const OK: &str = "OK";

tokio::task_local! {
    pub(super) static CURRENT: Arc<Mutex<Trail>>;
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Trail {
    /// Of the last round: the members in order, and then those that were left out.
    route: Vec<Standing>,
    omitted_members: usize,
    attempts: Vec<Asked>,
    omitted_attempts: usize,
}

#[derive(Serialize)]
struct Standing {
    member: String,
    /// None if the member was left out.
    priority: Option<u32>,
    reason: &'static str,
}

#[derive(Serialize)]
struct Asked {
    member: String,
    call: &'static str,
    outcome: &'static str,
    #[serde(rename = "tookMs", serialize_with = "as_millis")]
    took: Duration,
}

impl Trail {
    /// A lookup that finds nothing is no setback.
    pub(super) fn has_miss(&self) -> bool {
        let found_nothing =
            |it: &Asked| it.call == "get" && it.outcome == Reason::NotFound.as_str();
        (self.attempts.iter()).any(|it| it.outcome != OK && !found_nothing(it))
    }
}

pub fn note_route(order: &[Candidate<'_>], excluded: &[(&str, Exclusion)]) {
    let _ = CURRENT.try_with(|trail| {
        let admitted = (order.iter()).map(|it| (it.member, Some(it.share.priority), standing(it)));
        let left_out = (excluded.iter()).map(|(member, why)| (*member, None, why.as_str()));
        let members = admitted.chain(left_out).take(MAX_MEMBERS);
        let route = members.map(|(member, priority, reason)| Standing {
            member: member.to_owned(),
            priority,
            reason,
        });
        let mut trail = trail.lock();
        trail.route = route.collect();
        trail.omitted_members = order.len() + excluded.len() - trail.route.len();
    });
}

fn standing(candidate: &Candidate<'_>) -> &'static str {
    match (candidate.health, candidate.outlook) {
        (Health::Down, _) => "DOWN",
        (Health::Stalled, _) => "STALLED",
        (Health::Up, Outlook::Ready) => "READY",
        (Health::Up, Outlook::Unknown) => "UNKNOWN",
        (Health::Up, Outlook::Empty) => "LOOKS_EMPTY",
        (Health::Up, Outlook::NoSuchFleet) => "LACKS_FLEET",
    }
}

/// A question to a member. It joins the trail when this is dropped.
pub struct Try<'a> {
    trail: Option<Arc<Mutex<Trail>>>,
    member: &'a str,
    call: &'static str,
    outcome: &'static str,
    started: Instant,
}

impl<'a> Try<'a> {
    pub fn begin(member: &'a str, call: &'static str) -> Self {
        Self {
            trail: CURRENT.try_with(Arc::clone).ok(),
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

impl Drop for Try<'_> {
    fn drop(&mut self) {
        let Some(trail) = &self.trail else { return };
        let mut trail = trail.lock();
        if trail.attempts.len() >= MAX_ATTEMPTS {
            trail.attempts.remove(MAX_ATTEMPTS / 2);
            trail.omitted_attempts += 1;
        }
        trail.attempts.push(Asked {
            member: self.member.to_owned(),
            call: self.call,
            outcome: self.outcome,
            took: self.started.elapsed(),
        });
    }
}

//! The way that one request took: the order of members, and what each said when asked.
//!
//! The trail belongs to the caller's task, so the waiting line need not pass it along. Outside an
//! allocation there is none, and nothing is noted.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use tokio::time::Instant;

use super::{CANCELLED, as_millis};
use crate::allocation::Reason;
use crate::hub::admission::Exclusion;
use crate::hub::route::{Candidate, Route, explain};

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
    /// Of the last round.
    route: KeptRoute,
    omitted_members: usize,
    attempts: Vec<Asked>,
    omitted_attempts: usize,
}

/// A [`Route`] that owns its members' names.
#[derive(Default)]
struct KeptRoute {
    order: Vec<(String, Candidate<'static>)>,
    excluded: Vec<(String, Exclusion)>,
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
        let owned = |it: &Candidate<'_>| {
            let unnamed = Candidate {
                member: "",
                share: it.share,
                fit: it.fit,
                outlook: it.outlook,
                health: it.health,
            };
            (it.member.to_owned(), unnamed)
        };
        let left_out = (excluded.iter()).map(|(member, why)| ((*member).to_owned(), *why));
        let room = MAX_MEMBERS.saturating_sub(order.len());
        let mut trail = trail.lock();
        trail.route = KeptRoute {
            order: order.iter().take(MAX_MEMBERS).map(owned).collect(),
            excluded: left_out.take(room).collect(),
        };
        trail.omitted_members = (order.len() + excluded.len()).saturating_sub(MAX_MEMBERS);
    });
}

/// In the words of `roadstead explain`.
impl Serialize for KeptRoute {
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

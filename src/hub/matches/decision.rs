//! Notes the order of members for one request, and what each said when it was asked.
//!
//! The notes belong to the caller's task, so the waiting line need not pass them along. Outside an
//! allocation there are none.

use std::sync::Arc;

use parking_lot::Mutex;
use roadstead_model::allocation::Reason;
use roadstead_model::matches::{CANCELLED, NOT_LOADED};
use roadstead_model::routing::{Candidate, Exclusion, Route, explain};
use roadstead_proto::v1;
use tokio::time::Instant;

const MAX_MEMBERS: usize = 16;
/// A request that waits may ask hundreds of times. The first and the last are kept, half each.
const MAX_ATTEMPTS: usize = 12;

tokio::task_local! {
    pub(super) static CURRENT: Arc<Mutex<Notes>>;
}

/// The route is put into words only for a request that is recorded.
#[derive(Default)]
pub(super) struct Notes {
    /// These two are of the last round. The candidates have their names beside them.
    order: Vec<(String, Candidate<'static>)>,
    excluded: Vec<(String, Exclusion)>,
    decision: v1::Decision,
}

impl Notes {
    /// `region` takes a member's name.
    pub(super) fn into_decision(self, region: impl Fn(&str) -> String) -> v1::Decision {
        let order = (self.order.iter()).map(|(member, it)| Candidate { member, ..*it });
        let excluded = (self.excluded.iter()).map(|(member, why)| (member.as_str(), *why));
        let route = Route {
            order: order.collect(),
            excluded: excluded.collect(),
        };
        let v1::Explanation { order, skipped, .. } = explain(&route, region);
        v1::Decision {
            order,
            skipped,
            ..self.decision
        }
    }
}

pub fn note_route(order: &[Candidate<'_>], excluded: &[(&str, Exclusion)]) {
    let _ = CURRENT.try_with(|notes| {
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
        let omitted = (order.len() + excluded.len()).saturating_sub(MAX_MEMBERS);
        let mut notes = notes.lock();
        notes.order = order.iter().take(MAX_MEMBERS).map(owned).collect();
        notes.excluded = left_out.take(MAX_MEMBERS - notes.order.len()).collect();
        (notes.decision.omitted_members, notes.decision.retry) = (omitted as u32, false);
    });
}

/// The id has a server, so the route does not say where the request goes.
pub fn note_retry() {
    note_route(&[], &[]);
    let _ = CURRENT.try_with(|notes| notes.lock().decision.retry = true);
}

/// Adds one attempt to the request's notes when it is dropped.
pub struct AttemptRecorder<'a> {
    notes: Option<Arc<Mutex<Notes>>>,
    member: &'a str,
    call: &'static str,
    outcome: &'static str,
    started: Instant,
}

impl<'a> AttemptRecorder<'a> {
    pub fn begin(member: &'a str, call: &'static str) -> Self {
        Self {
            notes: CURRENT.try_with(Arc::clone).ok(),
            member,
            call,
            outcome: CANCELLED,
            started: Instant::now(),
        }
    }

    pub fn end(mut self, failure: Option<Reason>) {
        self.outcome = failure.map_or("OK", Reason::as_str);
    }

    /// The member gave a server, which ended before its game had loaded the match.
    pub fn end_not_loaded(mut self) {
        self.outcome = NOT_LOADED;
    }
}

impl Drop for AttemptRecorder<'_> {
    fn drop(&mut self) {
        let Some(notes) = &self.notes else { return };
        let decision = &mut notes.lock().decision;
        if decision.attempts.len() >= MAX_ATTEMPTS {
            decision.attempts.remove(MAX_ATTEMPTS / 2);
            decision.omitted_attempts += 1;
        }
        decision.attempts.push(v1::Attempt {
            cluster: self.member.to_owned(),
            call: self.call.into(),
            outcome: self.outcome.into(),
            duration: Some(self.started.elapsed().into()),
        });
    }
}

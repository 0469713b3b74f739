//! Checks a history against promises 1 to 4, and that calls succeed once the faults are over.
//!
//! It knows nothing of the store, or of how the hub works.

mod leaks;
mod matches;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use roadstead_model::allocation::Reason;

use self::matches::{Ending, Match, Requests};
use crate::history::{Call, History, Outcome, Verb};
use crate::runtime::clock::Time;

/// A killed agent's Lease takes 6 s to run out, and the hub must then find the new leader.
pub const RECOVERY: Time = 12_000;
/// The hub and the agents have this long to start.
const START: Time = 3000;
/// A shorter call may fail with no fault, because of skewed clocks or a call in front of it.
pub const PATIENT: Time = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// Promise 1.
    Oversold,
    /// Promise 1: the member did not store what a reply said.
    UnfoundedReply,
    /// Promise 2.
    TwoServers,
    /// Promise 2.
    DeniedLiveMatch,
    /// Promise 2.
    ReleaseLeftMatch,
    /// Promise 3.
    Leak,
    /// Promise 4.
    EndedLiveMatch,
    NoProgress,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    pub time: Time,
    pub id: String,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The earliest is first.
    pub violations: Vec<Violation>,
    /// Matches that a reply named.
    pub allocations: u64,
    /// Claims that no reply named, and that the hub or an expiry took back.
    pub reclaimed: u64,
    /// Claims whose caller had no reply from a replica that died, and never asked again.
    pub left_by_callers: u64,
}

impl Verdict {
    fn report(&mut self, rule: Rule, time: Time, id: &str, message: String) {
        self.violations.push(Violation {
            rule,
            time,
            id: id.to_owned(),
            message,
        });
    }
}

pub fn check(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    check_seats(history, &mut verdict);
    for (id, request) in Requests::of(history).0 {
        replies::check(id, &request, &mut verdict);
        for found in &request.matches {
            check_ending(history, found, &request.calls, &mut verdict);
            leaks::check(history, found, &request.calls, &mut verdict);
            let is_reclaimed =
                found.maybe_disclosed.is_none() && found.ending == Some(Ending::ByUs);
            verdict.allocations += u64::from(found.disclosed.is_some());
            verdict.reclaimed += u64::from(is_reclaimed);
        }
    }
    check_progress(history, &mut verdict);
    verdict.violations.sort_by_key(|it| it.time);
    verdict
}

/// Every request takes one seat or a whole server.
fn check_seats(history: &History, verdict: &mut Verdict) {
    for version in &history.versions {
        let (claims, Some(last)) = (version.claims.len() as i64, version.claims.last()) else {
            continue;
        };
        let (count, capacity) = version.seats.unwrap_or((1, 1));
        let is_twice = version.claims.iter().filter(|it| it.id == last.id).count() > 1;
        if claims != count || count > capacity || is_twice {
            let server = &version.server;
            let message = format!("{server} has {claims} claims on {count} of {capacity} seats");
            verdict.report(Rule::Oversold, version.time, &last.id, message);
        }
    }
}

/// A match that a caller knows of ends only by its game, its hold's expiry or a release.
fn check_ending(history: &History, found: &Match, calls: &[&Call], verdict: &mut Verdict) {
    let has_expired = (found.held_until).is_some_and(|it| it <= found.until + history.max_skew);
    let releases = |call: &&Call| {
        call.verb == Verb::Release && call.start <= found.until && found.from <= call.end
    };
    if found.disclosed.is_some()
        && found.ending == Some(Ending::ByUs)
        && !has_expired
        && !calls.iter().any(releases)
    {
        let message = format!("nobody asked to end the match on {}", found.server);
        verdict.report(Rule::EndedLiveMatch, found.until, found.id, message);
    }
}

fn check_progress(history: &History, verdict: &mut Verdict) {
    let members = history.versions.iter().map(|it| (it.member, false));
    let mut has_served = BTreeMap::from_iter(members);
    for call in &history.calls {
        let since = call.start.saturating_sub(RECOVERY);
        if call.start < START || history.is_disturbed(since, call.end, |_| true) {
            continue;
        }
        match &call.outcome {
            Outcome::Server { member, .. } => {
                (has_served.get_mut(member.as_str()).into_iter()).for_each(|it| *it = true);
            }
            Outcome::Refused(Reason::NotFound | Reason::NoCapacity | Reason::RequestIdReused) => {}
            Outcome::Refused(_) if call.timeout >= PATIENT => {
                let message = format!("with no fault: {call}");
                verdict.report(Rule::NoProgress, call.end, &call.id, message);
            }
            Outcome::Refused(_) | Outcome::NoReply => {}
        }
    }
    for (member, _) in has_served.iter().filter(|(_, has_served)| !**has_served) {
        let message = format!("{member} gave no server while there was no fault");
        verdict.report(Rule::NoProgress, history.end, "", message);
    }
}

/// The outages, and all that happened to the request id, in order of time.
pub fn explain(history: &History, violation: &Violation) -> Vec<String> {
    let outages = history.outages.iter();
    let outages = outages.map(|it| (it.from, format!("outage of {:?} until {}", it.of, it.until)));
    let mut lines = Vec::from_iter(outages);
    if let Some(request) = Requests::of(history).0.get(violation.id.as_str()) {
        lines.extend(request.calls.iter().map(|it| (it.start, it.to_string())));
        for version in &history.versions {
            let is_about = |it: &Match| {
                it.server == version.server && (it.from..=it.until).contains(&version.time)
            };
            if request.matches.iter().any(is_about) {
                let claim = version.claims.iter().find(|it| it.id == violation.id);
                let claim = claim.map(|it| (&it.attempts, it.held_until));
                let text = match (claim, version.is_by_game) {
                    (Some((attempts, None)), _) => format!("has it, attempts {attempts:?}"),
                    (Some((attempts, Some(end))), _) => {
                        format!("holds it until {end}, attempts {attempts:?}")
                    }
                    (None, true) => "is ended by its game".into(),
                    (None, false) => "no longer has it".into(),
                };
                lines.push((version.time, format!("{} {text}", version.server)));
            }
        }
    }
    lines.sort_by_key(|(time, _)| *time);
    lines.dedup_by(|a, b| a.1 == b.1);
    Vec::from_iter(lines.iter().map(|(time, text)| format!("{time:>6} {text}")))
}

//! Promise 3: a claim that no reply names is gone within 10 s of its member being reachable.

use roadstead_model::allocation::Reason;

use super::matches::Match;
use super::{Rule, Verdict};
use crate::history::{Call, History, Outcome, Part, Verb};
use crate::plan::HUBS;
use crate::runtime::clock::Time;

pub const LIMIT: Time = 10_000;
/// A replica that dies this soon after a claim is made may have been about to reply.
const REPLY_TIME: Time = 250;
/// A replica has this long to reach a store that is back.
const RECONNECTION: Time = 5000;

pub fn check(history: &History, found: &Match, calls: &[&Call], verdict: &mut Verdict) {
    let mut report = |since, what: &str| {
        let message = format!("{} {what}, and was reachable from {since}", found.server);
        verdict.report(Rule::Leak, since + LIMIT, found.id, message);
    };
    let in_time = |from, end: Time, matters: &dyn Fn(Part) -> bool, hub: Option<&str>| {
        let since = (end > from + LIMIT).then(|| reachable(history, found, from, matters, hub));
        since
            .flatten()
            .filter(|since| end > since + LIMIT)
            .map_or(Ok(()), Err)
    };
    let member = Part::Member(found.member);
    if let Some(expiry) = found.held_until.map(|it| it + history.max_skew)
        && let Err(since) = in_time(
            expiry.max(found.from),
            found.until,
            &|it| it == member,
            None,
        )
    {
        return report(since, "kept an expired hold");
    }

    let end = found
        .until
        .min(found.maybe_disclosed.unwrap_or(found.until));
    let causes = calls.iter().filter(|it| it.start <= found.last_attempt);
    let causes = Vec::from_iter(causes.filter(|it| it.verb != Verb::Release).copied());
    let mut given_up = (causes.iter().map(|it| it.end)).fold(found.last_attempt, Time::max);
    if end <= given_up + LIMIT {
        return;
    }
    // While it lives, the replica that made the attempt needs no store to reclaim it.
    if let [call] = causes.as_slice() {
        let own = |part| part == member || part == Part::Hub(call.hub);
        let end = death(history, call).map_or(end, |death| end.min(death));
        if let Err(since) = in_time(given_up, end, &own, Some(call.hub)) {
            return report(since, "kept a claim that its own replica gave up");
        }
    }
    if causes.iter().any(|it| is_lost_reply(history, found, it)) {
        // Only the caller can tell that the reply never came, by asking again.
        match calls
            .iter()
            .find(|it| it.start > given_up && is_answered(it))
        {
            Some(retry) => given_up = retry.end,
            None => return verdict.left_by_callers += 1,
        }
    }

    // Any replica that has the store must reclaim it. One that is paused or cut off may yet reply.
    for hub in HUBS {
        let matters = |part| match part {
            Part::Member(_) => part == member,
            Part::Hub(other) => other == hub || causes.iter().any(|it| it.hub == other),
            Part::HubProcess(other) => other == hub,
            Part::Store | Part::StoreData => true,
        };
        if let Err(since) = in_time(given_up, end, &matters, Some(hub)) {
            return report(since, "kept a claim that no reply named");
        }
    }
}

/// When the process that took the call was killed.
fn death(history: &History, call: &Call) -> Option<Time> {
    let kills = (history.outages.iter()).filter(|it| it.of == Part::HubProcess(call.hub));
    kills.map(|it| it.from).filter(|it| *it >= call.start).min()
}

/// Whether the call had no reply, and its replica died before the store could know that for good.
fn is_lost_reply(history: &History, found: &Match, call: &Call) -> bool {
    let Some(death) = death(history, call).filter(|_| call.outcome == Outcome::NoReply) else {
        return false;
    };
    let hinders = |part| part == Part::Store || part == Part::Hub(call.hub);
    let ends = (history.outages.iter()).filter(|it| hinders(it.of) && it.until >= call.start);
    let mut chances = (ends.map(|it| (it.until + 1, it.until + RECONNECTION)))
        .chain([(call.start, found.last_attempt + REPLY_TIME)]);
    let could_store = chances.any(|(from, until)| {
        (found.last_attempt..=death).contains(&until) && !history.is_disturbed(from, until, hinders)
    });
    !could_store || history.is_disturbed(call.start, found.until, |it| it == Part::StoreData)
}

fn is_answered(call: &Call) -> bool {
    matches!(call.verb, Verb::Allocate | Verb::Release)
        && matches!(
            call.outcome,
            Outcome::Server { .. } | Outcome::Refused(Reason::NotFound)
        )
}

/// The first time, from `earliest`, at which the member has served a call since the last outage that
/// matters, and no such outage follows within the limit.
fn reachable(
    history: &History,
    found: &Match,
    earliest: Time,
    matters: &dyn Fn(Part) -> bool,
    hub: Option<&str>,
) -> Option<Time> {
    let proofs = history.calls.iter().filter(|call| {
        matches!(&call.outcome, Outcome::Server { member, .. } if member == found.member)
            && hub.is_none_or(|it| it == call.hub)
    });
    let spans = proofs.map(|call| (call.start, call.end.max(earliest)));
    let calm = spans.filter(|&(start, since)| {
        since + LIMIT < history.end && !history.is_disturbed(start, since + LIMIT, matters)
    });
    calm.map(|(_, since)| since).min()
}

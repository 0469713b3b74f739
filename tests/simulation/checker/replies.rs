//! Promises 1 and 2: each reply agrees with the members, and with the id's other replies.

use roadstead_model::allocation::Reason;

use super::matches::{Match, Request};
use super::{Rule, Verdict};
use crate::history::{Call, Outcome, Verb};

pub fn check(id: &str, request: &Request, verdict: &mut Verdict) {
    for call in request.calls.iter().filter(|it| it.id == id) {
        if let Some((rule, message)) = fault(call, request) {
            verdict.report(rule, call.end, id, format!("{message}: {call}"));
        }
    }
}

fn fault(call: &Call, request: &Request) -> Option<(Rule, String)> {
    let live = request.matches.iter().find(|it| it.spans(call));
    match (&call.verb, &call.outcome) {
        (Verb::Release, Outcome::Server { .. }) => {
            Some((Rule::ReleaseLeftMatch, format!("{} goes on", live?.server)))
        }
        (_, Outcome::Server { is_held, .. }) => {
            let is_committed = |it: &Match| it.committed.is_some_and(|time| time < call.end);
            let mut named = request.matches.iter().filter(|it| it.is_named_by(call));
            let Some(named) = named.rfind(|it| *is_held || is_committed(it)) else {
                return Some((Rule::UnfoundedReply, "no such claim was stored".into()));
            };
            let other = request.matches.iter().find(|other| {
                let coexists = named.is_live_at(call.end)
                    && other.is_live_at(call.end)
                    && other.disclosed.is_some_and(|it| it <= call.end);
                other.server != named.server && (coexists || other.spans(call))
            });
            Some((Rule::TwoServers, format!("the id has {}", other?.server)))
        }
        (verb, Outcome::Refused(Reason::NotFound | Reason::NoCapacity)) => {
            let is_about =
                |it: &&Match| !matches!(verb, Verb::Commit { server } if server != it.server);
            let server = live.filter(is_about)?.server;
            Some((Rule::DeniedLiveMatch, format!("the id has {server}")))
        }
        (_, Outcome::Refused(_) | Outcome::NoReply) => None,
    }
}

//! Sorts a history by request id, and finds the span in which each id had each server.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{Call, Claim, History, Outcome, Verb, Version};
use crate::runtime::clock::Time;
use crate::runtime::network::Name;

/// Later than any run's end, and safe to add to.
const NEVER: Time = Time::MAX / 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    ByGame,
    ByUs,
}

/// One claim of one id on one server, from the write that made it to the write that ended it.
#[derive(Debug)]
pub struct Match<'a> {
    pub id: &'a str,
    pub member: Name,
    pub server: &'a str,
    pub from: Time,
    pub until: Time,
    pub ending: Option<Ending>,
    /// When it stopped being a hold, or was made if it never was one.
    pub committed: Option<Time>,
    /// This is set if it was a hold to the last.
    pub held_until: Option<Time>,
    /// When an attempt was last added to it.
    pub last_attempt: Time,
    /// When a reply first named it.
    pub disclosed: Option<Time>,
    /// When a reply first named it or another match, because the id had the server twice in one call.
    pub maybe_disclosed: Option<Time>,
    latest: &'a Claim,
}

impl<'a> Match<'a> {
    fn begin(version: &'a Version, claim: &'a Claim) -> Self {
        Self {
            id: &claim.id,
            member: version.member,
            server: &version.server,
            from: version.time,
            until: NEVER,
            ending: None,
            committed: claim.held_until.is_none().then_some(version.time),
            held_until: claim.held_until,
            last_attempt: version.time,
            disclosed: None,
            maybe_disclosed: None,
            latest: claim,
        }
    }

    fn update(&mut self, time: Time, claim: &'a Claim) {
        if (claim.attempts.iter()).any(|it| !self.latest.attempts.contains(it)) {
            self.last_attempt = time;
        }
        self.committed = self
            .committed
            .or(claim.held_until.is_none().then_some(time));
        (self.held_until, self.latest) = (claim.held_until, claim);
    }

    pub fn is_live_at(&self, time: Time) -> bool {
        (self.from..self.until).contains(&time)
    }

    /// Whether the call's reply names this server, which the id had at some time during the call.
    pub fn is_named_by(&self, call: &Call) -> bool {
        matches!(&call.outcome, Outcome::Server { member, server, .. } if member == self.member && server == self.server)
            && call.id == self.id
            && self.from < call.end
            && call.start < self.until
    }

    /// Whether a caller knew of it before the call, and it outlasted the call.
    pub fn spans(&self, call: &Call) -> bool {
        self.disclosed.is_some_and(|it| it < call.start) && self.is_live_at(call.end)
    }
}

#[derive(Default)]
pub struct Request<'a> {
    pub calls: Vec<&'a Call>,
    /// These are in order of their beginning.
    pub matches: Vec<Match<'a>>,
}

pub struct Requests<'a>(pub BTreeMap<&'a str, Request<'a>>);

impl<'a> Requests<'a> {
    pub fn of(history: &'a History) -> Self {
        let (mut requests, mut ids) = (BTreeMap::<_, Request>::new(), BTreeMap::new());
        for found in matches(&history.versions) {
            ids.entry(&found.latest.fingerprint)
                .or_insert_with(Vec::new)
                .push(found.id);
            requests.entry(found.id).or_default().matches.push(found);
        }
        for call in &history.calls {
            let made_up = ids.get(&call.fingerprint).into_iter().flatten().copied();
            let known = Some(call.id.as_str()).filter(|it| !it.is_empty());
            for id in BTreeSet::from_iter(made_up.chain(known)) {
                requests.entry(id).or_default().calls.push(call);
            }
        }
        for request in requests.values_mut() {
            request.matches.sort_by_key(|it| it.from);
            request.calls.sort_by_key(|it| it.end);
            for call in request.calls.iter().filter(|it| it.verb != Verb::Release) {
                let mut named =
                    Vec::from_iter(request.matches.iter_mut().filter(|it| it.is_named_by(call)));
                for found in &mut named {
                    found.maybe_disclosed.get_or_insert(call.end);
                }
                if let [found] = named.as_mut_slice() {
                    found.disclosed.get_or_insert(call.end);
                }
            }
        }
        Self(requests)
    }
}

fn matches(versions: &[Version]) -> Vec<Match<'_>> {
    let (mut live, mut ended) = (BTreeMap::<&str, Vec<Match>>::new(), Vec::new());
    let is_same = |a: &Claim, b: &Claim| a.id == b.id && a.since == b.since;
    for version in versions {
        let live = live.entry(&version.server).or_default();
        let is_gone =
            |it: &mut Match| !version.claims.iter().any(|claim| is_same(claim, it.latest));
        ended.extend(live.extract_if(.., is_gone).map(|gone| Match {
            until: version.time,
            ending: Some(if version.is_by_game {
                Ending::ByGame
            } else {
                Ending::ByUs
            }),
            ..gone
        }));
        for claim in &version.claims {
            match live.iter_mut().find(|it| is_same(claim, it.latest)) {
                Some(known) => known.update(version.time, claim),
                None => live.push(Match::begin(version, claim)),
            }
        }
    }
    ended.extend(live.into_values().flatten());
    ended
}

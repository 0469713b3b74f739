//! A member's Ready servers and live claims, as its estimator told them. All of it is a hint.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;

use crate::allocation::{Key, Request, Superseded};
use crate::proto::estimator as wire;

/// The sweep collects news twice a second. Beyond this, news is dropped, not queued.
const MAX_NEWS: usize = 100_000;

type Labels = BTreeMap<String, String>;

/// Namespaces here are the member's own.
#[derive(Default)]
pub struct Estimate {
    knowledge: Knowledge,
    /// By namespace: the fleets and label sets that have a Ready server.
    pools: HashMap<String, BTreeSet<(String, Labels)>>,
    /// By namespace.
    fleets: HashMap<String, BTreeSet<String>>,
    /// By request, then by server.
    claims: HashMap<Key, BTreeMap<String, Claim>>,
    /// The keys of the few claims that supersede anything.
    superseding: HashSet<Key>,
    /// Keys whose claims were added or changed since `take_news`.
    news: Vec<Key>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Knowledge {
    #[default]
    None,
    /// True when the member was last seen.
    Stale,
    Fresh,
}

struct Claim {
    attempts: Vec<String>,
    supersedes: Vec<Superseded>,
}

/// What an estimate expects of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    Ready,
    Unknown,
    Empty,
    NoSuchFleet,
}

impl Estimate {
    pub fn apply(&mut self, update: wire::Update) {
        if update.fresh {
            self.knowledge = Knowledge::Fresh;
        } else {
            self.lose_touch();
        }
        for claim in update.claims {
            self.apply_claim(claim);
        }
        for pool in update.pools {
            let entry = (pool.fleet, pool.labels);
            set_membership(&mut self.pools, pool.namespace, entry, pool.ready > 0);
        }
        for fleet in update.fleets {
            set_membership(
                &mut self.fleets,
                fleet.namespace,
                fleet.name,
                !fleet.removed,
            );
        }
    }

    fn apply_claim(&mut self, claim: wire::Claim) {
        let key = Key {
            namespace: claim.namespace,
            request_id: claim.request_id,
        };
        let servers = self.claims.entry(key.clone()).or_default();
        if claim.removed {
            servers.remove(&claim.game_server);
        } else {
            let attempts = claim.attempts;
            let supersedes = claim.supersedes.into_iter().map(superseded).collect();
            let held = Claim {
                attempts,
                supersedes,
            };
            servers.insert(claim.game_server, held);
            if self.news.len() < MAX_NEWS {
                self.news.push(key.clone());
            }
        }
        if servers.values().any(|held| !held.supersedes.is_empty()) {
            self.superseding.insert(key);
            return;
        }
        self.superseding.remove(&key);
        if servers.is_empty() {
            self.claims.remove(&key);
        }
    }

    pub fn lose_touch(&mut self) {
        if self.knowledge == Knowledge::Fresh {
            self.knowledge = Knowledge::Stale;
        }
    }

    pub fn knowledge(&self) -> Knowledge {
        self.knowledge
    }

    pub fn outlook(&self, namespace: &str, request: &Request) -> Outlook {
        if self.knowledge != Knowledge::Fresh {
            return Outlook::Unknown;
        }
        let wanted = |(fleet, labels): &(String, Labels)| {
            let mut selectors = request.selectors_or_any().iter();
            request.fleet.as_ref().is_none_or(|name| name == fleet)
                && selectors.any(|selector| selector.matches_labels(labels))
        };
        if self.pools.get(namespace).into_iter().flatten().any(wanted) {
            return Outlook::Ready;
        }
        match &request.fleet {
            Some(fleet) if !self.has_fleet(namespace, fleet) => Outlook::NoSuchFleet,
            _ => Outlook::Empty,
        }
    }

    pub fn has_fleet(&self, namespace: &str, fleet: &str) -> bool {
        let fleets = self.fleets.get(namespace);
        fleets.is_some_and(|fleets| fleets.contains(fleet))
    }

    /// For each server that the request holds, the attempts that were answered with it.
    pub fn claims(&self, key: &Key) -> impl Iterator<Item = &[String]> {
        self.held(key).map(|claim| claim.attempts.as_slice())
    }

    pub fn shows(&self, key: &Key, attempt: &str) -> bool {
        self.claims(key).flatten().any(|id| id == attempt)
    }

    pub fn superseded_by(&self, key: &Key) -> impl Iterator<Item = &Superseded> {
        self.held(key).flat_map(|claim| &claim.supersedes)
    }

    pub fn all_superseded(&self) -> impl Iterator<Item = (&Key, &Superseded)> {
        let of = |key| self.superseded_by(key).map(move |attempt| (key, attempt));
        self.superseding.iter().flat_map(of)
    }

    pub fn take_news(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.news)
    }

    fn held(&self, key: &Key) -> impl Iterator<Item = &Claim> {
        self.claims.get(key).into_iter().flat_map(BTreeMap::values)
    }
}

fn superseded(attempt: wire::Superseded) -> Superseded {
    Superseded {
        member: attempt.member,
        attempt: attempt.attempt,
        expires: Timestamp::from_millisecond(attempt.expires_unix_ms).unwrap_or_default(),
    }
}

fn set_membership<T: Ord>(
    sets: &mut HashMap<String, BTreeSet<T>>,
    namespace: String,
    item: T,
    present: bool,
) {
    if present {
        sets.entry(namespace).or_default().insert(item);
    } else if let Some(set) = sets.get_mut(&namespace) {
        set.remove(&item);
        if set.is_empty() {
            sets.remove(&namespace);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocation::Selector;

    fn mode(value: &str) -> Labels {
        [("mode".into(), value.into())].into()
    }

    fn duel_pool(ready: u32) -> wire::Update {
        wire::Update {
            fresh: true,
            pools: vec![wire::Pool {
                namespace: "games".into(),
                fleet: "arena".into(),
                labels: mode("duel"),
                ready,
            }],
            fleets: vec![wire::Fleet {
                namespace: "games".into(),
                name: "arena".into(),
                removed: false,
            }],
            ..Default::default()
        }
    }

    fn request(fleet: Option<&str>, modes: &[&str]) -> Request {
        let selector = |value: &&str| Selector {
            match_labels: mode(value),
            ..Default::default()
        };
        Request {
            fleet: fleet.map(Into::into),
            selectors: modes.iter().map(selector).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn the_outlook_heeds_namespace_fleet_and_selectors() {
        let mut estimate = Estimate::default();
        estimate.apply(duel_pool(2));
        for (namespace, fleet, modes, expected) in [
            ("games", Some("arena"), &[][..], Outlook::Ready),
            ("games", None, &["squad", "duel"], Outlook::Ready),
            ("games", Some("arena"), &["squad"], Outlook::Empty),
            ("games", Some("lobby"), &["duel"], Outlook::NoSuchFleet),
            ("other", Some("arena"), &[], Outlook::NoSuchFleet),
            ("other", None, &["duel"], Outlook::Empty),
        ] {
            let outlook = estimate.outlook(namespace, &request(fleet, modes));
            assert_eq!(outlook, expected, "{namespace} {fleet:?} {modes:?}");
        }
    }

    #[test]
    fn unknown_is_not_zero() {
        let arena = request(Some("arena"), &[]);
        let mut estimate = Estimate::default();
        assert_eq!(estimate.outlook("games", &arena), Outlook::Unknown);
        estimate.apply(duel_pool(2));
        estimate.apply(duel_pool(0));
        assert_eq!(estimate.outlook("games", &arena), Outlook::Empty);
        estimate.apply(wire::Update::default());
        assert_eq!(estimate.outlook("games", &arena), Outlook::Unknown);
        assert!(estimate.has_fleet("games", "arena"));
    }
}

//! A member's Ready servers and live claims, as its estimator told them. All of it is a hint.

mod spending;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;

// Every call looks into these at every member, and the standard hash is several times slower.
use ahash::{HashMap, HashSet};
use jiff::Timestamp;

use self::spending::Spending;
use crate::allocation::{Key, Request, Selector, ServerState, Superseded};
use crate::proto::estimator as wire;
use crate::resources::fleet::BUILD_LABEL;

/// The sweep collects news twice a second. Beyond this, news is dropped, not queued.
const MAX_NEWS: usize = 100_000;

type Labels = BTreeMap<String, String>;
type ByNamespace<K, V> = HashMap<String, BTreeMap<K, V>>;

/// Namespaces here are the member's own.
#[derive(Default)]
pub struct Estimate {
    knowledge: Knowledge,
    pub spending: Spending,
    /// How many servers are Ready.
    pools: ByNamespace<Arc<Pool>, u32>,
    /// These two by the fleet's name.
    occupancies: ByNamespace<String, Occupancy>,
    fleets: ByNamespace<String, Fleet>,
    /// By request, then by server.
    claims: HashMap<Key, BTreeMap<String, Claim>>,
    /// The keys of the few claims that supersede anything.
    superseding: HashSet<Key>,
    /// Keys whose claims were added or changed since `take_news`.
    news: Vec<Key>,
    /// The claims that were removed since `take_ended`.
    ended: Vec<(Key, Claim)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Knowledge {
    #[default]
    None,
    /// True when the member was last seen.
    Stale,
    Fresh,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Pool {
    namespace: String,
    fleet: String,
    labels: Labels,
}

#[derive(Clone, Copy, Default)]
struct Occupancy {
    servers: u32,
    with_seats: u32,
}

struct Fleet {
    labels: Labels,
    room: u32,
}

pub struct Claim {
    /// Those that were answered with this server.
    pub attempts: Vec<String>,
    /// It is a hold that has not been committed.
    pub held: bool,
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
    /// Returns whether there is a server or a seat more than before.
    pub fn apply(&mut self, update: wire::Update) -> bool {
        if update.fresh {
            self.knowledge = Knowledge::Fresh;
        } else {
            self.lose_touch();
        }
        for claim in update.claims {
            self.apply_claim(claim);
        }
        let mut gained = false;
        for wire::Pool {
            namespace,
            fleet,
            labels,
            ready,
        } in update.pools
        {
            let pool = Arc::new(Pool {
                namespace: namespace.clone(),
                fleet,
                labels,
            });
            let before = put(
                &mut self.pools,
                namespace,
                pool,
                (ready > 0).then_some(ready),
            );
            gained |= ready > before.unwrap_or(0);
        }
        for wire::Occupancy {
            namespace,
            fleet,
            servers,
            with_seats,
        } in update.occupancies
        {
            let now = (servers > 0).then_some(Occupancy {
                servers,
                with_seats,
            });
            let before = put(&mut self.occupancies, namespace, fleet, now).unwrap_or_default();
            gained |= servers > before.servers || with_seats > before.with_seats;
        }
        for wire::Fleet {
            namespace,
            name,
            removed,
            labels,
            room,
        } in update.fleets
        {
            put(
                &mut self.fleets,
                namespace,
                name,
                (!removed).then_some(Fleet { labels, room }),
            );
        }
        gained
    }

    fn apply_claim(&mut self, claim: wire::Claim) {
        let key = Key {
            namespace: claim.namespace,
            request_id: claim.request_id,
        };
        let servers = self.claims.entry(key.clone()).or_default();
        if claim.removed {
            let ended = servers.remove(&claim.game_server);
            if self.ended.len() < MAX_NEWS {
                self.ended.extend(ended.map(|claim| (key.clone(), claim)));
            }
        } else {
            let kept = Claim {
                attempts: claim.attempts,
                held: claim.held,
                supersedes: claim.supersedes.into_iter().map(superseded).collect(),
            };
            servers.insert(claim.game_server, kept);
            self.spending.refund(&key);
            if self.news.len() < MAX_NEWS {
                self.news.push(key.clone());
            }
        }
        if servers.values().any(|claim| !claim.supersedes.is_empty()) {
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
        if self.free_pool(namespace, request).is_some() {
            return Outlook::Ready;
        }
        if self.may_have_seats(namespace, request) {
            return Outlook::Unknown;
        }
        match &request.fleet {
            Some(fleet) if !self.has_fleet(namespace, fleet) => Outlook::NoSuchFleet,
            _ => Outlook::Empty,
        }
    }

    /// The first pool that the request would take from, less what is being taken already.
    fn free_pool(&self, namespace: &str, request: &Request) -> Option<&Arc<Pool>> {
        let pools = self.pools.get(namespace)?;
        selectors(request, ServerState::Ready).find_map(|selector| {
            let mut wanted = pools.iter().filter(|(pool, _)| {
                allows_fleet(request, &pool.fleet) && selector.matches_labels(&pool.labels)
            });
            let free = wanted.find(|(pool, ready)| **ready > self.spending.of(pool));
            free.map(|(pool, _)| pool)
        })
    }

    /// The stream has no labels or seats of running matches, so only the agent can say yes.
    fn may_have_seats(&self, namespace: &str, request: &Request) -> bool {
        selectors(request, ServerState::Allocated).any(|selector| {
            let needs_seat = selector.counters.values().any(|it| it.min_available > 0)
                || selector.lists.values().any(|it| it.min_available > 0);
            let mut occupancies = self.occupancies.get(namespace).into_iter().flatten();
            occupancies.any(|(fleet, it)| {
                allows_fleet(request, fleet) && (it.with_seats > 0 || !needs_seat)
            })
        })
    }

    /// Deducts the server that an attempt is about to take. False if it may well take none.
    pub fn spend(&mut self, key: &Key, request: &Request) -> bool {
        if request.behind_others || request.may_share() || self.claims.contains_key(key) {
            return false;
        }
        let pool = self.free_pool(&key.namespace, request).cloned();
        pool.is_some_and(|pool| self.spending.spend(key, pool))
    }

    /// How many more such requests its fleets could serve by growing, as last known.
    pub fn room(&self, namespace: &str, request: &Request) -> Option<u32> {
        let fleets = self.fleets.get(namespace).into_iter().flatten();
        let wanted = fleets.filter(|(name, fleet)| {
            let mut selectors = selectors(request, ServerState::Ready);
            allows_fleet(request, name) && selectors.any(|it| it.matches_labels(&fleet.labels))
        });
        let room = wanted.fold(0, |room, (_, fleet)| fleet.room.saturating_add(room));
        (self.knowledge != Knowledge::None).then_some(room)
    }

    pub fn has_fleet(&self, namespace: &str, fleet: &str) -> bool {
        let fleets = self.fleets.get(namespace);
        fleets.is_some_and(|fleets| fleets.contains_key(fleet))
    }

    pub fn namespaces_with_build(&self, build: &str) -> impl Iterator<Item = &str> {
        let has_it =
            move |fleet: &Fleet| fleet.labels.get(BUILD_LABEL).is_some_and(|it| it == build);
        (self.fleets.iter())
            .filter(move |(_, fleets)| fleets.values().any(has_it))
            .map(|(namespace, _)| namespace.as_str())
    }

    /// One for each server that the request has.
    pub fn claims(&self, key: &Key) -> impl Iterator<Item = &Claim> {
        self.claims.get(key).into_iter().flat_map(BTreeMap::values)
    }

    pub fn shows(&self, key: &Key, attempt: &str) -> bool {
        (self.claims(key).flat_map(|claim| &claim.attempts)).any(|id| id == attempt)
    }

    pub fn superseded_by(&self, key: &Key) -> impl Iterator<Item = &Superseded> {
        // Every call asks this of every member, and an empty set answers without hashing.
        let claims = self.superseding.contains(key).then(|| self.claims(key));
        claims
            .into_iter()
            .flatten()
            .flat_map(|claim| &claim.supersedes)
    }

    pub fn all_superseded(&self) -> impl Iterator<Item = (&Key, &Superseded)> {
        let of = |key| self.superseded_by(key).map(move |attempt| (key, attempt));
        self.superseding.iter().flat_map(of)
    }

    pub fn take_news(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.news)
    }

    pub fn take_ended(&mut self) -> Vec<(Key, Claim)> {
        std::mem::take(&mut self.ended)
    }
}

fn selectors(request: &Request, state: ServerState) -> impl Iterator<Item = &Selector> {
    (request.selectors_or_any().iter()).filter(move |selector| selector.state == state)
}

fn allows_fleet(request: &Request, fleet: &str) -> bool {
    request.fleet.as_deref().is_none_or(|name| name == fleet)
}

fn superseded(attempt: wire::Superseded) -> Superseded {
    Superseded {
        member: attempt.member,
        attempt: attempt.attempt,
        expires: Timestamp::from_millisecond(attempt.expires_unix_ms).unwrap_or_default(),
    }
}

/// Sets or removes an entry, and returns the old one.
fn put<K: Ord, V>(
    tables: &mut ByNamespace<K, V>,
    namespace: String,
    key: K,
    value: Option<V>,
) -> Option<V> {
    if let Some(value) = value {
        return tables.entry(namespace).or_default().insert(key, value);
    }
    let table = tables.get_mut(&namespace)?;
    let old = table.remove(&key);
    if table.is_empty() {
        tables.remove(&namespace);
    }
    old
}

#[cfg(test)]
mod tests;

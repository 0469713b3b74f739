//! A member's Ready servers and live claims, as its estimator reports them. All of it may be out of
//! date.

mod deductions;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;

// Every call looks into these at every member, and the standard hash is several times slower.
use ahash::{HashMap, HashSet};
use jiff::Timestamp;
use roadstead_model::allocation::{Key, Request, Selector, ServerState, Superseded};
use roadstead_model::resources::fleet::BUILD_LABEL;
use roadstead_model::routing::Availability;
use roadstead_proto::estimator as wire;

use self::deductions::{Deductions, Pool};

/// The sweep collects changes twice a second. Any beyond this many are dropped.
const MAX_CHANGES: usize = 100_000;

type Labels = BTreeMap<String, String>;
type ByNamespace<K, V> = HashMap<String, BTreeMap<K, V>>;

/// Namespaces here are the member's own.
#[derive(Default)]
pub struct Estimate {
    freshness: Freshness,
    pub deductions: Deductions,
    /// This counts the Ready servers of each pool.
    pools: ByNamespace<Arc<Pool>, u32>,
    /// The keys of these two are the fleets' names.
    occupancies: ByNamespace<String, Occupancy>,
    fleets: ByNamespace<String, Fleet>,
    /// The claims are kept by request, and then by server.
    claims: HashMap<Key, BTreeMap<String, Claim>>,
    /// These are the keys of the few claims that supersede anything.
    superseding: HashSet<Key>,
    /// These are the keys whose claims were added or changed since `take_changed`.
    changed: Vec<Key>,
    /// These are the claims that were removed since `take_ended`.
    ended: Vec<(Key, Claim)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    #[default]
    Missing,
    /// The estimate was right when the member was last seen.
    Stale,
    Fresh,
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
    /// These attempts were answered with this server.
    pub attempts: Vec<String>,
    /// It is a hold that has not been committed.
    pub held: bool,
    supersedes: Vec<Superseded>,
}

impl Estimate {
    /// Returns whether there is a server or a seat more than before.
    pub fn apply(&mut self, update: wire::Update) -> bool {
        if update.fresh {
            self.freshness = Freshness::Fresh;
        } else {
            self.mark_stale();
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
            if self.ended.len() < MAX_CHANGES {
                self.ended.extend(ended.map(|claim| (key.clone(), claim)));
            }
        } else {
            let kept = Claim {
                attempts: claim.attempts,
                held: claim.held,
                supersedes: claim.supersedes.into_iter().map(superseded).collect(),
            };
            servers.insert(claim.game_server, kept);
            self.deductions.restore(&key);
            if self.changed.len() < MAX_CHANGES {
                self.changed.push(key.clone());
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

    pub fn mark_stale(&mut self) {
        if self.freshness == Freshness::Fresh {
            self.freshness = Freshness::Stale;
        }
    }

    pub fn freshness(&self) -> Freshness {
        self.freshness
    }

    pub fn availability(&self, namespace: &str, request: &Request) -> Availability {
        if self.freshness != Freshness::Fresh {
            return Availability::Unknown;
        }
        if self.free_pool(namespace, request).is_some() {
            return Availability::Ready;
        }
        if self.may_have_seats(namespace, request) {
            return Availability::Unknown;
        }
        match &request.fleet {
            Some(fleet) if !self.has_fleet(namespace, fleet) => Availability::NoSuchFleet,
            _ => Availability::Empty,
        }
    }

    /// Returns the first pool that suits the request, and has a server left after the deductions.
    fn free_pool(&self, namespace: &str, request: &Request) -> Option<&Arc<Pool>> {
        let pools = self.pools.get(namespace)?;
        selectors(request, ServerState::Ready).find_map(|selector| {
            let mut wanted = pools.iter().filter(|(pool, _)| {
                allows_fleet(request, &pool.fleet) && selector.matches_labels(&pool.labels)
            });
            let free = wanted.find(|(pool, ready)| **ready > self.deductions.of(pool));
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

    /// Deducts the server that an attempt is about to take. Returns false if it may well take none.
    pub fn deduct(&mut self, key: &Key, request: &Request) -> bool {
        if request.behind_others || request.may_share() || self.claims.contains_key(key) {
            return false;
        }
        let pool = self.free_pool(&key.namespace, request).cloned();
        pool.is_some_and(|pool| self.deductions.deduct(key, pool))
    }

    /// Returns how many more such requests its fleets could serve by growing, as last known.
    pub fn room(&self, namespace: &str, request: &Request) -> Option<u32> {
        let fleets = self.fleets.get(namespace).into_iter().flatten();
        let wanted = fleets.filter(|(name, fleet)| {
            let mut selectors = selectors(request, ServerState::Ready);
            allows_fleet(request, name) && selectors.any(|it| it.matches_labels(&fleet.labels))
        });
        let room = wanted.fold(0, |room, (_, fleet)| fleet.room.saturating_add(room));
        (self.freshness != Freshness::Missing).then_some(room)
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

    /// Returns a claim for each server that the request has.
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

    pub fn take_changed(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.changed)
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

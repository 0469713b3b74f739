//! What a member has, reduced to what routing needs, and which parts of that have changed. No I/O.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::cluster::Change;
use crate::proto::estimator as wire;
use crate::resources::counters::{Counter, List};
use crate::resources::fleet::Fleet;
use crate::resources::game_server::{
    AGONES_FLEET_LABEL, Claim, FLEET_LABEL, GameServer, SupersededAttempt,
};

/// The reasons of a fleet's condition Ready that do not say that its servers fail to start.
const UNTROUBLED: [&str; 6] = [
    "BufferFull",
    "Filling",
    "Updating",
    "AtMaxReplicas",
    "NoRoomToSurge",
    "InvalidSchedule",
];

/// A namespace and a name.
type Key = (String, String);

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Pool(wire::Pool),
    Occupancy(wire::Occupancy),
    Fleet(wire::Fleet),
    Claim(wire::Claim),
}

#[derive(Default)]
pub struct Inventory {
    offers: BTreeMap<Key, Offer>,
    pools: Table<Pool, u32>,
    /// By namespace and fleet: the servers that can be joined, and those of them with a seat.
    occupancies: Table<Key, (u32, u32)>,
    fleets: Table<Key, wire::Fleet>,
    /// By server and request id.
    claims: Table<(Key, String), wire::Claim>,
    servers_fresh: bool,
    fleets_fresh: bool,
    /// Half a picture would tell the hub that the other half is empty.
    servers_listed: bool,
    fleets_listed: bool,
}

/// A server of either provider.
pub struct Sighting {
    /// Empty for a standalone server.
    pub fleet: String,
    /// If it can be allocated.
    pub ready_labels: Option<BTreeMap<String, String>>,
    /// If it can be joined.
    pub has_seat: Option<bool>,
    /// By request id, and without their keys.
    pub claims: Vec<(String, wire::Claim)>,
}

/// What one server adds to the tables, so that it can be taken out again.
struct Offer {
    pool: Option<Pool>,
    /// The fleet, and whether the server has a free seat, if it can be joined.
    joinable: Option<(Key, bool)>,
    request_ids: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Pool {
    namespace: String,
    fleet: String,
    labels: BTreeMap<String, String>,
}

impl Inventory {
    pub fn observe_servers(&mut self, change: Change<GameServer>) {
        self.observe_servers_as(change, sight);
    }

    pub fn observe_fleets(&mut self, change: Change<Fleet>) {
        self.observe_fleets_as(change, growth);
    }

    /// After `Lost`, everything stays as it was: unknown is not zero.
    pub fn observe_servers_as<S: ResourceExt>(
        &mut self,
        change: Change<S>,
        sight: fn(&S) -> Sighting,
    ) {
        match change {
            Change::Listed(servers) => {
                while let Some(key) = self.offers.keys().next().cloned() {
                    self.remove_server(&key);
                }
                for server in &servers {
                    self.put_server(key_of(server), sight(server));
                }
                (self.servers_fresh, self.servers_listed) = (true, true);
            }
            Change::Applied(server) => self.put_server(key_of(&server), sight(&server)),
            Change::Deleted(server) => self.remove_server(&key_of(&server)),
            Change::Lost(_) => self.servers_fresh = false,
        }
    }

    pub fn observe_fleets_as<F: ResourceExt>(
        &mut self,
        change: Change<F>,
        growth: fn(&F) -> wire::Fleet,
    ) {
        match change {
            Change::Listed(fleets) => {
                for key in Vec::from_iter(self.fleets.rows.keys().cloned()) {
                    self.fleets.set(key, None);
                }
                for fleet in &fleets {
                    self.fleets.set(key_of(fleet), Some(growth(fleet)));
                }
                (self.fleets_fresh, self.fleets_listed) = (true, true);
            }
            Change::Applied(fleet) => self.fleets.set(key_of(&fleet), Some(growth(&fleet))),
            Change::Deleted(fleet) => self.fleets.set(key_of(&fleet), None),
            Change::Lost(_) => self.fleets_fresh = false,
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.servers_fresh && self.fleets_fresh
    }

    pub fn ready_servers(&self) -> u32 {
        self.pools.rows.values().sum()
    }

    fn is_whole(&self) -> bool {
        self.servers_listed && self.fleets_listed
    }

    pub fn snapshot(&self) -> Vec<Entry> {
        if !self.is_whole() {
            return Vec::new();
        }
        let pools = self.pools.all().map(pool_entry);
        let occupancies = self.occupancies.all().map(occupancy_entry);
        let fleets = self.fleets.all().map(fleet_entry);
        let claims = self.claims.all().map(claim_entry);
        pools
            .chain(occupancies)
            .chain(fleets)
            .chain(claims)
            .collect()
    }

    /// What differs from the last time that this was called.
    pub fn take_changes(&mut self) -> Vec<Entry> {
        if !self.is_whole() {
            return Vec::new();
        }
        let pools = self.pools.take_changes().map(pool_entry);
        let occupancies = self.occupancies.take_changes().map(occupancy_entry);
        let fleets = self.fleets.take_changes().map(fleet_entry);
        let claims = self.claims.take_changes().map(claim_entry);
        pools
            .chain(occupancies)
            .chain(fleets)
            .chain(claims)
            .collect()
    }

    fn put_server(&mut self, key: Key, server: Sighting) {
        self.remove_server(&key);
        let pool = server.ready_labels.map(|labels| Pool {
            namespace: key.0.clone(),
            fleet: server.fleet.clone(),
            labels,
        });
        if let Some(pool) = &pool {
            self.count(pool.clone(), 1);
        }
        let joinable = (server.has_seat).map(|has_seat| ((key.0.clone(), server.fleet), has_seat));
        if let Some(joinable) = &joinable {
            self.count_joinable(joinable.clone(), 1);
        }
        let mut request_ids = Vec::new();
        for (request_id, claim) in server.claims {
            request_ids.push(request_id.clone());
            self.claims.set((key.clone(), request_id), Some(claim));
        }
        self.offers.insert(
            key,
            Offer {
                pool,
                joinable,
                request_ids,
            },
        );
    }

    fn remove_server(&mut self, key: &Key) {
        let Some(offer) = self.offers.remove(key) else {
            return;
        };
        if let Some(pool) = offer.pool {
            self.count(pool, -1);
        }
        if let Some(joinable) = offer.joinable {
            self.count_joinable(joinable, -1);
        }
        for request_id in offer.request_ids {
            self.claims.set((key.clone(), request_id), None);
        }
    }

    fn count(&mut self, pool: Pool, step: i32) {
        let before = self.pools.rows.get(&pool).copied().unwrap_or(0);
        let ready = before.saturating_add_signed(step);
        self.pools.set(pool, (ready > 0).then_some(ready));
    }

    fn count_joinable(&mut self, (fleet, has_seat): (Key, bool), step: i32) {
        let (servers, with_seats) = self
            .occupancies
            .rows
            .get(&fleet)
            .copied()
            .unwrap_or_default();
        let servers = servers.saturating_add_signed(step);
        let with_seats = with_seats.saturating_add_signed(step * i32::from(has_seat));
        (self.occupancies).set(fleet, (servers > 0).then_some((servers, with_seats)));
    }
}

fn sight(server: &GameServer) -> Sighting {
    let status = server.status();
    let claim = |claim: &Claim| (claim.request_id.clone(), details(claim));
    Sighting {
        fleet: server.fleet().unwrap_or_default().to_owned(),
        ready_labels: server.is_available().then(|| server.labels().clone()),
        has_seat: (server.is_joinable()).then(|| has_free_seat(&status.counters, &status.lists)),
        claims: Vec::from_iter(server.live_claims().into_iter().map(claim)),
    }
}

pub fn has_free_seat(counters: &BTreeMap<String, Counter>, lists: &BTreeMap<String, List>) -> bool {
    counters.values().any(|it| it.available() > 0) || lists.values().any(|it| it.available() > 0)
}

/// A fleet without its key.
fn growth(fleet: &Fleet) -> wire::Fleet {
    let mut labels = fleet.spec.server_template().metadata.labels;
    labels.extend([FLEET_LABEL, AGONES_FLEET_LABEL].map(|key| (key.into(), fleet.name_any())));
    let mut conditions = fleet.status.iter().flat_map(|status| &status.conditions);
    let troubled = conditions.any(|it| it.type_ == "Ready" && !UNTROUBLED.contains(&&*it.reason));
    let busy = fleet.status.as_ref().map_or(0, |status| {
        (status.allocated.saturating_add(status.held)).saturating_add(status.reserved)
    });
    let room = match troubled || fleet.metadata.deletion_timestamp.is_some() {
        true => 0,
        false => fleet.spec.max_replicas.saturating_sub(busy),
    };
    wire::Fleet {
        labels,
        room,
        ..wire::Fleet::default()
    }
}

fn key_of(object: &impl ResourceExt) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

pub fn superseded(earlier: &SupersededAttempt) -> wire::Superseded {
    wire::Superseded {
        member: earlier.member.clone(),
        attempt: earlier.attempt.clone(),
        expires_unix_ms: earlier.expires.as_millisecond(),
    }
}

/// A claim without its key.
fn details(claim: &Claim) -> wire::Claim {
    wire::Claim {
        attempts: claim
            .attempts
            .iter()
            .map(|attempt| attempt.id.clone())
            .collect(),
        supersedes: claim.supersedes.iter().map(superseded).collect(),
        held: claim.hold.is_some(),
        ..wire::Claim::default()
    }
}

fn pool_entry((pool, ready): (Pool, Option<u32>)) -> Entry {
    Entry::Pool(wire::Pool {
        namespace: pool.namespace,
        fleet: pool.fleet,
        labels: pool.labels,
        ready: ready.unwrap_or(0),
    })
}

fn occupancy_entry(((namespace, fleet), counts): (Key, Option<(u32, u32)>)) -> Entry {
    let (servers, with_seats) = counts.unwrap_or_default();
    Entry::Occupancy(wire::Occupancy {
        namespace,
        fleet,
        servers,
        with_seats,
    })
}

fn fleet_entry(((namespace, name), growth): (Key, Option<wire::Fleet>)) -> Entry {
    Entry::Fleet(wire::Fleet {
        namespace,
        name,
        removed: growth.is_none(),
        ..growth.unwrap_or_default()
    })
}

fn claim_entry((key, details): ((Key, String), Option<wire::Claim>)) -> Entry {
    let ((namespace, game_server), request_id) = key;
    Entry::Claim(wire::Claim {
        namespace,
        request_id,
        game_server,
        removed: details.is_none(),
        ..details.unwrap_or_default()
    })
}

/// A map that knows its net changes, so that a relist which finds nothing new sends nothing.
struct Table<K, V> {
    rows: BTreeMap<K, V>,
    /// For each row set since the changes were last taken, what it was then.
    before: BTreeMap<K, Option<V>>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            before: BTreeMap::new(),
        }
    }
}

impl<K: Ord + Clone, V: PartialEq + Clone> Table<K, V> {
    fn set(&mut self, key: K, value: Option<V>) {
        let old = match value {
            Some(value) => self.rows.insert(key.clone(), value),
            None => self.rows.remove(&key),
        };
        self.before.entry(key).or_insert(old);
    }

    fn all(&self) -> impl Iterator<Item = (K, Option<V>)> {
        (self.rows.iter()).map(|(key, value)| (key.clone(), Some(value.clone())))
    }

    fn take_changes(&mut self) -> impl Iterator<Item = (K, Option<V>)> {
        let touched = std::mem::take(&mut self.before);
        touched.into_iter().filter_map(|(key, before)| {
            let now = self.rows.get(&key);
            (now != before.as_ref()).then(|| (key, now.cloned()))
        })
    }
}

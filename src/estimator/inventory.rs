//! What a member has, reduced to what routing needs, and which parts of that have changed. No I/O.

mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;

use self::table::Table;
use crate::cluster::Change;
use crate::proto::estimator as wire;

/// A namespace and a name.
pub type Key = (String, String);

pub fn key_of(object: &impl ResourceExt) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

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
    pools: Table<Arc<Pool>, u32>,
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
    pool: Option<Arc<Pool>>,
    /// The fleet, and whether the server has a free seat, if it can be joined.
    joinable: Option<(Key, bool)>,
    request_ids: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pool {
    namespace: String,
    fleet: String,
    labels: BTreeMap<String, String>,
}

impl Inventory {
    /// After `Lost`, everything stays as it was: unknown is not zero.
    pub fn observe_servers(&mut self, change: Change<(Key, Sighting)>) {
        match change {
            Change::Listed(servers) => {
                while let Some(key) = self.offers.keys().next().cloned() {
                    self.remove_server(&key);
                }
                for (key, server) in servers {
                    self.put_server(key, server);
                }
                (self.servers_fresh, self.servers_listed) = (true, true);
            }
            Change::Applied((key, server)) => self.put_server(key, server),
            Change::Deleted((key, _)) => self.remove_server(&key),
            Change::Lost(_) => self.servers_fresh = false,
        }
    }

    pub fn observe_fleets(&mut self, change: Change<(Key, wire::Fleet)>) {
        match change {
            Change::Listed(fleets) => {
                for key in Vec::from_iter(self.fleets.rows.keys().cloned()) {
                    self.fleets.set(key, None);
                }
                for (key, fleet) in fleets {
                    self.fleets.set(key, Some(fleet));
                }
                (self.fleets_fresh, self.fleets_listed) = (true, true);
            }
            Change::Applied((key, fleet)) => self.fleets.set(key, Some(fleet)),
            Change::Deleted((key, _)) => self.fleets.set(key, None),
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
        let pool = server.ready_labels.map(|labels| {
            self.share(Pool {
                namespace: key.0.clone(),
                fleet: server.fleet.clone(),
                labels,
            })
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

    /// A pool's servers keep one copy of its labels between them.
    fn share(&self, pool: Pool) -> Arc<Pool> {
        let known = self.pools.rows.get_key_value(&pool);
        known.map_or_else(|| Arc::new(pool), |(known, _)| known.clone())
    }

    fn count(&mut self, pool: Arc<Pool>, step: i32) {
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

fn pool_entry((pool, ready): (Arc<Pool>, Option<u32>)) -> Entry {
    Entry::Pool(wire::Pool {
        namespace: pool.namespace.clone(),
        fleet: pool.fleet.clone(),
        labels: pool.labels.clone(),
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

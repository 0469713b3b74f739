//! Keeps what routing needs to know of a member, and which parts have changed. It does no I/O.

mod tracked_map;

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_platform::cluster::{Cache, Change, ObjectKey};
use roadstead_proto::estimator as wire;

use self::tracked_map::TrackedMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Pool(wire::Pool),
    Occupancy(wire::Occupancy),
    Fleet(wire::Fleet),
    Claim(wire::Claim),
}

#[derive(Default)]
pub struct Inventory {
    contributions: BTreeMap<ObjectKey, ServerContribution>,
    pools: TrackedMap<Arc<Pool>, u32>,
    /// For each fleet, this counts the servers that can be joined, and those of them with a free
    /// seat.
    occupancies: TrackedMap<ObjectKey, (u32, u32)>,
    fleets: TrackedMap<ObjectKey, wire::Fleet>,
    /// Claims are keyed by their server and request id.
    claims: TrackedMap<(ObjectKey, String), ()>,
    fleet_cache: Cache<wire::Fleet>,
    servers_fresh: bool,
    servers_listed: bool,
}

/// What the inventory needs to know of one server, whichever provider runs it.
pub struct ServerSummary {
    /// This is empty for a standalone server.
    pub fleet: String,
    /// This is `None` unless the server can be allocated.
    pub ready_labels: Option<BTreeMap<String, String>>,
    /// This is `None` unless the server can be joined.
    pub has_free_seat: Option<bool>,
    /// These are the ids of the requests that have a claim on the server.
    pub request_ids: Vec<String>,
}

/// What one server adds to the totals, kept so that it can be subtracted again.
struct ServerContribution {
    pool: Option<Arc<Pool>>,
    /// If the server can be joined, this gives its fleet and whether it has a free seat.
    joinable: Option<(ObjectKey, bool)>,
    request_ids: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pool {
    namespace: String,
    fleet: String,
    labels: BTreeMap<String, String>,
}

impl Inventory {
    /// A lost watch leaves the counts as they were, because unknown is not zero. Servers are not
    /// kept in a `Cache`, which would hold a second copy of every server's labels and claims.
    pub fn observe_servers(&mut self, change: Change<(ObjectKey, ServerSummary)>) {
        match change {
            Change::Listed(servers) => {
                while let Some(key) = self.contributions.keys().next().cloned() {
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

    pub fn observe_fleets(&mut self, change: Change<(ObjectKey, wire::Fleet)>) {
        for (key, _) in self.fleet_cache.apply(change) {
            let fleet = self.fleet_cache.get(&key).cloned();
            self.fleets.set(key, fleet);
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.servers_fresh && self.fleet_cache.is_fresh()
    }

    pub fn ready_servers(&self) -> u32 {
        self.pools.rows.values().sum()
    }

    /// Nothing is sent until both kinds are listed, or the hub would take the other to be empty.
    fn is_listed(&self) -> bool {
        self.servers_listed && self.fleet_cache.is_listed()
    }

    pub fn snapshot(&self) -> Vec<Entry> {
        if !self.is_listed() {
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

    /// Returns the entries that have changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Entry> {
        if !self.is_listed() {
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

    fn put_server(&mut self, key: ObjectKey, server: ServerSummary) {
        self.remove_server(&key);
        let pool = server.ready_labels.map(|labels| {
            self.intern_pool(Pool {
                namespace: key.namespace.clone(),
                fleet: server.fleet.clone(),
                labels,
            })
        });
        if let Some(pool) = &pool {
            self.count_ready(pool.clone(), 1);
        }
        let joinable = server.has_free_seat.map(|has_free_seat| {
            let (namespace, name) = (key.namespace.clone(), server.fleet);
            (ObjectKey { namespace, name }, has_free_seat)
        });
        if let Some(joinable) = &joinable {
            self.count_joinable(joinable.clone(), 1);
        }
        let request_ids = server.request_ids;
        for request_id in &request_ids {
            self.claims.set((key.clone(), request_id.clone()), Some(()));
        }
        self.contributions.insert(
            key,
            ServerContribution {
                pool,
                joinable,
                request_ids,
            },
        );
    }

    fn remove_server(&mut self, key: &ObjectKey) {
        let Some(contribution) = self.contributions.remove(key) else {
            return;
        };
        if let Some(pool) = contribution.pool {
            self.count_ready(pool, -1);
        }
        if let Some(joinable) = contribution.joinable {
            self.count_joinable(joinable, -1);
        }
        for request_id in contribution.request_ids {
            self.claims.set((key.clone(), request_id), None);
        }
    }

    /// Lets the servers of a pool share one copy of its labels.
    fn intern_pool(&self, pool: Pool) -> Arc<Pool> {
        let known = self.pools.rows.get_key_value(&pool);
        known.map_or_else(|| Arc::new(pool), |(known, _)| known.clone())
    }

    fn count_ready(&mut self, pool: Arc<Pool>, step: i32) {
        let before = self.pools.rows.get(&pool).copied().unwrap_or(0);
        let ready = before.saturating_add_signed(step);
        self.pools.set(pool, (ready > 0).then_some(ready));
    }

    fn count_joinable(&mut self, (fleet, has_free_seat): (ObjectKey, bool), step: i32) {
        let (servers, with_seats) = self
            .occupancies
            .rows
            .get(&fleet)
            .copied()
            .unwrap_or_default();
        let servers = servers.saturating_add_signed(step);
        let with_seats = with_seats.saturating_add_signed(step * i32::from(has_free_seat));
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

fn occupancy_entry((fleet, counts): (ObjectKey, Option<(u32, u32)>)) -> Entry {
    let (servers, with_seats) = counts.unwrap_or_default();
    Entry::Occupancy(wire::Occupancy {
        namespace: fleet.namespace,
        fleet: fleet.name,
        servers,
        with_seats,
    })
}

fn fleet_entry((key, fleet): (ObjectKey, Option<wire::Fleet>)) -> Entry {
    Entry::Fleet(wire::Fleet {
        namespace: key.namespace,
        name: key.name,
        removed: fleet.is_none(),
        ..fleet.unwrap_or_default()
    })
}

fn claim_entry((key, live): ((ObjectKey, String), Option<()>)) -> Entry {
    let (server, request_id) = key;
    Entry::Claim(wire::Claim {
        namespace: server.namespace,
        request_id,
        game_server: server.name,
        removed: live.is_none(),
    })
}

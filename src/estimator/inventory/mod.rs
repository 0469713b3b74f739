//! Keeps what routing needs to know of a member, and which parts have changed. It does no I/O.

mod attributes;
mod tracked_map;

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_model::routing::Attribute;
use roadstead_platform::cluster::{Cache, Change, ObjectKey};
use roadstead_proto::estimator as wire;

use self::attributes::{AttributeCounts, FleetAttribute};
use self::tracked_map::TrackedMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Pool(wire::Pool),
    Occupancy(wire::Occupancy),
    Allocated(wire::Allocated),
    Attribute(wire::Attribute),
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
    /// For each fleet, this counts the servers that have a match.
    allocated: TrackedMap<ObjectKey, u32>,
    attributes: AttributeCounts,
    /// This is what each fleet's template adds to the attributes.
    templates: BTreeMap<ObjectKey, Box<[FleetAttribute]>>,
    fleets: TrackedMap<ObjectKey, wire::Fleet>,
    /// Claims are keyed by their server and request id.
    claims: TrackedMap<(ObjectKey, String), ()>,
    fleet_cache: Cache<FleetSummary>,
    servers_fresh: bool,
    servers_listed: bool,
}

/// What the inventory needs to know of one server, whichever provider runs it.
pub struct ServerSummary {
    /// This is empty for a standalone server.
    pub fleet: String,
    /// This is `None` if the server has ended.
    pub labels: Option<BTreeMap<String, String>>,
    /// These are its counters and lists.
    pub seats: Vec<Attribute>,
    /// Whether a request can start a match on it.
    pub is_ready: bool,
    pub is_allocated: bool,
    /// This is `None` unless the server can be joined.
    pub has_free_seat: Option<bool>,
    /// These are the ids of the requests that have a claim on the server.
    pub request_ids: Vec<String>,
}

#[derive(Clone)]
pub struct FleetSummary {
    /// The inventory fills in the namespace and the name.
    pub entry: wire::Fleet,
    /// These are the counters and lists of its template.
    pub seats: Vec<Attribute>,
}

/// What one server adds to the totals, kept so that it can be subtracted again.
struct ServerContribution {
    pool: Option<Arc<Pool>>,
    fleet: String,
    is_allocated: bool,
    has_free_seat: Option<bool>,
    attributes: Box<[FleetAttribute]>,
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
            Change::Resumed => self.servers_fresh = self.servers_listed,
        }
    }

    pub fn observe_fleets(&mut self, change: Change<(ObjectKey, FleetSummary)>) {
        for (key, _) in self.fleet_cache.apply(change) {
            let fleet = self.fleet_cache.get(&key).cloned();
            let before = self.templates.remove(&key);
            if let Some(FleetSummary { entry, seats }) = &fleet {
                let all = Attribute::of_labels(&entry.labels).chain(seats.iter().cloned());
                (self.templates).insert(key.clone(), self.attributes.add(&key, all));
            }
            self.attributes.remove(before.unwrap_or_default());
            self.fleets.set(key, fleet.map(|it| it.entry));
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
        (self.attributes.present.all().map(attribute_entry))
            .chain(self.allocated.all().map(allocated_entry))
            .chain(pools)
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
        (self.attributes.present.take_changes().map(attribute_entry))
            .chain(self.allocated.take_changes().map(allocated_entry))
            .chain(pools)
            .chain(occupancies)
            .chain(fleets)
            .chain(claims)
            .collect()
    }

    fn put_server(&mut self, key: ObjectKey, server: ServerSummary) {
        let fleet = ObjectKey::new(&key.namespace, &server.fleet);
        let attributes = server.labels.as_ref().map(|labels| {
            (self.attributes).add(&fleet, Attribute::of_labels(labels).chain(server.seats))
        });
        // A shared server has many claims, and as a rule only its last few are new.
        let earlier = self
            .contributions
            .get_mut(&key)
            .map(|it| &mut it.request_ids);
        let kept = earlier.map_or(0, |earlier| {
            let pairs = earlier.iter().zip(&server.request_ids);
            let kept = pairs.take_while(|(one, other)| one == other).count();
            earlier.drain(..kept).count()
        });
        self.remove_server(&key);
        let pool = server.labels.filter(|_| server.is_ready).map(|labels| {
            self.intern_pool(Pool {
                namespace: key.namespace.clone(),
                fleet: server.fleet.clone(),
                labels,
            })
        });
        if let Some(pool) = &pool {
            self.count_ready(pool.clone(), 1);
        }
        if server.is_allocated {
            self.count_allocated(fleet.clone(), 1);
        }
        if let Some(has_free_seat) = server.has_free_seat {
            self.count_joinable(fleet, has_free_seat, 1);
        }
        let request_ids = server.request_ids;
        for request_id in &request_ids[kept..] {
            self.claims.set((key.clone(), request_id.clone()), Some(()));
        }
        self.contributions.insert(
            key,
            ServerContribution {
                pool,
                fleet: server.fleet,
                is_allocated: server.is_allocated,
                has_free_seat: server.has_free_seat,
                attributes: attributes.unwrap_or_default(),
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
        let fleet = ObjectKey::new(&key.namespace, &contribution.fleet);
        if contribution.is_allocated {
            self.count_allocated(fleet.clone(), -1);
        }
        if let Some(has_free_seat) = contribution.has_free_seat {
            self.count_joinable(fleet, has_free_seat, -1);
        }
        self.attributes.remove(contribution.attributes);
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

    fn count_allocated(&mut self, fleet: ObjectKey, step: i32) {
        let before = self.allocated.rows.get(&fleet).copied().unwrap_or(0);
        let servers = before.saturating_add_signed(step);
        self.allocated.set(fleet, (servers > 0).then_some(servers));
    }

    fn count_joinable(&mut self, fleet: ObjectKey, has_free_seat: bool, step: i32) {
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

fn allocated_entry((fleet, servers): (ObjectKey, Option<u32>)) -> Entry {
    Entry::Allocated(wire::Allocated {
        namespace: fleet.namespace,
        fleet: fleet.name,
        servers: servers.unwrap_or(0),
    })
}

fn attribute_entry((shared, present): (FleetAttribute, Option<()>)) -> Entry {
    let (fleet, attribute) = Arc::unwrap_or_clone(shared);
    Entry::Attribute(wire::Attribute {
        namespace: fleet.namespace,
        fleet: fleet.name,
        removed: present.is_none(),
        kind: Some(attribute.into()),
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

//! Everything that the agent looks up about servers, kept current change by change.

mod fleet_counts;
mod ports;
mod ready;
mod search;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use roadstead_model::allocation::Key;
use roadstead_model::resources::game_server::{Claim, GameServer};

pub use self::fleet_counts::{FleetCounts, ReplicaCounts, SeatCounts, ServerStage};
pub use self::ports::{PortUse, host_ports};
use self::ready::ReadyServers;
pub use self::search::{FleetRules, Preference, Search};
use crate::keys::{FleetKey, ServerKey, fleet_of};

#[derive(Default, Debug, PartialEq)]
pub struct Index {
    ready: ReadyServers,
    /// The servers that can be joined, by namespace and fleet. Their labels and seats change all
    /// the time, so they are not ranked.
    joinable: BTreeMap<FleetKey, BTreeSet<ServerKey>>,
    /// When each server's first hold expires.
    holds: BTreeSet<(Timestamp, ServerKey)>,
    /// An id has one server. It has two only after a change of leader, until one has ended.
    claims: HashMap<(String, String), Vec<String>>,
    fleets: HashMap<FleetKey, FleetCounts>,
    ports: PortUse,
}

impl Index {
    /// The servers that have holds, the first to expire first.
    pub fn holds(&self) -> impl Iterator<Item = &(Timestamp, ServerKey)> {
        self.holds.iter()
    }

    pub fn claimed_by(&self, key: &Key) -> Vec<ServerKey> {
        let id = (key.namespace.clone(), key.request_id.clone());
        let names = self.claims.get(&id).into_iter().flatten();
        names
            .map(|name| ServerKey::new(&key.namespace, name))
            .collect()
    }

    /// The ids that have more than one server.
    pub fn contested_ids(&self) -> Vec<Key> {
        let contested = self.claims.iter().filter(|(_, names)| names.len() > 1);
        contested
            .map(|((namespace, request_id), _)| Key {
                namespace: namespace.clone(),
                request_id: request_id.clone(),
            })
            .collect()
    }

    pub fn fleet_counts(&self, fleet: &FleetKey) -> Option<&FleetCounts> {
        self.fleets.get(fleet)
    }

    pub fn fleets(&self) -> impl Iterator<Item = (&FleetKey, &FleetCounts)> {
        self.fleets.iter()
    }

    pub fn ports(&self) -> &PortUse {
        &self.ports
    }

    pub fn replace(
        &mut self,
        key: &ServerKey,
        before: Option<&GameServer>,
        after: Option<&GameServer>,
    ) {
        if let Some(server) = before {
            self.remove(key, server);
        }
        if let Some(server) = after {
            self.add(key, server);
        }
        let [before, after] = [before, after].map(|it| it.map_or(&[][..], GameServer::live_claims));
        self.replace_claims(key, before, after);
    }

    /// A shared server has many claims, of which a change touches few.
    fn replace_claims(&mut self, key: &ServerKey, before: &[Claim], after: &[Claim]) {
        let same = |(one, other): &(&Claim, &Claim)| one.request_id == other.request_id;
        let head = before.iter().zip(after).take_while(same).count();
        let (before, after) = (&before[head..], &after[head..]);
        let tail = (before.iter().rev().zip(after.iter().rev()))
            .take_while(same)
            .count();
        let id = |claim: &Claim| (key.namespace.clone(), claim.request_id.clone());
        for id in before[..before.len() - tail].iter().map(id) {
            if let Some(names) = self.claims.get_mut(&id) {
                names.retain(|name| *name != key.name);
                if names.is_empty() {
                    self.claims.remove(&id);
                }
            }
        }
        for id in after[..after.len() - tail].iter().map(id) {
            self.claims.entry(id).or_default().push(key.name.clone());
        }
    }

    fn add(&mut self, key: &ServerKey, server: &GameServer) {
        if server.state().is_final() {
            return;
        }
        self.ready.add(key, server);
        self.ports.add(server);
        if server.is_joinable() {
            let servers = self.joinable.entry(labelled_fleet(key, server));
            servers.or_default().insert(key.clone());
        }
        self.holds.extend(first_expiry(key, server));
        if let Some(fleet) = fleet_of(server) {
            self.fleets.entry(fleet).or_default().add(server);
        }
    }

    fn remove(&mut self, key: &ServerKey, server: &GameServer) {
        if server.state().is_final() {
            return;
        }
        self.ready.remove(key, server);
        self.ports.remove(server);
        if server.is_joinable() {
            let fleet = labelled_fleet(key, server);
            if let Some(servers) = self.joinable.get_mut(&fleet) {
                servers.remove(key);
                if servers.is_empty() {
                    self.joinable.remove(&fleet);
                }
            }
        }
        if let Some(expiry) = first_expiry(key, server) {
            self.holds.remove(&expiry);
        }
        if let Some(fleet) = fleet_of(server)
            && let Some(fleet_counts) = self.fleets.get_mut(&fleet)
        {
            fleet_counts.remove(server);
            if fleet_counts.is_empty() {
                self.fleets.remove(&fleet);
            }
        }
    }
}

/// A request's `fleet` goes by the label, which a standalone server may carry too.
fn labelled_fleet(key: &ServerKey, server: &GameServer) -> FleetKey {
    FleetKey::new(&key.namespace, server.fleet().unwrap_or_default())
}

fn first_expiry(key: &ServerKey, server: &GameServer) -> Option<(Timestamp, ServerKey)> {
    Some((server.holds().map(|hold| hold.expires).min()?, key.clone()))
}

#[cfg(test)]
mod tests;

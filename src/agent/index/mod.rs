//! Everything that the agent looks up about servers, kept current change by change.

mod census;
mod ports;
mod ready;

use std::collections::HashMap;

pub use census::*;
pub use ports::*;
use ready::ReadyServers;

use super::store::ServerKey;
use crate::allocation::{Key, Request};
use crate::resources::game_server::GameServer;

#[derive(Default, Debug, PartialEq)]
pub struct Index {
    ready: ReadyServers,
    /// An id has one server. It has two only while a former leader's late write is being undone.
    claims: HashMap<(String, String), Vec<String>>,
    fleets: HashMap<FleetKey, Census>,
    ports: PortUse,
}

impl Index {
    /// The best available server whose name is `usable`. The first selector that matches any decides.
    pub fn choose(&self, request: &Request, usable: impl Fn(&str) -> bool) -> Option<ServerKey> {
        let fleet = request.fleet.as_deref();
        let selectors = request.selectors_or_any();
        let name = selectors.iter().find_map(|selector| {
            let matches = |labels: &_| selector.matches_labels(labels);
            (self.ready).best(&request.namespace, fleet, matches, &usable)
        })?;
        Some(ServerKey {
            namespace: request.namespace.clone(),
            name: name.to_owned(),
        })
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

    pub fn census(&self, fleet: &FleetKey) -> Option<&Census> {
        self.fleets.get(fleet)
    }

    pub fn fleets(&self) -> impl Iterator<Item = (&FleetKey, &Census)> {
        self.fleets.iter()
    }

    pub fn ports(&self) -> &PortUse {
        &self.ports
    }

    /// How many busy and available servers the node has.
    pub fn load(&self, node: &str) -> (u32, u32) {
        self.ready.load(node)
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
    }

    fn add(&mut self, key: &ServerKey, server: &GameServer) {
        if server.state().is_final() {
            return;
        }
        self.ready.add(key, server);
        self.ports.add(server);
        for claim in server.live_claims() {
            let id = (key.namespace.clone(), claim.request_id.clone());
            self.claims.entry(id).or_default().push(key.name.clone());
        }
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
        for claim in server.live_claims() {
            let id = (key.namespace.clone(), claim.request_id.clone());
            if let Some(names) = self.claims.get_mut(&id) {
                names.retain(|name| *name != key.name);
                if names.is_empty() {
                    self.claims.remove(&id);
                }
            }
        }
        if let Some(fleet) = fleet_of(server)
            && let Some(census) = self.fleets.get_mut(&fleet)
        {
            census.remove(server);
            if census.is_empty() {
                self.fleets.remove(&fleet);
            }
        }
    }
}

#[cfg(test)]
mod tests;

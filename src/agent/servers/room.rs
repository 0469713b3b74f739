//! Gives a fleet's server the place of a placeholder, where there is one.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use moka::sync::Cache;

use super::{Servers, only, stored};
use crate::agent::driver::ask;
use crate::agent::index::host_ports;
use crate::agent::pods::PodFacts;
use crate::agent::reservations::{self, Claim};
use crate::agent::store::{Edit, ServerKey};
use crate::resources::game_server::{GameServer, Port, State};
use crate::resources::server_spec::ServerSpec;

/// A pod that no node takes, for a reason that placeholders lack, must not use them all up.
const MOST_RETRIES: u32 = 2;
const QUIET: Duration = Duration::from_secs(600);

/// For each server's uid, how often its pod was made again in order to take a placeholder.
pub struct Retries(Cache<String, u32>);

impl Default for Retries {
    fn default() -> Self {
        Self(Cache::builder().time_to_live(QUIET).build())
    }
}

pub enum Room {
    /// The scheduler finds one.
    Any,
    Claimed(Box<Claim>),
    /// The server has new ports, which bring it back here.
    Renumbered,
}

impl Servers<'_> {
    pub(super) async fn find_room(
        &self,
        server: &GameServer,
        spec: &ServerSpec,
    ) -> anyhow::Result<Room> {
        let (term, key) = (self.term, ServerKey::of(server));
        term.rooms.listed().await;
        let Some(claim) = self.claim(server, spec) else {
            return Ok(Room::Any);
        };
        let mut numbers = host_ports(server.status());
        // The placeholder has held the Static ones.
        numbers.retain(|it| spec.ports.iter().all(|port| port.host_port != Some(*it)));
        let Err(in_use) = reservations::book_ports(term, &key, &claim, numbers) else {
            return Ok(Room::Claimed(Box::new(claim)));
        };
        let (nodes, free) = (term.node_count(), |port| {
            (!in_use.contains(&port)).then_some(0)
        });
        let receipt = term.store.transact(|table| {
            let assigned = term.ports.assign(table.index().ports(), spec, nodes, free);
            Some(table.change(&key, renumber(server, assigned.ok()?)))
        });
        let Some(receipt) = receipt else {
            reservations::give_back(term, &key);
            return Ok(Room::Any);
        };
        stored(receipt.outcome().await).map(|()| Room::Renumbered)
    }

    /// A pod cannot be given a gate, so one that waits for a node is made again. Returns whether
    /// it will be.
    pub(super) async fn retry_with_room(
        &self,
        server: &GameServer,
        spec: &ServerSpec,
        pod: &PodFacts,
    ) -> anyhow::Result<bool> {
        let is_stuck = |pod: &PodFacts| {
            pod.deletion.is_none()
                && (pod.obstacle.as_ref()).is_some_and(|it| it.reason == "Unschedulable")
        };
        let (key, uid) = (ServerKey::of(server), server.uid().unwrap_or_default());
        let retries = self.retries.0.get(&uid).unwrap_or(0);
        if !is_stuck(pod) || retries >= MOST_RETRIES || self.claim(server, spec).is_none() {
            return Ok(false);
        }
        let api = self.pods(&key);
        let latest = ask(api.get_opt(&key.name)).await?;
        let Some(latest) = latest.filter(|it| it.uid().as_ref() == Some(&pod.uid)) else {
            // The cache lags behind an earlier call.
            return Ok(true);
        };
        // The version guards against a pod that finds a node meanwhile.
        let unchanged = DeleteParams::default().preconditions(Preconditions {
            uid: latest.uid(),
            resource_version: latest.resource_version(),
        });
        if is_stuck(&PodFacts::from(latest)) {
            match ask(api.delete(&key.name, &unchanged)).await {
                Ok(_) => {
                    self.retries.0.insert(uid, retries + 1);
                    return Ok(true);
                }
                Err(failure) if matches!(failure.code, Some(404 | 409)) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        reservations::give_back(self.term, &key);
        Ok(false)
    }

    fn claim(&self, server: &GameServer, spec: &ServerSpec) -> Option<Claim> {
        let fleet = server.fleet().filter(|_| server.spec.revision.is_some())?;
        reservations::claim(self.term, &ServerKey::of(server), fleet, spec)
    }
}

/// Gives a server that is starting other numbers: the game's ports, and the sidecar's.
pub(super) fn renumber(server: &GameServer, (ports, sidecar_ports): (Vec<Port>, Vec<u16>)) -> Edit {
    Arc::new(only(server, move |server| {
        if server.state() == State::Starting {
            let status = server.status_mut();
            (status.ports, status.sidecar_ports) = (ports.clone(), sidecar_ports.clone());
        }
    }))
}

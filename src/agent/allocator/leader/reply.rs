//! Turns a stored claim, or a refusal, into the answer to a caller.

use kube::ResourceExt;
use roadstead_api::member::Error;
use roadstead_model::allocation::{self, Allocation, Attempt, Key, Port, Reason, Request, State};
use roadstead_model::claims;
use roadstead_model::resources::game_server::{self, GameServer};
use tokio::time::Instant;

use super::demand::demand_of;
use super::loading::{load_timeout, pending_load};
use super::steps::{LeaderAllocator, Stored};
use crate::keys::FleetKey;

/// Callers do not get this annotation, because it repeats a standalone server's whole spec,
/// including the game's environment.
const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

impl LeaderAllocator {
    /// Tells the request's fleet and the metrics how it went.
    pub(super) fn note_outcome(
        &self,
        request: &Request,
        mut stored: Stored,
        retries: u32,
        began: Instant,
    ) -> Stored {
        let is_missing = |fleet: &&str| {
            let key = FleetKey::new(&request.namespace, fleet);
            self.fleets.get(&key).is_none()
        };
        match &mut stored {
            Ok(_) => {
                if let Some((fleet, name)) = demand_of(&self.fleets, request) {
                    self.demand.served(&fleet, name);
                }
            }
            Err(Error::Refused(full)) if full.reason == Reason::NoCapacity => {
                if let Some(name) = request.fleet.as_deref().filter(is_missing) {
                    let message = format!("namespace {} has no fleet {name}", request.namespace);
                    *full = allocation::Error::new(Reason::NotFound, message);
                } else if request.wait_for_capacity
                    && let Some((fleet, name)) = demand_of(&self.fleets, request)
                {
                    self.demand.note_waiting(&fleet, name);
                }
            }
            Err(_) => {}
        }
        // A request behind others in the waiting line only says that it still waits.
        if !request.behind_others {
            let failure = stored.as_ref().err().map(|error| match error {
                Error::Refused(refusal) => refusal.reason,
                Error::Unknown(_) => Reason::Unreachable,
            });
            self.metrics
                .count_allocation(failure, retries, began.elapsed());
        }
        stored
    }

    /// The game may have loaded since the attempt was recorded. If that attempt lapses, its sender
    /// must still go through the wait, which ends in a firm one.
    pub(super) fn describe_recorded(
        &self,
        key: &Key,
        attempt: &Attempt,
        server: &GameServer,
    ) -> Allocation {
        let mut allocation = self.describe(&key.request_id, server);
        let claim = claims::of_request(server, &key.request_id);
        if attempt.lapses && claim.is_some_and(|it| !claims::lapsing::is_firm(it, &attempt.id)) {
            allocation.loading = Some(load_timeout(server));
        }
        allocation
    }

    pub(super) fn describe(&self, request_id: &str, server: &GameServer) -> Allocation {
        let (status, membership) = (server.status(), self.membership.borrow());
        let claim = claims::of_request(server, request_id);
        let hold = claim.and_then(|claim| claim.hold.as_ref());
        let (mut labels, mut annotations) = (server.labels().clone(), server.annotations().clone());
        annotations.remove(LAST_APPLIED_ANNOTATION);
        if let Some(hold) = hold {
            labels.extend(hold.labels.clone());
            annotations.extend(hold.annotations.clone());
        }
        // A release answers after its claim has ended.
        let ended_since = || {
            status
                .ended_claims
                .iter()
                .rfind(|it| it.request_id == request_id)?
                .since
        };
        let port = |it: &game_server::Port| Port {
            name: it.name.clone(),
            port: it.port,
            container_port: it.container_port,
        };
        Allocation {
            request_id: request_id.to_owned(),
            state: hold.map_or(State::Allocated, |_| State::Held),
            cluster: membership.name.clone(),
            region: membership.region.clone(),
            game_server: server.name_any(),
            address: status.address.clone(),
            ports: status.ports.iter().map(port).collect(),
            node_name: status.node_name.clone(),
            expire_time: hold.map(|hold| hold.expires),
            addresses: status.addresses.clone(),
            url: status.url.clone(),
            labels,
            annotations,
            counters: status.counters.clone(),
            lists: status.lists.clone(),
            revision: server.spec.revision.clone().unwrap_or_default(),
            start_time: claim.map_or_else(ended_since, |claim| claim.since),
            loading: pending_load(server, claim),
        }
    }
}

//! Chooses the server for a request. All of it runs under the store's lock.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::allocation::{self, Key, Reason, Request};
use roadstead_model::claims::{self, Edit, FencedAttempt};
use roadstead_model::routing::{Attribute, FleetAttributes, ObservedFleet, find_mismatch};

use super::demand::demand_of;
use super::errors::behind_others;
use super::fleet_rules::RulesFor;
use super::steps::{Choice, LeaderAllocator};
use crate::keys::{FleetKey, ServerKey};
use crate::store::Table;

/// A new leader may follow an outage, after which sidecars take up to this long to come back.
pub(super) const SIDECAR_RECONNECT_GRACE: Duration = Duration::from_secs(5);
/// A refusal holds the store's lock, so it compares the request with at most this many templates.
const MAX_COMPARED_FLEETS: usize = 32;

impl LeaderAllocator {
    /// A retry, a refusal and a seat that joins a write already on its way need no permit.
    pub(super) fn needs_permit(&self, table: &Table, request: &Request, key: &Key) -> bool {
        self.servers_of(table, key).is_empty()
            && (self.free_server(table, request, Timestamp::now()))
                .is_ok_and(|server| table.settled(&server).is_some())
    }

    /// Gives the server that the request id already has, or else a free one. The edit that comes
    /// with it records the attempt there.
    pub(super) fn choose(
        &self,
        table: &Table,
        request: &Arc<Request>,
        key: &Key,
        fenced: FencedAttempt,
    ) -> Choice {
        let request = request.clone();
        if let Some(server) = self.servers_of(table, key).into_iter().next() {
            let fingerprint = request.fingerprint();
            let edit = move |it: &mut _| {
                claims::disclose(it, &request.request_id, Some(&fingerprint), &fenced)
            };
            return Ok((server, Arc::new(edit)));
        }
        if self.is_in_other_namespace(table, &request) {
            let message = "the request id has a server in another namespace";
            return Err(allocation::Error::new(Reason::RequestIdReused, message));
        }
        let server = (self.free_server(table, &request, fenced.time))
            .map_err(|refusal| self.with_mismatch(refusal, &request))?;
        if request.hold_for.is_some() {
            self.state.hold_made.notify_one();
        }
        let edit: Edit = Arc::new(move |it| claims::take(it, &request, &fenced));
        let edit = self
            .state
            .pending_claims
            .track(edit, &server, [key.clone()]);
        Ok((server, edit))
    }

    fn is_in_other_namespace(&self, table: &Table, request: &Request) -> bool {
        request.other_namespaces.iter().any(|namespace| {
            let key = Key {
                namespace: namespace.clone(),
                request_id: request.request_id.clone(),
            };
            !self.servers_of(table, &key).is_empty()
        })
    }

    /// Tells the caller if the fleet's growth would not help either. Only templates are compared,
    /// since a scan of the servers would make refusals costly.
    fn with_mismatch(
        &self,
        mut refusal: allocation::Error,
        request: &Request,
    ) -> allocation::Error {
        let is_full = refusal.reason == Reason::NoCapacity && !request.behind_others;
        if !is_full || request.picked_only || demand_of(&self.fleets, request).is_some() {
            return refusal;
        }
        let keys = match &request.fleet {
            Some(name) => vec![FleetKey::new(&request.namespace, name)],
            None => self.fleets.matching(&request.namespace, |_| true),
        };
        if keys.len() > MAX_COMPARED_FLEETS {
            return refusal;
        }
        let template = |key: FleetKey| {
            let fleet = self.fleets.get(&key)?;
            let spec = fleet.server_spec();
            let seats = Attribute::of_seats(&spec.counters, &spec.lists);
            Some((
                key.name,
                Attribute::of_labels(fleet.labels()).chain(seats).collect(),
            ))
        };
        let templates: Vec<(_, FleetAttributes)> = keys.into_iter().filter_map(template).collect();
        let fleets = templates.iter().map(|(name, attributes)| ObservedFleet {
            name,
            attributes,
            has_match_to_join: true,
        });
        if let Some(mismatch) = find_mismatch(request, fleets) {
            let why = mismatch.describe("template");
            refusal.message =
                format!("no server that matches is free, and a new one would not match; {why}");
        }
        refusal
    }

    /// Finds the best server that is alive and can seat the request.
    fn free_server(
        &self,
        table: &Table,
        request: &Request,
        now: Timestamp,
    ) -> Result<ServerKey, allocation::Error> {
        let full = |why| allocation::Error::new(Reason::NoCapacity, why);
        if request.behind_others {
            return Err(behind_others());
        }
        let fleets = &*self.fleets;
        let (passed_silent, passed_denied) = (Cell::new(false), Cell::new(false));
        let choose = |takes_denied: bool| {
            table.choose(request, &RulesFor { request, fleets }, |key, server| {
                if !self.liveness.is_alive(key, server) {
                    passed_silent.set(true);
                    return false;
                }
                if !takes_denied && self.state.denied.contains_key(key) {
                    passed_denied.set(true);
                    return false;
                }
                claims::can_take(server, request, now)
            })
        };
        let chosen = choose(false).or_else(|| passed_denied.get().then(|| choose(true))?);
        let is_unsure =
            self.state.elected_at.elapsed() < SIDECAR_RECONNECT_GRACE && !request.wait_for_capacity;
        chosen.ok_or_else(|| match (passed_silent.get(), is_unsure) {
            (false, _) => full("no server that matches is free, or has room"),
            (true, false) => full("no server that matches is free and known to be alive"),
            (true, true) => {
                let message = "the agent's new leader has yet to hear from the servers that match";
                allocation::Error::new(Reason::Unreachable, message)
            }
        })
    }
}

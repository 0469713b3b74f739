//! Tells the search for a server what the fleets' specs and rollouts mean for one request.

use std::sync::Arc;

use roadstead_model::allocation::{Request, Scheduling, Selector};

use crate::keys::FleetKey;
use crate::store::{FleetRules, Preference};
use crate::watched::fleets::{Fleets, WatchedFleet};

pub struct RulesFor<'a> {
    pub request: &'a Request,
    pub fleets: &'a Fleets,
}

impl RulesFor<'_> {
    fn get(&self, fleet: &str) -> Option<Arc<WatchedFleet>> {
        (self.fleets).get(&FleetKey::new(&self.request.namespace, fleet))
    }
}

impl FleetRules for RulesFor<'_> {
    fn scheduling(&self, fleet: &str) -> Scheduling {
        let scheduling = self.get(fleet).map(|it| it.server_spec().scheduling());
        scheduling.unwrap_or_default()
    }

    fn preference(&self, fleet: &str, revision: &str, selector: &Selector) -> Preference {
        let Some(fleet) = self.get(fleet).filter(|_| !revision.is_empty()) else {
            return Preference::Preferred;
        };
        if revision == fleet.preferred_revision(&self.request.request_id) {
            Preference::Preferred
        } else if fleet.is_previous(revision) && fleet.would_serve(self.request, selector) {
            Preference::KeptForOthers
        } else if fleet.has_rejected(revision) {
            Preference::Failing
        } else if fleet.is_outdated(revision) {
            Preference::Outdated
        } else {
            Preference::Accepted
        }
    }

    fn sets_label(&self, fleet: &str, key: &str) -> bool {
        self.get(fleet).is_some_and(|it| {
            let overflow = it.fleet.spec.allocation_overflow.as_ref();
            it.labels().contains_key(key) || overflow.is_some_and(|it| it.labels.contains_key(key))
        })
    }
}

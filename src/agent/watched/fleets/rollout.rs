//! The part that each revision has in its fleet, by the fleet's spec and status.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use roadstead_model::resources::fleet::{FleetStatus, RevisionStatus};

use super::WatchedFleet;

impl WatchedFleet {
    fn status(&self) -> Option<&FleetStatus> {
        self.fleet.status.as_ref()
    }

    /// Gives the stable revision, if that is an earlier one.
    fn stable(&self) -> Option<&str> {
        let stable = self.status()?.stable_revision.as_str();
        Some(stable).filter(|it| !it.is_empty() && *it != self.revision)
    }

    fn status_of(&self, revision: &str) -> Option<&RevisionStatus> {
        self.status()?.of_revision(revision)
    }

    /// Whether it is the present revision, and has been given up for its failures.
    pub fn has_rejected(&self, revision: &str) -> bool {
        revision == self.revision
            && self.stable().is_some()
            && self.status_of(revision).is_some_and(|it| it.failing)
    }

    /// The revision that keeps the buffer.
    fn main_revision(&self) -> &str {
        let is_held_back =
            self.fleet.spec.canary_percent.is_some() || self.has_rejected(&self.revision);
        (self.stable().filter(|_| is_held_back)).unwrap_or(&self.revision)
    }

    /// The revision that a request should get. The same id always draws the same.
    pub fn preferred_revision(&self, request_id: &str) -> &str {
        let is_drawn = self.fleet.spec.canary_percent.is_some_and(|percent| {
            let lot = BuildHasherDefault::<DefaultHasher>::new().hash_one(("canary", request_id));
            lot % 100 < percent.into()
        });
        match is_drawn && !self.has_rejected(&self.revision) {
            true => &self.revision,
            false => self.main_revision(),
        }
    }

    /// Whether another revision has taken its place. One that has yet to work takes nobody's.
    pub fn is_outdated(&self, revision: &str) -> bool {
        let main = self.main_revision();
        let has_served = |it: &RevisionStatus| it.ready > 0 || it.allocated > 0 || it.ended > 0;
        let main_works = self.stable().is_none_or(|it| it == main)
            || self.status_of(main).is_some_and(has_served);
        self.has_rejected(revision) || (revision != main && revision != self.revision && main_works)
    }

    /// Whether `keepPrevious` keeps it for old clients.
    pub fn is_previous(&self, revision: &str) -> bool {
        self.fleet.spec.keep_previous.is_some()
            && revision != self.revision
            && !revision.is_empty()
            && (self.status()).is_some_and(|it| it.previous_revision == revision)
    }

    /// Whether its matches should finish. That waits until another revision is stable, or a bad
    /// build would empty the good one's lobbies.
    pub fn is_retired(&self, revision: &str) -> bool {
        let is_in_use = revision == self.revision
            || self.stable() == Some(revision)
            || self.is_previous(revision);
        !is_in_use || self.has_rejected(revision)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Its stable revision is `old`.
    fn updating(mut spec: Value, present: Value) -> WatchedFleet {
        (spec["buffer"], spec["maxReplicas"]) = (json!(1), json!(9));
        spec["template"] = json!({"spec": {}});
        let status = json!({"stableRevision": "old", "revisions": [present]});
        let fleet = json!({"metadata": {"name": "arena"}, "spec": spec, "status": status});
        let fleet: super::super::Fleet = serde_json::from_value(fleet).unwrap();
        WatchedFleet {
            revision: "new".into(),
            ..fleet.into()
        }
    }

    #[test]
    fn requests_go_to_the_revision_whose_turn_it_is() {
        let canary = json!({"canaryPercent": 25});
        for (spec, ready, failing, share, outdated) in [
            (json!({}), 0, false, 1000..=1000, [false, false]),
            (json!({}), 1, false, 1000..=1000, [true, false]),
            (json!({}), 1, true, 0..=0, [false, true]),
            (canary.clone(), 1, false, 210..=290, [false, false]),
            (canary, 1, true, 0..=0, [false, true]),
        ] {
            let present = json!({"name": "new", "ready": ready, "failing": failing});
            let fleet = updating(spec.clone(), present);
            let gets_new = |id: &u32| fleet.preferred_revision(&format!("match-{id}")) == "new";
            let count = (0..1000).filter(gets_new).count();
            assert!(share.contains(&count), "{spec} {failing}: {count}");
            assert_eq!(["old", "new"].map(|it| fleet.is_outdated(it)), outdated);
            let retired = ["older", "old", "new"].map(|it| fleet.is_retired(it));
            assert_eq!(retired, [true, false, failing]);
        }
    }
}

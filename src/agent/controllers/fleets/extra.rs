//! Idle servers that a fleet keeps beside its buffer: a canary's, and those for old clients.

use super::plan::{LARGEST_STEP, PlanInput};
use crate::store::FleetCounts;

#[derive(Clone, Debug, PartialEq)]
pub struct ExtraBuffer {
    pub revision: String,
    pub wanted: u32,
    /// How many of its servers may be starting at once.
    pub may_start: u32,
}

impl ExtraBuffer {
    /// Hides its servers and their room from the planner, which retires any beyond them. `stable`
    /// is the revision that `input.stable` counts.
    pub fn set_aside(&self, input: &mut PlanInput, stable: &str, fleet_counts: &FleetCounts) {
        let own = fleet_counts.replica_counts(|it| it == self.revision);
        let ready = own.ready.min(self.wanted);
        let counts = match self.revision == stable {
            true => &mut input.stable,
            false => &mut input.old,
        };
        counts.ready -= ready;
        counts.starting -= own.starting.min(self.wanted - ready);
        input.max_replicas = input.max_replicas.saturating_sub(self.wanted);
    }

    pub fn has_surplus(&self, fleet_counts: &FleetCounts) -> bool {
        fleet_counts.replica_counts(|it| it == self.revision).idle() > self.wanted
    }

    /// How many servers to create, out of the `free` ones that `maxReplicas` allows.
    pub fn shortfall(&self, fleet_counts: &FleetCounts, free: u32) -> u32 {
        let own = fleet_counts.replica_counts(|it| it == self.revision);
        (self.wanted.saturating_sub(own.idle()))
            .min(self.may_start.saturating_sub(own.starting))
            .min(LARGEST_STEP)
            .min(free)
    }
}

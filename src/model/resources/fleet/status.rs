//! What the agent reports of a fleet.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::revision::RevisionStatus;
use crate::resources::schema;

/// The fleet's servers, counted by state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FleetStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The revision that new servers are made from.
    pub revision: String,
    /// The last revision that was rolled out completely. It serves while a new one does not.
    pub stable_revision: String,
    /// The revision that keepPrevious keeps warm, if any.
    pub previous_revision: String,
    /// When that one stopped being the stable revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub previous_since: Option<Timestamp>,
    /// The present, the stable and the previous revision, each once.
    pub revisions: Vec<RevisionStatus>,
    /// When a server was last taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub last_match_time: Option<Timestamp>,
    /// The idle servers that are asked for: the buffer, raised by autoscaling and waiting requests.
    #[schemars(with = "i32")]
    pub desired: u32,
    /// Servers that have not ended.
    #[schemars(with = "i32")]
    pub replicas: u32,
    /// Servers of the present revision, in any state.
    #[schemars(with = "i32")]
    pub updated: u32,
    /// Idle servers that a request cannot have yet.
    #[schemars(with = "i32")]
    pub starting: u32,
    /// Servers that a request can have now.
    #[schemars(with = "i32")]
    pub ready: u32,
    /// Servers that are held for a caller.
    #[schemars(with = "i32")]
    pub held: u32,
    /// Servers that their game has reserved.
    #[schemars(with = "i32")]
    pub reserved: u32,
    /// Servers that have a match.
    #[schemars(with = "i32")]
    pub allocated: u32,
    /// Recent crashes and failed creations of the present revision.
    #[schemars(with = "i32")]
    pub crashes: u32,
    /// How long recent servers took to turn Ready, rounded up. It is 0 until one has.
    #[schemars(with = "i32")]
    pub startup_seconds: u32,
    /// Each counter's totals.
    pub counters: BTreeMap<String, SeatTotals>,
    /// Each list's totals.
    pub lists: BTreeMap<String, SeatTotals>,
    /// Ready is True while the buffer is full, Updated while the template is stable, and Healthy
    /// unless its matches fail or crashesToMarkUnhealthy is reached. Each says why it is not.
    pub conditions: Vec<Condition>,
}

impl FleetStatus {
    pub fn of_revision(&self, name: &str) -> Option<&RevisionStatus> {
        self.revisions.iter().find(|it| it.name == name)
    }

    /// Gives the condition Healthy, if it is False.
    pub fn unhealthy(&self) -> Option<&Condition> {
        (self.conditions.iter()).find(|it| it.type_ == "Healthy" && it.status == "False")
    }

    /// Servers that are taken, by a match, a hold or their own game.
    pub fn busy(&self) -> u32 {
        (self.allocated.saturating_add(self.held)).saturating_add(self.reserved)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SeatTotals {
    /// Seats taken, on all servers.
    pub count: i64,
    /// Seats in all, on all servers.
    pub capacity: i64,
    /// Seats taken on allocated servers.
    pub allocated_count: i64,
    /// Seats in all on allocated servers.
    pub allocated_capacity: i64,
}

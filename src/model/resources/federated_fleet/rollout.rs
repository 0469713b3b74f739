//! How a FederatedFleet's template reaches its members, and how far it has come.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::resources::allocation_policy::ClusterSelector;
use crate::resources::fleet::{FleetSpec, RevisionStatus};
use crate::resources::schema;

/// Its value is a [`Command`] and the revision that it is for, as in `pause:arena-7d9f`.
pub const ROLLOUT_ANNOTATION: &str = "roadstead.dev/rollout";

/// A change for one member, or for all members with certain labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.cluster) != has(self.clusterSelector)")
    .message("give exactly one of cluster and clusterSelector"))]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The name of a MemberCluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 43), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub cluster: Option<String>,
    /// Matches MemberClusters by their labels. An empty selector matches all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<ClusterSelector>,
    /// A strategic merge patch for the Fleet's spec. It may set any field but buffer.
    #[schemars(schema_with = "schema::any_object")]
    pub fleet: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Canary {
    /// The steps, in order. After the last, the new revision gets all matches.
    #[schemars(length(min = 1, max = 16))]
    pub steps: Vec<CanaryStep>,
    /// The revision is rolled back if its matches fail this much more often than the stable
    /// revision's. The default is 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = 100))]
    pub max_failure_percent: Option<u32>,
}

impl Canary {
    pub fn max_failure_percent(&self) -> u32 {
        self.max_failure_percent.unwrap_or(2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CanaryStep {
    /// The share of new matches that the new revision gets.
    #[schemars(with = "i32", range(min = 1, max = 100))]
    pub percent: u32,
    /// How many of its matches must end well in this step.
    #[schemars(with = "i32", range(min = 1, max = 1_000_000))]
    pub matches: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutStatus {
    /// Updating, Canary, Paused, RolledBack or Stable.
    pub phase: Phase,
    /// What the rollout waits for, or why it was rolled back.
    pub message: String,
    /// How many of the canary's steps are done.
    #[schemars(with = "i32")]
    pub step: u32,
    /// How many of the new revision's matches had ended well when this step began.
    #[schemars(with = "i32")]
    pub step_start: u32,
    /// True once enough of the revision's matches have ended well. Until then, it is rolled back
    /// if they fail, even if it has reached every member.
    pub proven: bool,
    /// The spec's revision, and then the stable one if that is another, summed over the members.
    pub revisions: Vec<RevisionStatus>,
    /// The last revision that reached every member, which a rollback returns to.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub stable: Option<StoredRevision>,
    /// The one before it, for an undo after the rollout has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub previous: Option<StoredRevision>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Updating,
    Canary,
    Paused,
    RolledBack,
    Stable,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Updating => "Updating",
            Self::Canary => "Canary",
            Self::Paused => "Paused",
            Self::RolledBack => "RolledBack",
            Self::Stable => "Stable",
        }
    }
}

/// All that it takes to make a revision's Fleet in any member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredRevision {
    pub name: String,
    pub fleet: FleetSpec,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
}

/// What an operator has asked of one revision's rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Pause,
    Promote,
    Undo,
}

impl Command {
    pub fn annotation(self, revision: &str) -> String {
        let word = match self {
            Self::Pause => "pause",
            Self::Promote => "promote",
            Self::Undo => "undo",
        };
        format!("{word}:{revision}")
    }

    /// A command for another revision does not count, so each new template starts afresh.
    pub fn of(annotations: &BTreeMap<String, String>, revision: &str) -> Option<Self> {
        let given = annotations.get(ROLLOUT_ANNOTATION)?;
        let mut all = [Self::Pause, Self::Promote, Self::Undo].into_iter();
        all.find(|it| it.annotation(revision) == *given)
    }
}

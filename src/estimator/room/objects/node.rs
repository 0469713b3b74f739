//! What is kept of a node. It is reduced as it is read, so a list never holds whole objects.

use roadstead_model::resources::agent_settings::DRAIN_TAINTS;
use serde::Deserialize;

use super::amounts::Amounts;
use super::common::{Condition, Labels, Metadata, find_condition};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "NodeObject")]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub ready: bool,
    pub cordoned: bool,
    /// The node is cordoned or being drained, so the agent gives out no server there, whatever its
    /// pod tolerates.
    pub withheld: bool,
    pub allocatable: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeObject {
    metadata: Metadata,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<Condition>,
    allocatable: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl From<NodeObject> for Node {
    fn from(
        NodeObject {
            metadata,
            spec,
            status,
        }: NodeObject,
    ) -> Self {
        let is_draining = (spec.taints.iter()).any(|it| DRAIN_TAINTS.contains(&&*it.key));
        Self {
            name: metadata.name,
            labels: metadata.labels,
            taints: spec.taints,
            ready: find_condition(&status.conditions, "Ready")
                .is_some_and(|it| it.status == "True"),
            cordoned: spec.unschedulable,
            withheld: spec.unschedulable || is_draining,
            allocatable: status.allocatable.rounded(),
        }
    }
}

//! What is kept of nodes and pods. Each is reduced as it is read, so a list holds no whole object.

use serde::Deserialize;

use super::amounts::Amounts;
use super::ports::HostPort;
use super::quota::Charge;
use super::selection::{Labels, NodeFilter, PodTerm, Taint};
use super::spec::{Metadata, PodSpec, Resources};
use crate::resources::agent_settings::DRAIN_TAINTS;
use crate::resources::capacity_reservation::PLACEHOLDER_LABEL;
use crate::resources::game_server::{FLEET_LABEL, SERVER_LABEL};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "NodeObject")]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub ready: bool,
    pub cordoned: bool,
    /// Cordoned, or being drained. The agent gives out no server there, whatever its pod tolerates.
    pub withheld: bool,
    pub allocatable: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeObject {
    metadata: Metadata,
    spec: NodeSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

/// A node's or a pod's.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    conditions: Vec<Condition>,
    allocatable: Amounts,
    phase: String,
    nominated_node_name: String,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    allocated_resources: Amounts,
    resources: Option<Resources>,
}

impl Status {
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.r#type == kind)
    }

    fn gives_reason(&self, kind: &str, reason: &str) -> bool {
        self.condition(kind).is_some_and(|it| it.reason == reason)
    }

    /// A container that is being resized holds the larger of its sizes, unless the new one has
    /// been refused.
    fn count_resizes(&self, spec: &mut PodSpec) {
        let is_refused = self.gives_reason("PodResizePending", "Infeasible");
        for container in spec.all_containers_mut() {
            let mut statuses = self
                .container_statuses
                .iter()
                .chain(&self.init_container_statuses);
            if let Some(status) = statuses.find(|it| it.name == container.name)
                && let Some(actual) = &status.resources
            {
                let requests = &mut container.resources.requests;
                if is_refused {
                    *requests = Amounts::default();
                }
                requests.raise_to(&actual.requests);
                requests.raise_to(&status.allocated_resources);
            }
        }
    }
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
            ready: status
                .condition("Ready")
                .is_some_and(|it| it.status == "True"),
            cordoned: spec.unschedulable,
            withheld: spec.unschedulable || is_draining,
            allocatable: status.allocatable.rounded(),
        }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "PodObject")]
pub struct Pod {
    /// `NAMESPACE/NAME`.
    pub key: Box<str>,
    pub place: Place,
    pub role: Role,
    pub needs: Amounts,
    pub ports: Box<[HostPort]>,
    /// Its required anti-affinity, which also keeps other pods away from it.
    pub repels: Box<[PodTerm]>,
    /// It is being deleted, and holds its room until it is gone.
    pub leaving: bool,
}

#[derive(Debug, PartialEq)]
pub enum Place {
    /// Bound to it, or nominated for it: the scheduler keeps that room too.
    Node(Box<str>),
    Queue(Box<Wait>),
    /// It has ended, or will never start.
    Nowhere,
}

#[derive(Debug, PartialEq)]
pub struct Wait {
    pub filter: NodeFilter,
    pub priority: i32,
    /// The scheduler has found no node for it.
    pub unschedulable: bool,
    pub gated: bool,
    /// It waits for the stock scheduler, which refuses it for no reason that the count leaves out.
    pub follows_the_count: bool,
}

/// A fleet is named as `NAMESPACE/NAME`.
#[derive(Debug, PartialEq)]
pub enum Role {
    Server {
        fleet: Box<str>,
    },
    Placeholder {
        fleet: Box<str>,
        charge: Box<Charge>,
    },
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodObject {
    metadata: Metadata,
    spec: PodSpec,
    status: Status,
}

pub fn key(namespace: &str, name: &str) -> Box<str> {
    [namespace, name].join("/").into()
}

impl From<PodObject> for Pod {
    fn from(
        PodObject {
            metadata,
            mut spec,
            status,
        }: PodObject,
    ) -> Self {
        status.count_resizes(&mut spec);
        let (namespace, labels) = (&metadata.namespace, &metadata.labels);
        let leaving = metadata.deletion_timestamp.is_some();
        let mut ports = spec.host_ports();
        if labels.contains_key(SERVER_LABEL) {
            ports.sort_by_key(|it| it.number);
            for same in ports.chunk_by_mut(|a, b| a.number == b.number) {
                same[0].from_supply = true;
            }
        }
        let role = match (labels.get(PLACEHOLDER_LABEL), labels.get(FLEET_LABEL)) {
            (Some(fleet), _) => Role::Placeholder {
                fleet: key(namespace, fleet),
                charge: Box::new(Charge::of(&spec)),
            },
            (_, Some(fleet)) => Role::Server {
                fleet: key(namespace, fleet),
            },
            _ => Role::Other,
        };
        let repels = spec.affinity.pod_anti_affinity.required.iter();
        Self {
            key: key(namespace, &metadata.name),
            place: place(&spec, &status, leaving),
            role,
            needs: spec.needs(),
            ports: ports.into(),
            repels: repels.map(|it| it.clone().of_pod_in(namespace)).collect(),
            leaving,
        }
    }
}

fn place(spec: &PodSpec, status: &Status, leaving: bool) -> Place {
    if ["Succeeded", "Failed"].contains(&&*status.phase) {
        return Place::Nowhere;
    }
    if !spec.node_name.is_empty() {
        return Place::Node(spec.node_name.as_str().into());
    }
    if leaving {
        return Place::Nowhere;
    }
    if !status.nominated_node_name.is_empty() {
        return Place::Node(status.nominated_node_name.as_str().into());
    }
    let unschedulable = status.gives_reason("PodScheduled", "Unschedulable");
    Place::Queue(Box::new(Wait {
        filter: spec.filter(),
        priority: spec.priority,
        unschedulable,
        gated: !spec.scheduling_gates.is_empty(),
        follows_the_count: !spec.has_own_scheduler()
            && (!unschedulable || spec.unmodelled().is_empty()),
    }))
}

impl Pod {
    pub fn is_gated(&self) -> bool {
        matches!(&self.place, Place::Queue(wait) if wait.gated)
    }

    pub fn serves(&self, key: &str) -> bool {
        matches!(&self.role, Role::Server { fleet } if **fleet == *key)
    }

    pub fn holds_for(&self, key: &str) -> bool {
        matches!(&self.role, Role::Placeholder { fleet, .. } if **fleet == *key)
    }
}

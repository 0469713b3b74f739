//! What is kept of a pod. It is reduced as it is read, so a list never holds whole objects.

use roadstead_model::resources::capacity_reservation::PLACEHOLDER_LABEL;
use roadstead_model::resources::game_server::{FLEET_LABEL, SERVER_LABEL};
use serde::Deserialize;

use super::amounts::Amounts;
use super::common::{Condition, Metadata, find_condition};
use super::pod_spec::{PodSpec, Resources};
use super::ports::HostPort;
use super::quota::QuotaUsage;
use super::selection::{NodeFilter, PodTerm};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "PodObject")]
pub struct Pod {
    /// The key has the form `NAMESPACE/NAME`.
    pub key: Box<str>,
    pub placement: Placement,
    pub role: PodRole,
    pub effective_requests: Amounts,
    pub ports: Box<[HostPort]>,
    /// A pod's required anti-affinity also keeps other pods away from it.
    pub anti_affinity: Box<[PodTerm]>,
    /// A pod that is being deleted keeps its resources until it is gone.
    pub terminating: bool,
}

#[derive(Debug, PartialEq)]
pub enum Placement {
    /// The pod is bound to this node or nominated for it. The scheduler sets resources aside for
    /// both.
    Node(Box<str>),
    Pending(Box<SchedulingInfo>),
    /// The pod has ended, or will never start.
    Finished,
}

#[derive(Debug, PartialEq)]
pub struct SchedulingInfo {
    pub filter: NodeFilter,
    pub priority: i32,
    /// The scheduler has found no node for it.
    pub unschedulable: bool,
    pub gated: bool,
    /// The pod waits for the default scheduler, and no rule that the count leaves out is known to
    /// block it.
    pub is_modelled: bool,
}

/// A fleet is named as `NAMESPACE/NAME`.
#[derive(Debug, PartialEq)]
pub enum PodRole {
    Server {
        fleet: Box<str>,
    },
    Placeholder {
        fleet: Box<str>,
        usage: Box<QuotaUsage>,
    },
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodObject {
    metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodStatus {
    conditions: Vec<Condition>,
    phase: String,
    nominated_node_name: String,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    allocated_resources: Amounts,
    resources: Option<Resources>,
}

impl PodStatus {
    fn gives_reason(&self, kind: &str, reason: &str) -> bool {
        find_condition(&self.conditions, kind).is_some_and(|it| it.reason == reason)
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

pub fn joined_key(namespace: &str, name: &str) -> Box<str> {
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
        let terminating = metadata.deletion_timestamp.is_some();
        let mut ports = spec.host_ports();
        if labels.contains_key(SERVER_LABEL) {
            ports.sort_by_key(|it| it.number);
            for same in ports.chunk_by_mut(|a, b| a.number == b.number) {
                same[0].assigned_by_agent = true;
            }
        }
        let role = match (labels.get(PLACEHOLDER_LABEL), labels.get(FLEET_LABEL)) {
            (Some(fleet), _) => PodRole::Placeholder {
                fleet: joined_key(namespace, fleet),
                usage: Box::new(QuotaUsage::of(&spec)),
            },
            (_, Some(fleet)) => PodRole::Server {
                fleet: joined_key(namespace, fleet),
            },
            _ => PodRole::Other,
        };
        let anti_affinity = spec.affinity.pod_anti_affinity.required.iter();
        Self {
            key: joined_key(namespace, &metadata.name),
            placement: placement(&spec, &status, terminating),
            role,
            effective_requests: spec.effective_requests(),
            ports: ports.into(),
            anti_affinity: anti_affinity
                .map(|it| it.clone().of_pod_in(namespace))
                .collect(),
            terminating,
        }
    }
}

fn placement(spec: &PodSpec, status: &PodStatus, terminating: bool) -> Placement {
    if ["Succeeded", "Failed"].contains(&&*status.phase) {
        return Placement::Finished;
    }
    if !spec.node_name.is_empty() {
        return Placement::Node(spec.node_name.as_str().into());
    }
    if terminating {
        return Placement::Finished;
    }
    if !status.nominated_node_name.is_empty() {
        return Placement::Node(status.nominated_node_name.as_str().into());
    }
    let unschedulable = status.gives_reason("PodScheduled", "Unschedulable");
    Placement::Pending(Box::new(SchedulingInfo {
        filter: spec.filter(),
        priority: spec.priority,
        unschedulable,
        gated: !spec.scheduling_gates.is_empty(),
        is_modelled: !spec.has_custom_scheduler()
            && (!unschedulable || spec.unmodelled().is_empty()),
    }))
}

impl Pod {
    pub fn is_gated(&self) -> bool {
        matches!(&self.placement, Placement::Pending(scheduling) if scheduling.gated)
    }

    pub fn is_server_of(&self, key: &str) -> bool {
        matches!(&self.role, PodRole::Server { fleet } if **fleet == *key)
    }

    pub fn is_placeholder_of(&self, key: &str) -> bool {
        matches!(&self.role, PodRole::Placeholder { fleet, .. } if **fleet == *key)
    }
}

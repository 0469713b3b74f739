//! The fields of a pod that decide whether it is admitted and where it fits.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::amounts::{Amounts, CPU, MEMORY, ONE, PODS};
use super::common::Labels;
use super::ports::{HostPort, Protocol};
use super::selection::{NodeFilter, NodeSelector, PodTerm, Toleration};

/// The scheduler has no rule for a volume that has only these fields.
const PLAIN_VOLUMES: [&str; 10] = [
    "name",
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "hostPath",
    "image",
    "nfs",
    "projected",
    "secret",
];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    pub overhead: Amounts,
    pub node_name: String,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub affinity: Affinity,
    pub host_network: bool,
    pub priority: i32,
    pub priority_class_name: String,
    pub runtime_class_name: String,
    pub active_deadline_seconds: Option<IgnoredAny>,
    pub scheduling_gates: Vec<IgnoredAny>,
    scheduler_name: String,
    topology_spread_constraints: Vec<TopologySpreadConstraint>,
    resource_claims: Vec<IgnoredAny>,
    volumes: Vec<BTreeMap<String, IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub name: String,
    pub resources: Resources,
    pub restart_policy: String,
    pub ports: Vec<ContainerPort>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerPort {
    container_port: u16,
    host_port: u16,
    protocol: String,
    #[serde(rename = "hostIP")]
    host_ip: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Affinity {
    node_affinity: NodeAffinity,
    pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Default, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedPodTerm>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WeightedPodTerm {
    pod_affinity_term: PodTerm,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct TopologySpreadConstraint {
    when_unsatisfiable: String,
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl PodSpec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    pub fn all_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.containers.iter_mut().chain(&mut self.init_containers)
    }

    /// Returns the most that the containers use at any one time. An init container runs beside the
    /// sidecars that come before it, and an ordinary container beside all sidecars.
    pub fn peak(&self, of: fn(&Resources) -> &Amounts) -> Amounts {
        let (mut running, mut peak) = (Amounts::default(), Amounts::default());
        for container in &self.init_containers {
            if container.is_sidecar() {
                running.add(of(&container.resources));
            } else {
                let mut meanwhile = running.clone();
                meanwhile.add(of(&container.resources));
                peak.raise_to(&meanwhile);
            }
        }
        for container in &self.containers {
            running.add(of(&container.resources));
        }
        running.raise_to(&peak);
        running
    }

    /// The total leaves out the overhead. Pod-level amounts take the place of the containers'.
    pub fn total(&self, of: fn(&Resources) -> &Amounts) -> Amounts {
        let mut total = of(&self.resources).clone();
        total.fill_from(&self.peak(of));
        total
    }

    /// Returns what the scheduler deducts from a node, including one of the node's pod slots.
    pub fn effective_requests(&self) -> Amounts {
        let mut effective_requests = self.total(|it| &it.requests);
        effective_requests.add(&self.overhead);
        effective_requests.set(PODS, ONE);
        effective_requests.rounded()
    }

    pub fn is_best_effort(&self) -> bool {
        let all = self.all_containers().map(|it| &it.resources);
        (all.chain([&self.resources]))
            .flat_map(|it| it.requests.iter().chain(it.limits.iter()))
            .all(|(name, amount)| amount == 0 || ![CPU, MEMORY].contains(&name))
    }

    pub fn host_ports(&self) -> Vec<HostPort> {
        let sidecars = self.init_containers.iter().filter(|it| it.is_sidecar());
        let declared = self
            .containers
            .iter()
            .chain(sidecars)
            .flat_map(|it| &it.ports);
        let on_host = declared.filter_map(|port| {
            let number = match self.host_network {
                true => port.container_port,
                false => port.host_port,
            };
            let address = port.host_ip.parse::<IpAddr>().ok();
            (number > 0).then(|| HostPort {
                address: address.filter(|_| port.host_ip != "0.0.0.0").map(Box::new),
                ..HostPort::new(number, Protocol::named(&port.protocol))
            })
        });
        on_host.collect()
    }

    pub fn filter(&self) -> NodeFilter {
        NodeFilter {
            name: self.node_name.clone(),
            labels: self.node_selector.clone(),
            affinity: self.affinity.node_affinity.required.clone(),
            tolerations: self.tolerations.clone(),
        }
    }

    pub fn has_cross_namespace_affinity(&self) -> bool {
        let both = [
            &self.affinity.pod_affinity,
            &self.affinity.pod_anti_affinity,
        ];
        both.into_iter().any(|affinity| {
            let preferred = affinity.preferred.iter().map(|it| &it.pod_affinity_term);
            (affinity.required.iter().chain(preferred)).any(PodTerm::names_namespaces)
        })
    }

    pub fn has_custom_scheduler(&self) -> bool {
        !["", "default-scheduler"].contains(&&*self.scheduler_name)
    }

    /// Names the fields that may keep the pod off a node but that the count leaves out.
    pub fn unmodelled(&self) -> Vec<&'static str> {
        let mut spreads = self.topology_spread_constraints.iter();
        let mut sources = self.volumes.iter().flat_map(BTreeMap::keys);
        let affinity = &self.affinity;
        let fields = [
            ("podAffinity", !affinity.pod_affinity.required.is_empty()),
            (
                "podAntiAffinity",
                !affinity.pod_anti_affinity.required.is_empty(),
            ),
            (
                "topologySpreadConstraints",
                spreads.any(|it| it.when_unsatisfiable != "ScheduleAnyway"),
            ),
            (
                "volumes",
                sources.any(|it| !PLAIN_VOLUMES.contains(&it.as_str())),
            ),
            ("resourceClaims", !self.resource_claims.is_empty()),
            ("schedulerName", self.has_custom_scheduler()),
            ("schedulingGates", !self.scheduling_gates.is_empty()),
        ];
        fields
            .into_iter()
            .filter(|it| it.1)
            .map(|it| it.0)
            .collect()
    }
}

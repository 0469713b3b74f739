//! Builds the pod whose copies are counted: either a caller's, or a server's as the agent makes it.

use std::collections::BTreeMap;

use roadstead_model::resources::agent_settings::AgentSettings;
use roadstead_model::resources::game_server::{
    AGONES_FLEET_LABEL, AGONES_ROLE, FLEET_LABEL, SERVER_LABEL,
};
use roadstead_model::resources::server_spec::{DEFAULT_RANGE, Sdk, ServerSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::admission::{PodLimit, request_above_limit};
use super::error::RoomError;
use super::objects::common::{Labels, Metadata};
use super::objects::pod_spec::{Container, PodSpec, Resources};
use super::objects::ports::{HostPort, PortDemand, Protocol};

pub struct CandidatePod {
    pub labels: Labels,
    pub spec: PodSpec,
    /// These are the same for every copy, so a node takes one copy at most.
    pub fixed_ports: Vec<HostPort>,
    pub port_demands: Vec<PortDemand>,
    /// The agent makes these objects beside each pod. They are named as a quota names their counts.
    pub objects: Vec<&'static str>,
    /// This is set if the agent would refuse to make the pod.
    pub refusal: Option<PodLimit>,
}

#[derive(Deserialize)]
struct Template {
    #[serde(default)]
    metadata: Metadata,
    spec: PodSpec,
}

impl CandidatePod {
    /// `template` has a pod's `spec`, and perhaps its `metadata`. An error starts with `field`.
    pub fn pod(field: &str, mut template: Value) -> Result<Self, RoomError> {
        let invalid = |problem: String| RoomError::Invalid(format!("{field}{problem}"));
        drop_nulls(&mut template);
        let Template { metadata, spec } =
            serde_path_to_error::deserialize(&template).map_err(|error| {
                match error.path().iter().len() {
                    0 => invalid(format!(": {}", error.inner())),
                    _ => invalid(format!(".{error}")),
                }
            })?;
        if spec.containers.is_empty() {
            return Err(invalid(".spec.containers: needs a container".into()));
        }
        if let Some(excess) = request_above_limit(&spec) {
            return Err(invalid(format!(".spec: {excess}")));
        }
        Ok(Self {
            labels: metadata.labels,
            fixed_ports: spec.host_ports(),
            port_demands: Vec::new(),
            objects: Vec::new(),
            refusal: None,
            spec,
        })
    }

    pub fn server(
        fleet: &str,
        server: &ServerSpec,
        agent: &AgentSettings,
    ) -> Result<Self, RoomError> {
        let mut pod = Self::pod("spec.template.spec.template", json!(server.template))?;
        let ours = [
            (FLEET_LABEL, fleet),
            (AGONES_FLEET_LABEL, fleet),
            (SERVER_LABEL, fleet),
            AGONES_ROLE,
        ];
        pod.labels
            .extend(ours.map(|(key, value)| (key.into(), value.into())));
        if pod.spec.priority_class_name.is_empty() {
            (pod.spec.priority_class_name).clone_from(&agent.priority_class);
        }
        if server.sdk() != Sdk::None {
            let resources = Resources::deserialize(&agent.sidecar_resources).map_err(|error| {
                RoomError::Unknown(format!("the agent's settings are damaged: {error}"))
            })?;
            // It starts first, so it runs beside each of the template's init containers.
            pod.spec.init_containers.insert(
                0,
                Container {
                    name: "roadstead-sidecar".into(),
                    restart_policy: "Always".into(),
                    resources,
                    ports: Vec::new(),
                },
            );
        }
        for port in &server.ports {
            let protocols = port.protocol().names().iter().map(|it| Protocol::named(it));
            let fixed = protocols.filter_map(|it| Some(HostPort::new(port.host_port?, it)));
            pod.fixed_ports.extend(fixed);
        }
        let sidecar = server.fixed_sidecar_host_ports().into_iter();
        (pod.fixed_ports).extend(sidecar.map(|it| HostPort::new(it, Protocol::named("TCP"))));
        pod.objects.push("count/gameservers.roadstead.dev");
        if let Some(ingress) = &server.ingress {
            let route = match ingress.gateway {
                Some(_) => "count/httproutes.gateway.networking.k8s.io",
                None => "count/ingresses.networking.k8s.io",
            };
            pod.objects.extend(["services", "count/services", route]);
        }
        match port_demands(server, agent) {
            Ok(port_demands) => pod.port_demands = port_demands,
            Err(refusal) => pod.refusal = Some(refusal),
        }
        Ok(pod)
    }
}

fn port_demands(server: &ServerSpec, agent: &AgentSettings) -> Result<Vec<PortDemand>, PodLimit> {
    let assigned = server.ports.iter().filter(|it| it.is_assigned());
    let mut wanted: Vec<_> = assigned
        .map(|it| (it.range(), it.block.as_deref(), it.protocol().names()))
        .collect();
    if server.host_network() && server.sdk() != Sdk::None {
        let assigned = server
            .chosen_sidecar_ports()
            .into_iter()
            .filter(Option::is_none);
        wanted.extend(assigned.map(|_| (DEFAULT_RANGE, None, &["TCP"][..])));
    }
    wanted.sort_unstable();
    let mut by_range = BTreeMap::new();
    for block in wanted.chunk_by(|a, b| a.1.is_some() && (a.0, a.1) == (b.0, b.1)) {
        let range = block[0].0;
        let &(first, last) = agent.port_ranges.get(range).ok_or_else(|| {
            PodLimit::refusal("hostPorts", format!("the agent has no port range {range}"))
        })?;
        let demand = by_range.entry(range).or_insert(PortDemand {
            first,
            last,
            protocols: Vec::new(),
            blocks: Vec::new(),
        });
        demand.blocks.push(u32::try_from(block.len()).unwrap_or(1));
        demand.protocols.extend(
            block
                .iter()
                .flat_map(|it| it.2)
                .map(|it| Protocol::named(it)),
        );
    }
    Ok(by_range.into_values().collect())
}

/// The API server reads a null as a field that is left out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

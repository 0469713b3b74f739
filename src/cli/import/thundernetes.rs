//! Converts Thundernetes's GameServerBuild.

use std::collections::BTreeMap;

use anyhow::Result;
use roadstead_model::resources::fleet::{FleetSpec, ServerTemplate};
use roadstead_model::resources::server_spec::{
    PlayFab, PodTemplate, PortSpec, Scheduling, Sdk, ServerSpec,
};
use serde_json::{Value, json};

use super::metadata::{self, MAX_COUNT};
use super::source::{Field, Source};

pub fn fleet(source: &Source) -> Result<Value> {
    let metadata = metadata::of_fleet(source)?;
    let spec = source.at("spec");
    let max_replicas = (spec.at("max").number(0..=MAX_COUNT)?)
        .ok_or_else(|| spec.at("max").error("is required"))?;
    let build_id: String = spec.at("buildID").require()?;
    if build_id.parse::<uuid::fmt::Hyphenated>().is_err() {
        return Err(spec.at("buildID").error("must be a UUID with hyphens"));
    }
    let mut template = metadata::pod_template(&spec.at("template"))?;
    let ports = ports(&spec)?;
    if template
        .spec
        .get("hostNetwork")
        .is_some_and(|it| it == true)
    {
        remove_declared_ports(&mut template, &ports);
    }
    let server = ServerSpec {
        sdk: Some(Sdk::PlayFab),
        play_fab: Some(PlayFab {
            title_id: spec.at("titleID").require()?,
            build_metadata: build_metadata(&spec.at("buildMetadata"))?,
        }),
        ports,
        // Thundernetes allocates its servers in this order.
        scheduling: Some(Scheduling::NewestNode),
        template: Some(Box::new(template)),
        ..ServerSpec::default()
    };
    let fleet = FleetSpec {
        buffer: spec.at("standingBy").number(0..=max_replicas)?.unwrap_or(0),
        max_replicas,
        build_id: Some(build_id),
        crashes_to_mark_unhealthy: spec.at("crashesToMarkUnhealthy").number(1..=MAX_COUNT)?,
        template: ServerTemplate {
            spec: server,
            ..ServerTemplate::default()
        },
        ..FleetSpec::default()
    };
    Ok(metadata::resource("Fleet", metadata, fleet))
}

fn build_metadata(field: &Field) -> Result<BTreeMap<String, String>> {
    let mut settings = BTreeMap::new();
    for item in field.items() {
        let value: String = item.at("value").take()?.unwrap_or_default();
        let earlier = settings.insert(item.at("key").require::<String>()?, value.clone());
        if earlier.is_some_and(|it| it != value) {
            item.warn("replaces an earlier value of the same key");
        }
    }
    Ok(settings)
}

/// A build lists only port numbers, so the names and protocols come from its containers.
fn ports(spec: &Field) -> Result<Vec<PortSpec>> {
    let containers = spec.at("template").at("spec").at("containers").items();
    let mut ports: Vec<PortSpec> = Vec::new();
    for exposed in spec.at("portsToExpose").items() {
        let number: u16 = exposed.require()?;
        let is_listed =
            |ports: &[PortSpec]| ports.iter().any(|it| it.container_port == Some(number));
        if is_listed(&ports) {
            continue;
        }
        for (index, container) in containers.iter().enumerate() {
            for declared in container.at("ports").items() {
                if *declared.at("containerPort").peek() != number {
                    continue;
                }
                let name: String = declared.at("name").require()?;
                if ports.iter().any(|it| it.name == name) {
                    return Err(declared
                        .at("name")
                        .error("another exposed port has this name"));
                }
                if declared.at("hostPort").is_set() {
                    return Err(declared
                        .at("hostPort")
                        .error("an exposed port cannot have one"));
                }
                // A pod's ports default to TCP and ours do not, so the protocol is always written
                // out.
                let tcp = serde_json::from_value(json!("TCP"))?;
                ports.push(PortSpec {
                    name,
                    container_port: Some(number),
                    protocol: declared.at("protocol").take()?.or(tcp),
                    container: container.at("name").take()?.filter(|_| index > 0),
                    ..PortSpec::default()
                });
            }
        }
        if !is_listed(&ports) {
            return Err(exposed.error("no container has this containerPort"));
        }
    }
    Ok(ports)
}

/// On the host's network the game listens on the port that it is assigned. A declared port would be
/// taken on the node as well, so that only one server would fit on each node.
fn remove_declared_ports(template: &mut PodTemplate, exposed: &[PortSpec]) {
    let containers = template
        .spec
        .get_mut("containers")
        .and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten() {
        if let Some(Value::Array(declared)) = container.get_mut("ports") {
            declared.retain(|it| {
                exposed
                    .iter()
                    .all(|port| it["containerPort"] != json!(port.container_port))
            });
        }
    }
}

//! Converts Agones's Fleet and GameServer.

use anyhow::Result;
use roadstead_model::resources::fleet::{AllocationOverflow, FleetSpec, ServerTemplate, Strategy};
use roadstead_model::resources::server_spec::{
    Eviction, Health, PortPolicy, PortSpec, SafeToEvict, ServerSpec,
};
use serde_json::{Value, json};

use super::metadata::{self, MAX_COUNT};
use super::source::{Field, Source};
use super::{autoscaler, octops};

/// Agones puts this label on each server that a fleet made.
pub const SET_LABEL: &str = "agones.dev/gameserverset";
const EVICTION_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

pub fn fleet(source: &Source, autoscaler: Option<&Source>) -> Result<Value> {
    let metadata = metadata::of_fleet(source)?;
    let spec = source.at("spec");
    let template = spec.at("template");
    let mut server = server_spec(&template.at("spec"), false)?;
    server.ingress = octops::ingress(&template.at("metadata").at("annotations"), &server.ports)?;
    // The fleet's scheduling overrules its template's, even when it is left to the default.
    let overruled = std::mem::replace(&mut server.scheduling, spec.at("scheduling").take()?);
    if overruled.is_some_and(|it| it != server.scheduling()) {
        (template.at("spec").at("scheduling")).note("is overruled by the fleet's, as in Agones");
    }
    // Agones counts allocated servers among the replicas, so they are a limit too.
    let replicas = spec.at("replicas").number(0..=MAX_COUNT)?.unwrap_or(0);
    let mut fleet = FleetSpec {
        buffer: replicas,
        max_replicas: replicas,
        strategy: strategy(&spec.at("strategy"))?,
        allocation_overflow: overflow(&spec.at("allocationOverflow"))?,
        template: ServerTemplate {
            metadata: metadata::of_template(&template.at("metadata"))?,
            spec: server,
        },
        ..FleetSpec::default()
    };
    if let Some(autoscaler) = autoscaler {
        autoscaler::merge(autoscaler, &mut fleet)?;
    }
    Ok(metadata::resource("Fleet", metadata, fleet))
}

pub fn server(source: &Source) -> Result<Value> {
    let metadata = metadata::of_object(source)?;
    let mut spec = server_spec(&source.at("spec"), source.at("status").is_set())?;
    spec.ingress = octops::ingress(&source.at("metadata").at("annotations"), &spec.ports)?;
    Ok(metadata::resource("GameServer", metadata, spec))
}

fn overflow(field: &Field) -> Result<Option<AllocationOverflow>> {
    let overflow = AllocationOverflow {
        labels: field.at("labels").take()?.unwrap_or_default(),
        annotations: field.at("annotations").take()?.unwrap_or_default(),
    };
    Ok(Some(overflow).filter(|it| *it != AllocationOverflow::default()))
}

fn strategy(field: &Field) -> Result<Option<Strategy>> {
    let mut strategy = Strategy {
        type_: field.at("type").take()?,
        rolling_update: None,
    };
    if strategy.rolling().is_some() {
        strategy.rolling_update = field.at("rollingUpdate").take()?;
    }
    Ok(Some(strategy).filter(|it| *it != Strategy::default()))
}

/// Agones writes the port numbers that it chose into the spec of a server that `has_run`.
fn server_spec(spec: &Field, has_run: bool) -> Result<ServerSpec> {
    let template = metadata::pod_template(&spec.at("template"))?;
    let pod = spec.at("template").at("spec");
    if pod.at("serviceAccountName").peek() == "agones-sdk" {
        (pod.at("serviceAccountName"))
            .warn("is kept, but goes away with Agones; the SDK needs none");
    }
    let containers = pod.at("containers").items();
    let mut container = spec.at("container").take::<String>()?;
    if let Some(name) = &container
        && containers.iter().all(|it| it.at("name").peek() != name)
    {
        if containers.len() > 1 {
            return Err(spec.at("container").error("names none of the containers"));
        }
        spec.at("container")
            .note("is overruled by the only container's name, as in Agones");
        container = None;
    }
    let mut eviction = spec.at("eviction").take()?;
    if (template.metadata.annotations.get(EVICTION_ANNOTATION)).is_some_and(|it| it == "true") {
        // Agones lets the annotation decide.
        let safe = Some(SafeToEvict::Always);
        eviction = Some(Eviction { safe });
    }
    skip_defaults(spec);
    Ok(ServerSpec {
        ports: ports(&spec.at("ports"), has_run)?,
        health: spec.at("health").take()?.and_then(health),
        counters: spec.at("counters").take()?.unwrap_or_default(),
        lists: spec.at("lists").take()?.unwrap_or_default(),
        scheduling: spec.at("scheduling").take()?,
        eviction,
        container,
        template: Some(Box::new(template)),
        ..ServerSpec::default()
    })
}

/// Skips the defaults that Agones fills in, since they describe what we do anyway.
fn skip_defaults(spec: &Field) {
    let sdk = spec.at("sdkServer");
    for (field, default) in [
        (sdk.at("logLevel"), json!("Info")),
        (sdk.at("grpcPort"), json!(9357)),
        (sdk.at("httpPort"), json!(9358)),
        (spec.at("immutableReplicas"), json!(1)),
    ] {
        if *field.peek() == default {
            field.skip();
        }
    }
}

/// Agones treats a zero as a request for the default.
fn health(given: Health) -> Option<Health> {
    let positive = |number: Option<i32>| number.filter(|it| *it > 0);
    let health = Health {
        disabled: given.disabled,
        period_seconds: positive(given.period_seconds),
        failure_threshold: positive(given.failure_threshold),
        initial_delay_seconds: positive(given.initial_delay_seconds),
    };
    Some(health).filter(|it| *it != Health::default())
}

fn ports(field: &Field, has_run: bool) -> Result<Vec<PortSpec>> {
    let mut ports: Vec<PortSpec> = Vec::new();
    let items = field.items();
    for (index, item) in items.iter().enumerate() {
        let Some(mut port) = port(item, has_run)? else {
            continue;
        };
        // Agones has split a TCPUDP port in two, which share their number.
        if has_run
            && port.is_assigned()
            && let Some(stem) = port.name.strip_suffix("-udp")
            && let Some(twin) = ports.last_mut()
            && twin.name == format!("{stem}-tcp")
            && items[index - 1].at("hostPort").peek() == item.at("hostPort").peek()
        {
            twin.name = stem.to_owned();
            twin.protocol = serde_json::from_value(json!("TCPUDP"))?;
            continue;
        }
        if port.name.is_empty() || ports.iter().any(|it| it.name == port.name) {
            port.name = format!("port-{index}");
            (item.at("name")).warn(format!("each port needs its own, so it is {}", port.name));
        }
        ports.push(port);
    }
    Ok(ports)
}

fn port(field: &Field, has_run: bool) -> Result<Option<PortSpec>> {
    let mut port = PortSpec {
        name: field.at("name").take()?.unwrap_or_default(),
        port_policy: field.at("portPolicy").take()?,
        protocol: field.at("protocol").take()?,
        container: field.at("container").take()?,
        ..PortSpec::default()
    };
    let (inner, outer) = (field.at("containerPort"), field.at("hostPort"));
    match port.policy() {
        PortPolicy::None if !inner.is_set() => {
            field.note("has no equivalent: a port needs a containerPort");
            return Ok(None);
        }
        PortPolicy::Passthrough => {}
        _ => port.container_port = Some(inner.require()?),
    }
    if port.policy() == PortPolicy::Static {
        port.host_port = Some(outer.require()?);
    }
    if port.is_assigned() || field.at("range").peek() == "default" {
        port.range = field.at("range").take()?;
    }
    if has_run {
        inner.skip();
        outer.skip();
    }
    Ok(Some(port))
}

//! Makes placeholders that a scheduler cannot tell from a fleet's pods.
//!
//! A placeholder has each of the pod's containers, with its resources. So init containers,
//! sidecars and a LimitRange's defaults come to the same sum, with no arithmetic of our own.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use roadstead_model::resources::capacity_reservation::PLACEHOLDER_LABEL;
use roadstead_model::resources::game_server::{FLEET_LABEL, GameServer, Port, SERVER_LABEL};
use roadstead_model::resources::server_spec::{Sdk, ServerSpec};
use serde_json::{Value, json};

use super::pod_metadata;
use super::pod_metadata::Slot;
use crate::keys::FleetKey;
use crate::pod_spec::{self, AGONES_SERVER_LABEL, Sidecar};

/// These fields decide which node a pod goes to, and how much it takes there.
const PLACEMENT: [&str; 12] = [
    "affinity",
    "nodeSelector",
    "os",
    "overhead",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "resources",
    "runtimeClassName",
    "schedulerName",
    "tolerations",
    "topologySpreadConstraints",
];
const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

pub struct PlaceholderTemplate {
    /// This hash is the same for all templates whose pods need the same capacity.
    pub shape: String,
    pod: Value,
}

impl PlaceholderTemplate {
    /// The error names the field of the server's spec that is wrong.
    pub fn new(fleet: &FleetKey, spec: &ServerSpec, sidecar: &Sidecar) -> Result<Self, String> {
        if spec.pod_field("nodeName").is_some_and(|it| it != "") {
            return Err("spec.template.spec.nodeName: such pods bypass the scheduler".into());
        }
        let mut model = model(fleet, spec, sidecar)?;
        let sidecars = model["spec"]["initContainers"].as_array_mut();
        let ours = match spec.sdk() {
            Sdk::None => sidecars
                .filter(|all| !all.is_empty())
                .map(|all| all.remove(0)),
            _ => sidecars.and_then(|all| all.first().cloned()),
        };
        let (ours, source) = (ours.unwrap_or_default(), &model["spec"]);

        let mut pod = pick(source, &PLACEMENT);
        for list in CONTAINER_LISTS {
            pod[list] = items(&source[list]).map(footprint).collect();
        }
        pod.sort_all_objects();
        let shape =
            URL_SAFE_NO_PAD.encode(&digest(&SHA256, pod.to_string().as_bytes()).as_ref()[..9]);

        for list in CONTAINER_LISTS {
            for container in pod[list].as_array_mut().into_iter().flatten() {
                let must_end = list == "initContainers" && container["restartPolicy"] != "Always";
                let argument = if must_end { "--version" } else { "placeholder" };
                container["command"] = json!(["roadstead", argument]);
                copy(
                    &ours,
                    container,
                    &["image", "imagePullPolicy", "securityContext"],
                );
            }
        }
        copy(
            source,
            &mut pod,
            &["imagePullSecrets", "serviceAccountName"],
        );
        pod["automountServiceAccountToken"] = json!(false);
        pod["enableServiceLinks"] = json!(false);
        // A deletion then frees the capacity at once.
        pod["terminationGracePeriodSeconds"] = json!(0);

        let mut labels = json!({});
        let counts_its_like = !source["affinity"]["podAntiAffinity"].is_null()
            || !source["topologySpreadConstraints"].is_null();
        if counts_its_like {
            labels = model["metadata"]["labels"].clone();
            if let Some(labels) = labels.as_object_mut() {
                labels.retain(|key, _| key != SERVER_LABEL && key != AGONES_SERVER_LABEL);
            }
            // Nothing sets it, so a Service that selects those labels sends no player here.
            pod["readinessGates"] = json!([{"conditionType": "roadstead.dev/server"}]);
        }
        labels[pod_metadata::ROOM_LABEL] = json!(pod_metadata::ROLE_PLACEHOLDER);
        labels[PLACEHOLDER_LABEL] = json!(fleet.name);
        let annotations = json!({
            (pod_metadata::SHAPE): shape,
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            "karpenter.sh/do-not-disrupt": "true",
        });
        let metadata = json!({"labels": labels, "annotations": annotations});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod});
        Ok(Self { shape, pod })
    }

    pub fn for_slot(&self, slot: &Slot) -> Value {
        let owner = ["CapacityReservation", &slot.reservation, &slot.uid];
        let mut pod = self.named(&slot.pod_name(), owner);
        pod["metadata"]["annotations"][pod_metadata::SLOT] = json!(slot.annotation());
        pod
    }

    /// `fleet` is the name and uid of its owner.
    pub fn for_kept_capacity(
        &self,
        server: &str,
        node: &str,
        seconds: u32,
        fleet: [&str; 2],
    ) -> Value {
        let mut pod = self.named(&kept_name(server), ["Fleet", fleet[0], fleet[1]]);
        let annotations = &mut pod["metadata"]["annotations"];
        annotations[pod_metadata::NODE] = json!(node);
        annotations[pod_metadata::KEPT_FROM] = json!(server);
        annotations[pod_metadata::KEPT_SECONDS] = json!(seconds.to_string());
        pod["spec"]["schedulingGates"] = json!([{"name": pod_metadata::GATE}]);
        pod
    }

    fn named(&self, name: &str, [kind, owner, uid]: [&str; 3]) -> Value {
        let mut pod = self.pod.clone();
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "roadstead.dev/v1", "kind": kind, "name": owner, "uid": uid, "controller": true,
        }]);
        pod
    }
}

pub fn kept_name(server: &str) -> String {
    format!("{server}-room")
}

/// Builds a server's pod, but with only the host ports that every server has. It always has the
/// sidecar, because a placeholder runs the sidecar's image.
fn model(fleet: &FleetKey, spec: &ServerSpec, sidecar: &Sidecar) -> Result<Value, String> {
    let mut spec = spec.clone();
    spec.sdk = Some(Sdk::Agones);
    spec.ports.retain(|port| port.host_port.is_some());
    let of_sdk = spec.fixed_sidecar_host_ports().into_iter();
    if let Some(template) = &mut spec.template {
        template.spec.remove("hostNetwork");
    }
    let mut server = GameServer::default();
    server.metadata.labels = Some([(FLEET_LABEL.to_owned(), fleet.name.clone())].into());
    for port in &spec.ports {
        let named = port.reported_names().into_iter().map(|name| Port {
            name,
            port: port.host_port.unwrap_or_default(),
            ..Port::default()
        });
        server.status_mut().ports.extend(named);
    }
    let mut pod = pod_spec::manifest(&server, &spec, sidecar, [""; 2])?;
    let of_sdk = of_sdk.map(|it| json!({"containerPort": it, "hostPort": it, "protocol": "TCP"}));
    let ports = &mut pod["spec"]["containers"][0]["ports"];
    *ports = items(ports).cloned().chain(of_sdk).collect();
    Ok(pod)
}

fn footprint(container: &Value) -> Value {
    let mut footprint = pick(container, &["name"]);
    if container["restartPolicy"] == "Always" {
        footprint["restartPolicy"] = json!("Always");
    }
    footprint["resources"] = pick(&container["resources"], &["requests", "limits"]);
    let on_host = items(&container["ports"]).filter(|port| !port["hostPort"].is_null());
    let fields = ["containerPort", "hostPort", "hostIP", "protocol"];
    footprint["ports"] = on_host.map(|port| pick(port, &fields)).collect();
    footprint
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn pick(source: &Value, fields: &[&str]) -> Value {
    let mut picked = json!({});
    copy(source, &mut picked, fields);
    picked
}

fn copy(source: &Value, target: &mut Value, fields: &[&str]) {
    for field in fields.iter().filter(|field| !source[**field].is_null()) {
        target[*field] = source[*field].clone();
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::pod_spec::SidecarArgs;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        sidecar: SidecarArgs,
    }

    fn template(edit: impl FnOnce(&mut Value)) -> Result<PlaceholderTemplate, String> {
        let mut spec = json!({
            "ports": [
                {"name": "game", "containerPort": 7654},
                {"name": "admin", "portPolicy": "Static", "containerPort": 80, "hostPort": 9000},
            ],
            "template": {"metadata": {"labels": {"app": "arena"}}, "spec": {
                "priorityClassName": "games",
                "volumes": [{"name": "maps"}],
                "initContainers": [{"name": "fetch", "image": "fetch:1"}],
                "containers": [{"name": "game", "image": "game:1", "resources": {"limits": {"cpu": "2"}}}],
            }},
        });
        edit(&mut spec);
        let flags =
            Flags::parse_from(["agent", "--sidecar-image=side:1", "--sidecar-endpoint=a:1"]);
        let (spec, fleet) = (
            serde_json::from_value(spec).unwrap(),
            FleetKey::new("games", "arena"),
        );
        PlaceholderTemplate::new(&fleet, &spec, &Sidecar::new(flags.sidecar, "CA"))
    }

    #[test]
    fn a_placeholder_asks_for_what_the_pod_would_and_runs_only_our_image() {
        let pod = template(|_| {}).unwrap().pod;
        let (spec, game) = (&pod["spec"], &pod["spec"]["containers"][0]);
        assert_eq!(spec["priorityClassName"], "games");
        assert_eq!(spec["volumes"], Value::Null);
        assert_eq!(game["resources"], json!({"limits": {"cpu": "2"}}));
        let fixed = json!([{"containerPort": 9000, "hostPort": 9000, "protocol": "UDP"}]);
        assert_eq!(game["ports"], fixed);
        let containers = items(&spec["initContainers"]).chain([game]);
        let runs: Value = containers
            .map(|it| json!([it["image"], it["command"][1]]))
            .collect();
        let expected = ["placeholder", "--version", "placeholder"].map(|it| ["side:1", it]);
        assert_eq!(runs, json!(expected));
        assert_eq!(pod["metadata"]["labels"]["app"], Value::Null);

        let bare = template(|it| it["sdk"] = json!("None")).unwrap().pod;
        assert_eq!(items(&bare["spec"]["initContainers"]).count(), 1);
        assert_eq!(bare["spec"]["containers"][0]["image"], "side:1");
    }

    #[test]
    fn a_placeholder_holds_the_sdks_chosen_ports_on_a_host_network() {
        for (host_network, expected) in [(false, json!([9000])), (true, json!([9000, 9400]))] {
            let edit = |it: &mut Value| {
                it["sdkServer"] = json!({"grpcPort": 9400});
                it["template"]["spec"]["hostNetwork"] = json!(host_network);
            };
            let pod = template(edit).unwrap().pod;
            let ports = items(&pod["spec"]["containers"][0]["ports"]);
            assert_eq!(
                Value::from_iter(ports.map(|it| it["hostPort"].clone())),
                expected
            );
        }
    }

    #[test]
    fn the_shape_follows_the_size_and_not_the_build() {
        let with = |field: &'static str, value: Value| {
            let edit = |it: &mut Value| it["template"]["spec"]["containers"][0][field] = value;
            template(edit).unwrap().shape
        };
        let plain = template(|_| {}).unwrap().shape;
        assert_eq!(with("image", json!("game:2")), plain);
        assert_ne!(with("resources", json!({"limits": {"cpu": "3"}})), plain);
    }

    #[test]
    fn pods_that_avoid_each_other_are_stood_for_by_their_labels() {
        let apart =
            |it: &mut Value| it["template"]["spec"]["affinity"] = json!({"podAntiAffinity": {}});
        let pod = template(apart).unwrap().pod;
        assert_eq!(pod["metadata"]["labels"]["app"], "arena");
        assert_eq!(pod["metadata"]["labels"][SERVER_LABEL], Value::Null);
        assert_eq!(items(&pod["spec"]["readinessGates"]).count(), 1);

        let pinned = template(|it| it["template"]["spec"]["nodeName"] = json!("a"));
        assert!(pinned.err().unwrap().contains("nodeName"));
    }
}

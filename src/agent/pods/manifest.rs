//! Turns a server and its template into a pod.
//!
//! The spec stays JSON, so that fields newer than this program reach the API server.

use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};

use super::{GAME_CONTAINER_ANNOTATION, SERVER_LABEL};
use crate::resources::game_server::{AGONES_FLEET_LABEL, FLEET_LABEL, GameServer};
use crate::resources::server_spec::{Sdk, ServerSpec};

type Object = Map<String, Value>;

const SIDECAR: &str = "roadstead-sidecar";
const TOKEN_FOLDER: &str = "/var/run/secrets/roadstead";
const SDK_GRPC_PORT: u16 = 9357;
const SDK_HTTP_PORT: u16 = 9358;
const SIDECAR_OPS_PORT: u16 = 9359;

#[derive(Clone, Default)]
pub struct SidecarSettings {
    pub image: String,
    pub windows_image: Option<String>,
    pub region: String,
    pub resources: Value,
    pub pull_policy: Option<String>,
    pub pull_secrets: Vec<String>,
    /// `HOST:PORT` at which a pod reaches the agent.
    pub endpoint: String,
    pub ca_pem: String,
}

/// The error names the field of the spec that is wrong.
pub fn manifest(
    server: &GameServer,
    spec: &ServerSpec,
    sidecar: &SidecarSettings,
) -> Result<Value, String> {
    let template = spec
        .template
        .as_deref()
        .ok_or("spec.template: is missing")?;
    let mut pod = template.spec.clone();
    // A restarted game would have lost its match, while its server still said Allocated.
    pod.insert("restartPolicy".into(), json!("Never"));
    if !pod.contains_key("serviceAccountName") {
        pod.entry("automountServiceAccountToken")
            .or_insert(json!(false));
    }

    let game = (list(&mut pod, "containers")?.iter_mut())
        .filter_map(Value::as_object_mut)
        .find(|it| {
            spec.container
                .as_deref()
                .is_none_or(|name| it.get("name") == Some(&json!(name)))
        })
        .ok_or("spec.container: names none of the template's containers")?;
    let game_name = game.get("name").cloned();
    for (port, assigned) in spec.ports.iter().zip(&server.status().ports) {
        for protocol in port.protocol().names() {
            list(game, "ports")?.push(json!({
                "containerPort": port.container_port.unwrap_or(assigned.port),
                "hostPort": assigned.port,
                "protocol": protocol,
            }));
        }
    }
    if spec.sdk() != Sdk::None {
        add_sidecar(&mut pod, sidecar)?;
    }

    let mut labels = template.metadata.labels.clone();
    labels.insert(SERVER_LABEL.into(), server.name_any());
    if let Some(fleet) = server.fleet() {
        labels.extend([FLEET_LABEL, AGONES_FLEET_LABEL].map(|key| (key.into(), fleet.into())));
    }
    let mut annotations = json!(template.metadata.annotations);
    annotations[GAME_CONTAINER_ANNOTATION] = json!(game_name);
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": server.name_any(),
            "namespace": server.namespace(),
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [server.controller_owner_ref(&())],
        },
        "spec": pod,
    }))
}

fn add_sidecar(pod: &mut Object, settings: &SidecarSettings) -> Result<(), String> {
    let sdk_ports = [
        ("AGONES_SDK_GRPC_PORT", SDK_GRPC_PORT),
        ("AGONES_SDK_HTTP_PORT", SDK_HTTP_PORT),
    ]
    .map(|(name, port)| json!({"name": name, "value": port.to_string()}));
    for container in list(pod, "containers")?
        .iter_mut()
        .filter_map(Value::as_object_mut)
    {
        let env = list(container, "env")?;
        env.retain(|variable| {
            sdk_ports
                .iter()
                .all(|ours| ours["name"] != variable["name"])
        });
        // First, so that the template's own variables can refer to them.
        env.splice(0..0, sdk_ports.clone());
    }
    let [grpc_port, http_port] = sdk_ports;
    // As the last init container, it starts after the template's own and stops after the game.
    list(pod, "initContainers")?.push(json!({
        "name": SIDECAR,
        "image": settings.image,
        "restartPolicy": "Always",
        "command": ["roadstead", "sidecar"],
        "args": [
            "--agent", settings.endpoint,
            "--token-file", format!("{TOKEN_FOLDER}/token"),
            "--ops-listen", format!("$(POD_IP):{SIDECAR_OPS_PORT}"),
        ],
        "env": [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "ROADSTEAD_AGENT_CA", "value": settings.ca_pem},
            grpc_port,
            http_port,
        ],
        "volumeMounts": [{"name": SIDECAR, "mountPath": TOKEN_FOLDER, "readOnly": true}],
        // The game starts only once the SDK can answer it.
        "startupProbe": {
            "httpGet": {"path": "/readyz", "port": SIDECAR_OPS_PORT},
            "periodSeconds": 1,
            "failureThreshold": 600,
        },
        "resources": {
            "requests": {"cpu": "10m", "memory": "16Mi"},
            "limits": {"cpu": "500m", "memory": "128Mi"},
        },
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }));
    list(pod, "volumes")?.push(json!({
        "name": SIDECAR,
        "projected": {"sources": [{"serviceAccountToken": {
            "audience": crate::session::TOKEN_AUDIENCE,
            "path": "token",
            "expirationSeconds": 86_400,
        }}]},
    }));
    Ok(())
}

fn list<'a>(object: &'a mut Object, field: &str) -> Result<&'a mut Vec<Value>, String> {
    let value = object.entry(field).or_insert(Value::Null);
    if value.is_null() {
        *value = json!([]);
    }
    value
        .as_array_mut()
        .ok_or_else(|| format!("spec.template.spec: {field} must be a list"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::fixtures::server;
    use crate::resources::game_server::State;

    fn pod(spec: Value) -> Result<Value, String> {
        let settings = SidecarSettings {
            image: "side:1".into(),
            endpoint: "agent:1".into(),
            ca_pem: "CA".into(),
            ..SidecarSettings::default()
        };
        let spec = serde_json::from_value(spec).unwrap();
        manifest(&server("arena-a", State::Starting), &spec, &settings)
    }

    #[test]
    fn the_game_gets_its_port_and_a_sidecar_but_no_token() {
        let pod = pod(json!({
            "container": "game",
            "ports": [{"name": "game", "containerPort": 7654}],
            "template": {"spec": {"futureField": 1, "restartPolicy": "Always", "containers": [
                {"name": "logs"},
                {"name": "game", "env": [{"name": "AGONES_SDK_GRPC_PORT", "value": "1"}]},
            ]}},
        }))
        .unwrap();
        let (spec, game) = (&pod["spec"], &pod["spec"]["containers"][1]);
        assert_eq!(
            game["ports"],
            json!([{"containerPort": 7654, "hostPort": 7000, "protocol": "UDP"}])
        );
        assert_eq!(game["env"].as_array().unwrap().len(), 2);
        assert_eq!(game["env"][0]["value"], "9357");
        assert_eq!(game["volumeMounts"], Value::Null);
        assert_eq!(spec["initContainers"][0]["image"], "side:1");
        assert_eq!(spec["automountServiceAccountToken"], false);
        assert_eq!(spec["restartPolicy"], "Never");
        assert_eq!(spec["futureField"], 1);
        assert_eq!(
            pod["metadata"]["annotations"][GAME_CONTAINER_ANNOTATION],
            "game"
        );
        assert_eq!(pod["metadata"]["ownerReferences"][0]["uid"], "uid-arena-a");
    }

    #[test]
    fn without_an_sdk_there_is_no_sidecar() {
        let pod =
            pod(json!({"sdk": "None", "template": {"spec": {"containers": [{"name": "game"}]}}}));
        assert_eq!(pod.unwrap()["spec"]["initContainers"], Value::Null);
    }

    #[test]
    fn a_bad_spec_names_its_field() {
        let game = json!([{"name": "game"}]);
        for (spec, field) in [
            (json!({}), "spec.template"),
            (
                json!({"container": "x", "template": {"spec": {"containers": game}}}),
                "spec.container",
            ),
            (
                json!({"template": {"spec": {"containers": game, "volumes": 3}}}),
                "volumes",
            ),
        ] {
            assert!(pod(spec).unwrap_err().contains(field), "{field}");
        }
    }
}

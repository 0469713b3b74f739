//! What a pod needs for its game's SDK: the sidecar, its volumes, and the game's environment.
//!
//! Settings reach the sidecar as variables, which an older sidecar image ignores. It would refuse
//! a flag that it does not know.

use kube::ResourceExt;
use roadstead_model::resources::agent_settings::HOST_NETWORK_PORTS;
use roadstead_model::resources::fleet::BUILD_LABEL;
use roadstead_model::resources::game_server::GameServer;
use roadstead_model::resources::server_spec::{Sdk, ServerSpec};
use roadstead_model::sdk::{GSDK_CONFIG_FILE, GSDK_LOG_FOLDER, TOKEN_AUDIENCE};
use serde_json::{Value, json};

use super::json::{Object, containers, list, variable};

#[cfg(test)]
mod tests;

const DEFAULT_PORTS: [u16; HOST_NETWORK_PORTS] = [9357, 9358, 9359];

const SIDECAR: &str = "roadstead-sidecar";
const JOURNAL_VOLUME: &str = "roadstead-journal";
const GSDK_VOLUME: &str = "roadstead-gsdk";

#[derive(Clone, Default)]
pub struct SidecarSettings {
    pub image: String,
    pub windows_image: Option<String>,
    /// `HOST:PORT` at which a pod reaches the agent.
    pub endpoint: String,
    pub ca_pem: String,
    /// Empty until the cluster has joined a hub.
    pub region: String,
}

/// The paths inside a container, which differ between operating systems.
struct Layout {
    token: &'static str,
    journal: &'static str,
    gsdk: &'static str,
    separator: &'static str,
}

const LINUX: Layout = Layout {
    token: "/var/run/secrets/roadstead",
    journal: "/var/run/roadstead",
    gsdk: "/gsdkdata",
    separator: "/",
};

const WINDOWS: Layout = Layout {
    token: r"c:\var\run\secrets\roadstead",
    journal: r"c:\var\run\roadstead",
    gsdk: r"c:\gsdkdata",
    separator: r"\",
};

impl Layout {
    fn join(&self, folder: &str, names: &[&str]) -> String {
        [&[folder], names].concat().join(self.separator)
    }
}

/// Completes a pod's spec. The error names the field of the server's spec that is wrong.
pub fn add_sdk(
    pod: &mut Object,
    server: &GameServer,
    spec: &ServerSpec,
    settings: &SidecarSettings,
) -> Result<(), String> {
    add_sdk_on_ports(pod, server, spec, settings, DEFAULT_PORTS)
}

/// Does the same for a pod on the node's network, whose sidecar needs ports that no other pod there
/// has.
pub fn add_sdk_on_ports(
    pod: &mut Object,
    server: &GameServer,
    spec: &ServerSpec,
    settings: &SidecarSettings,
    ports: [u16; HOST_NETWORK_PORTS],
) -> Result<(), String> {
    if spec.sdk() == Sdk::None {
        return Ok(());
    }
    let layout = if is_windows(pod) { &WINDOWS } else { &LINUX };
    let ports = with_own_ports(ports, spec);
    let mut sidecar = sidecar(pod, settings, layout, ports)?;
    for container in containers(pod) {
        set_variables(container, sdk_ports(ports))?;
    }
    if pod.get("hostNetwork") == Some(&json!(true))
        && let Some(Value::Object(first)) = list(pod, "containers")?.first_mut()
    {
        // This makes the scheduler keep apart two pods whose games would share a sidecar. Before
        // Kubernetes 1.34, it ignores the ports of an init container.
        let declared = ports.map(|port| json!({"containerPort": port, "hostPort": port}));
        list(first, "ports")?.extend(declared);
    }
    list(pod, "volumes")?.extend([
        json!({"name": SIDECAR, "projected": {"sources": [{"serviceAccountToken": {
            "audience": TOKEN_AUDIENCE,
            "path": "token",
            "expirationSeconds": 86_400,
        }}]}}),
        json!({"name": JOURNAL_VOLUME, "emptyDir": {}}),
    ]);

    if spec.sdk() == Sdk::PlayFab {
        let mount = json!({"name": GSDK_VOLUME, "mountPath": layout.gsdk});
        list(pod, "volumes")?.push(json!({"name": GSDK_VOLUME, "emptyDir": {}}));
        for container in containers(pod) {
            add_gsdk_variables(container, server, spec, settings, layout)?;
            list(container, "volumeMounts")?.push(mount.clone());
        }
        let metadata = spec.play_fab.as_ref().map(|it| json!(it.build_metadata));
        list(&mut sidecar, "volumeMounts")?.push(mount);
        list(&mut sidecar, "env")?.extend([
            variable("ROADSTEAD_GSDK_FOLDER", layout.gsdk),
            variable(
                "ROADSTEAD_BUILD_METADATA",
                &metadata.unwrap_or(json!({})).to_string(),
            ),
        ]);
    }
    // It starts first and stops last, so that every container can use the SDK.
    list(pod, "initContainers")?.insert(0, sidecar.into());
    Ok(())
}

/// The spec may choose the SDK's two ports. The third makes way for those, and for the game's own.
fn with_own_ports(
    usual: [u16; HOST_NETWORK_PORTS],
    spec: &ServerSpec,
) -> [u16; HOST_NETWORK_PORTS] {
    let chosen = spec.chosen_sidecar_ports();
    let [grpc, http, ops] = std::array::from_fn(|at| chosen[at].unwrap_or(usual[at]));
    let games = (spec.ports.iter()).filter_map(|it| it.container_port);
    let taken = Vec::from_iter(games.filter(|_| !spec.host_network()).chain([grpc, http]));
    let free = (ops..=u16::MAX).find(|it| !taken.contains(it));
    [grpc, http, free.unwrap_or(ops)]
}

fn sidecar(
    pod: &Object,
    settings: &SidecarSettings,
    layout: &Layout,
    ports: [u16; HOST_NETWORK_PORTS],
) -> Result<Object, String> {
    let (image, security) = if is_windows(pod) {
        let image = settings
            .windows_image
            .as_ref()
            .ok_or("spec.template.spec: a Windows pod needs the agent's --sidecar-windows-image")?;
        // The API server refuses Linux's settings in a Windows pod.
        let user = json!({"windowsOptions": {"runAsUserName": "ContainerUser"}});
        (image, user)
    } else {
        let confined = json!({
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        (&settings.image, confined)
    };
    let [.., ops_port] = ports;
    let [grpc_port, http_port] = sdk_ports(ports);
    let sidecar = json!({
        "name": SIDECAR,
        "image": image,
        "restartPolicy": "Always",
        "command": ["roadstead", "sidecar"],
        "args": [
            "--agent", settings.endpoint,
            "--token-file", layout.join(layout.token, &["token"]),
            "--ops-listen", format!("$(POD_IP):{ops_port}"),
        ],
        "env": [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            variable("ROADSTEAD_AGENT_CA", &settings.ca_pem),
            variable("ROADSTEAD_JOURNAL", &layout.join(layout.journal, &["calls.json"])),
            grpc_port,
            http_port,
        ],
        "volumeMounts": [
            {"name": SIDECAR, "mountPath": layout.token, "readOnly": true},
            {"name": JOURNAL_VOLUME, "mountPath": layout.journal},
        ],
        // The game starts only once the SDK can answer it.
        "startupProbe": {
            "httpGet": {"path": "/readyz", "port": ops_port},
            "periodSeconds": 1,
            "failureThreshold": 600,
        },
        "resources": {
            "requests": {"cpu": "10m", "memory": "16Mi"},
            "limits": {"cpu": "500m", "memory": "128Mi"},
        },
        "securityContext": security,
    });
    serde_json::from_value(sidecar).map_err(|error| error.to_string())
}

fn sdk_ports([grpc, http, _]: [u16; HOST_NETWORK_PORTS]) -> [Value; 2] {
    [
        variable("AGONES_SDK_GRPC_PORT", &grpc.to_string()),
        variable("AGONES_SDK_HTTP_PORT", &http.to_string()),
    ]
}

fn add_gsdk_variables(
    container: &mut Object,
    server: &GameServer,
    spec: &ServerSpec,
    settings: &SidecarSettings,
    layout: &Layout,
) -> Result<(), String> {
    let title = spec.play_fab.as_ref().map(|it| it.title_id.as_str());
    let build = server.labels().get(BUILD_LABEL).map(String::as_str);
    let mut ours = vec![
        variable("PF_TITLE_ID", title.unwrap_or_default()),
        variable("PF_BUILD_ID", build.unwrap_or_default()),
        variable("PF_REGION", &settings.region),
        variable("PF_GAMESERVER_NAME", &server.name_any()),
        variable(
            "PF_GAMESERVER_NAMESPACE",
            &server.namespace().unwrap_or_default(),
        ),
        variable(
            "PF_SERVER_LOG_DIRECTORY",
            &layout.join(layout.gsdk, &[GSDK_LOG_FOLDER, ""]),
        ),
    ];
    // These only inform the game, so the template may overrule them.
    let own = list(container, "env")?;
    ours.retain(|it| own.iter().all(|own| own["name"] != it["name"]));
    let config = layout.join(layout.gsdk, &GSDK_CONFIG_FILE);
    ours.push(variable("GSDK_CONFIG_FILE", &config));
    set_variables(container, ours)
}

/// They go first, so that the template's own variables can refer to them.
fn set_variables(container: &mut Object, ours: impl Into<Vec<Value>>) -> Result<(), String> {
    let (env, ours) = (list(container, "env")?, ours.into());
    env.retain(|own| ours.iter().all(|it| it["name"] != own["name"]));
    env.splice(0..0, ours);
    Ok(())
}

fn is_windows(pod: &Object) -> bool {
    [("os", "name"), ("nodeSelector", "kubernetes.io/os")]
        .into_iter()
        .any(|(field, key)| pod.get(field).is_some_and(|it| it[key] == "windows"))
}

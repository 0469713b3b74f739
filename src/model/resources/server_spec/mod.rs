//! What a game server is made from: a fleet's template, or a standalone server's own spec.
//!
//! Optional fields stay optional here, with their defaults in methods, so that the agent's writes
//! leave a user's spec exactly as it was applied.

mod ingress;
mod match_limits;
mod ports;

use std::collections::BTreeMap;

pub use ingress::{Gateway, Ingress, IngressMode, MetadataTemplate, Tls};
use kube::KubeSchema;
pub use match_limits::{MatchLimits, PlayerSource};
pub use ports::{DEFAULT_RANGE, PortPolicy, PortSpec, Protocol, SdkServer};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::agent_settings::HOST_NETWORK_PORTS;
use super::counters::{Counter, List};
use super::schema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new(
    "!has(self.container) || !has(self.template) || self.template.spec.containers.exists(c, c.name == self.container)")
    .message("must name one of the template's containers")
    .field_path(".container"))]
#[x_kube(validation = Rule::new(
    "!has(self.ports) || !has(self.template) || self.ports.all(p, !has(p.container) \
     || self.template.spec.containers.exists(c, c.name == p.container) \
     || (has(self.template.spec.initContainers) && self.template.spec.initContainers.exists(c, c.name == p.container)))")
    .message("a port's container must be one of the template's")
    .field_path(".ports"))]
#[x_kube(validation = Rule::new(
    "!has(self.ports) || !has(self.template) || !has(self.template.spec.hostNetwork) || !self.template.spec.hostNetwork \
     || self.ports.all(p, !has(p.portPolicy) || (p.portPolicy != 'None' \
     && (!has(p.hostPort) || !has(p.containerPort) || p.hostPort == p.containerPort)))")
    .message("with hostNetwork, portPolicy cannot be None, and a hostPort must equal its containerPort")
    .field_path(".ports"))]
#[x_kube(validation = Rule::new("!has(self.sdkServer) || !has(self.sdk) || self.sdk != 'None'")
    .message("needs an SDK")
    .field_path(".sdkServer"))]
#[x_kube(validation = Rule::new("!has(self.playFab) || (has(self.sdk) && self.sdk == 'PlayFab')")
    .message("needs sdk: PlayFab")
    .field_path(".playFab"))]
#[x_kube(validation = Rule::new(
    "!has(self.ingress) || (has(self.ports) && self.ports.exists(p, \
     has(self.ingress.port) ? p.name == self.ingress.port : (has(p.protocol) && p.protocol != 'UDP')))")
    .message("must name one of the ports, or be left out if one has TCP")
    .field_path(".ingress.port"))]
#[x_kube(validation = Rule::new(
    "!has(self.match) || !has(self.match.loadTimeoutSeconds) || !has(self.sdk) || self.sdk != 'None'")
    .message("needs an SDK, through which the game says that it has loaded")
    .field_path(".match.loadTimeoutSeconds"))]
#[x_kube(validation = Rule::new(
    "!has(self.match) || !has(self.match.emptySeconds) || !has(self.sdk) || self.sdk != 'None'")
    .message("needs an SDK, through which the game counts its players")
    .field_path(".match.emptySeconds"))]
#[x_kube(validation = Rule::new(
    "!has(self.match) || !has(self.match.emptySeconds) || has(self.match.players) \
     || (has(self.sdk) && self.sdk != 'Agones')")
    .message("emptySeconds needs the list or counter in which the game counts its players")
    .field_path(".match.players"))]
// A fleet's server has its counters and lists only in its status.
#[x_kube(validation = Rule::new(
    "!has(self.template) || !has(self.match) || !has(self.match.players) || !has(self.match.players.list) \
     || (has(self.lists) && self.match.players.list in self.lists)")
    .message("must name one of the lists")
    .field_path(".match.players.list"))]
#[x_kube(validation = Rule::new(
    "!has(self.template) || !has(self.match) || !has(self.match.players) || !has(self.match.players.counter) \
     || (has(self.counters) && self.match.players.counter in self.counters)")
    .message("must name one of the counters")
    .field_path(".match.players.counter"))]
#[serde(rename_all = "camelCase")]
pub struct ServerSpec {
    /// The SDK that the game speaks. Agones, the default, and PlayFab add a sidecar. With None
    /// there is no sidecar, and the server is Ready when its pod is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sdk: Option<Sdk>,
    /// The ports on which the game finds its sidecar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sdk_server: Option<SdkServer>,
    /// What a PlayFab game reads from its configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub play_fab: Option<PlayFab>,
    /// The ports that players connect to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    #[x_kube(validation = Rule::new(
        "self.all(a, !has(a.block) || self.all(b, !has(b.block) || a.block != b.block \
         || (has(a.range) ? a.range : 'default') == (has(b.range) ? b.range : 'default')))")
        .message("the ports of one block must have the same range"))]
    #[x_kube(validation = Rule::new(
        "self.all(a, !has(a.hostPort) || self.all(b, a.name == b.name || !has(b.hostPort) || a.hostPort != b.hostPort \
         || (has(a.protocol) ? a.protocol : 'UDP') + (has(b.protocol) ? b.protocol : 'UDP') in ['TCPUDP', 'UDPTCP']))")
        .message("two ports have the same hostPort and protocol"))]
    #[x_kube(validation = Rule::new(
        "self.all(a, !has(a.protocol) || a.protocol != 'TCPUDP' \
         || self.all(b, b.name != a.name + '-tcp' && b.name != a.name + '-udp'))")
        .message("a TCPUDP port takes the names NAME-tcp and NAME-udp, so no other port may have them"))]
    pub ports: Vec<PortSpec>,
    /// Gives the server a URL, through a Service and a route of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<Box<Ingress>>,
    /// How often the game must ping its sidecar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// How long the game may take to turn Ready, from when its pod has a node. After that the
    /// server is Unhealthy. The default is the agent's `--start-timeout`, 15 minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86_400))]
    pub start_timeout_seconds: Option<i32>,
    /// Limits on each match. Each is off unless it is set.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub match_limits: Option<Box<MatchLimits>>,
    /// The counters that a new server has, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub counters: BTreeMap<String, Counter>,
    /// The lists that a new server has, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    #[x_kube(validation = Rule::new("self.all(k, size(self[k].values) <= self[k].capacity)")
        .message("a list must not have more values than its capacity"))]
    pub lists: BTreeMap<String, List>,
    /// Packed, the default, puts pods and matches on the fullest nodes, so that others can be
    /// removed. Distributed spreads them. NewestNode gives out servers of the youngest node first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling: Option<Scheduling>,
    /// Who may evict the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction: Option<Eviction>,
    /// The name of the container that runs the game. The default is the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub container: Option<String>,
    /// The game's pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Box<PodTemplate>>,
}

impl ServerSpec {
    /// The sidecar's ports for gRPC, HTTP and its probes, where the spec chooses them.
    pub fn chosen_sidecar_ports(&self) -> [Option<u16>; HOST_NETWORK_PORTS] {
        let own = self.sdk_server.unwrap_or_default();
        [own.grpc_port, own.http_port, None]
    }

    pub fn sdk(&self) -> Sdk {
        self.sdk.unwrap_or(Sdk::Agones)
    }

    pub fn health(&self) -> Health {
        self.health.unwrap_or_default()
    }

    pub fn scheduling(&self) -> Scheduling {
        self.scheduling.unwrap_or_default()
    }

    pub fn safe_to_evict(&self) -> SafeToEvict {
        self.eviction.and_then(|it| it.safe).unwrap_or_default()
    }

    /// One field of the pod's spec.
    pub fn pod_field(&self, name: &str) -> Option<&serde_json::Value> {
        self.template.as_ref()?.spec.get(name)
    }

    /// The ports of the node that every such server needs, whichever others it is given.
    pub fn fixed_host_ports(&self) -> Vec<u16> {
        let of_game = self.ports.iter().filter_map(|it| it.host_port);
        Vec::from_iter(of_game.chain(self.fixed_sidecar_host_ports()))
    }

    /// On a host network, the sidecar's ports are the node's too.
    pub fn fixed_sidecar_host_ports(&self) -> Vec<u16> {
        let chosen = self.chosen_sidecar_ports().into_iter().flatten();
        Vec::from_iter(chosen.filter(|_| self.host_network()))
    }

    pub fn host_network(&self) -> bool {
        self.pod_field("hostNetwork").is_some_and(|it| it == true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Sdk {
    Agones,
    PlayFab,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlayFab {
    /// The title's id.
    #[serde(rename = "titleID", default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 128))]
    pub title_id: String,
    /// Settings that the game reads from the GSDK.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 256))]
    pub build_metadata: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Scheduling {
    #[default]
    Packed,
    Distributed,
    NewestNode,
}

impl Scheduling {
    pub const ALL: [Self; 3] = [Self::Packed, Self::Distributed, Self::NewestNode];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Packed => "Packed",
            Self::Distributed => "Distributed",
            Self::NewestNode => "NewestNode",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Eviction {
    /// Never, the default. OnUpgrade lets a drain evict the pod, but not the node autoscaler.
    /// Always lets both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub safe: Option<SafeToEvict>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SafeToEvict {
    #[default]
    Never,
    OnUpgrade,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// True if the game sends no pings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled: Option<bool>,
    /// The longest time between two pings. The default is 5.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86_400))]
    pub period_seconds: Option<i32>,
    /// How many periods in a row without a ping make the server Unhealthy. The default is 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000))]
    pub failure_threshold: Option<i32>,
    /// How long the game may run before its first ping is due. The default is 5.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 86_400))]
    pub initial_delay_seconds: Option<i32>,
}

// The defaults are Agones's, since games were tuned against them.
impl Health {
    pub fn disabled(&self) -> bool {
        self.disabled.unwrap_or(false)
    }

    pub fn period_seconds(&self) -> i32 {
        self.period_seconds.unwrap_or(5)
    }

    pub fn failure_threshold(&self) -> i32 {
        self.failure_threshold.unwrap_or(3)
    }

    pub fn initial_delay_seconds(&self) -> i32 {
        self.initial_delay_seconds.unwrap_or(5)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTemplate {
    /// Labels and annotations for the pod.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
    /// A pod's spec: see `kubectl explain pod.spec`.
    #[schemars(schema_with = "pod_spec")]
    pub spec: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Metadata {
    /// Labels to set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schema::labels")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Metadata {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

/// A full copy of the pod's schema would drop every field that a newer cluster adds. The API server
/// checks the rest strictly when the pod is created, and the fleet's status shows its verdict.
fn pod_spec(_: &mut SchemaGenerator) -> Schema {
    let container = serde_json::json!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["name", "image"],
        "properties": {
            "name": {
                "description": "The container's name.",
                "type": "string",
                "maxLength": 63,
                "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
            },
            "image": {"description": "Its image.", "type": "string", "minLength": 1},
        },
    });
    json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["containers"],
        "properties": {
            "containers": {
                "description": "The pod's containers.",
                "type": "array",
                "minItems": 1,
                "maxItems": 32,
                "items": container,
            },
            "initContainers": {
                "description": "The containers that start before those.",
                "type": "array",
                "maxItems": 32,
                "items": container,
            },
            "hostNetwork": {
                "description": "Whether the pod uses its node's network.",
                "type": "boolean",
            },
        },
    })
}

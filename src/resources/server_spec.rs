//! What a game server is made from: a fleet's template, or a standalone server's own spec.
//!
//! Optional fields stay optional here, with their defaults in methods, so that the agent's writes
//! leave a user's spec exactly as it was applied.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::schema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerSpec {
    /// The SDK that the game speaks. Agones, the default, adds a sidecar. With None there is no
    /// sidecar, and the server is Ready when its pod is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sdk: Option<Sdk>,
    /// The ports that players connect to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub ports: Vec<PortSpec>,
    /// How often the game must ping its sidecar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// The name of the container that runs the game. The default is the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub container: Option<String>,
    /// The game's pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Box<PodTemplate>>,
}

impl ServerSpec {
    pub fn sdk(&self) -> Sdk {
        self.sdk.unwrap_or(Sdk::Agones)
    }

    pub fn health(&self) -> Health {
        self.health.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Sdk {
    Agones,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortSpec {
    /// The port's name in replies.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The port that the game listens on. A free port of the node leads to it.
    #[schemars(schema_with = "schema::port")]
    pub container_port: u16,
    /// UDP, the default, or TCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
}

impl PortSpec {
    pub fn protocol(&self) -> Protocol {
        self.protocol.unwrap_or(Protocol::Udp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Udp,
    Tcp,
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
    json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["containers"],
        "properties": {"containers": {
            "description": "The pod's containers.",
            "type": "array",
            "minItems": 1,
            "maxItems": 32,
            "items": {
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
            },
        }},
    })
}

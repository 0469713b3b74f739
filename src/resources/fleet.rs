//! `Fleet`: a buffer of warm servers made from one template.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;
use super::server_spec::{Metadata, ServerSpec};

/// On each server of a fleet that has a `buildID`: that id, in lower case.
pub const BUILD_LABEL: &str = "roadstead.dev/build-id";

/// How many servers to keep warm, and what they run.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "roadstead.dev",
    version = "v1",
    kind = "Fleet",
    doc = "A buffer of warm game servers. Deleting it lets running matches finish.",
    namespaced,
    status = "FleetStatus",
    category = "roadstead",
    shortname = "rflt",
    derive = "PartialEq",
    validation = Rule::new("self.metadata.name.matches('^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$')")
        .message("metadata.name must start with a letter and have at most 52 letters, digits and dashes"),
    printcolumn(name = "Buffer", type_ = "integer", json_path = ".spec.buffer"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.ready"),
    printcolumn(name = "Starting", type_ = "integer", json_path = ".status.starting"),
    printcolumn(name = "Allocated", type_ = "integer", json_path = ".status.allocated"),
    printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxReplicas"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("self.buffer <= self.maxReplicas")
    .message("must not be more than maxReplicas")
    .field_path(".buffer"))]
#[serde(rename_all = "camelCase")]
pub struct FleetSpec {
    /// How many idle servers to keep warm.
    #[schemars(schema_with = "schema::count")]
    pub buffer: u32,
    /// The most servers that the fleet may have, allocated ones included.
    #[schemars(schema_with = "schema::count")]
    pub max_replicas: u32,
    /// A UUID that names the build, as PlayFab's does. Each server has it as the label
    /// roadstead.dev/build-id. A change replaces the idle servers.
    #[serde(rename = "buildID", skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"))]
    pub build_id: Option<String>,
    /// What each server is made from. A change replaces the idle servers; matches finish.
    pub template: ServerTemplate,
}

impl FleetSpec {
    /// The template as a revision stores it, with the build's label.
    pub fn server_template(&self) -> ServerTemplate {
        let mut template = self.template.clone();
        let build = (self.build_id.iter()).map(|id| (BUILD_LABEL.to_owned(), id.to_lowercase()));
        template.metadata.labels.extend(build);
        template
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct ServerTemplate {
    /// Labels and annotations for each GameServer. Selectors match these labels.
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
    /// A GameServer's spec.
    #[x_kube(validation = Rule::new("has(self.template)")
        .message("the pod's template is required")
        .field_path(".template"))]
    #[x_kube(validation = Rule::new(
        "!has(self.container) || !has(self.template) || self.template.spec.containers.exists(c, c.name == self.container)")
        .message("must name one of the template's containers")
        .field_path(".container"))]
    pub spec: ServerSpec,
}

/// The fleet's servers, counted by state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FleetStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The revision that new servers are made from.
    pub revision: String,
    /// Servers that have not ended.
    #[schemars(with = "i32")]
    pub replicas: u32,
    /// Servers that are not Ready yet.
    #[schemars(with = "i32")]
    pub starting: u32,
    /// Servers that a request can have now.
    #[schemars(with = "i32")]
    pub ready: u32,
    /// Servers that are allocated, held or reserved.
    #[schemars(with = "i32")]
    pub allocated: u32,
    /// Ready is True while the buffer is full. Otherwise it says why it is not.
    pub conditions: Vec<Condition>,
}

//! A cluster that the hub may allocate from.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

/// Its value is the member's name, on an estimator's objects and pods.
pub const ESTIMATOR_LABEL: &str = "roadstead.dev/estimator";
pub const DEFAULT_KUBECONFIG_KEY: &str = "kubeconfig";

/// How the hub reaches a member cluster, and what it may place there.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "roadstead.dev",
    version = "v1",
    kind = "MemberCluster",
    shortname = "member",
    category = "roadstead",
    status = "MemberClusterStatus",
    derive = "PartialEq",
    doc = "A cluster that the hub may allocate game servers from. `roadstead join` makes one.",
    validation = Rule::new("self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,41}[a-z0-9])?$')")
        .message("metadata.name must be at most 43 lower-case letters, digits and inner hyphens"),
    validation = Rule::new("self.metadata.name != 'local'")
        .message("metadata.name must not be local, which agents use for themselves"),
    printcolumn(name = "Region", type_ = "string", json_path = ".spec.region"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Cordoned", type_ = "boolean", json_path = ".spec.cordoned"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterSpec {
    /// The Secret that holds a kubeconfig for the member.
    pub kubeconfig_secret_ref: KubeconfigSecretRef,
    /// Where the member is, such as eu-west. Replies carry it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(
        length(max = 63),
        pattern(r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$")
    )]
    pub region: String,
    /// Maps namespaces of the hub to namespaces of the member, one to one. The member then serves
    /// only those listed. If omitted, it serves every namespace under its own name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, NamespaceName>>", extend("maxProperties" = 256))]
    #[x_kube(
        validation = Rule::new("self.all(a, self.exists_one(b, self[a] == self[b]))")
            .message("two hub namespaces must not map to one member namespace"),
        validation = Rule::new("self.all(a, !format.dns1123Label().validate(a).hasValue())")
            .message("each key must be the name of a namespace")
    )]
    pub namespaces: Option<BTreeMap<String, String>>,
    /// Where the member's agent listens, each as HOST:PORT. If omitted, the hub uses the load
    /// balancer of the member's Service roadstead-agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 259)))]
    #[x_kube(validation = Rule::new(ENDPOINT_RULE).message("each endpoint must be HOST:PORT"))]
    pub endpoints: Vec<String>,
    /// If true, the member gets no new matches. Running ones finish.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(extend("default" = false))]
    pub cordoned: bool,
}

const ENDPOINT_RULE: &str = "self.all(e, \
    e.matches('^([A-Za-z0-9][-A-Za-z0-9.]*|[[][0-9A-Fa-f:.]+[]]):[1-9][0-9]{0,4}$') \
    && int(e.substring(e.lastIndexOf(':') + 1)) <= 65535)";

/// The schema of a map's values, which no attribute reaches.
struct NamespaceName;

impl schemars::JsonSchema for NamespaceName {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "NamespaceName".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "type": "string",
            "maxLength": 63,
            "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
        })
    }
}

#[derive(schemars::JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct KubeconfigSecretRef {
    /// The Secret's namespace. It must be the hub's own, which is the default: the hub may read
    /// Secrets nowhere else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<NamespaceName>")]
    pub namespace: Option<String>,
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The key that holds the kubeconfig.
    #[serde(default = "default_key")]
    #[schemars(length(max = 253), pattern(r"^[-._A-Za-z0-9]+$"))]
    pub key: String,
}

fn default_key() -> String {
    DEFAULT_KUBECONFIG_KEY.to_owned()
}

/// What the hub last found.
#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterStatus {
    /// Where the hub dials the agent, each as HOST:PORT. The last known ones stay while the
    /// member's API server cannot be read.
    #[serde(default)]
    pub endpoints: Vec<String>,
    /// Ready says whether the member's API server and agent answer, and if not, why.
    /// EstimatorReady says whether the member's estimator runs.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

impl MemberClusterSpec {
    /// The member's name for a namespace of the hub, if it serves that namespace.
    pub fn member_namespace<'a>(&'a self, hub_namespace: &'a str) -> Option<&'a str> {
        match &self.namespaces {
            Some(map) => map.get(hub_namespace).map(String::as_str),
            None => Some(hub_namespace),
        }
    }
}

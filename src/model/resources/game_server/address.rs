//! Where players reach a server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resources::schema;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    /// The name from the spec.
    pub name: String,
    /// The number to connect to.
    #[schemars(schema_with = "schema::port")]
    pub port: u16,
    /// The number that the game listens on, where it is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::port")]
    pub container_port: Option<u16>,
    /// True if the port is open at the pod's own address only, and takes none of the node's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pod_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// As on a node: ExternalDNS, ExternalIP, InternalDNS, InternalIP or Hostname. Or PodIP.
    #[serde(rename = "type")]
    pub type_: String,
    /// An IP address or a host name.
    pub address: String,
}

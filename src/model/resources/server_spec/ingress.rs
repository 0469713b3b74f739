//! How a proxy leads browsers to a server.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::resources::schema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!has(self.className) || !has(self.gateway)")
    .message("is for an Ingress, and must be left out with a gateway")
    .field_path(".className"))]
#[x_kube(validation = Rule::new(
    "!has(self.gateway) || !has(self.tls) || !(has(self.tls.secretName) || has(self.tls.issuer) || has(self.tls.clusterIssuer))")
    .message("must be empty with a gateway, whose listener has the certificate")
    .field_path(".tls"))]
#[x_kube(validation = Rule::new(
    "self.mode == 'Path' || !has(self.tls) || !has(self.tls.secretName) || !(has(self.tls.issuer) || has(self.tls.clusterIssuer))")
    .message("in Domain mode, give a wildcard Secret or an issuer: one server's certificate fits no other")
    .field_path(".tls"))]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    /// Domain: a server is at SERVER.HOST. Path: it is at HOST/SERVER, and the game sees that path.
    pub mode: IngressMode,
    /// The host names that lead to the proxy. The server's URL has the first.
    #[schemars(schema_with = "hosts")]
    pub hosts: Vec<String>,
    /// The name of the port that the proxy connects to. The default is the first with TCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub port: Option<String>,
    /// The Ingress's class. The default is the cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub class_name: Option<String>,
    /// Makes the route an HTTPRoute with this parent, instead of an Ingress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Gateway>,
    /// Serves the route with TLS. If empty, the certificate is the proxy's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// The parts of the server's URL that the route does not settle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<UrlParts>,
    /// Labels and annotations for the Ingress or HTTPRoute.
    #[serde(default, skip_serializing_if = "MetadataTemplate::is_empty")]
    pub route: MetadataTemplate,
    /// Labels and annotations for the Service.
    #[serde(default, skip_serializing_if = "MetadataTemplate::is_empty")]
    pub service: MetadataTemplate,
    /// False for a proxy that reports no status on its routes. The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_status: Option<bool>,
    /// How long the proxy may take to serve a route that it has accepted. The default is 5.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 600))]
    pub settle_seconds: Option<i32>,
}

impl Ingress {
    pub const MAX_SETTLE_SECONDS: u32 = 600;

    pub fn wait_for_status(&self) -> bool {
        self.wait_for_status.unwrap_or(true)
    }

    /// Traefik, for one, loads its routes at most every 2 s.
    pub fn settle(&self) -> Duration {
        let seconds = self.settle_seconds.unwrap_or(5).unsigned_abs();
        Duration::from_secs(seconds.min(Self::MAX_SETTLE_SECONDS).into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IngressMode {
    #[default]
    Domain,
    Path,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    /// The Gateway's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Its namespace. The default is the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// One of its listeners. The default is all that fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub section_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!has(self.issuer) || !has(self.clusterIssuer)")
    .message("must be left out with a clusterIssuer")
    .field_path(".issuer"))]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret in the server's namespace, with one certificate for all servers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: Option<String>,
    /// The cert-manager Issuer that gives each server a certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub issuer: Option<String>,
    /// The cert-manager ClusterIssuer that gives each server a certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub cluster_issuer: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UrlParts {
    /// wss, ws, https or http. The default is wss with `tls`, and ws without.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "scheme")]
    pub scheme: Option<String>,
    /// The port at which players reach the proxy, if it is not the scheme's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::port")]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MetadataTemplate {
    /// Labels to set. In a value, .Name and .Port in double braces stand for the server's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "templates")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to set. In a value, .Name and .Port in double braces stand for the server's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "templates")]
    pub annotations: BTreeMap<String, String>,
}

impl MetadataTemplate {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }

    /// Fills in a value, or says what is wrong with it.
    pub fn fill(template: &str, name: &str, port: u16) -> Result<String, &'static str> {
        const PROBLEM: &str = "may have only {{ .Name }} and {{ .Port }} in double braces";
        let (mut filled, mut rest) = (String::new(), template);
        while let Some((before, opened)) = rest.split_once("{{") {
            let (word, after) = opened.split_once("}}").ok_or(PROBLEM)?;
            filled.push_str(before);
            match word.trim_matches(' ') {
                ".Name" => filled.push_str(name),
                ".Port" => filled.push_str(&port.to_string()),
                _ => return Err(PROBLEM),
            }
            rest = after;
        }
        Ok(filled + rest)
    }
}

fn hosts(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": 16,
        "x-kubernetes-list-type": "set",
        "items": {
            "type": "string",
            // With a server's name, this still fits a host name and a Secret's name.
            "maxLength": 180,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?[.])*[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",
                "message": "must be a host name in lower case, with no scheme, port, path or wildcard",
            }],
        },
    })
}

fn scheme(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "enum": ["wss", "ws", "https", "http"]})
}

fn templates(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": {
            "type": "string",
            "maxLength": 4096,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^([^{]|[{][^{]|[{]{2} *[.](Name|Port) *[}]{2})*[{]?$')",
                "message": "may have only .Name and .Port in double braces",
            }],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_know_the_name_and_the_port() {
        for (template, expected) in [
            ("", Some("")),
            ("{{ .Name }}:{{.Port}}/{{ .Name}}", Some("a-1:7000/a-1")),
            (
                r#"{"a": {"b": "{{ .Name }}"}}"#,
                Some(r#"{"a": {"b": "a-1"}}"#),
            ),
            ("{{ .name }}", None),
            ("{{ .Name | upper }}", None),
            ("{{ .Name", None),
            ("{{{ .Name }}}", None),
        ] {
            let filled = MetadataTemplate::fill(template, "a-1", 7000).ok();
            assert_eq!(filled.as_deref(), expected, "{template}");
        }
    }
}

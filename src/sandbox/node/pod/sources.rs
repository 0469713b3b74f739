//! Where variables and files get their values: Secrets, ConfigMaps, tokens and the pod itself.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::Ipv4Addr;

use anyhow::{Context, bail};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{
    ConfigMap, Pod, Secret, ServiceAccount, ServiceAccountTokenProjection,
};
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use roadstead_platform::cluster::with_deadline;
use serde::de::DeserializeOwned;

use crate::node::context::NodeContext;
use crate::node::durations::API_TIMEOUT;

pub type Data = BTreeMap<String, Vec<u8>>;

pub struct Sources<'a> {
    node: &'a NodeContext,
    pub pod: &'a Pod,
    address: Ipv4Addr,
}

impl<'a> Sources<'a> {
    pub fn new(node: &'a NodeContext, pod: &'a Pod, address: Ipv4Addr) -> Self {
        Self { node, pod, address }
    }

    pub async fn secret(&self, name: &str, optional: Option<bool>) -> anyhow::Result<Data> {
        let secret: Secret = self.get(name, optional).await?;
        let data = secret.data.into_iter().flatten();
        Ok(data.map(|(key, value)| (key, value.0)).collect())
    }

    pub async fn config_map(&self, name: &str, optional: Option<bool>) -> anyhow::Result<Data> {
        let map: ConfigMap = self.get(name, optional).await?;
        let text = map.data.into_iter().flatten();
        let binary = map.binary_data.into_iter().flatten();
        let text = text.map(|(key, value)| (key, value.into_bytes()));
        Ok(text
            .chain(binary.map(|(key, value)| (key, value.0)))
            .collect())
    }

    /// Returns a token of the pod's service account that is valid only while this pod exists.
    pub async fn token(&self, wanted: &ServiceAccountTokenProjection) -> anyhow::Result<String> {
        let account = self.field("spec.serviceAccountName")?;
        let request = TokenRequest {
            spec: TokenRequestSpec {
                audiences: wanted.audience.iter().cloned().collect(),
                expiration_seconds: wanted.expiration_seconds,
                bound_object_ref: Some(BoundObjectReference {
                    api_version: Some("v1".to_owned()),
                    kind: Some("Pod".to_owned()),
                    name: self.pod.metadata.name.clone(),
                    uid: self.pod.uid(),
                }),
            },
            ..Default::default()
        };
        let (api, options) = (self.api::<ServiceAccount>(), PostParams::default());
        let issuing = api.create_subresource("token", &account, &options, &request);
        let issued: TokenRequest = with_deadline(API_TIMEOUT, issuing).await?;
        Ok(issued.status.context("no token was issued")?.token)
    }

    /// Reads a field of the downward API. Labels and annotations are those that the pod started
    /// with.
    pub fn field(&self, path: &str) -> anyhow::Result<String> {
        let pod = self.pod;
        let spec = pod.spec.as_ref();
        let maps = [
            ("metadata.labels", pod.labels()),
            ("metadata.annotations", pod.annotations()),
        ];
        for (prefix, map) in maps {
            if let Some(subscript) = path.strip_prefix(prefix) {
                return Ok(map_field(map, subscript));
            }
        }
        let value = match path {
            "metadata.name" => pod.metadata.name.clone(),
            "metadata.namespace" => pod.namespace(),
            "metadata.uid" => pod.uid(),
            "spec.nodeName" => spec.and_then(|spec| spec.node_name.clone()),
            "spec.serviceAccountName" => spec.and_then(|spec| spec.service_account_name.clone()),
            "status.podIP" | "status.podIPs" => Some(self.address.to_string()),
            "status.hostIP" | "status.hostIPs" => Some(self.node.address.to_string()),
            _ => bail!("a sandbox does not know the fieldPath {path}"),
        };
        Ok(value.unwrap_or_default())
    }

    fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(
            self.node.client.clone(),
            &self.pod.namespace().unwrap_or_default(),
        )
    }

    /// An optional object that is missing reads as an empty one.
    async fn get<K>(&self, name: &str, optional: Option<bool>) -> anyhow::Result<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + Debug + Default + DeserializeOwned,
    {
        let found = with_deadline(API_TIMEOUT, self.api().get_opt(name)).await?;
        found
            .or_else(|| (optional == Some(true)).then(K::default))
            .with_context(|| format!("{} {name:?} not found", K::kind(&())))
    }
}

/// Returns one entry for `['key']`, or else all of them, a line each.
fn map_field(map: &BTreeMap<String, String>, subscript: &str) -> String {
    match subscript
        .strip_prefix("['")
        .and_then(|key| key.strip_suffix("']"))
    {
        Some(key) => map.get(key).cloned().unwrap_or_default(),
        None => {
            let lines = map.iter().map(|(key, value)| format!("{key}={value:?}"));
            lines.collect::<Vec<_>>().join("\n")
        }
    }
}

/// Returns the value of a key, which may be missing only if it is optional.
pub fn pick(data: &Data, key: &str, optional: Option<bool>) -> anyhow::Result<Option<Vec<u8>>> {
    match data.get(key) {
        None if optional != Some(true) => bail!("the key {key:?} is missing"),
        value => Ok(value.cloned()),
    }
}

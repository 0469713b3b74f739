//! What a chart installs so that `kubectl create` of a GameServerAllocation works, in both groups.

use anyhow::ensure;
use kube::Client;
use serde_json::{Value, json};

use super::layout::{Cluster, HUB};
use super::objects::apply;
use super::probe;
use crate::api::aggregated::Group;
use crate::cluster;
use crate::resources::SYSTEM_NAMESPACE;

const RBAC: &str = include_str!("../../rbac/kubernetes-api.yaml");
const SERVICE: &str = "roadstead-kubernetes-api";

pub async fn grant(client: &Client, cluster: &Cluster) -> anyhow::Result<()> {
    let ours = "v1.allocation.roadstead.dev";
    let mut rbac = RBAC.replace(ours, &format!("{ours}, v1.allocation.agones.dev"));
    if cluster.name != HUB {
        rbac = rbac.replace("roadstead-hub", "roadstead-agent");
    }
    cluster::apply_all(client, &rbac).await
}

/// Once the roles run, since the API server backs off from an extension that does not answer.
pub async fn register(client: &Client, cluster: &Cluster) -> anyhow::Result<()> {
    // Endpoints may not hold a loopback address, but an external name may.
    let mut objects = vec![json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": SERVICE, "namespace": SYSTEM_NAMESPACE},
        "spec": {"type": "ExternalName", "externalName": cluster.balancer.ip()},
    })];
    objects.extend(Group::ALL.map(|group| {
        json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": format!("v1.{}", group.name())},
            "spec": {
                "group": group.name(),
                "version": "v1",
                "groupPriorityMinimum": if group == Group::Roadstead { 1001 } else { 1000 },
                "versionPriority": 15,
                "service": {
                    "name": SERVICE,
                    "namespace": SYSTEM_NAMESPACE,
                    "port": cluster.balancer.port(),
                },
            },
        })
    }));
    for object in objects {
        apply(client, &object).await?;
    }
    Ok(())
}

/// Waits until kubectl would find the kind. The API server reads that from the roles by itself.
pub async fn discovered(client: &Client) -> anyhow::Result<()> {
    const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    probe::until(|| async {
        let request = http::Request::get("/apis").header("accept", AGGREGATED);
        let all: Value = client.request(request.body(Vec::new())?).await?;
        for group in Group::ALL.map(Group::name) {
            let mut items = all["items"].as_array().into_iter().flatten();
            let found = items.find(|item| item["metadata"]["name"] == group);
            let is_current = found.is_some_and(|it| it["versions"][0]["freshness"] != "Stale");
            ensure!(is_current, "{group} is not discovered");
            (client.list_api_group_resources(&format!("{group}/v1"))).await?;
        }
        Ok(())
    })
    .await
}

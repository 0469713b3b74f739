//! A link that opens the hub's page, signed in as an account that can only look.

use anyhow::Context;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use roadstead_api::AUDIENCE;
use roadstead_platform::cluster;
use roadstead_platform::globals::SYSTEM_NAMESPACE;

use crate::handle::Sandbox;
use crate::layout::HUB;

const ACCOUNT: &str = "
apiVersion: v1
kind: ServiceAccount
metadata: {name: viewer, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sandbox-viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: roadstead-viewer}
subjects: [{kind: ServiceAccount, name: viewer, namespace: default}]
";
const TOKEN_SECONDS: i64 = 7 * 24 * 60 * 60;

/// The link leads to the balancer over the hub's replicas. The token follows the `#`, so the browser
/// never sends it as part of a URL.
pub async fn create(sandbox: &Sandbox) -> anyhow::Result<String> {
    let client = sandbox.client(HUB).await?;
    cluster::apply_all(&client, ACCOUNT).await?;
    let accounts = Api::namespaced(client.clone(), "default");
    let token = cluster::account_token(&accounts, "viewer", &[AUDIENCE], TOKEN_SECONDS).await?;
    let services = Api::<Service>::namespaced(client, SYSTEM_NAMESPACE);
    let hub = cluster::balancer_addresses(&services.get("roadstead-hub").await?, "api");
    let hub = hub.first().context("the hub's Service has no address")?;
    Ok(format!("https://{hub}/ui/#token={token}"))
}

//! A link that opens the hub's page, signed in as an account that can only look.

use anyhow::Context;
use kube::Api;
use roadstead_api::AUDIENCE;
use roadstead_platform::cluster;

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

/// The link leads to the replica that made the tour's decisions. The token follows the `#`, so the
/// browser never sends it as part of a URL.
pub async fn create(sandbox: &Sandbox) -> anyhow::Result<String> {
    let client = sandbox.client(HUB).await?;
    cluster::apply_all(&client, ACCOUNT).await?;
    let accounts = Api::namespaced(client, "default");
    let token = cluster::account_token(&accounts, "viewer", &[AUDIENCE], TOKEN_SECONDS).await?;
    let hub = sandbox.manifest().hubs.first().context("there is no hub")?;
    Ok(format!("{hub}/ui/#token={token}"))
}

//! A link that opens the hub's page, signed in as an account that can only look.

use anyhow::Context;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Api, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use crate::api::AUDIENCE;
use crate::cluster;
use crate::sandbox::Sandbox;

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
const TOKEN_SECONDS: u32 = 7 * 24 * 60 * 60;

/// It leads to the replica that made the tour's decisions. The token follows the `#`, so no
/// request carries it in its address.
pub async fn create(sandbox: &Sandbox) -> anyhow::Result<String> {
    let kubeconfig = Kubeconfig::read_from(sandbox.kubeconfig("hub"))?;
    let mut config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // The user's proxy cannot reach this machine's loopback.
    config.proxy_url = None;
    let client = kube::Client::try_from(config)?;
    cluster::apply_all(&client, ACCOUNT).await?;

    let request = json!({"spec": {"audiences": [AUDIENCE], "expirationSeconds": TOKEN_SECONDS}});
    let granted: TokenRequest = Api::<ServiceAccount>::namespaced(client, "default")
        .create_subresource("token", "viewer", &PostParams::default(), &request)
        .await?;
    let granted = serde_json::to_value(granted)?;
    let token = granted["status"]["token"]
        .as_str()
        .context("got no token")?;
    let hub = sandbox.manifest().hubs.first().context("there is no hub")?;
    Ok(format!("{hub}/ui/#token={token}"))
}

//! Uses a kubeconfig to find the hub's address, the CA that signed its certificate, and a token.

use anyhow::{Context, anyhow, ensure};
use http::header::AUTHORIZATION;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use kube::Api;
use kube::client::ConfigExt;
use roadstead_api::AUDIENCE;
use roadstead_model::resources::member_cluster::{AGENT_CA, HUB_CA};
use roadstead_platform::cluster::{account_token, balancer_addresses};
use roadstead_platform::globals::SYSTEM_NAMESPACE;
use roadstead_platform::transport::pki::Identity;
use tower::{BoxError, Layer, ServiceExt};

const HUB_SERVICE: &str = "roadstead-hub";
/// `rbac/allocator.yaml` creates this account and grants its rights.
const CLI_ACCOUNT: &str = "roadstead-cli";
/// Kubernetes does not issue tokens with a shorter lifetime.
const TOKEN_SECONDS: i64 = 600;

/// Reads from the kubeconfig's cluster. A missing kubeconfig is an error only once it is needed.
pub struct Discovery(anyhow::Result<kube::Config>);

impl Discovery {
    pub fn new(config: anyhow::Result<kube::Config>) -> Self {
        Self(config)
    }

    pub fn namespace(&self) -> &str {
        self.0
            .as_ref()
            .map_or("default", |config| &config.default_namespace)
    }

    pub async fn hub_addresses(&self) -> anyhow::Result<Vec<String>> {
        let name = format!("Service {SYSTEM_NAMESPACE}/{HUB_SERVICE}");
        let service: Service = (self.system_api()?.get_opt(HUB_SERVICE).await)
            .with_context(|| format!("cannot read {name}, so pass --server"))?
            .with_context(|| {
                format!("this cluster has no {name}; use the hub's kubeconfig, or pass --server")
            })?;
        let addresses = balancer_addresses(&service, "api");
        ensure!(
            !addresses.is_empty(),
            "{name} has no load balancer for its port \"api\"; forward that port and pass --server"
        );
        Ok(addresses)
    }

    /// Returns the CA in PEM, and the server name to expect: the hub's, or in a member the agent's.
    pub async fn ca_and_server_name(&self) -> anyhow::Result<(String, String)> {
        let unreadable = || format!("cannot read the CA in {SYSTEM_NAMESPACE}, so pass --ca");
        let hub: Option<ConfigMap> = self
            .system_api()?
            .get_opt(HUB_CA)
            .await
            .with_context(unreadable)?;
        if let Some(ca) = hub.and_then(|map| map.data?.remove("ca.crt")) {
            return Ok((ca, Identity::Hub.server_name()));
        }
        let agent: Option<Secret> = self
            .system_api()?
            .get_opt(AGENT_CA)
            .await
            .with_context(unreadable)?;
        let ca = (agent
            .and_then(|secret| String::from_utf8(secret.data?.remove("tls.crt")?.0).ok()))
        .context("this cluster runs neither a hub nor an agent, so pass --ca")?;
        Ok((ca, Identity::Local.server_name()))
    }

    /// Returns the kubeconfig's own token. A client certificate only works at the API server, so
    /// its holder gets a token of a shared account, which can only allocate and read matches.
    pub async fn token(&self) -> anyhow::Result<String> {
        if let Some(token) = own_token(self.config()?).await? {
            return Ok(token);
        }
        let accounts = self.system_api()?;
        (account_token(&accounts, CLI_ACCOUNT, &[AUDIENCE], TOKEN_SECONDS).await).with_context(
            || {
                format!(
                    "the kubeconfig has no token and cannot get one for ServiceAccount \
                     {SYSTEM_NAMESPACE}/{CLI_ACCOUNT}, so pass --token-file, or --cert and --key"
                )
            },
        )
    }

    fn config(&self) -> anyhow::Result<&kube::Config> {
        self.0.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn system_api<K>(&self) -> anyhow::Result<Api<K>>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Ok(Api::namespaced(
            self.config()?.clone().try_into()?,
            SYSTEM_NAMESPACE,
        ))
    }
}

/// kube keeps token files, plugins and OIDC behind a layer, so this reads what the layer sends.
async fn own_token(config: &kube::Config) -> anyhow::Result<Option<String>> {
    let failed = "cannot get the kubeconfig's token";
    let Some(layer) = config.auth_layer().context(failed)? else {
        return Ok(None);
    };
    let echo = tower::service_fn(async |request: http::Request<String>| {
        let mut response = http::Response::new(());
        *response.headers_mut() = request.into_parts().0.headers;
        Ok::<_, BoxError>(response)
    });
    let sent = layer.layer(echo).oneshot(http::Request::default()).await;
    let sent = sent.map_err(anyhow::Error::from_boxed).context(failed)?;
    let header = sent
        .headers()
        .get(AUTHORIZATION)
        .and_then(|header| header.to_str().ok());
    Ok(header
        .and_then(|header| header.strip_prefix("Bearer "))
        .map(Into::into))
}

//! Publishes the flags that the estimator needs in order to count servers.

use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ApiResource, DynamicObject};
use roadstead_model::resources::agent_settings::{
    AgentSettings, SETTINGS_CONFIG_MAP, SETTINGS_KEY,
};
use roadstead_platform::cluster::{self, with_deadline};
use serde_json::json;
use tokio::time::sleep;

/// How soon a ConfigMap that was edited or deleted is put right.
const INTERVAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

/// Runs until dropped.
pub async fn publish(client: &kube::Client, namespace: &str, settings: AgentSettings) {
    let text = json!(settings).to_string();
    loop {
        let applied =
            with_deadline(RETRY, apply_if_changed(client, namespace, &text).map(Ok)).await;
        match applied.unwrap_or_else(|late| Err(late.into())) {
            Ok(()) => sleep(INTERVAL).await,
            Err(error) => {
                tracing::warn!(cause = format!("{error:#}"), "cannot publish the settings");
                sleep(RETRY).await;
            }
        }
    }
}

/// It reads first, so that an agent at rest writes nothing.
async fn apply_if_changed(
    client: &kube::Client,
    namespace: &str,
    text: &str,
) -> anyhow::Result<()> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let stored = api
        .get(SETTINGS_CONFIG_MAP)
        .await
        .ok()
        .and_then(|it| it.data);
    if stored.is_some_and(|data| data.get(SETTINGS_KEY).is_some_and(|it| it == text)) {
        return Ok(());
    }
    let object = DynamicObject::new(SETTINGS_CONFIG_MAP, &ApiResource::erase::<ConfigMap>(&()))
        .within(namespace)
        .data(json!({"data": {SETTINGS_KEY: text}}));
    cluster::apply(client, &object).await
}

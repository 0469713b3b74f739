//! Publishes the flags that the estimator needs in order to count servers.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ApiResource, DynamicObject};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::replica::Replica;
use crate::cluster;
use crate::resources::agent_settings::{AgentSettings, SETTINGS_CONFIG_MAP, SETTINGS_KEY};

/// How soon a ConfigMap that was edited or deleted is put right.
const INTERVAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

/// Runs until dropped.
pub async fn publish(replica: &Replica) {
    let settings = AgentSettings {
        port_ranges: replica.ports.ranges(),
        node_pool: replica.rules.nodes.node_pool.clone(),
        sidecar_resources: replica.sidecar.resources(),
    };
    let text = json!(settings).to_string();
    loop {
        let applied = timeout(RETRY, put_right(replica, &text)).await;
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
async fn put_right(replica: &Replica, text: &str) -> anyhow::Result<()> {
    let (client, namespace) = (&replica.client, &replica.namespace);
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

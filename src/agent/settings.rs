//! Publishes the flags that the estimator needs in order to count servers.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject};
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
    let object = DynamicObject::new(SETTINGS_CONFIG_MAP, &ApiResource::erase::<ConfigMap>(&()))
        .within(&replica.namespace)
        .data(json!({"data": {SETTINGS_KEY: json!(settings).to_string()}}));
    loop {
        let applied = timeout(RETRY, cluster::apply(&replica.client, &object)).await;
        match applied.unwrap_or_else(|late| Err(late.into())) {
            Ok(()) => sleep(INTERVAL).await,
            Err(error) => {
                tracing::warn!(cause = format!("{error:#}"), "cannot publish the settings");
                sleep(RETRY).await;
            }
        }
    }
}

//! Keeps the trust between this role and its cluster's API server current, in both directions.
//!
//! The chart owns each APIService, so that uninstalling removes it, and leaves out its `caBundle`,
//! so that the chart renders the same every time.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Group;
use crate::cluster::{self, Change, describe, status_code};
use crate::telemetry::BlockReady;
use crate::transport::ServerTls;
use crate::transport::pki::KUBERNETES_API_HOST;

const AUTHENTICATION: &str = "extension-apiserver-authentication";
const DEADLINE: Duration = Duration::from_secs(10);
/// After each write. It paces retries, and replicas that disagree for a moment.
const PAUSE: Duration = Duration::from_millis(500);

/// Runs until it is dropped, unless there is nothing to serve.
pub async fn keep(
    client: Client,
    groups: Vec<Group>,
    tls: ServerTls,
    mut bundles: BoxStream<'static, String>,
    starting: BlockReady,
) {
    if groups.is_empty() {
        return;
    }
    let bundle = watch::Sender::<String>::default();
    let mut keepers = Vec::new();
    for group in groups {
        keepers.push(keep_bundle(client.clone(), group, bundle.subscribe()));
    }
    let relay = async {
        while let Some(new) = bundles.next().await {
            bundle.send_replace(new);
        }
    };
    let front_proxy = follow_front_proxy(client, &tls, starting);
    tokio::join!(relay, join_all(keepers), front_proxy);
}

fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

/// Readiness waits for the first answer, good or bad: other callers do not need this.
async fn follow_front_proxy(client: Client, tls: &ServerTls, starting: BlockReady) {
    let maps = Api::<ConfigMap>::namespaced(client, "kube-system");
    let (mut changes, mut starting) = (cluster::watch(maps, named(AUTHENTICATION)), Some(starting));
    while let Some(change) = changes.next().await {
        let map = match change {
            Change::Listed(mut all) => all.pop(),
            Change::Applied(map) => Some(map),
            // The API server puts it back.
            Change::Deleted(_) | Change::Lost(_) => None,
        };
        if let Some(Err(error)) = map.map(|it| tls.set_front_proxy(&it.data.unwrap_or_default())) {
            let cause = format!("{error:#}");
            tracing::warn!(cause, "keeping the last good {AUTHENTICATION}");
        }
        drop(starting.take());
    }
}

async fn keep_bundle(client: Client, group: Group, mut bundle: watch::Receiver<String>) {
    let kind = GroupVersionKind::gvk("apiregistration.k8s.io", "v1", "APIService");
    let api = Api::<DynamicObject>::all_with(client, &ApiResource::from_gvk(&kind));
    let name = format!("v1.{}", group.name());
    let mut changes = cluster::watch(api.clone(), named(&name));
    let (mut stored, mut has_failed) = (None, false);
    loop {
        tokio::select! {
            biased;
            Some(change) = changes.next() => stored = match change {
                Change::Listed(mut all) => all.pop(),
                Change::Applied(object) => Some(object),
                Change::Deleted(_) | Change::Lost(_) => None,
            },
            Ok(()) = bundle.changed() => {}
            () = sleep(DEADLINE), if has_failed => {}
        }
        let wanted = bundle.borrow_and_update().clone();
        let Some(patch) = stored.as_ref().and_then(|it| mend(it, &wanted)) else {
            has_failed = false;
            continue;
        };
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let outcome = timeout(DEADLINE, api.patch(&name, &params, &patch)).await;
        has_failed = !matches!(outcome, Ok(Ok(_)));
        match outcome {
            // A conflict means that the watch is about to bring a newer version.
            Ok(Err(error)) if status_code(&error) == Some(409) => continue,
            Ok(Err(error)) => {
                tracing::warn!(name, cause = describe(&error), "cannot set a caBundle")
            }
            Ok(Ok(_)) | Err(_) => {}
        }
        sleep(PAUSE).await;
    }
}

/// The patch that an APIService needs. One that leads elsewhere, such as to Agones, needs none.
pub(super) fn mend(stored: &DynamicObject, bundle: &str) -> Option<Value> {
    let (spec, encoded) = (&stored.data["spec"], STANDARD.encode(bundle));
    let part = |key: &str| spec["service"][key].as_str().unwrap_or_default();
    let is_ours = format!("{}.{}.svc", part("name"), part("namespace")) == KUBERNETES_API_HOST;
    (is_ours && !bundle.is_empty() && spec["caBundle"] != encoded).then(|| {
        json!({
            "metadata": {"resourceVersion": stored.resource_version()},
            "spec": {"caBundle": encoded},
        })
    })
}

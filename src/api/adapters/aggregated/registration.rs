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
use roadstead_platform::cluster::{self, Cache, with_deadline};
use roadstead_platform::telemetry::BlockReady;
use roadstead_platform::transport::ServerTls;
use roadstead_platform::transport::pki::KUBERNETES_API_HOST;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::api_group::Group;

const AUTHENTICATION: &str = "extension-apiserver-authentication";
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// We pause after each write, which slows down retries and replicas that disagree for a moment.
const PAUSE: Duration = Duration::from_millis(500);

/// Runs until it is dropped, unless there is nothing to serve.
pub async fn run(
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
    let mut bundle_writers = Vec::new();
    for group in groups {
        bundle_writers.push(maintain_bundle(client.clone(), group, bundle.subscribe()));
    }
    let relay = async {
        while let Some(new) = bundles.next().await {
            bundle.send_replace(new);
        }
    };
    let front_proxy = follow_front_proxy(client, &tls, starting);
    tokio::join!(relay, join_all(bundle_writers), front_proxy);
}

fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

/// Readiness waits only for the watch's first result, even a failure, because callers that do not
/// come through the API server can be served without it.
async fn follow_front_proxy(client: Client, tls: &ServerTls, starting: BlockReady) {
    let maps = Api::<ConfigMap>::namespaced(client, "kube-system");
    let mut changes = cluster::watch(maps, named(AUTHENTICATION));
    let (mut cache, mut starting) = (Cache::default(), Some(starting));
    while let Some(change) = changes.next().await {
        for (key, _) in cache.apply(change.keyed(|map| map.data.unwrap_or_default())) {
            // A deletion changes nothing here, because the API server puts the ConfigMap back.
            if let Some(Err(error)) = cache.get(&key).map(|data| tls.set_front_proxy(data)) {
                let cause = format!("{error:#}");
                tracing::warn!(cause, "keeping the last good {AUTHENTICATION}");
            }
        }
        drop(starting.take());
    }
}

async fn maintain_bundle(client: Client, group: Group, mut bundle: watch::Receiver<String>) {
    let kind = GroupVersionKind::gvk("apiregistration.k8s.io", "v1", "APIService");
    let api = Api::<DynamicObject>::all_with(client, &ApiResource::from_gvk(&kind));
    let name = format!("v1.{}", group.name());
    let mut changes = cluster::watch(api.clone(), named(&name));
    let (mut cache, mut has_failed) = (Cache::default(), false);
    loop {
        tokio::select! {
            biased;
            Some(change) = changes.next() => drop(cache.apply(change.keyed(|it| it))),
            Ok(()) = bundle.changed() => {}
            () = sleep(WRITE_TIMEOUT), if has_failed => {}
        }
        let wanted = bundle.borrow_and_update().clone();
        let stored = cache.values().next().filter(|_| cache.is_fresh());
        let Some(patch) = stored.and_then(|it| bundle_patch(it, &wanted)) else {
            has_failed = false;
            continue;
        };
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let outcome = with_deadline(WRITE_TIMEOUT, api.patch(&name, &params, &patch)).await;
        has_failed = outcome.is_err();
        match outcome {
            // A conflict means that the watch is about to bring a newer version.
            Err(error) if error.code == Some(409) => continue,
            Err(error) => tracing::warn!(name, cause = error.message, "cannot set a caBundle"),
            Ok(_) => {}
        }
        sleep(PAUSE).await;
    }
}

/// Returns the patch that an APIService needs, if any. One that points elsewhere, such as to
/// Agones, is left alone.
pub(super) fn bundle_patch(stored: &DynamicObject, bundle: &str) -> Option<Value> {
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

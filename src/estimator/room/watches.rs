//! Keeps the surveyor's picture current, and notes when it is not.

use std::sync::Arc;

use futures::future::{self, BoxFuture};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;

use super::Surveyor;
use super::member::Member;
use crate::cluster::{Change, Watcher};
use crate::resources::SYSTEM_NAMESPACE;
use crate::resources::agent_settings::SETTINGS_CONFIG_MAP;

/// Pods are large, and the memory that a page of them took is seldom given back.
const PAGE: u32 = 200;

impl Surveyor {
    /// Runs until dropped, and may then be called again with another client. It has a task of its
    /// own, so that listing every pod delays no estimate of Ready servers.
    pub async fn follow(self: &Arc<Self>, client: Client, config: Config) {
        let kind = |group, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let all = |group, name| Api::all_with(client.clone(), &kind(group, name));
        let unfinished = config
            .clone()
            .page_size(PAGE)
            .fields("status.phase!=Succeeded,status.phase!=Failed");
        let settings = config
            .clone()
            .fields(&format!("metadata.name={SETTINGS_CONFIG_MAP}"));
        let config_maps =
            Api::namespaced_with(client.clone(), SYSTEM_NAMESPACE, &kind("", "ConfigMap"));
        let watches = [
            self.watch(all("", "Node"), &config, |it, change| {
                it.cache.observe_nodes(change)
            }),
            self.watch(all("", "Pod"), &unfinished, |it, change| {
                it.cache.observe_pods(change)
            }),
            self.watch(all("", "ResourceQuota"), &config, |it, change| {
                it.admission.quotas.observe(change)
            }),
            self.watch(all("", "LimitRange"), &config, |it, change| {
                it.admission.limit_ranges.observe(change)
            }),
            self.watch(all("node.k8s.io", "RuntimeClass"), &config, |it, change| {
                it.admission.runtime_classes.observe(change)
            }),
            self.watch(
                all("scheduling.k8s.io", "PriorityClass"),
                &config,
                |it, change| it.admission.priority_classes.observe(change),
            ),
            self.watch(all("roadstead.dev", "Fleet"), &config, |it, change| {
                it.fleets.observe(change)
            }),
            self.watch(config_maps, &settings, |it, change| {
                it.config_maps.observe(change)
            }),
        ];
        if let Err(error) = AbortOnDropHandle::new(tokio::spawn(future::join_all(watches))).await {
            tracing::error!(%error, "stopped watching nodes and pods");
            self.state.lock().doubts.clear();
        }
    }

    fn watch<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        api: Api<DynamicObject>,
        config: &Config,
        observe: fn(&mut Member, Change<T>),
    ) -> BoxFuture<'static, ()> {
        let kind = api
            .resource_url()
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned();
        let doubt = format!("the estimator has not yet listed the member's {kind}");
        self.state.lock().doubts.insert(kind.clone(), Some(doubt));
        let surveyor = self.clone();
        let mut watcher = Watcher::<T>::reading(api, config.clone());
        Box::pin(async move {
            loop {
                let change = watcher.next(std::convert::identity).await;
                let mut state = surveyor.state.lock();
                match &change {
                    Change::Listed(_) => drop(state.doubts.insert(kind.clone(), None)),
                    Change::Lost(cause) => {
                        let doubt =
                            format!("the estimator cannot watch the member's {kind}: {cause}");
                        state.doubts.insert(kind.clone(), Some(doubt));
                    }
                    Change::Applied(_) | Change::Deleted(_) => {}
                }
                observe(&mut state.member, change);
            }
        })
    }
}

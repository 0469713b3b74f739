//! Follows every FederatedFleet's rollout, so that any replica can report it.

use std::sync::Arc;

use kube::runtime::watcher::Config;
use kube::{Api, Client};
use roadstead_api::Scope;
use roadstead_model::resources::federated_fleet::{FederatedFleet, Phase};
use roadstead_platform::cluster::{ObjectKey, SharedCache};
use roadstead_proto::v1;

use crate::metrics::Metrics;

/// Clones share their cache.
#[derive(Clone, Default)]
pub struct Rollouts(Arc<SharedCache<v1::Rollout>>);

impl Rollouts {
    /// Never returns.
    pub async fn follow(&self, client: Client, metrics: &Metrics) {
        let summarize = |it: FederatedFleet| v1::Rollout::from(&it);
        let changed = |key: &ObjectKey, _: &v1::Rollout| {
            let rollout = self.0.get(key);
            let is_rolled_back = rollout.map(|it| it.phase == Phase::RolledBack.as_str());
            metrics.set_rolled_back(&key.namespace, &key.name, is_rolled_back);
        };
        (self
            .0
            .follow(Api::all(client), Config::default(), summarize, changed))
        .await;
    }

    pub fn within(&self, scope: &Scope) -> Vec<v1::Rollout> {
        self.0.read(|all| {
            let visible = all.values().filter(|it| scope.includes(&it.namespace));
            visible.map(|it| v1::Rollout::clone(it)).collect()
        })
    }
}

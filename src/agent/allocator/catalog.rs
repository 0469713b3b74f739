//! Finds builds by id. Only the leader follows whole fleets, so each replica keeps this much
//! itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Api;
use kube::runtime::watcher::Config;
use roadstead_api::{BuildLocations, Catalog};
use roadstead_model::allocation::Error;
use roadstead_model::resources::fleet::{BUILD_LABEL, Fleet};
use roadstead_platform::cluster::SharedCache;
use tokio_util::task::AbortOnDropHandle;

pub struct AgentCatalog {
    /// The builds that each fleet keeps warm.
    builds: Arc<SharedCache<Vec<String>>>,
    _watch: AbortOnDropHandle<()>,
}

impl AgentCatalog {
    pub fn start(client: kube::Client) -> Self {
        let builds = Arc::new(SharedCache::default());
        let cache = builds.clone();
        let watch = tokio::spawn(async move {
            let fleets = Api::<Fleet>::all(client);
            (cache.follow(fleets, Config::default(), builds_of, |_, _| {})).await;
        });
        Self {
            builds,
            _watch: AbortOnDropHandle::new(watch),
        }
    }
}

fn builds_of(fleet: Fleet) -> Vec<String> {
    let present = (fleet.spec.server_template().metadata.labels).remove(BUILD_LABEL);
    let revisions = fleet.status.into_iter().flat_map(|it| it.revisions);
    Vec::from_iter(revisions.filter_map(|it| it.build_id).chain(present))
}

#[tonic::async_trait]
impl Catalog for AgentCatalog {
    fn policy(&self, _: &str, _: &BTreeMap<String, String>) -> Result<Option<String>, Error> {
        Ok(None)
    }

    async fn find_build(&self, build: &str) -> BuildLocations {
        self.builds.listed().await;
        let fleets = self
            .builds
            .keys_where(|_, it| it.iter().any(|it| it == build));
        BuildLocations {
            seen: fleets.iter().map(|key| key.namespace.clone()).collect(),
            ..BuildLocations::default()
        }
    }
}

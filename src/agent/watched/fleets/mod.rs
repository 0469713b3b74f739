//! The fleets of the cluster as the watch last showed them, with what follows from their specs.

pub mod revision;
mod rollout;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use roadstead_model::allocation::{Request, Selector};
use roadstead_model::claims::seats;
use roadstead_model::resources::fleet::{Fleet, revision_name};
use roadstead_model::resources::server_spec::ServerSpec;
use roadstead_platform::cluster::SharedCache;

use self::schedule::ScheduledBuffer;
use crate::keys::FleetKey;

pub struct WatchedFleet {
    pub fleet: Fleet,
    /// The name of its template's revision.
    pub revision: String,
    labels: BTreeMap<String, String>,
    /// This is cached, because searching the calendar is too slow to do for each allocation.
    scheduled_buffer: Mutex<Option<ScheduledBuffer>>,
}

impl From<Fleet> for WatchedFleet {
    fn from(mut fleet: Fleet) -> Self {
        fleet.metadata.managed_fields = None;
        let (name, template) = (fleet.name_any(), fleet.spec.server_template());
        Self {
            revision: revision_name(&name, &template),
            labels: revision::labels(&name, &template),
            scheduled_buffer: Mutex::default(),
            fleet,
        }
    }
}

impl PartialEq for WatchedFleet {
    fn eq(&self, other: &Self) -> bool {
        self.fleet == other.fleet
    }
}

impl WatchedFleet {
    /// The labels that a new server has.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    pub fn server_spec(&self) -> &ServerSpec {
        &self.fleet.spec.template.spec
    }

    /// Whether a new server would match the selector, and seat the request.
    pub fn would_serve(&self, request: &Request, selector: &Selector) -> bool {
        let spec = self.server_spec();
        selector.matches_labels(&self.labels)
            && selector.matches_seats(&spec.counters, &spec.lists)
            && seats::take(request, &spec.counters, &spec.lists).is_some()
    }

    pub fn keep_room_seconds(&self) -> Option<u32> {
        self.fleet.spec.keep_room_seconds
    }

    pub fn uid(&self) -> Option<&str> {
        self.fleet.metadata.uid.as_deref()
    }

    pub fn is_being_deleted(&self) -> bool {
        self.fleet.metadata.deletion_timestamp.is_some()
    }

    pub fn generation(&self) -> i64 {
        self.fleet.metadata.generation.unwrap_or(1)
    }

    pub fn scheduled_buffer(&self, now: Timestamp) -> ScheduledBuffer {
        let Some(rules) = &self.fleet.spec.autoscaling else {
            return ScheduledBuffer::default();
        };
        let mut scheduled_buffer = self.scheduled_buffer.lock();
        scheduled_buffer.take_if(|it| it.until.is_some_and(|until| until <= now));
        (scheduled_buffer.get_or_insert_with(|| schedule::scheduled_buffer(&rules.schedules, now)))
            .clone()
    }
}

/// Only the leader watches whole fleets.
#[derive(Default)]
pub struct Fleets(SharedCache<WatchedFleet>);

impl Fleets {
    /// A fleet that is being deleted counts as gone.
    pub fn get(&self, key: &FleetKey) -> Option<Arc<WatchedFleet>> {
        self.0.get(key).filter(|known| !known.is_being_deleted())
    }

    /// Finds the fleets whose new servers would have labels that pass the test, in order of name.
    pub fn matching(
        &self,
        namespace: &str,
        matches: impl Fn(&BTreeMap<String, String>) -> bool,
    ) -> Vec<FleetKey> {
        self.0.keys_where(|key, known| {
            key.namespace == namespace && !known.is_being_deleted() && matches(known.labels())
        })
    }

    pub async fn listed(&self) {
        self.0.listed().await;
    }

    /// Runs until dropped.
    pub async fn follow(&self, client: kube::Client, changed: impl Fn(&FleetKey)) {
        let (api, config) = (Api::<Fleet>::all(client), Config::default());
        self.0
            .follow(api, config, WatchedFleet::from, |key, _| changed(key))
            .await;
    }
}

#[cfg(test)]
impl Fleets {
    /// Holds the fleet that the fixtures' servers and requests name.
    pub fn with_arena() -> Self {
        let template = serde_json::json!({"spec": {"template": {"spec": {"containers": []}}}});
        let spec = serde_json::json!({"buffer": 1, "maxReplicas": 1, "template": template});
        let fleet = Fleet::new("arena", serde_json::from_value(spec).unwrap());
        let key = FleetKey::new("default", "arena");
        Self(SharedCache::from_iter([(key, fleet.into())]))
    }
}

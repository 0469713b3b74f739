//! Holds all that the count knows of the member, and turns a request into a query. It does no I/O.

use std::collections::BTreeMap;

use roadstead_model::resources::agent_settings::{
    AgentSettings, SETTINGS_CONFIG_MAP, SETTINGS_KEY,
};
use roadstead_model::resources::fleet::{FleetSpec, FleetStatus};
use roadstead_model::resources::server_spec::ServerSpec;
use roadstead_platform::cluster::{Cache, Change, ObjectKey};
use roadstead_platform::globals::SYSTEM_NAMESPACE;
use roadstead_proto::estimator::{RoomRequest, room_request::Subject};
use serde::Deserialize;
use serde_json::Value;

use super::admission::Admission;
use super::candidate::CandidatePod;
use super::count::RoomQuery;
use super::error::RoomError;
use super::node_cache::{NodeCache, Snapshot};
use super::objects::keyed::Keyed;
use super::objects::node::Node;
use super::objects::pod::{Pod, PodRole, joined_key};
use super::objects::quota::{Quota, QuotaUsage};

#[derive(Default)]
pub struct ClusterState {
    pub(super) node_cache: NodeCache,
    pub(super) admission: Admission,
    pub(super) fleets: Cache<Fleet>,
    pub(super) config_maps: Cache<ConfigMap>,
    /// Each kind that is watched has an entry, which says why its objects are stale if they are.
    pub(super) stale_reasons: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
pub struct Fleet {
    spec: FleetSpec,
    #[serde(default)]
    status: FleetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    data: BTreeMap<String, String>,
}

impl ClusterState {
    pub fn observe_nodes(&mut self, change: Change<Node>) {
        self.node_cache.observe_nodes(change);
    }

    pub fn observe_pods(&mut self, change: Change<Pod>) {
        self.node_cache.observe_pods(change);
    }

    pub fn observe_fleets(&mut self, change: Change<Keyed<Fleet>>) {
        self.fleets.apply(change.map(Keyed::into_entry));
    }

    pub fn observe_quotas(&mut self, change: Change<Keyed<Quota>>) {
        self.admission.quotas.apply(change.map(Keyed::into_entry));
    }

    pub fn observe_config_maps(&mut self, change: Change<Keyed<ConfigMap>>) {
        self.config_maps.apply(change.map(Keyed::into_entry));
    }

    /// A reason of `None` says that the objects of this kind are current.
    pub fn set_stale_reason(&mut self, kind: &str, reason: Option<String>) {
        self.stale_reasons.insert(kind.to_owned(), reason);
    }

    /// Brings the snapshot up to date, and returns how many nodes that copied.
    pub fn refresh(&self, snapshot: &mut Snapshot) -> usize {
        self.node_cache.refresh(snapshot)
    }

    /// Every kind must be current, since a count from part of the cluster could show room that is
    /// not there.
    pub(super) fn check_fresh(&self) -> Result<(), RoomError> {
        match self.stale_reasons.values().flatten().next() {
            Some(reason) => Err(RoomError::Unknown(reason.clone())),
            None if self.stale_reasons.is_empty() => Err(RoomError::Unknown(
                "the estimator is not watching nodes".into(),
            )),
            None => Ok(()),
        }
    }

    /// Builds the pod that the request is about, and takes it through admission.
    pub(super) fn prepare_query(&self, request: &RoomRequest) -> Result<RoomQuery, RoomError> {
        let (namespace, name) = (&*request.namespace, &*request.fleet);
        let existing = self.fleets.get(&ObjectKey::new(namespace, name));
        let (mut node_pool, mut below_max_replicas) = (None, None);
        let mut server = |spec: &ServerSpec| {
            let settings = self.agent_settings()?;
            node_pool.clone_from(&settings.node_pool);
            below_max_replicas =
                existing.map(|it| it.spec.max_replicas.saturating_sub(it.status.replicas));
            CandidatePod::server(name, spec, &settings)
        };
        let mut candidate = match &request.subject {
            None => server(&existing.ok_or(RoomError::NoSuchFleet)?.spec.template.spec)?,
            Some(Subject::ServerSpec(text)) => {
                let spec = ServerSpec::deserialize(&json("serverSpec", text)?);
                server(&spec.map_err(|error| RoomError::Invalid(format!("serverSpec: {error}")))?)?
            }
            Some(Subject::Pod(text)) => CandidatePod::pod("pod", json("pod", text)?)?,
        };
        let fleet = match request.subject {
            Some(Subject::Pod(_)) => Box::default(),
            _ => joined_key(namespace, name),
        };
        let related_pods = self
            .node_cache
            .related_pods(namespace, &fleet, &candidate.labels);
        let refusal = self.admission.admit(namespace, &mut candidate.spec).err();
        let admission_limit = candidate.refusal.take().or(refusal).or_else(|| {
            let mut usage = QuotaUsage::of(&candidate.spec);
            usage.add_objects(&candidate.objects);
            let placed = related_pods.placeholders.iter().map(|(_, pod)| pod);
            let own = placed
                .chain(&related_pods.pending)
                .filter(|it| it.is_placeholder_of(&fleet));
            let freed = own.filter_map(|pod| match &pod.role {
                PodRole::Placeholder { usage, .. } => Some(&**usage),
                _ => None,
            });
            (self.admission).quota(namespace, &candidate.spec, &usage, &Vec::from_iter(freed))
        });
        Ok(RoomQuery {
            candidate,
            fleet,
            related_pods,
            admission_limit,
            node_pool,
            below_max_replicas,
        })
    }

    fn agent_settings(&self) -> Result<AgentSettings, RoomError> {
        let key = ObjectKey::new(SYSTEM_NAMESPACE, SETTINGS_CONFIG_MAP);
        let published = self.config_maps.get(&key);
        let text = published.and_then(|it| it.data.get(SETTINGS_KEY));
        text.and_then(|it| serde_json::from_str(it).ok())
            .ok_or_else(|| {
                RoomError::Unknown(format!(
                    "the agent has not published the ConfigMap {SETTINGS_CONFIG_MAP}"
                ))
            })
    }
}

fn json(field: &str, text: &str) -> Result<Value, RoomError> {
    serde_json::from_str(text).map_err(|error| RoomError::Invalid(format!("{field}: {error}")))
}

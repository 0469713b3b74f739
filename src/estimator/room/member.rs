//! All that the count knows of the member, and how a request becomes an inquiry. No I/O.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Unanswered;
use super::admission::Admission;
use super::cache::Cache;
use super::candidate::Candidate;
use super::count::Inquiry;
use super::objects::{self, Role};
use super::quota::Charge;
use super::table::Table;
use crate::proto::estimator::{RoomRequest, room_request::Subject};
use crate::resources::SYSTEM_NAMESPACE;
use crate::resources::agent_settings::{AgentSettings, SETTINGS_CONFIG_MAP, SETTINGS_KEY};
use crate::resources::fleet::{FleetSpec, FleetStatus};
use crate::resources::server_spec::ServerSpec;

#[derive(Default)]
pub struct Member {
    pub cache: Cache,
    pub admission: Admission,
    pub fleets: Table<Fleet>,
    pub config_maps: Table<ConfigMap>,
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

impl Member {
    pub fn inquire(&self, request: &RoomRequest) -> Result<Inquiry, Unanswered> {
        let (namespace, name) = (&*request.namespace, &*request.fleet);
        let existing = self.fleets.get(namespace, name);
        let (mut node_pool, mut below_max_replicas) = (None, None);
        let mut server = |spec: &ServerSpec| {
            let settings = self.agent_settings()?;
            node_pool.clone_from(&settings.node_pool);
            below_max_replicas =
                existing.map(|it| it.spec.max_replicas.saturating_sub(it.status.replicas));
            Candidate::server(name, spec, &settings)
        };
        let mut candidate = match &request.subject {
            None => server(&existing.ok_or(Unanswered::NoSuchFleet)?.spec.template.spec)?,
            Some(Subject::ServerSpec(text)) => {
                let spec = ServerSpec::deserialize(&json("serverSpec", text)?);
                server(&spec.map_err(|error| Unanswered::Invalid(format!("serverSpec: {error}")))?)?
            }
            Some(Subject::Pod(text)) => Candidate::pod("pod", json("pod", text)?)?,
        };
        let fleet = match request.subject {
            Some(Subject::Pod(_)) => Box::default(),
            _ => objects::key(namespace, name),
        };
        let company = self.cache.company(namespace, &fleet, &candidate.labels);
        let refusal = self.admission.admit(namespace, &mut candidate.spec).err();
        let admitted = candidate.refusal.take().or(refusal).or_else(|| {
            let mut charge = Charge::of(&candidate.spec);
            charge.add_objects(&candidate.objects);
            let placed = company.placeholders.iter().map(|(_, pod)| pod);
            let own = placed
                .chain(&company.queue)
                .filter(|it| it.holds_for(&fleet));
            let freed = own.filter_map(|pod| match &pod.role {
                Role::Placeholder { charge, .. } => Some(&**charge),
                _ => None,
            });
            (self.admission).quota(namespace, &candidate.spec, &charge, &Vec::from_iter(freed))
        });
        Ok(Inquiry {
            candidate,
            fleet,
            company,
            admitted,
            node_pool,
            below_max_replicas,
        })
    }

    fn agent_settings(&self) -> Result<AgentSettings, Unanswered> {
        let published = self.config_maps.get(SYSTEM_NAMESPACE, SETTINGS_CONFIG_MAP);
        let text = published.and_then(|it| it.data.get(SETTINGS_KEY));
        text.and_then(|it| serde_json::from_str(it).ok())
            .ok_or_else(|| {
                Unanswered::Unknown(format!(
                    "the agent has not published the ConfigMap {SETTINGS_CONFIG_MAP}"
                ))
            })
    }
}

fn json(field: &str, text: &str) -> Result<Value, Unanswered> {
    serde_json::from_str(text).map_err(|error| Unanswered::Invalid(format!("{field}: {error}")))
}

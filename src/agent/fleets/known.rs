//! A fleet as the watch last showed it, with what follows from its spec.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::revision;
use super::schedule::{self, Outlook};
use crate::resources::fleet::Fleet;
use crate::resources::server_spec::ServerSpec;

pub struct KnownFleet {
    pub(super) fleet: Fleet,
    /// The name of its template's revision.
    pub(super) revision: String,
    labels: BTreeMap<String, String>,
    /// Searching the calendar is too slow to do for each allocation.
    outlook: Mutex<Option<Outlook>>,
}

impl From<Fleet> for KnownFleet {
    fn from(mut fleet: Fleet) -> Self {
        fleet.metadata.managed_fields = None;
        let (name, template) = (fleet.name_any(), fleet.spec.server_template());
        Self {
            revision: revision::name(&name, &template),
            labels: revision::labels(&name, &template),
            outlook: Mutex::default(),
            fleet,
        }
    }
}

impl PartialEq for KnownFleet {
    fn eq(&self, other: &Self) -> bool {
        self.fleet == other.fleet
    }
}

impl KnownFleet {
    /// The labels that a new server has.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    pub fn server_spec(&self) -> &ServerSpec {
        &self.fleet.spec.template.spec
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

    pub(super) fn generation(&self) -> i64 {
        self.fleet.metadata.generation.unwrap_or(1)
    }

    pub(super) fn outlook(&self, now: Timestamp) -> Outlook {
        let Some(rules) = &self.fleet.spec.autoscaling else {
            return Outlook::default();
        };
        let mut outlook = self.outlook.lock();
        outlook.take_if(|it| it.until.is_some_and(|until| until <= now));
        (outlook.get_or_insert_with(|| schedule::outlook(&rules.schedules, now))).clone()
    }
}

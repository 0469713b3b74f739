//! A fleet's servers by revision and stage, so that planning needs no scan.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use crate::resources::game_server::GameServer;

pub type FleetKey = crate::agent::key::ObjectKey;

/// A standalone server may carry a fleet's label to be selected with it, but is not its to retire.
pub fn fleet_of(server: &GameServer) -> Option<FleetKey> {
    server.spec.revision.as_ref()?;
    Some(FleetKey {
        namespace: server.namespace()?,
        name: server.fleet()?.to_owned(),
    })
}

/// How far a server has come. Scale-down takes the earlier stages first, and never the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Unscheduled,
    Starting,
    Ready,
    Busy,
}

impl Stage {
    pub fn of(server: &GameServer) -> Self {
        if !server.state().is_idle() {
            Self::Busy
        } else if server.is_available() {
            Self::Ready
        } else if server.status().node_name.is_empty() {
            Self::Unscheduled
        } else {
            Self::Starting
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub starting: u32,
    pub ready: u32,
    pub busy: u32,
}

impl Tally {
    pub fn idle(self) -> u32 {
        self.starting + self.ready
    }

    pub fn total(self) -> u32 {
        self.idle() + self.busy
    }
}

/// The servers of one fleet that have not ended.
#[derive(Debug, Default, PartialEq)]
pub struct Census(BTreeMap<(String, Stage), BTreeSet<String>>);

impl Census {
    /// Counts the servers whose revision passes the test.
    pub fn tally(&self, revision: impl Fn(&str) -> bool) -> Tally {
        let mut tally = Tally::default();
        for (stage, names) in self.groups(revision) {
            let count = u32::try_from(names.len()).unwrap_or(u32::MAX);
            match stage {
                Stage::Unscheduled | Stage::Starting => tally.starting += count,
                Stage::Ready => tally.ready += count,
                Stage::Busy => tally.busy += count,
            }
        }
        tally
    }

    pub fn groups(
        &self,
        revision: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (Stage, &BTreeSet<String>)> {
        (self.0.iter())
            .filter(move |((name, _), _)| revision(name))
            .map(|((_, stage), names)| (*stage, names))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, server: &GameServer) {
        self.0
            .entry(group(server))
            .or_default()
            .insert(server.name_any());
    }

    pub(super) fn remove(&mut self, server: &GameServer) {
        let group = group(server);
        if let Some(names) = self.0.get_mut(&group) {
            names.remove(&server.name_any());
            if names.is_empty() {
                self.0.remove(&group);
            }
        }
    }
}

fn group(server: &GameServer) -> (String, Stage) {
    (
        server.spec.revision.clone().unwrap_or_default(),
        Stage::of(server),
    )
}

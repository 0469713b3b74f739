//! Decides which allocated servers get a drain notice, or their fleet's `allocationOverflow`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use roadstead_model::resources::fleet::AllocationOverflow;
use roadstead_model::resources::game_server::{DrainReason, GameServer, NODE_CORDONED, State};

use crate::keys::{FleetKey, fleet_of};
use crate::trust::Membership;
use crate::watched::fleets::WatchedFleet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemberState {
    Serving,
    Cordoned,
    /// It has no hub. `since` is set if this leader saw it leave one.
    Alone {
        since: Option<Timestamp>,
    },
}

impl MemberState {
    pub fn after(self, membership: &Membership, now: Timestamp) -> Self {
        match (self, membership.name.is_empty()) {
            (Self::Alone { .. }, true) => self,
            (_, true) => Self::Alone { since: Some(now) },
            _ if membership.is_cordoned => Self::Cordoned,
            _ => Self::Serving,
        }
    }

    /// A member that has left goes on alone, so only the matches from before are asked to finish.
    fn drains(self, server: &GameServer) -> bool {
        let Self::Alone { since } = self else {
            return self == Self::Cordoned;
        };
        let began = server.live_claims().first().and_then(|it| it.since);
        server.drain_notice() == Some(DrainReason::MemberLeaving.as_str())
            || (began.is_some() && began < since)
    }
}

#[derive(Debug, PartialEq)]
pub struct Notice {
    reason: Option<DrainReason>,
    overflow: Option<AllocationOverflow>,
}

impl Notice {
    pub fn apply(&self, server: &mut GameServer, now: Timestamp) {
        if server.state() == State::Allocated {
            server.set_drain_notice(self.reason, now);
            if let Some(overflow) = self.overflow.clone() {
                server.labels_mut().extend(overflow.labels);
                server.annotations_mut().extend(overflow.annotations);
            }
        }
    }
}

/// Takes the allocated servers, and returns the positions of those that must change.
pub fn plan(
    servers: &[Arc<GameServer>],
    find_fleet: impl Fn(&FleetKey) -> Option<Arc<WatchedFleet>>,
    member: MemberState,
) -> Vec<(usize, Notice)> {
    let mut by_fleet = HashMap::<_, Vec<_>>::new();
    for (index, server) in servers.iter().enumerate() {
        (by_fleet.entry(fleet_of(server)).or_default()).push((index, &**server));
    }
    let mut notices = Vec::new();
    for (key, mut servers) in by_fleet {
        let fleet = key.as_ref().and_then(&find_fleet);
        let spec = fleet.as_ref().map(|it| &it.fleet.spec);
        let overflow = spec.and_then(|it| it.allocation_overflow.as_ref());
        let lacks_overflow = |server: &GameServer| overflow.filter(|it| !has(server, it));
        let beyond_max = spec.map_or(0, |it| {
            servers.len().saturating_sub(it.max_replicas as usize)
        });
        if beyond_max > 0 {
            servers.sort_by_key(|(_, it)| (lacks_overflow(it).is_some(), it.metadata.name.clone()));
        }
        for (position, (index, server)) in servers.into_iter().enumerate() {
            let revision = server.spec.revision.as_deref().unwrap_or_default();
            let is_retired = (fleet.as_ref()).is_some_and(|it| it.is_retired(revision));
            let is_cordoned = server.status().withheld.as_deref() == Some(NODE_CORDONED);
            let reasons = [
                (key.is_some() && fleet.is_none(), DrainReason::FleetDeleted),
                (is_cordoned, DrainReason::NodeCordoned),
                (member.drains(server), DrainReason::MemberLeaving),
                (is_retired, DrainReason::NewRevision),
            ];
            let reason = reasons
                .into_iter()
                .find_map(|(holds, it)| holds.then_some(it));
            let overflow = lacks_overflow(server).filter(|_| is_retired || position < beyond_max);
            if !server.has_drain_notice(reason) || overflow.is_some() {
                let overflow = overflow.cloned();
                notices.push((index, Notice { reason, overflow }));
            }
        }
    }
    notices
}

fn has(server: &GameServer, overflow: &AllocationOverflow) -> bool {
    let covers = |own: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>| {
        wanted
            .iter()
            .all(|(key, value)| own.get(key) == Some(value))
    };
    covers(server.labels(), &overflow.labels) && covers(server.annotations(), &overflow.annotations)
}

#[cfg(test)]
mod tests {
    use roadstead_model::fixtures::server;
    use roadstead_model::resources::fleet::Fleet;
    use serde_json::{Value, json};

    use super::*;

    fn fleet(fields: Value) -> Arc<WatchedFleet> {
        let mut spec = json!({
            "buffer": 0, "maxReplicas": 9, "template": {"spec": {}},
            "allocationOverflow": {"labels": {"old": "yes"}},
        });
        (spec.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
        let status = json!({"previousRevision": "old"});
        let fleet = json!({"metadata": {"name": "arena"}, "spec": spec, "status": status});
        Arc::new(serde_json::from_value::<Fleet>(fleet).unwrap().into())
    }

    /// Returns the server's notice, and whether it has the overflow. A second pass must be idle.
    fn after_pass(
        server: &mut GameServer,
        fleet: Option<&Arc<WatchedFleet>>,
        member: MemberState,
    ) -> (String, bool) {
        let pass = |it: &GameServer| plan(&[Arc::new(it.clone())], |_| fleet.cloned(), member);
        for (_, notice) in pass(server) {
            notice.apply(server, Timestamp::UNIX_EPOCH);
        }
        assert_eq!(pass(server), []);
        let notice = server.drain_notice().unwrap_or_default();
        (notice.into(), server.labels().contains_key("old"))
    }

    #[test]
    fn a_notice_comes_and_goes_with_its_cause() {
        use MemberState::{Cordoned, Serving};
        let (plain, shrunk) = (fleet(json!({})), fleet(json!({"maxReplicas": 0})));
        let keeping = fleet(json!({"keepPrevious": {"seconds": 9, "buffer": 1}}));
        let present = &*plain.revision;
        for (fleet, revision, is_cordoned, member, notice, overflows) in [
            (Some(&plain), present, false, Serving, "", false),
            (Some(&shrunk), present, false, Serving, "", true),
            (Some(&plain), "old", false, Serving, "NewRevision", true),
            (Some(&keeping), "old", false, Serving, "", false),
            (Some(&plain), present, true, Serving, "NodeCordoned", false),
            (
                Some(&plain),
                present,
                false,
                Cordoned,
                "MemberLeaving",
                false,
            ),
            (None, present, true, Cordoned, "FleetDeleted", false),
        ] {
            let mut server = server("a", State::Allocated);
            server.spec.revision = Some(revision.into());
            server.status_mut().withheld = is_cordoned.then(|| NODE_CORDONED.into());
            let found = after_pass(&mut server, fleet, member);
            assert_eq!(found, (notice.into(), overflows));

            let mut again = server.clone();
            again.enter(State::Ready);
            assert_eq!(again.drain_notice(), None);
            (server.spec.revision, server.status_mut().withheld) = (Some(present.into()), None);
            assert_eq!(after_pass(&mut server, Some(&plain), Serving).0, "");
        }
    }
}

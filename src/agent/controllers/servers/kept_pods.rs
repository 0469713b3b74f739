//! Chooses the failed servers whose pods stay, so that `kubectl logs` can show what went wrong.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use roadstead_model::matches::{CRASHED, NOT_LOADED, UNHEALTHY};
use roadstead_model::resources::game_server::{GameServer, State};

use crate::endings::outcome_of;
use crate::keys::{FleetKey, ServerKey};
use crate::watched::pods::PodSummary;

/// A pod that has not finished this long after its grace period is deleted after all.
const STOP_MARGIN_SECONDS: i64 = 30;

/// The pods that compete for the same places. Those that had a match have their own, so that a
/// template that keeps failing to start does not push them out.
#[derive(Clone, PartialEq)]
pub struct Group {
    /// A namespace's standalone servers count as one fleet, without a name.
    pub fleet: FleetKey,
    pub had_match: bool,
}

/// Each kept pod's group, and when its server failed. A new leader fills this as it reconciles.
#[derive(Default)]
pub struct KeptPods(Mutex<HashMap<ServerKey, (Group, Timestamp)>>);

impl KeptPods {
    pub fn of_fleet(&self, fleet: &FleetKey) -> Vec<ServerKey> {
        let kept = self.0.lock();
        let of_fleet = kept.iter().filter(|(_, (group, _))| group.fleet == *fleet);
        of_fleet.map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn forget(&self, key: &ServerKey) {
        self.0.lock().remove(key);
    }

    /// Returns the oldest of the group if there is no place left for it. That may be the new one.
    pub(super) fn admit(
        &self,
        key: &ServerKey,
        group: Group,
        at: Timestamp,
        places: u8,
    ) -> Option<ServerKey> {
        let mut kept = self.0.lock();
        kept.insert(key.clone(), (group.clone(), at));
        let members = || kept.iter().filter(|(_, (other, _))| *other == group);
        let (_, oldest) = members().map(|(key, (_, at))| (at, key)).min()?;
        let oldest = (members().count() > places.into()).then(|| oldest.clone())?;
        kept.remove(&oldest);
        Some(oldest)
    }
}

/// Says until when the pod is worth keeping, if its server has failed and it has a log to show.
pub fn worth_keeping(
    server: &GameServer,
    pod: &PodSummary,
    ttl: SignedDuration,
) -> Option<Timestamp> {
    let status = server.status();
    let (failed_at, reason) = (status.end_time?, status.reason.as_deref()?);
    let is_own_fault =
        [CRASHED, UNHEALTHY, NOT_LOADED].contains(&outcome_of(server.state(), reason));
    let has_log = pod.game_running || pod.exit.is_some() || reason == "InitFailed";
    if server.state() != State::Unhealthy || !is_own_fault || !has_log || pod.deletion.is_some() {
        return None;
    }
    let to_stop = SignedDuration::from_secs(pod.grace_seconds.saturating_add(STOP_MARGIN_SECONDS));
    let time = if pod.finished { ttl } else { ttl.min(to_stop) };
    Some(failed_at.checked_add(time).unwrap_or(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use roadstead_model::fixtures::server;

    use super::*;
    use crate::controllers::servers::observation::tests::{at, deleted};

    #[test]
    fn a_pod_stays_if_its_log_may_explain_the_failure() {
        use State::{Shutdown, Unhealthy};
        let exited: fn(&mut PodSummary) =
            |it| (it.exit, it.finished) = (Some(Box::default()), true);
        let running: fn(&mut PodSummary) = |it| (it.game_running, it.grace_seconds) = (true, 10);
        let leaving: fn(&mut PodSummary) = |it| {
            it.game_running = true;
            deleted(it);
        };
        for (state, reason, change, expected) in [
            (Unhealthy, "Crashed", exited, Some(3600)),
            (Unhealthy, "MissedHealthPings", exited, Some(3600)),
            (Unhealthy, "MissedHealthPings", running, Some(40)),
            (Unhealthy, "MissedHealthPings", leaving, None),
            (Unhealthy, "InitFailed", |it| it.finished = true, Some(3600)),
            (Unhealthy, "ImagePullBackOff", |_| {}, None),
            (Unhealthy, "Evicted", exited, None),
            (Unhealthy, "NodeLost", running, None),
            (Shutdown, "Completed", exited, None),
        ] {
            let (mut server, mut pod) = (server("a", state), PodSummary::default());
            server.explain(reason, None);
            server.status_mut().end_time = Some(at(0));
            change(&mut pod);
            let until = worth_keeping(&server, &pod, SignedDuration::from_hours(1));
            assert_eq!(until, expected.map(at), "{reason}");
        }
    }

    #[test]
    fn the_latest_of_each_group_stay_in_whatever_order_they_are_seen() {
        let (kept, fleet) = (KeptPods::default(), FleetKey::new("games", "arena"));
        let admit = |second: i64, had_match| {
            let key = ServerKey::new("games", &second.to_string());
            let fleet = fleet.clone();
            let oldest = kept.admit(&key, Group { fleet, had_match }, at(second), 2);
            oldest.map(|it| it.name)
        };
        let displaced = [5, 3, 5, 4, 3, 1].map(|second| admit(second, true).unwrap_or_default());
        assert_eq!(displaced, ["", "", "", "3", "3", "1"]);
        assert_eq!(admit(9, false), None);
        assert_eq!(kept.of_fleet(&fleet).len(), 3);
    }
}

//! Each fleet's setbacks, learnt from how its servers start and end.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::retire::RETIRED;
use super::setbacks::Setbacks;
use crate::agent::index::{FleetKey, fleet_of};
use crate::agent::pods::Cause;
use crate::resources::game_server::{GameServer, State};

/// An idle game that ends itself sooner than this after its creation is in a loop.
const SHORTEST_LIFE: SignedDuration = SignedDuration::from_secs(10);

/// Keyed by fleet and revision, so that a corrected template starts afresh.
#[derive(Default)]
pub struct Troubles(Mutex<HashMap<FleetKey, HashMap<String, Setbacks>>>);

impl Troubles {
    /// The setbacks of the fleet's present revision. Those of others are dropped.
    pub(super) fn of(&self, fleet: &FleetKey, revision: &str) -> Option<Setbacks> {
        let mut fleets = self.0.lock();
        let revisions = fleets.get_mut(fleet)?;
        revisions.retain(|name, it| name == revision && !it.is_forgiven(Instant::now()));
        let setbacks = revisions.get(revision).cloned();
        if setbacks.is_none() {
            fleets.remove(fleet);
        }
        setbacks
    }

    pub(super) fn failed(&self, fleet: &FleetKey, revision: &str, cause: Cause, was_ready: bool) {
        let mut fleets = self.0.lock();
        let revisions = fleets.entry(fleet.clone()).or_default();
        let setbacks = Setbacks::after(revisions.get(revision), cause, was_ready, Instant::now());
        revisions.insert(revision.to_owned(), setbacks);
    }

    pub fn observe(&self, before: &GameServer, after: &GameServer) {
        let (was, is) = (before.state(), after.state());
        let (Some(fleet), Some(revision)) = (fleet_of(after), &after.spec.revision) else {
            return;
        };
        if was == is || !was.is_idle() {
            return;
        }
        let status = after.status();
        match status.reason.as_deref().filter(|_| is.is_final()) {
            Some(RETIRED) => {}
            // Many games end themselves when they have waited long for a match.
            Some(_) if (was, is) == (State::Ready, State::Shutdown) && has_lasted(after) => {}
            Some(reason) => {
                let cause = Cause::new(reason, status.message.clone());
                self.failed(&fleet, revision, cause, was == State::Ready);
            }
            None if is.is_final() => {}
            None => {
                if let Some(revisions) = self.0.lock().get_mut(&fleet) {
                    let over = |it: &Setbacks| !is.is_idle() || it.is_ended_by_a_start();
                    revisions.retain(|name, it| name != revision || !over(it));
                }
            }
        }
    }
}

fn has_lasted(server: &GameServer) -> bool {
    let created = server.metadata.creation_timestamp.as_ref();
    created.is_none_or(|created| created.0.duration_until(Timestamp::now()) >= SHORTEST_LIFE)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::agent::fixtures::server;

    #[test]
    fn only_a_game_that_quits_at_once_slows_its_fleet() {
        for (created, slowed) in [(Timestamp::MAX, true), (Timestamp::UNIX_EPOCH, false)] {
            let (ready, troubles) = (server("a", State::Ready), Troubles::default());
            let mut ended = ready.clone();
            ended.metadata.creation_timestamp = Some(Time(created));
            ended.end(State::Shutdown, "Shutdown", None);
            troubles.observe(&ready, &ended);
            let setbacks = troubles.of(&FleetKey::new("default", "arena"), "arena-1");
            assert_eq!(setbacks.is_some(), slowed);
        }
    }
}

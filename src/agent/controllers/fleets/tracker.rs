//! What the leader learns about its fleets from each change to a server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::claims::Edit;
use roadstead_model::resources::game_server::{GameServer, State};
use tokio::time::Instant;

use super::event::{MatchEndings, ServerEvent};
use super::history::FleetHistory;
use super::retire;
use super::retire::RetirementOrder;
use crate::keys::{FleetKey, ServerKey, fleet_of};
use crate::store::ServerStage;

/// It follows the store's projection, so a failure slows a fleet before the replacement is planned.
#[derive(Default)]
pub struct FleetTracker {
    pub(super) histories: HashMap<FleetKey, FleetHistory>,
    pub(super) order: RetirementOrder,
    /// When each server that has never been available was made.
    starts: HashMap<ServerKey, Timestamp>,
}

impl FleetTracker {
    /// Starts to track a server that existed before this term.
    pub fn inherit(&mut self, key: &ServerKey, server: &GameServer) {
        self.observe(key, None, Some(server));
        if let Some(start) = self.starts.get_mut(key)
            && let Some(created) = &server.metadata.creation_timestamp
        {
            *start = created.0;
        }
    }

    /// If this change ends the server's start, returns how long that took.
    pub fn observe(
        &mut self,
        key: &ServerKey,
        before: Option<&GameServer>,
        after: Option<&GameServer>,
    ) -> Option<Duration> {
        let now = Timestamp::now();
        self.order.replace(&key.name, before, after);
        let took = self.time_start(key, before, after, now);
        if let (Some(before), Some(after)) = (before, after)
            && let Some(history) = fleet_of(after).and_then(|it| self.histories.get_mut(&it))
            && let Some(revision) = &after.spec.revision
        {
            if let Some(event) = ServerEvent::of(before, after, now) {
                if event == ServerEvent::Taken {
                    history.rollout.last_match = Some(now);
                }
                history.note(revision, event, Instant::now());
            }
            (history.rollout).note(revision, MatchEndings::of(before, after));
            if let Some(took) = took {
                // A game that allocates or reserves itself may never be Ready.
                history.note(revision, ServerEvent::TurnedReady, Instant::now());
                history.note_start(revision, took);
            }
        }
        took
    }

    fn time_start(
        &mut self,
        key: &ServerKey,
        before: Option<&GameServer>,
        after: Option<&GameServer>,
        now: Timestamp,
    ) -> Option<Duration> {
        if before.is_none() && after.is_some_and(|it| it.state() == State::Starting) {
            self.starts.insert(key.clone(), now);
        }
        let stage = after.and_then(ServerStage::of);
        if stage.is_some_and(|stage| stage < ServerStage::Ready) {
            return None;
        }
        let start = self.starts.remove(key)?;
        stage.and(start.duration_until(now).try_into().ok())
    }

    /// Retires an old server that turns Ready again. A busy fleet is always a few servers short,
    /// so the planner would keep it, and games that reuse their process would never be updated.
    pub fn retire_if_outdated(&self, before: &GameServer, after: &GameServer) -> Option<Edit> {
        if before.state().is_idle() || !after.state().is_idle() {
            return None;
        }
        let history = self.histories.get(&fleet_of(after)?)?;
        let outdated = history.supersedes(after.spec.revision.as_ref()?);
        outdated.then(|| Arc::new(retire::retire) as Edit)
    }
}

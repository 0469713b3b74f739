//! Holds the stored server, the calls on their way to it, and the server that the game sees. The
//! three change together, so a read never misses a call or counts it twice.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::resources::game_server::{Claim, GameServer, State};
use roadstead_model::sdk::{Action, Call, Refusal};
use tokio::time::Instant;

use super::outbox::{CallProgress, MAX_BYTES, MAX_CALLS, Outbox, OutboxFull, OutcomeReceiver};

/// If the outbox makes no progress for this long, the sidecar itself answers a game that takes a
/// seat. The time counts from the start of the stall, so an outage delays a game only once.
const SEAT_WAIT_ATTACHED: Duration = Duration::from_secs(10);
const SEAT_WAIT_DETACHED: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the sidecar has not reached the agent yet")]
    AgentNotReached,
    #[error("the agent has not stored the call yet; it still will")]
    NotStored,
    #[error("requests take these seats too, and the agent is not there to say that one is free")]
    SeatNotConfirmed,
    #[error("{MAX_CALLS} calls or {MAX_BYTES} bytes are waiting for the agent already")]
    Full,
    #[error("the agent is too old for this call")]
    AgentTooOld,
}

#[derive(Default)]
pub struct SyncState {
    /// This is kept while the agent is away, so that reads go on working.
    stored: Option<GameServer>,
    /// The stored server has holds with seats, which the game is not shown.
    holds_seats: bool,
    /// The sidecar has confirmed the seats that requests had taken by this generation of the
    /// server.
    pub confirmed: i64,
    /// This is the stored server with the waiting calls applied. Calls that change the state are
    /// left out, because a game may exit as soon as it sees the new state.
    visible: Option<Arc<GameServer>>,
    outbox: Outbox,
    /// There is no agent, and calls apply at once.
    local: bool,
    /// This is the protocol level of the agent that reported last.
    level: Option<u32>,
    attached: bool,
    stalled_since: Option<Instant>,
}

impl SyncState {
    pub fn resume(outbox: Outbox) -> Self {
        Self {
            stalled_since: (outbox.len() > 0).then(Instant::now),
            outbox,
            ..Self::default()
        }
    }

    pub fn visible(&self) -> Option<&Arc<GameServer>> {
        self.visible.as_ref()
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// `None` means that the call is stored already.
    pub fn submit(&mut self, action: Action) -> Result<Option<OutcomeReceiver>, CallError> {
        if !self.agent_supports(&action) {
            return Err(CallError::AgentTooOld);
        }
        let mut next = self.visible.as_deref().cloned().unwrap_or_default();
        if self.local || !action.changes_state() {
            if action.changes_state() && next.state().is_final() {
                // On a laptop the game is started again and again beside one sidecar.
                next.enter(State::Starting);
            }
            action.check(&next)?;
            action.apply(&mut next)?;
        }
        if self.local {
            self.keep_locally(next);
            return Ok(None);
        }
        let now = Timestamp::now();
        let receiver = if !action.takes_seats() {
            self.outbox.push(action, now)
        } else if !self.is_contested(&action) {
            self.outbox.push_unsold(action, self.generation(), now)
        } else if Instant::now() < self.seat_wait_deadline() {
            self.outbox.push_tentative(action, now)
        } else {
            return Err(CallError::SeatNotConfirmed);
        };
        let receiver = receiver.map_err(|OutboxFull| CallError::Full)?;
        self.stalled_since.get_or_insert_with(Instant::now);
        if let Some(visible) = &mut self.visible {
            *visible = Arc::new(next);
        }
        Ok(Some(receiver))
    }

    /// Says whether granting the action without the agent could give a seat out twice.
    pub fn is_contested(&self, action: &Action) -> bool {
        // After a restart, a replica whose cache lags may show fewer seats than were seen before.
        let may_hide_seats = self.holds_seats || self.generation() < self.outbox.newest_seen;
        (may_hide_seats && action.takes_seats())
            || self.claims().any(|claim| action.competes_with(claim))
    }

    fn generation(&self) -> i64 {
        (self.stored.iter().find_map(|it| it.metadata.generation)).unwrap_or(0)
    }

    fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.stored.iter().flat_map(GameServer::live_claims)
    }

    /// The agent tells a caller of its seats only once they are confirmed here. From then on they
    /// count as contested, so only a call made before they were known can still conflict with them.
    fn confirm_seats(&mut self) {
        let may_conflict = |it: &Call| it.unsold_at.is_some() && self.is_contested(&it.action);
        let requests_have_seats =
            self.holds_seats || self.claims().any(|claim| !claim.seats.is_empty());
        if requests_have_seats && !self.outbox.calls().any(may_conflict) {
            self.confirmed = self.generation();
        }
    }

    pub fn keep_locally(&mut self, server: GameServer) {
        self.local = true;
        self.visible = Some(Arc::new(server.clone()));
        self.stored = Some(server);
    }

    /// Takes in a report, and returns the reasons for refusals that the game will not hear of.
    pub fn report(&mut self, server: GameServer, progress: &CallProgress) -> Vec<String> {
        (self.attached, self.level) = (true, Some(progress.level));
        // A replica whose cache lags must not show the game a state that it has left.
        let known = self.stored.take();
        let newer = known.filter(|known| known.metadata.generation > server.metadata.generation);
        if newer.is_none() {
            self.holds_seats = progress.holds_seats;
        }
        let stored = self.stored.insert(newer.unwrap_or(server));

        let oldest = |outbox: &Outbox| outbox.calls().next().map(|call| call.sequence);
        let waited_for = oldest(&self.outbox);
        let overruled = self.outbox.settle(stored, progress);
        if waited_for.is_none() || oldest(&self.outbox) != waited_for {
            self.stalled_since = (self.outbox.len() > 0).then(Instant::now);
        }
        let mut visible = stored.clone();
        for call in self.outbox.calls() {
            if call.sequence > stored.status().sdk_sequence && !call.action.changes_state() {
                // The agent will refuse it too, and say so.
                let _ = call.action.apply(&mut visible);
            }
        }
        self.visible = Some(Arc::new(visible));
        self.confirm_seats();
        overruled
    }

    pub fn detach(&mut self) {
        self.attached = false;
    }

    /// Returns the first call after `sequence` that the agent would understand.
    pub fn call_after(&self, sequence: u64) -> Option<&Call> {
        (self.outbox.calls())
            .find(|call| call.sequence > sequence && self.agent_supports(&call.action))
    }

    /// Returns the allocation time of the last match that the game can know of.
    pub fn seen_allocation(&self) -> Option<String> {
        let own = self
            .outbox
            .calls()
            .rev()
            .find_map(|call| match call.action {
                Action::Allocate { at } => Some(at.to_string()),
                _ => None,
            });
        own.or_else(|| Some(self.stored.as_ref()?.last_allocated()?.to_owned()))
    }

    /// Returns the stored server, unless a waiting call is about to change its state.
    pub fn settled_server(&self) -> Option<&GameServer> {
        let moving = self.outbox.calls().any(|call| call.action.changes_state());
        self.stored.as_ref().filter(|_| !moving)
    }

    /// Says when to stop waiting for the agent to confirm a seat.
    pub fn seat_wait_deadline(&self) -> Instant {
        let wait = if self.attached {
            SEAT_WAIT_ATTACHED
        } else {
            SEAT_WAIT_DETACHED
        };
        self.stalled_since.unwrap_or_else(Instant::now) + wait
    }

    fn agent_supports(&self, action: &Action) -> bool {
        self.level.is_none_or(|level| action.level() <= level)
    }
}

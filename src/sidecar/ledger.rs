//! The stored server, the calls on their way to it, and what the game reads of the two. They change
//! together, so a read never misses a call or counts it twice.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::outbox::{Full, MAX_BYTES, MAX_CALLS, Outbox, Progress, Verdict};
use crate::resources::game_server::{Claim, GameServer, State};
use crate::session::{Action, Call, Refusal};

/// How long the outbox may stand still before a game that takes a seat is answered from here. It
/// counts from the start of the trouble, so an outage holds up a game once.
const PATIENCE_ATTACHED: Duration = Duration::from_secs(10);
const PATIENCE_DETACHED: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the sidecar has not reached the agent yet")]
    NotHeard,
    #[error("the agent has not stored the call yet; it still will")]
    NotStored,
    #[error("requests take these seats too, and the agent is not there to say that one is free")]
    SeatNotConfirmed,
    #[error("{MAX_CALLS} calls or {MAX_BYTES} bytes are waiting for the agent already")]
    Full,
    #[error("the agent is too old for this call")]
    OldAgent,
}

#[derive(Default)]
pub struct Ledger {
    /// Kept while the agent is away, so that reads go on working.
    stored: Option<GameServer>,
    /// The stored server has holds with seats, which the game is not shown.
    holds_seats: bool,
    /// The last generation of the server whose sold seats stand.
    pub confirmed: i64,
    /// With the waiting calls, except those that change the state: a game may exit on seeing one.
    shown: Option<Arc<GameServer>>,
    outbox: Outbox,
    /// There is no agent, and calls apply at once.
    local: bool,
    /// That of the agent last heard.
    level: Option<u32>,
    attached: bool,
    still_since: Option<Instant>,
}

impl Ledger {
    pub fn resume(outbox: Outbox) -> Self {
        Self {
            still_since: (outbox.len() > 0).then(Instant::now),
            outbox,
            ..Self::default()
        }
    }

    pub fn shown(&self) -> Option<&Arc<GameServer>> {
        self.shown.as_ref()
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// `None` means that the call is stored already.
    pub fn submit(&mut self, action: Action) -> Result<Option<Verdict>, CallError> {
        if !self.agent_knows(&action) {
            return Err(CallError::OldAgent);
        }
        let mut next = self.shown.as_deref().cloned().unwrap_or_default();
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
        let verdict = if !action.takes_room() {
            self.outbox.push(action, now)
        } else if !self.is_contested(&action) {
            self.outbox.push_unsold(action, self.generation(), now)
        } else if Instant::now() < self.patience_ends() {
            self.outbox.push_tentative(action, now)
        } else {
            return Err(CallError::SeatNotConfirmed);
        };
        let verdict = verdict.map_err(|Full| CallError::Full)?;
        self.still_since.get_or_insert_with(Instant::now);
        if let Some(shown) = &mut self.shown {
            *shown = Arc::new(next);
        }
        Ok(Some(verdict))
    }

    /// Whether granting it from here could oversell the server.
    pub fn is_contested(&self, action: &Action) -> bool {
        // After a restart, a replica whose cache lags may show fewer seats than were seen before.
        let may_hide_seats = self.holds_seats || self.generation() < self.outbox.newest_seen;
        (may_hide_seats && action.takes_room())
            || self.claims().any(|claim| action.competes_with(claim))
    }

    fn generation(&self) -> i64 {
        (self.stored.iter().find_map(|it| it.metadata.generation)).unwrap_or(0)
    }

    fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.stored.iter().flat_map(GameServer::live_claims)
    }

    /// The agent tells a caller of its seats only after this. From here on they count as contested,
    /// so all that can still be in their way is a call that was made before they were known.
    fn confirm_seats(&mut self) {
        let is_in_the_way = |it: &Call| it.unsold_at.is_some() && self.is_contested(&it.action);
        let are_sold = self.holds_seats || self.claims().any(|claim| !claim.seats.is_empty());
        if are_sold && !self.outbox.calls().any(is_in_the_way) {
            self.confirmed = self.generation();
        }
    }

    pub fn keep_locally(&mut self, server: GameServer) {
        self.local = true;
        self.shown = Some(Arc::new(server.clone()));
        self.stored = Some(server);
    }

    /// Gives the reasons for refusals that the game will not hear of.
    pub fn report(&mut self, server: GameServer, progress: &Progress) -> Vec<String> {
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
            self.still_since = (self.outbox.len() > 0).then(Instant::now);
        }
        let mut shown = stored.clone();
        for call in self.outbox.calls() {
            if call.sequence > stored.status().sdk_sequence && !call.action.changes_state() {
                // The agent will refuse it too, and say so.
                let _ = call.action.apply(&mut shown);
            }
        }
        self.shown = Some(Arc::new(shown));
        self.confirm_seats();
        overruled
    }

    pub fn detach(&mut self) {
        self.attached = false;
    }

    /// The first call after `sequence` that the agent would understand.
    pub fn call_after(&self, sequence: u64) -> Option<&Call> {
        (self.outbox.calls())
            .find(|call| call.sequence > sequence && self.agent_knows(&call.action))
    }

    /// The stamp of the last match that the game can know of.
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

    /// The server, unless a waiting call is about to change its state.
    pub fn at_rest(&self) -> Option<&GameServer> {
        let moving = self.outbox.calls().any(|call| call.action.changes_state());
        self.stored.as_ref().filter(|_| !moving)
    }

    /// When to stop waiting for the agent's word on a seat.
    pub fn patience_ends(&self) -> Instant {
        let patience = if self.attached {
            PATIENCE_ATTACHED
        } else {
            PATIENCE_DETACHED
        };
        self.still_since.unwrap_or_else(Instant::now) + patience
    }

    fn agent_knows(&self, action: &Action) -> bool {
        self.level.is_none_or(|level| action.level() <= level)
    }
}

//! What the store holds for one request id, and how that may change. All of it is pure.
//!
//! ```text
//!            ┌─────────────► Disclosed ──► gone, once the member denies it
//! Open ──────┼─► Unsure ──┐
//!  │ ▲       └────────────┴► Abandoned ──► gone, once it is revoked
//!  ▼ │                          ▲
//! Overdue ──────────────────────┘
//! ```
//!
//! An attempt begins as `Open`, or as `Overdue` if its member is slow.
//!
//! Records are stored as JSON, so a later release must still read these fields.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::allocation::Key;
use serde::{Deserialize, Serialize};

/// A replica may reply with an `Open` attempt's server only if the member answered within this time
/// of the replica's last write. So once a record has been left alone for this long, its member can
/// say for certain whether the attempt may have been disclosed. No clocks are compared.
pub const ANSWER_LEASE: Duration = Duration::from_secs(1);
/// Past this many, an id gets no new attempt until some have been revoked.
const MAX_ATTEMPTS: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub attempts: Vec<StoredAttempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredAttempt {
    /// Ids begin with the time, so that a rebuild can prefer the later of two claims.
    pub id: String,
    pub state: State,
    pub member: String,
    /// This is the member's name for the namespace, which a later change to the mapping does not
    /// affect.
    pub namespace: String,
    /// When the member stops accepting it. Without this, it is never revoked: a rebuild found it,
    /// or its id is generated and its replica may reply at any time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub game_server: Option<String>,
    /// The load timeout of the game that its call waits for. Calls behind it get that time too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// Its replica is asking the member, and may reply at any moment.
    Open,
    /// Its replica is still waiting, and will make it `Open` again before it replies.
    Overdue,
    /// A reply may have carried its server, but nobody is left who knows.
    Unsure,
    /// A reply has carried its server.
    Disclosed,
    /// No reply has relied on it, or ever will.
    Abandoned,
}

/// Where a call with the id must go.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    Bound(StoredAttempt),
    /// Another call is asking a member.
    Busy,
    Unsure(StoredAttempt),
    Free,
}

/// What a replica has learnt. It stays true, so it may be applied late and more than once.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// The attempt with this id holds nothing at its member, and never will again.
    Gone(String),
    /// The attempt has come to `Disclosed` or `Abandoned`, as its state says.
    Closed(StoredAttempt),
    /// A lookup has found the server of the `Unsure` attempt with this id, or that it has none.
    Resolved(String),
}

impl Record {
    pub fn in_state(&self, state: State) -> impl Iterator<Item = &StoredAttempt> {
        self.attempts.iter().filter(move |it| it.state == state)
    }

    pub fn binding(&self) -> Binding {
        let latest = |state| self.in_state(state).max_by_key(|it| &it.id).cloned();
        if let Some(disclosed) = latest(State::Disclosed) {
            Binding::Bound(disclosed)
        } else if self.attempts.iter().any(StoredAttempt::is_in_flight) {
            Binding::Busy
        } else {
            latest(State::Unsure).map_or(Binding::Free, Binding::Unsure)
        }
    }

    /// Whether it leaves work for other replicas if its own dies.
    pub fn is_unsettled(&self) -> bool {
        (self.attempts.iter()).any(|it| matches!(it.state, State::Overdue | State::Abandoned))
    }

    pub fn is_full(&self) -> bool {
        self.attempts.len() >= MAX_ATTEMPTS
    }

    /// Adds an attempt that is in flight, if the id is free or the attempt looks up the `Unsure` one that it
    /// `resolves`. Returns whether the record has it.
    pub fn open(&mut self, attempt: &StoredAttempt, resolves: Option<&str>) -> bool {
        if self.set_in_flight(attempt, attempt.state) {
            return true;
        }
        let is_allowed = match self.binding() {
            Binding::Free => resolves.is_none(),
            Binding::Unsure(unsure) => resolves == Some(&unsure.id),
            Binding::Bound(_) | Binding::Busy => false,
        };
        let is_new = is_allowed && !self.is_full() && self.find(&attempt.id).is_none();
        self.attempts.extend(is_new.then(|| attempt.clone()));
        is_new
    }

    /// Makes an attempt `Open` or `Overdue`. Returns false if it has been taken over.
    pub fn set_in_flight(&mut self, attempt: &StoredAttempt, state: State) -> bool {
        let own = self.find(&attempt.id).filter(|it| it.is_in_flight());
        let renewed = || StoredAttempt {
            state,
            ..attempt.clone()
        };
        own.map(|it| *it = renewed()).is_some()
    }

    /// Ends the attempt of a replica that has left the record alone for at least a [`ANSWER_LEASE`].
    pub fn take_over(&mut self) {
        for attempt in &mut self.attempts {
            attempt.state = match attempt.state {
                State::Open => State::Unsure,
                State::Overdue => State::Abandoned,
                state => state,
            };
        }
    }

    pub fn apply(&mut self, fact: &Fact) {
        match fact {
            Fact::Gone(id) => self.attempts.retain(|it| it.id != *id),
            Fact::Closed(closed) => match self.find(&closed.id) {
                // Whoever resolved it has its own attempt on the server, or saw the match end.
                Some(known) if known.state == State::Abandoned => {}
                Some(known) => *known = closed.clone(),
                None => self.attempts.push(closed.clone()),
            },
            Fact::Resolved(id) => match self.find(id).filter(|it| it.state == State::Unsure) {
                // It may still be on its way to the member.
                Some(unsure) if unsure.expires.is_some() => unsure.state = State::Abandoned,
                Some(_) => self.attempts.retain(|it| it.id != *id),
                None => {}
            },
        }
    }

    /// Notes a claim that a member has, which lists the attempts `listed`, unless the record
    /// accounts for it already. Returns whether it was added.
    pub fn adopt(&mut self, found: &StoredAttempt, listed: &[String]) -> bool {
        let state_of = |id: &String| {
            let mut there = self.attempts.iter().filter(|it| it.member == found.member);
            there.find(|it| it.id == *id).map(|it| it.state)
        };
        let states = || listed.iter().map(state_of);
        let is_known = states().flatten().any(|it| it != State::Abandoned);
        let is_abandoned = !listed.is_empty() && states().all(|it| it == Some(State::Abandoned));
        let is_new =
            !is_known && !is_abandoned && !self.is_full() && self.find(&found.id).is_none();
        self.attempts.extend(is_new.then(|| found.clone()));
        is_new
    }

    fn find(&mut self, id: &str) -> Option<&mut StoredAttempt> {
        self.attempts.iter_mut().find(|it| it.id == id)
    }
}

impl StoredAttempt {
    /// Returns the member's name for the allocation whose record has `key`.
    pub fn key_at_member(&self, key: &Key) -> Key {
        Key {
            namespace: self.namespace.clone(),
            request_id: key.request_id.clone(),
        }
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.state, State::Open | State::Overdue)
    }
}

/// Returns 24 hex digits: 11 for the millisecond, and the rest at random.
pub fn new_attempt_id(now: Timestamp) -> String {
    let millisecond = now.as_millisecond().clamp(0, (1 << 44) - 1);
    format!("{millisecond:011x}{:013x}", rand::random::<u64>() >> 12)
}

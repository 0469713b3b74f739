//! Holds the game's calls that the agent has yet to store, in order. It does no I/O.
//!
//! A call leaves only when it is handled or a later one makes it pointless. A full outbox refuses
//! new calls rather than dropping old ones.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use prost::Message;
use roadstead_model::resources::game_server::GameServer;
use roadstead_model::sdk::{Action, Call, CounterChange};
use roadstead_proto::sidecar as wire;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

/// The agent's clock may be this far behind this node's.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(10);
/// This is enough for five minutes of six calls a second.
pub const MAX_CALLS: usize = 2048;
pub const MAX_BYTES: usize = 1024 * 1024;

/// Receives the outcome of a call, with the agent's reason if it refused. The channel closes if the
/// server ends first.
pub type OutcomeReceiver = oneshot::Receiver<Result<(), String>>;

/// What the agent's report says about calls and seats, beside the server itself.
#[derive(Default)]
pub struct CallProgress {
    pub handled: u64,
    pub refusals: Vec<wire::Refusal>,
    pub level: u32,
    pub holds_seats: bool,
}

#[derive(Debug)]
pub struct OutboxFull;

/// Its serialized form is what a restarted sidecar needs to go on.
#[derive(Default, Serialize, Deserialize)]
pub struct Outbox {
    pending: VecDeque<PendingCall>,
    last_sequence: u64,
    /// The server has ended or is about to, so no later call matters.
    closed: bool,
    /// The newest generation of the server that this pod's sidecars have seen.
    #[serde(default)]
    pub newest_seen: i64,
    #[serde(skip)]
    has_met_server: bool,
}

#[derive(Serialize, Deserialize)]
struct PendingCall {
    call: Call,
    made: Timestamp,
    bytes: usize,
    /// The call was made before the first report, so it has not been sent and its sequence may
    /// change.
    provisional: bool,
    /// The game gets the seat only if it hears that the agent has stored the call.
    #[serde(default)]
    tentative: bool,
    #[serde(skip)]
    waiter: Option<oneshot::Sender<Result<(), String>>>,
}

impl Outbox {
    /// Ready, Shutdown and Unhealthy always fit, since at most one of them waits.
    pub fn push(&mut self, action: Action, now: Timestamp) -> Result<OutcomeReceiver, OutboxFull> {
        let (waiter, receiver) = oneshot::channel();
        if self.closed {
            return Ok(receiver);
        }
        // The clock keeps a restarted sidecar ahead of its predecessor, even if its first report
        // comes from a lagging cache.
        let clock = u64::try_from(now.as_millisecond()).unwrap_or(0);
        let sequence = clock.max(self.last_sequence.saturating_add(1));
        let call = Call {
            sequence,
            action,
            unsold_at: None,
        };
        let bytes = wire::Call::from(call.clone()).encoded_len();

        let overridden = self.overridden_by(&call.action);
        let kept = (self.pending.iter().enumerate()).filter(|(at, _)| Some(*at) != overridden);
        let (count, size) = kept.fold((1, bytes), |(count, size), (_, pending)| {
            (count + 1, size + pending.bytes)
        });
        if call.action.level() > 0 && (count > MAX_CALLS || size > MAX_BYTES) {
            return Err(OutboxFull);
        }
        if let Some(at) = overridden {
            self.pending.remove(at);
        }
        (self.last_sequence, self.closed) = (sequence, call.action.ends_server());
        self.pending.push_back(PendingCall {
            call,
            made: now,
            bytes,
            provisional: !self.has_met_server,
            tentative: false,
            waiter: Some(waiter),
        });
        Ok(receiver)
    }

    /// Queues a call that takes a seat where requests take seats too. If the game has stopped
    /// waiting by the time that it is stored, the call is undone.
    pub fn push_tentative(
        &mut self,
        action: Action,
        now: Timestamp,
    ) -> Result<OutcomeReceiver, OutboxFull> {
        self.push_marked(action, now, |pending| pending.tentative = true)
    }

    /// Queues a call that takes a seat where no request had one at this generation.
    pub fn push_unsold(
        &mut self,
        action: Action,
        generation: i64,
        now: Timestamp,
    ) -> Result<OutcomeReceiver, OutboxFull> {
        self.push_marked(action, now, |it| it.call.unsold_at = Some(generation))
    }

    fn push_marked(
        &mut self,
        action: Action,
        now: Timestamp,
        mark: impl FnOnce(&mut PendingCall),
    ) -> Result<OutcomeReceiver, OutboxFull> {
        let receiver = self.push(action, now)?;
        if let Some(pending) = self.pending.back_mut().filter(|_| !self.closed) {
            mark(pending);
        }
        Ok(receiver)
    }

    /// Removes the calls that a report has handled. Returns the reasons for refusals that the game
    /// is no longer waiting to hear.
    pub fn settle(&mut self, server: &GameServer, progress: &CallProgress) -> Vec<String> {
        let (mut overruled, mut undoings) = (Vec::new(), Vec::new());
        let is_handled = |pending: &mut PendingCall| pending.call.sequence <= progress.handled;
        while let Some(pending) = self.pending.pop_front_if(is_handled) {
            let outcome = progress.outcome(&pending.call);
            let undelivered = match pending.waiter {
                Some(waiter) => waiter.send(outcome).err(),
                None => Some(outcome),
            };
            if !pending.tentative {
                overruled.extend(undelivered.and_then(Result::err));
            } else if undelivered == Some(Ok(())) {
                let later = self.calls().map(|call| &call.action);
                undoings.extend(pending.call.action.undoing(later));
            }
        }
        if server.state().is_final() {
            self.closed = true;
            self.pending.clear();
        }

        self.last_sequence = self.last_sequence.max(server.status().sdk_sequence);
        for pending in &mut self.pending {
            // The stored sequence keeps us ahead of an earlier sidecar even if the clock has
            // stepped back.
            if std::mem::take(&mut pending.provisional) {
                self.last_sequence = self.last_sequence.saturating_add(1);
                pending.call.sequence = self.last_sequence;
            }
            pending.learn_of_allocation(server);
        }
        self.has_met_server = true;
        self.newest_seen = (self.newest_seen).max(server.metadata.generation.unwrap_or(0));
        for action in undoings {
            if self.push(action, Timestamp::now()).is_err() {
                overruled.push("no room to free a seat that the game did not get".into());
            }
        }
        overruled
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.pending.iter().map(|pending| &pending.call)
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn len(&self) -> usize {
        self.pending.len()
    }

    /// Returns the index of the one call that `later` makes pointless.
    fn overridden_by(&self, later: &Action) -> Option<usize> {
        use Action::{Annotation, Counter, Label, Players, Ready, Shutdown, Unhealthy};
        let same_subject = |pending: &PendingCall| match (later, &pending.call.action) {
            (Ready { .. } | Shutdown | Unhealthy, Ready { .. }) | (Players(_), Players(_)) => true,
            (Label { key, .. }, Label { key: other, .. })
            | (Annotation { key, .. }, Annotation { key: other, .. }) => key == other,
            (Counter(change), Counter(other)) => change.name == other.name,
            _ => false,
        };
        let at = self.pending.iter().rposition(same_subject)?;
        let only_sets = |change: &CounterChange| change.capacity.is_none() && change.diff == 0;
        match (later, &self.pending[at].call.action) {
            (Counter(change), Counter(other)) if !only_sets(change) || !only_sets(other) => None,
            _ => Some(at),
        }
    }
}

impl CallProgress {
    fn outcome(&self, call: &Call) -> Result<(), String> {
        if call.action.level() > self.level {
            // It was never sent, and a later call has been stored with a higher sequence.
            return Err("the agent is too old for this call".into());
        }
        let refusal = self.refusals.iter().find(|it| it.sequence == call.sequence);
        refusal.map_or(Ok(()), |refusal| Err(refusal.reason.clone()))
    }
}

impl PendingCall {
    /// A whole match can pass while the sidecar is cut off, or before it restarts. A call made
    /// well after that allocation ends it, though the sidecar hears of it only now.
    fn learn_of_allocation(&mut self, server: &GameServer) {
        let time = |stamp: &str| stamp.parse::<Timestamp>().ok();
        if let Action::Ready { seen_allocation }
        | Action::Reserve {
            seen_allocation, ..
        } = &mut self.call.action
            && let Some(stamp) = server.last_allocated()
            && let Some(allocated) = time(stamp)
            && self.made.duration_since(allocated) > MAX_CLOCK_SKEW
            && seen_allocation.as_deref().and_then(time) < Some(allocated)
        {
            *seen_allocation = Some(stamp.to_owned());
        }
    }
}

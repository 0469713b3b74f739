//! The game's calls that the agent has yet to store, in order. No I/O.
//!
//! A call leaves when it is stored or when a later one makes it pointless, never for lack of room
//! or time. Since the latest state wins, as in Agones, at most one state call waits.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use crate::resources::game_server::GameServer;
use crate::session::{Action, Call};

/// How far the agent's clock may be behind this node's.
const SKEW: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Outbox {
    pending: VecDeque<Pending>,
    last_sequence: u64,
    /// Until the first report, sequences are provisional and nothing has been sent.
    has_met_server: bool,
    /// The server has ended or is about to, so no later call matters.
    closed: bool,
}

struct Pending {
    call: Call,
    made: Timestamp,
}

impl Outbox {
    pub fn push(&mut self, action: Action, now: Timestamp) {
        if self.closed {
            return;
        }
        self.closed = action.ends_server();
        self.pending
            .retain(|earlier| !overrides(&action, &earlier.call.action));
        // The clock keeps a restarted sidecar ahead of its predecessor, even if its first report
        // comes from a lagging cache.
        let clock = u64::try_from(now.as_millisecond()).unwrap_or(0);
        self.last_sequence = clock.max(self.last_sequence.saturating_add(1));
        let sequence = self.last_sequence;
        let call = Call { sequence, action };
        self.pending.push_back(Pending { call, made: now });
    }

    /// Takes in a report: the server as stored, and the last call that the agent has handled.
    pub fn settle(&mut self, server: &GameServer, handled: u64) {
        if server.state().is_final() {
            self.closed = true;
            self.pending.clear();
        }
        self.pending
            .retain(|pending| pending.call.sequence > handled);

        let stored = server.status().sdk_sequence;
        self.last_sequence = self.last_sequence.max(stored);
        for pending in &mut self.pending {
            // The stored sequence does the same for a clock that has stepped back.
            if !self.has_met_server {
                self.last_sequence = self.last_sequence.saturating_add(1);
                pending.call.sequence = self.last_sequence;
            }
            pending.learn_of_allocation(server);
        }
        self.has_met_server = true;
    }

    pub fn next(&self) -> Option<&Call> {
        self.pending.front().map(|pending| &pending.call)
    }

    pub fn len(&self) -> usize {
        self.pending.len()
    }
}

fn overrides(later: &Action, earlier: &Action) -> bool {
    later.ends_server()
        || matches!(
            (later, earlier),
            (Action::Ready { .. }, Action::Ready { .. })
        )
}

impl Pending {
    /// A whole match can pass while the sidecar is cut off, or before it restarts. A Ready made
    /// well after that allocation ends it, though the sidecar hears of it only now.
    fn learn_of_allocation(&mut self, server: &GameServer) {
        if let Action::Ready { seen_allocation } = &mut self.call.action
            && let Some(stamp) = server.last_allocated()
            && let Ok(allocated) = stamp.parse::<Timestamp>()
            && self.made.duration_since(allocated) > SKEW
        {
            *seen_allocation = Some(stamp.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;
    use crate::resources::game_server::{LAST_ALLOCATED_ANNOTATION, State};
    use crate::session::apply_call;

    const READY: Action = Action::Ready {
        seen_allocation: None,
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_latest_state_wins_until_one_ends_the_server() {
        for (calls, left) in [
            (vec![READY; 1000], READY),
            (vec![READY, Action::Shutdown], Action::Shutdown),
            (vec![Action::Shutdown, READY], Action::Shutdown),
            (vec![Action::Shutdown, Action::Unhealthy], Action::Shutdown),
            (vec![Action::Unhealthy, READY], Action::Unhealthy),
        ] {
            let mut outbox = Outbox::default();
            calls
                .into_iter()
                .for_each(|action| outbox.push(action, at(1)));
            assert_eq!((outbox.len(), &outbox.next().unwrap().action), (1, &left));
        }
    }

    #[test]
    fn an_acknowledgement_does_not_cover_a_later_call() {
        let (mut outbox, server) = (Outbox::default(), GameServer::default());
        outbox.settle(&server, 0);
        outbox.push(READY, at(2));
        let sent = outbox.next().unwrap().sequence;
        outbox.push(Action::Shutdown, at(1));
        outbox.settle(&server, sent);
        let shutdown = outbox.next().unwrap().sequence;
        outbox.settle(&server, shutdown);
        assert_eq!(outbox.next(), None);
    }

    #[test]
    fn a_restarted_sidecar_outnumbers_its_predecessor() {
        // What is stored, what a lagging replica reports, and the clock.
        for (stored, reported, now) in [(5_000, 0, at(6)), (5_000, 5_000, at(1))] {
            let mut outbox = Outbox::default();
            outbox.push(READY, now);
            let mut server = GameServer::default();
            server.status_mut().sdk_sequence = reported;
            outbox.settle(&server, 0);
            assert!(outbox.next().unwrap().sequence > stored);
        }
    }

    #[test]
    fn a_ready_frees_only_a_match_that_began_well_before_it() {
        let (before, within_skew, after) = (at(40), at(95), at(101));
        for (allocated, state) in [
            (before, State::Ready),
            (within_skew, State::Allocated),
            (after, State::Allocated),
        ] {
            let mut outbox = Outbox::default();
            outbox.push(READY, at(100));
            let mut server = GameServer::default();
            server.enter(State::Allocated);
            let annotations = server.annotations_mut();
            annotations.insert(LAST_ALLOCATED_ANNOTATION.into(), allocated.to_string());
            outbox.settle(&server, 0);
            apply_call(&mut server, outbox.next().unwrap());
            assert_eq!(server.state(), state, "allocated at {allocated}");
        }
    }

    #[test]
    fn nothing_waits_for_a_server_that_has_ended() {
        let (mut outbox, mut server) = (Outbox::default(), GameServer::default());
        outbox.push(READY, at(1));
        server.end(State::Shutdown, "Released", None);
        outbox.settle(&server, 0);
        outbox.push(Action::Shutdown, at(2));
        assert_eq!(outbox.next(), None);
    }
}

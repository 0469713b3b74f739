//! What a server remembers of the claims that have ended. The write that ends a claim also says
//! why, so any replica can tell a match's outcome from the stored server, at no further cost.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::{Claim, EndedClaim, GameServer};

/// A write keeps this many of the entries that earlier writes made, for a replica that has missed
/// those versions.
const MAX_EARLIER: usize = 32;
const KEPT_FOR: SignedDuration = SignedDuration::from_secs(60);

impl GameServer {
    /// Says why these live claims are about to be removed. A claim's first reason stands.
    pub fn note_ended(&mut self, ended: impl Fn(&Claim) -> bool, reason: Option<&str>) {
        let noted = self.status().ended_claims.iter().map(EndedClaim::key);
        let noted: HashSet<_> = noted.collect();
        let claims = self.live_claims().iter();
        let new = claims.filter(|it| ended(it) && !noted.contains(&it.key()));
        let new = Vec::from_iter(new.map(|it| EndedClaim::of(it, reason)));
        self.status_mut().ended_claims.extend(new);
    }

    /// Completes a version that is about to be written over `stored`. Edits know no clock, so this
    /// gives the time to whatever they have ended.
    pub fn stamp_endings(&mut self, stored: &GameServer, now: Timestamp) {
        let ends_now = self.state().is_final() && !stored.state().is_final();
        if ends_now {
            self.status_mut().end_time = Some(now);
        }
        if self.status().ended_claims.is_empty() {
            return;
        }
        // A claim that begins and ends within one write was never given to a caller.
        let was_stored: HashSet<_> = stored.live_claims().iter().map(Claim::key).collect();
        (self.status_mut().ended_claims)
            .retain(|it| it.until.is_some() || was_stored.contains(&it.key()));
        // Forgetting is not worth a write, and a server that has ended goes on showing its matches.
        if self == stored || stored.state().is_final() {
            return;
        }
        let ended = &mut self.status_mut().ended_claims;
        ended.retain(|it| it.until.is_none_or(|at| now.duration_since(at) < KEPT_FOR));
        let earlier = ended.iter().take_while(|it| it.until.is_some()).count();
        ended.drain(..earlier.saturating_sub(MAX_EARLIER));
        for claim in ended {
            claim.until.get_or_insert(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::claims::{FencedAttempt, release, take};
    use crate::fixtures::{attempt, seat, shared_server};
    use crate::resources::game_server::State;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn join(server: &mut GameServer, id: usize) {
        let fenced = FencedAttempt {
            attempt: attempt("a"),
            epoch: 1,
            time: at(0),
        };
        take(server, &seat(&id.to_string()), &fenced).unwrap();
    }

    fn leave(server: &mut GameServer, id: usize) {
        release(server, &id.to_string(), at(1)).unwrap();
    }

    fn written(stored: &GameServer, second: i64, edit: impl Fn(&mut GameServer)) -> GameServer {
        let mut server = stored.clone();
        edit(&mut server);
        server.stamp_endings(stored, at(second));
        server
    }

    #[test]
    fn a_write_keeps_all_that_it_ends_and_a_bounded_number_of_earlier_claims() {
        let count = |server: &GameServer| server.status().ended_claims.len();
        let full = written(&shared_server("a", 200), 0, |it| {
            (0..100).for_each(|id| join(it, id));
        });
        let first = written(&full, 1, |it| (0..50).for_each(|id| leave(it, id)));
        assert_eq!(count(&first), 50);
        assert_eq!(written(&first, 999, |_| {}), first);
        let second = written(&first, 2, |it| leave(it, 50));
        assert_eq!(count(&second), MAX_EARLIER + 1);
        assert_eq!(count(&written(&second, 61, |it| join(it, 100))), 1);

        let ended = written(&second, 99, |it| it.end(State::Unhealthy, "Crashed", None));
        assert_eq!((count(&ended), ended.status().end_time), (49, Some(at(99))));
        let later = written(&ended, 999, |it| it.explain("OOMKilled", None));
        assert_eq!((count(&later), later.status().end_time), (49, Some(at(99))));
    }

    #[test]
    fn a_claim_that_was_never_stored_has_no_ending() {
        let server = written(&shared_server("a", 2), 0, |it| {
            join(it, 1);
            it.end(State::Unhealthy, "Crashed", None);
        });
        assert_eq!(server.status().ended_claims, []);
    }
}

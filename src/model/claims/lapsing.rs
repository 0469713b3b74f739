//! Attempts that last only while their sender asks whether the game has loaded.
//!
//! An agent's own API has no store to remember a call that dies during a load. So no reply relies on
//! such an attempt, and it is always safe to revoke.

use crate::allocation::Attempt;
use crate::resources::game_server::{Claim, GameServer};

/// Call this when the claim at `position` has recorded the attempt.
pub(super) fn mark(server: &mut GameServer, position: usize, attempt: &Attempt) {
    let is_loading = server.is_loading();
    let claim = &mut server.status_mut().claims[position];
    if let Some(recorded) = claim.attempts.iter_mut().find(|it| it.id == attempt.id) {
        recorded.lapses = attempt.lapses && is_loading && claim.hold.is_none();
    }
}

/// Whether a reply may rely on the attempt.
pub fn is_firm(claim: &Claim, attempt_id: &str) -> bool {
    claim.kept || (claim.attempts.iter()).any(|it| it.id == attempt_id && !it.lapses)
}

/// The ids of the attempts that alone keep a claim.
pub fn attempts(server: &GameServer) -> impl Iterator<Item = &str> {
    let claims = server.live_claims().iter();
    let lapsing = claims.filter(|it| !it.kept && it.attempts.iter().all(|it| it.lapses));
    lapsing.flat_map(|it| &it.attempts).map(|it| it.id.as_str())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::claims::{FencedAttempt, commit, take};
    use crate::fixtures::{attempt, held, request, server};
    use crate::resources::game_server::State;
    use crate::resources::server_spec::MatchLimits;

    #[test]
    fn an_attempt_lapses_only_if_it_is_first_recorded_during_a_load() {
        let fenced = FencedAttempt {
            attempt: Attempt {
                lapses: true,
                ..attempt("a")
            },
            epoch: 1,
            time: Timestamp::UNIX_EPOCH,
        };
        for (load_timeout_seconds, request, expected) in [
            (None, request("match"), 0),
            (Some(20), request("match"), 1),
            (Some(20), held(request("match")), 0),
        ] {
            let mut server = server("s", State::Ready);
            server.spec.own.match_limits = Some(Box::new(MatchLimits {
                load_timeout_seconds,
                ..MatchLimits::default()
            }));
            take(&mut server, &request, &fenced).unwrap();
            commit(&mut server, "match", &fenced).unwrap();
            take(&mut server, &request, &fenced).unwrap();
            assert_eq!(attempts(&server).count(), expected, "{request:?}");
        }
    }
}

//! Decides what the passing of time does to a match.

use jiff::{SignedDuration, Timestamp};
use roadstead_model::resources::game_server::{GameServer, Limit, LimitWarning, State};

const NOT_LOADED: &str = "NotLoaded";

#[derive(Clone, Copy)]
pub struct Observation {
    pub now: Timestamp,
    /// The count of players is known to be true as of this time. A match is only ever empty by this
    /// clock, so a silent sidecar's never is.
    pub heard: Option<Timestamp>,
    pub grace: SignedDuration,
}

/// Warns the game, withdraws the warning or ends the server. Returns when the next thing is due,
/// which is in the past if only the sidecar is waited for.
pub fn enforce(server: &mut GameServer, observation: Observation) -> Option<Timestamp> {
    let Observation { now, heard, grace } = observation;
    let limits = server.spec.own.match_limits.clone().unwrap_or_default();

    // 1. Bring the clocks up to date. The spec of a standalone server can gain limits in mid-match.
    if server.state() == State::Allocated && server.current_match().is_none() {
        server.begin_match(now, false);
    }
    server.current_match()?;
    server.stop_clocks();
    let is_empty = server.is_empty() == Some(true) && !server.is_loading();
    let current = server.status_mut().current_match.as_mut()?;
    current.empty_since = current.empty_since.or(is_empty.then_some(now));
    let current = current.clone();

    // 2. A game that has not loaded has no players to warn.
    if current.load_deadline.is_some_and(|at| at <= now) {
        let message = "the game did not say that it had loaded the match; \
                       see spec.match.loadTimeoutSeconds";
        server.end(State::Unhealthy, NOT_LOADED, Some(message));
        return None;
    }

    // 3. Find the limit that the match is at. A request that joins it brings players who need time.
    let joined = server.last_allocated().and_then(|it| it.parse().ok());
    let empty_since = current.empty_since.map(|it| it.max(joined.unwrap_or(it)));
    let empty_at = after(empty_since, limits.empty_seconds);
    let too_long_at = after(Some(current.start_time), limits.max_seconds);
    let is_due = |at: Option<Timestamp>, time: Option<Timestamp>| at.is_some() && at <= time;
    // Silence neither brings a warning nor withdraws one.
    let known_at = current.warning.map_or(heard, |_| Some(now));
    let limit = (is_due(too_long_at, Some(now)).then_some(Limit::TooLong))
        .or(is_due(empty_at, known_at).then_some(Limit::Empty));

    // 4. Warn the game, and end its server after the grace period.
    let end_time = match current.warning {
        Some(warning) => warning.end_time,
        None => now.checked_add(grace).unwrap_or(Timestamp::MAX),
    };
    server.set_warning(limit.map(|limit| LimitWarning { limit, end_time }));
    let due = match limit {
        None => [current.load_deadline, empty_at, too_long_at],
        Some(Limit::TooLong) if end_time <= now => return end(server, Limit::TooLong),
        Some(Limit::TooLong) => [Some(end_time), None, None],
        Some(Limit::Empty) if Some(end_time) <= heard => return end(server, Limit::Empty),
        Some(Limit::Empty) => [Some(end_time), too_long_at, None],
    };
    due.into_iter().flatten().min()
}

fn after(time: Option<Timestamp>, seconds: Option<i32>) -> Option<Timestamp> {
    (time?.checked_add(SignedDuration::from_secs(seconds?.into()))).ok()
}

fn end(server: &mut GameServer, limit: Limit) -> Option<Timestamp> {
    let message = match limit {
        Limit::Empty => "the match had no player for too long; see spec.match.emptySeconds",
        Limit::TooLong => "the match lasted too long; see spec.match.maxSeconds",
    };
    server.end(State::Shutdown, limit.reason(), Some(message));
    None
}

//! The outcomes of a match, as its record names them.

use roadstead_proto::v1::r#match::State;

use crate::allocation::Reason;

/// The game shut down, exited with 0 or turned Ready again; or the request's players left.
pub const COMPLETED: &str = "COMPLETED";
pub const RELEASED: &str = "RELEASED";
/// A container exited with another code than 0, or was killed.
pub const CRASHED: &str = "CRASHED";
/// The game failed its health check, or its sidecar fell silent.
pub const UNHEALTHY: &str = "UNHEALTHY";
pub const NODE_LOST: &str = "NODE_LOST";
/// The pod was evicted or preempted.
pub const EVICTED: &str = "EVICTED";
/// Someone deleted the server, its pod or its namespace.
pub const DELETED: &str = "DELETED";
pub const HOLD_EXPIRED: &str = "HOLD_EXPIRED";
pub const EMPTY: &str = "EMPTY";
pub const TOO_LONG: &str = "TOO_LONG";
/// The game did not say in time that it had loaded the match.
pub const NOT_LOADED: &str = "NOT_LOADED";
/// No reply carried the server's address, so it was taken back.
pub const RECLAIMED: &str = "RECLAIMED";
/// The match is over, and its member can no longer say how it ended.
pub const UNKNOWN: &str = "UNKNOWN";

pub const OUTCOMES: [&str; 13] = [
    COMPLETED,
    RELEASED,
    CRASHED,
    UNHEALTHY,
    NODE_LOST,
    EVICTED,
    DELETED,
    HOLD_EXPIRED,
    EMPTY,
    TOO_LONG,
    NOT_LOADED,
    RECLAIMED,
    UNKNOWN,
];

/// The outcome of a request whose caller hung up. Other refusals have their error's reason.
pub const CANCELLED: &str = "CANCELLED";

/// The `status.reason` of a server that a limit of `spec.match` has ended, with its outcome.
pub const LIMIT_REASONS: [(&str, &str); 3] = [
    ("Empty", EMPTY),
    ("TooLong", TOO_LONG),
    ("NotLoaded", NOT_LOADED),
];

/// Every outcome that a record in this state can have. A live one has none.
pub fn outcomes_of(state: State) -> Vec<&'static str> {
    match state {
        State::Ended => OUTCOMES.into(),
        State::Refused => Vec::from_iter(
            Reason::ALL
                .map(Reason::as_str)
                .into_iter()
                .chain([CANCELLED]),
        ),
        State::Unspecified | State::Held | State::Allocated => Vec::new(),
    }
}

//! What a sidecar and the agent agree on: the calls that a game makes, and what each does to its
//! server. No I/O.

#[cfg(test)]
mod tests;

use crate::proto::sidecar::{self as wire, call};
use crate::resources::game_server::{GameServer, State};

/// The API server refuses a token with this audience, so a game pod gains no rights from it.
pub const TOKEN_AUDIENCE: &str = "roadstead.dev/sidecar";

/// Places in the folder that a PlayFab game shares with its sidecar.
pub const GSDK_CONFIG_FILE: [&str; 2] = ["Config", "gsdkConfig.json"];
pub const GSDK_LOG_FOLDER: &str = "GameLogs";

/// Kubernetes stores signed integers.
const MAX_SEQUENCE: u64 = i64::MAX as u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Stored with the effect, so that a resent call does nothing.
    pub sequence: u64,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Ready {
        /// The last-allocated stamp of the match that the game is done with, if it had one.
        seen_allocation: Option<String>,
    },
    Shutdown,
    Unhealthy,
}

impl Action {
    pub fn ends_server(&self) -> bool {
        matches!(self, Self::Shutdown | Self::Unhealthy)
    }
}

/// Idempotent, so it may run again after a conflict or a lost reply.
pub fn apply_call(server: &mut GameServer, call: &Call) {
    if server.state().is_final() || call.sequence <= server.status().sdk_sequence {
        return;
    }
    // Recorded even for a call that does nothing else. The write is conditional, so a call that
    // was judged against a lagging cache is judged again.
    server.status_mut().sdk_sequence = call.sequence;
    match &call.action {
        Action::Ready { seen_allocation } => {
            // A game is not told of a hold, so it cannot mean to end one.
            let given_away_since = server.state() == State::Held
                || (server.state() == State::Allocated
                    && server.last_allocated() != seen_allocation.as_deref());
            if !given_away_since {
                server.enter(State::Ready);
            }
        }
        Action::Shutdown => server.end(State::Shutdown, "GameShutdown", None),
        Action::Unhealthy => server.end(
            State::Unhealthy,
            "MissedHealthPings",
            Some("the game stopped calling Health; see spec.health"),
        ),
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCall {
    #[error("sequence: must be from 1 to {MAX_SEQUENCE}")]
    Sequence,
    #[error("action: missing, or newer than this agent")]
    Action,
}

impl TryFrom<wire::Call> for Call {
    type Error = BadCall;

    fn try_from(wire::Call { sequence, action }: wire::Call) -> Result<Self, BadCall> {
        if !(1..=MAX_SEQUENCE).contains(&sequence) {
            return Err(BadCall::Sequence);
        }
        let action = match action.ok_or(BadCall::Action)? {
            call::Action::Ready(ready) => Action::Ready {
                seen_allocation: Some(ready.seen_allocation).filter(|stamp| !stamp.is_empty()),
            },
            call::Action::Shutdown(_) => Action::Shutdown,
            call::Action::Unhealthy(_) => Action::Unhealthy,
        };
        Ok(Self { sequence, action })
    }
}

impl From<Call> for wire::Call {
    fn from(Call { sequence, action }: Call) -> Self {
        let action = Some(match action {
            Action::Ready { seen_allocation } => call::Action::Ready(wire::Ready {
                seen_allocation: seen_allocation.unwrap_or_default(),
            }),
            Action::Shutdown => call::Action::Shutdown(wire::Shutdown {}),
            Action::Unhealthy => call::Action::Unhealthy(wire::Unhealthy {}),
        });
        Self { sequence, action }
    }
}

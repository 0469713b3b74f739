//! Why a game's call has no effect.

/// Why a call has no effect. The words go to the game.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The call is wrong whatever the server's state.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    FailedPrecondition(String),
}

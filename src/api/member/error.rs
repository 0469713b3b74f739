//! The two ways in which a call to a member can fail.

use roadstead_model::allocation;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The agent answered and wrote nothing.
    #[error(transparent)]
    Refused(#[from] allocation::Error),
    /// The operation may or may not have taken effect.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
}

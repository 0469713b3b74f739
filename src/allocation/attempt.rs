//! Attempts let a hub take back what a lost reply may have given away.

use jiff::Timestamp;
use tokio::time::Instant;

/// One try of one request at one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub id: String,
    /// Absolute, because a relative timeout still looks fresh after sitting in a buffer.
    pub expires: Timestamp,
    /// When the caller stops waiting, if that is known. `expires` allows for skewed clocks, so it
    /// cannot tell.
    pub deadline: Option<Instant>,
    /// The winning write records these, so that any hub replica can revoke them.
    pub supersedes: Vec<Superseded>,
}

/// An earlier attempt of the same request, whose outcome is unknown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Superseded {
    pub member: String,
    pub attempt: String,
    pub expires: Timestamp,
}

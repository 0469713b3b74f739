//! Attempts let a hub take back what a lost reply may have given away.

use jiff::Timestamp;
use tokio::time::Instant;

/// One try of one request at one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub id: String,
    /// This is an absolute time, because a relative timeout still looks fresh after a delay in
    /// transit.
    pub expires: Timestamp,
    /// When the caller stops waiting, if that is known. `expires` cannot say this, because it
    /// includes a margin for skewed clocks.
    pub deadline: Option<Instant>,
    /// The winning write records these, so that any hub replica can revoke them.
    pub supersedes: Vec<Superseded>,
}

impl Attempt {
    /// A release uses this, because it gives out no address and so is neither recorded nor revoked.
    pub fn unrecorded() -> Self {
        Self {
            id: String::new(),
            expires: Timestamp::MAX,
            deadline: None,
            supersedes: Vec::new(),
        }
    }
}

/// An earlier attempt of the same request, whose outcome is unknown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Superseded {
    pub member: String,
    pub attempt: String,
    pub expires: Timestamp,
}

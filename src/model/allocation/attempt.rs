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
    /// This is set if the call is about a claim that a caller has already been told of. The attempt
    /// then finds only that claim, takes no server, is not recorded and needs no revocation.
    pub repeats: Option<Earlier>,
    /// A get finds the claim of this attempt, if the id has several. Only Agones allows that, so it
    /// is not sent to an agent.
    pub prefers: Option<String>,
    /// Nobody would revoke it if its sender died. If it is recorded while a game loads, the member
    /// revokes it once the sender stops asking, and the sender must record another before it replies.
    pub lapses: bool,
}

impl Attempt {
    /// A release uses this, because it gives out no address and so is neither recorded nor revoked.
    pub fn unrecorded() -> Self {
        Self {
            id: String::new(),
            expires: Timestamp::MAX,
            deadline: None,
            repeats: None,
            prefers: None,
            lapses: false,
        }
    }
}

/// The attempt whose reply told a caller of its server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Earlier {
    /// The attempt's id. Without it, any claim of the request id is meant.
    pub attempt: Option<String>,
    /// The server that it got, which saves a search at a member that runs Agones.
    pub game_server: Option<String>,
}

//! What an attempt asks of a member, how long it waits, and the answer that it brings.

use roadstead_model::allocation::{Allocation, State};

use crate::members::directory::MemberTarget;
use crate::request_ids::hints::Hint;
use crate::request_ids::revocations::RevokeOnDrop;

/// What one attempt asks of a member.
#[derive(Clone, Copy, PartialEq)]
pub enum Query {
    /// Sends the caller's own operation.
    Forward,
    /// Sends the caller's request, which a member that is full then counts as waiting there.
    RaiseDemand,
    /// Only asks whether the member has the request id.
    Lookup,
}

/// Says how long to wait for a member whose link stays up.
#[derive(Clone, Copy)]
pub enum WaitLimit {
    /// Waits for as long as the caller does, because no other member could do better.
    UntilDeadline,
    UntilStalled,
}

/// A member's answer. Dropping it revokes its attempt, unless it was disclosed to the caller.
pub struct Answer<'a> {
    pub target: MemberTarget<'a>,
    pub allocation: Allocation,
    /// This is `None` for a commit or a release, since those are never revoked.
    pub attempt: Option<(String, RevokeOnDrop)>,
}

impl<'a> Answer<'a> {
    pub fn state(&self) -> State {
        self.allocation.state
    }

    pub fn hint(&self) -> Hint {
        match self.state() {
            State::Allocated => Hint::Match,
            State::Held => Hint::Hold,
            State::Released => Hint::Nothing,
        }
    }

    /// Leaves the attempt on its server, which another answer is about to disclose.
    pub fn keep_attempt(self) {
        if let Some((_, guard)) = self.attempt {
            guard.disarm();
        }
    }
}

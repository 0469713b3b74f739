//! Decides what to tell a caller when no member gave a server.

use std::collections::BTreeMap;
use std::time::Duration;

use roadstead_model::allocation::{Error, Reason, Request};
use roadstead_model::routing::{Exclusion, NO_MATCHING_SERVER};

use crate::members::directory::MemberTarget;
use crate::members::shortage::Shortage;
use crate::request_ids::Blocked;

/// A refill or a new leader takes seconds, so asking sooner gains nothing.
pub const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A rebuild that takes longer may be waiting for a dark member, and calls must not pile up.
const USUAL_REBUILD: Duration = Duration::from_secs(5);

/// Why one member gave no server.
#[derive(Clone, Debug, PartialEq)]
pub enum AttemptFailure {
    Full,
    /// The member has no such fleet, or not the match that it was asked about.
    Absent,
    /// The request itself is at fault, so no other member would answer differently.
    CallersFault(Error),
    /// The member could not answer before the deadline, or this hub has so many calls open there
    /// that it did not ask. Another round would only add to the load.
    Busy,
    /// The member has reached one of its own limits, or one that the hub sets for it.
    Overloaded,
    /// The member's link is up, but the attempt brought no usable answer.
    Failed,
    Down,
    OutOfTime,
}

impl AttemptFailure {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Full => Reason::NoCapacity,
            Self::Absent => Reason::NotFound,
            Self::CallersFault(error) => error.reason,
            Self::Busy | Self::Overloaded => Reason::Overloaded,
            Self::Failed | Self::Down => Reason::Unreachable,
            Self::OutOfTime => Reason::Deadline,
        }
    }

    /// Returns whether the member has said that the request id holds nothing there.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Full | Self::Absent)
    }
}

/// Says whether a member had what the caller wants when it was last seen. This matters while the
/// member is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastSeen {
    WithIt,
    WithoutIt,
    Never,
}

#[derive(Debug, PartialEq)]
pub enum RoundError {
    Final(Error),
    /// Another round could end differently. The caller gets this error if there is no time for one.
    Retryable(Error),
    /// Another call has bound the id since this one last looked.
    IdInUse,
}

/// What the members said in one round.
#[derive(Default)]
pub struct RoundFailures<'a> {
    by_member: BTreeMap<&'a str, (AttemptFailure, LastSeen)>,
    shortage: Shortage<'a>,
    pub excluded: Vec<(&'a str, Exclusion)>,
}

impl<'a> RoundFailures<'a> {
    pub fn record(&mut self, member: &'a str, failure: AttemptFailure, last_seen: LastSeen) {
        self.by_member.insert(member, (failure, last_seen));
    }

    pub fn has(&self, member: &str) -> bool {
        self.by_member.contains_key(member)
    }

    pub fn is_full(&self, member: &str) -> bool {
        matches!(self.by_member.get(member), Some((AttemptFailure::Full, _)))
    }

    pub fn any_full(&self) -> bool {
        self.by_member
            .values()
            .any(|(failure, _)| *failure == AttemptFailure::Full)
    }

    pub fn any_busy(&self) -> bool {
        self.by_member
            .values()
            .any(|(failure, _)| *failure == AttemptFailure::Busy)
    }

    /// Finds out which of the members that had no server are not full, but have none that could
    /// match. It reads only their estimates.
    pub fn diagnose(&mut self, request: &Request, targets: &[MemberTarget<'a>]) {
        let mut shortage = Shortage::default();
        for target in targets.iter().filter(|it| self.is_full(it.member())) {
            let estimate = target.connection().estimate.read();
            shortage.add(target.member(), &estimate, &target.key.namespace, request);
        }
        self.shortage = shortage;
    }

    pub fn no_capacity(&self) -> Error {
        Error {
            field: self.shortage.field(),
            ..self.error(Reason::NoCapacity, self.shortage.message())
        }
    }

    /// Sums up the round in one error. `wanted` names what an `Absent` member lacks.
    pub fn round_error(&self, wanted: &str) -> RoundError {
        let any = |wanted: AttemptFailure| {
            self.by_member
                .values()
                .any(|(failure, _)| *failure == wanted)
        };
        let down = |seen: LastSeen| {
            self.by_member
                .values()
                .any(|it| *it == (AttemptFailure::Down, seen))
        };
        for (failure, _) in self.by_member.values() {
            if let AttemptFailure::CallersFault(error) = failure {
                return RoundError::Final(error.clone().with_members(self.reasons()));
            }
        }
        if any(AttemptFailure::OutOfTime) {
            let message = "the deadline passed while a member was being asked";
            return RoundError::Final(self.error(Reason::Deadline, message));
        }
        if self.any_busy() {
            let message = "a member has more requests than it can serve before this one's deadline";
            return RoundError::Final(self.error(Reason::Overloaded, message));
        }
        if any(AttemptFailure::Overloaded) {
            let message = "a member has more calls than it can take";
            return RoundError::Retryable(self.error(Reason::Overloaded, message));
        }
        if any(AttemptFailure::Full) {
            let error = self.no_capacity();
            // Nobody waits for a member that is down, but one that is up may yet have room.
            return match any(AttemptFailure::Failed) {
                true => RoundError::Retryable(error),
                false => RoundError::Final(error),
            };
        }
        if !any(AttemptFailure::Absent) && !self.by_member.is_empty() {
            return RoundError::Retryable(self.error(Reason::Unreachable, "no member answered"));
        }
        let unsure = format!("a member that may have {wanted} did not answer");
        if any(AttemptFailure::Failed) || down(LastSeen::WithIt) {
            RoundError::Retryable(self.error(Reason::Unreachable, unsure))
        } else if down(LastSeen::Never) {
            RoundError::Final(self.error(Reason::Unreachable, unsure))
        } else {
            RoundError::Final(self.error(Reason::NotFound, format!("no member has {wanted}")))
        }
    }

    pub fn error(&self, reason: Reason, message: impl Into<String>) -> Error {
        let error = Error::new(reason, message).with_members(self.reasons());
        match reason {
            Reason::NoCapacity | Reason::Unreachable | Reason::Overloaded => {
                error.with_retry_after(RETRY_AFTER)
            }
            _ => error,
        }
    }

    fn reasons(&self) -> BTreeMap<String, String> {
        let excluded = self
            .excluded
            .iter()
            .map(|(name, why)| (*name, why.as_str()));
        let asked =
            (self.by_member.iter()).map(|(name, (failure, _))| (*name, failure.reason().as_str()));
        let mismatched = self
            .shortage
            .mismatched()
            .map(|it| (it, NO_MATCHING_SERVER));
        let all = excluded.chain(asked).chain(mismatched);
        all.map(|(name, why)| (name.into(), why.into())).collect()
    }
}

pub fn of_blocked(blocked: Blocked) -> RoundError {
    let unreachable =
        |message: &str| Error::new(Reason::Unreachable, message).with_retry_after(RETRY_AFTER);
    match blocked {
        Blocked::IdInUse => RoundError::IdInUse,
        Blocked::IdInOtherNamespace => {
            let message = "this request id is in use in another namespace";
            RoundError::Final(Error::new(Reason::RequestIdReused, message))
        }
        Blocked::TooManyAttempts => {
            let message = "too many attempts with this request id are still being revoked";
            RoundError::Final(Error::new(Reason::Overloaded, message).with_retry_after(RETRY_AFTER))
        }
        Blocked::Rebuilding(member, since) => {
            let message = format!("the store is new, and has yet to list the matches of {member}");
            let members = [(member, Reason::Unreachable.as_str().to_owned())].into();
            let error = unreachable(&message).with_members(members);
            match since < USUAL_REBUILD {
                true => RoundError::Retryable(error),
                false => RoundError::Final(error),
            }
        }
        // The cause can name the store's addresses, which are not for callers.
        Blocked::Store(cause) => {
            tracing::warn!(%cause, "refused a call for lack of the store");
            RoundError::Final(unreachable("the store of request ids does not answer"))
        }
    }
}

/// Returns the error for a member that holds the id, and gave neither its server nor a
/// denial. Asking any other member could split a match over two servers.
pub fn of_holder(member: &str, failure: AttemptFailure) -> RoundError {
    let mut failures = RoundFailures::default();
    let unreachable = failure.reason() == Reason::Unreachable;
    failures.record(member, failure, LastSeen::WithIt);
    if !unreachable {
        return failures.round_error("this request id");
    }
    let message = format!("{member} holds this request id and did not answer");
    RoundError::Retryable(failures.error(Reason::Unreachable, message))
}

#[cfg(test)]
mod tests {
    use super::AttemptFailure::{Absent, Busy, Down, Failed, Full, OutOfTime, Overloaded};
    use super::LastSeen::{Never, WithIt, WithoutIt};
    use super::*;

    #[test]
    fn two_failures_make_one_error() {
        let reused = AttemptFailure::CallersFault(Error::new(Reason::RequestIdReused, ""));
        for (eu, eu_seen, us, expected) in [
            (Full, WithIt, Full, "NO_CAPACITY"),
            (Absent, WithIt, Full, "NO_CAPACITY"),
            (Down, WithIt, Full, "NO_CAPACITY"),
            (Failed, WithIt, Full, "NO_CAPACITY for now"),
            (Overloaded, WithIt, Full, "OVERLOADED for now"),
            (Busy, WithIt, Full, "OVERLOADED"),
            (Absent, WithIt, Absent, "NOT_FOUND"),
            (Down, WithoutIt, Absent, "NOT_FOUND"),
            (Down, WithIt, Absent, "UNREACHABLE for now"),
            (Down, Never, Absent, "UNREACHABLE"),
            (Failed, WithoutIt, Absent, "UNREACHABLE for now"),
            (Down, WithoutIt, Down, "UNREACHABLE for now"),
            (Full, WithIt, OutOfTime, "DEADLINE"),
            (Down, WithIt, reused, "REQUEST_ID_REUSED"),
        ] {
            let mut failures = RoundFailures::default();
            failures.record("eu", eu.clone(), eu_seen);
            failures.record("us", us.clone(), WithoutIt);
            let (error, suffix) = match failures.round_error("it") {
                RoundError::Final(error) => (error, ""),
                RoundError::Retryable(error) => (error, " for now"),
                RoundError::IdInUse => unreachable!(),
            };
            let said = format!("{}{suffix}", error.reason);
            assert_eq!(said, expected, "{eu:?} {eu_seen:?} {us:?}");
            assert_eq!(error.members["eu"], eu.reason().as_str());
            assert_eq!(error.members["us"], us.reason().as_str());
        }
    }
}

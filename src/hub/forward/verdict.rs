//! What to tell a caller when no member gave a server.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::allocation::{Error, Reason};
use crate::hub::admission::Exclusion;

/// A refill or a new leader takes seconds, so asking sooner gains nothing.
pub const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Why one member gave no server.
#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    Full,
    /// It has no such fleet, or no such request id.
    Absent,
    /// No other member would say anything else.
    CallersFault(Error),
    /// It would not be in time. Another round would only add to its load.
    Busy,
    /// This hub has so many calls open there that it did not ask. The member may have the id.
    NotAsked,
    /// One of its limits, or one of ours for it, is reached.
    Overloaded,
    /// Its link is up, but the attempt came to nothing.
    Failed,
    Down,
    OutOfTime,
}

impl Miss {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Full => Reason::NoCapacity,
            Self::Absent => Reason::NotFound,
            Self::CallersFault(error) => error.reason,
            Self::Busy | Self::NotAsked | Self::Overloaded => Reason::Overloaded,
            Self::Failed | Self::Down => Reason::Unreachable,
            Self::OutOfTime => Reason::Deadline,
        }
    }

    /// Whether the member has said that the request id holds nothing there.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Full | Self::Absent)
    }

    /// Whether the member has said nothing of the request, while there is time to ask another.
    pub fn is_silence(&self) -> bool {
        matches!(
            self,
            Self::Busy | Self::Overloaded | Self::Failed | Self::Down
        )
    }
}

/// Whether a member had what is wanted when it was last seen. It counts while that one is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastSeen {
    WithIt,
    WithoutIt,
    Never,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Final(Error),
    /// The answer if there is no time for another round.
    MayChange(Error),
}

/// What the members said in one round.
#[derive(Default)]
pub struct Tally<'a> {
    misses: BTreeMap<&'a str, (Miss, LastSeen)>,
    pub excluded: Vec<(&'a str, Exclusion)>,
}

impl<'a> Tally<'a> {
    pub fn record(&mut self, member: &'a str, miss: Miss, last_seen: LastSeen) {
        self.misses.insert(member, (miss, last_seen));
    }

    pub fn has(&self, member: &str) -> bool {
        self.misses.contains_key(member)
    }

    pub fn is_full(&self, member: &str) -> bool {
        matches!(self.misses.get(member), Some((Miss::Full, _)))
    }

    pub fn any_full(&self) -> bool {
        self.misses.values().any(|(miss, _)| *miss == Miss::Full)
    }

    pub fn any_busy(&self) -> bool {
        self.misses
            .values()
            .any(|(miss, _)| matches!(miss, Miss::Busy | Miss::NotAsked))
    }

    pub fn no_capacity(&self) -> Error {
        self.error(Reason::NoCapacity, "every member that answered is full")
    }

    /// `wanted` is what an `Absent` member lacks, in words.
    pub fn verdict(&self, wanted: &str) -> Verdict {
        let any = |wanted: Miss| self.misses.values().any(|(miss, _)| *miss == wanted);
        let down = |seen: LastSeen| self.misses.values().any(|it| *it == (Miss::Down, seen));
        for (miss, _) in self.misses.values() {
            if let Miss::CallersFault(error) = miss {
                return Verdict::Final(error.clone().with_members(self.reasons()));
            }
        }
        if any(Miss::OutOfTime) {
            let message = "the deadline passed while a member was being asked";
            return Verdict::Final(self.error(Reason::Deadline, message));
        }
        if self.any_busy() {
            let message = "a member has more requests than it can serve before this one's deadline";
            return Verdict::Final(self.error(Reason::Overloaded, message));
        }
        if any(Miss::Overloaded) {
            let message = "a member has more calls than it can take";
            return Verdict::MayChange(self.error(Reason::Overloaded, message));
        }
        if any(Miss::Full) {
            let error = self.no_capacity();
            // Nobody waits for a member that is down, but one that is up may yet have room.
            return match any(Miss::Failed) {
                true => Verdict::MayChange(error),
                false => Verdict::Final(error),
            };
        }
        if !any(Miss::Absent) && !self.misses.is_empty() {
            return Verdict::MayChange(self.error(Reason::Unreachable, "no member answered"));
        }
        let unsure = format!("a member that may have {wanted} did not answer");
        if any(Miss::Failed) || down(LastSeen::WithIt) {
            Verdict::MayChange(self.error(Reason::Unreachable, unsure))
        } else if down(LastSeen::Never) {
            Verdict::Final(self.error(Reason::Unreachable, unsure))
        } else {
            Verdict::Final(self.error(Reason::NotFound, format!("no member has {wanted}")))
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
        let asked = (self.misses.iter()).map(|(name, (miss, _))| (*name, miss.reason().as_str()));
        let all = excluded.chain(asked);
        all.map(|(name, why)| (name.into(), why.into())).collect()
    }
}

/// The member that seems to hold the id gave neither its server nor a denial. Asking any other
/// could split a match over two servers.
pub fn of_holder(member: &str, miss: Miss) -> Verdict {
    let mut tally = Tally::default();
    let unreachable = miss.reason() == Reason::Unreachable;
    tally.record(member, miss, LastSeen::WithIt);
    if !unreachable {
        return tally.verdict("this request id");
    }
    let message = format!("{member} holds this request id and did not answer");
    Verdict::MayChange(tally.error(Reason::Unreachable, message))
}

#[cfg(test)]
mod tests {
    use super::LastSeen::{Never, WithIt, WithoutIt};
    use super::Miss::{Absent, Busy, Down, Failed, Full, OutOfTime, Overloaded};
    use super::*;

    #[test]
    fn two_misses_make_one_error() {
        let reused = Miss::CallersFault(Error::new(Reason::RequestIdReused, ""));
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
            let mut tally = Tally::default();
            tally.record("eu", eu.clone(), eu_seen);
            tally.record("us", us.clone(), WithoutIt);
            let (error, suffix) = match tally.verdict("it") {
                Verdict::Final(error) => (error, ""),
                Verdict::MayChange(error) => (error, " for now"),
            };
            let said = format!("{}{suffix}", error.reason);
            assert_eq!(said, expected, "{eu:?} {eu_seen:?} {us:?}");
            assert_eq!(error.members["eu"], eu.reason().as_str());
            assert_eq!(error.members["us"], us.reason().as_str());
        }
    }
}

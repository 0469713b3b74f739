//! What the checker is told of a run: the calls, the versions of each server, and the outages.

use std::fmt;

use roadstead_model::allocation::Reason;

use crate::runtime::clock::Time;
use crate::runtime::network::Name;

#[derive(Clone, Debug, Default, Hash)]
pub struct History {
    pub calls: Vec<Call>,
    /// Each server's versions are in the order in which they were stored.
    pub versions: Vec<Version>,
    pub outages: Vec<Outage>,
    /// No wall clock was further than this from the true time.
    pub max_skew: Time,
    pub end: Time,
}

/// One call, as it crossed the hub's API.
#[derive(Clone, Debug, Hash)]
pub struct Call {
    pub verb: Verb,
    /// This is empty if the hub was to make it up and gave no server.
    pub id: String,
    /// Tells which server came of a request whose id nobody learnt.
    pub fingerprint: String,
    pub hub: Name,
    pub timeout: Time,
    pub start: Time,
    pub end: Time,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Verb {
    Allocate,
    Get,
    Commit { server: String },
    Release,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Outcome {
    Server {
        member: String,
        server: String,
        is_held: bool,
    },
    Refused(Reason),
    /// The caller hung up, or the replica died.
    NoReply,
}

/// A GameServer as an API server stored it. No two members' servers have the same name.
#[derive(Clone, Debug, Default, Hash)]
pub struct Version {
    pub time: Time,
    pub member: Name,
    pub server: String,
    /// The game made this change.
    pub is_by_game: bool,
    /// The count and the capacity, if the server is shared.
    pub seats: Option<(i64, i64)>,
    pub claims: Vec<Claim>,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Claim {
    pub id: String,
    pub fingerprint: String,
    /// Tells two claims of one id apart.
    pub since: i128,
    pub attempts: Vec<String>,
    /// This is by the clock of the agent that made the hold.
    pub held_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Outage {
    pub of: Part,
    pub from: Time,
    pub until: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Part {
    /// Its agents, its API server, or a link to one of them.
    Member(Name),
    /// The replica is paused or cut off.
    Hub(Name),
    /// The replica is killed. This is one moment, since the other must carry on alone.
    HubProcess(Name),
    /// The store, or a link to it.
    Store,
    /// The store is wiped.
    StoreData,
}

impl Outage {
    pub fn overlaps(&self, from: Time, until: Time) -> bool {
        self.from <= until && from <= self.until
    }
}

impl History {
    pub fn is_disturbed(&self, from: Time, until: Time, matters: impl Fn(Part) -> bool) -> bool {
        (self.outages.iter()).any(|it| matters(it.of) && it.overlaps(from, until))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, id, hub, .. } = self;
        write!(f, "{verb:?} {id:?} at {hub} (timeout {}): ", self.timeout)?;
        match &self.outcome {
            Outcome::Server {
                server, is_held, ..
            } if *is_held => write!(f, "{server} held"),
            Outcome::Server { server, .. } => write!(f, "{server}"),
            Outcome::Refused(reason) => write!(f, "{reason}"),
            Outcome::NoReply => write!(f, "no reply"),
        }?;
        write!(f, " at {}", self.end)
    }
}

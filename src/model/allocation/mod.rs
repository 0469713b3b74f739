//! What an allocation is, free of any protocol or cluster. The hub and the agent both speak it.

mod attempt;
mod error;
mod operation;
mod order;
mod players;
mod request;
mod seats;
mod selector;
pub mod syntax;
pub mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

pub use attempt::{Attempt, Earlier};
pub use error::{Error, Reason};
use jiff::Timestamp;
pub use operation::Operation;
pub use order::{Order, Priority, PriorityKind};
pub use players::{Player, validate_session};
pub use request::{DEFAULT_POLICY, Key, MAX_HOLD, MetadataPatch, Request};
pub use seats::{CounterAction, CounterSelector, ListAction, ListSelector};
pub use selector::{Expression, Operator, Selector, ServerState};
pub use syntax::{object_name as validate_name, one_of};

pub use crate::resources::counters::{Counter, List};
pub use crate::resources::game_server::{Address, Session};
pub use crate::resources::server_spec::Scheduling;

/// A server, and the request that it was given to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub request_id: String,
    pub state: State,
    pub cluster: String,
    pub region: String,
    pub game_server: String,
    pub address: String,
    pub ports: Vec<Port>,
    pub node_name: String,
    /// When a hold ends, unless it is committed.
    pub expire_time: Option<Timestamp>,
    pub addresses: Vec<Address>,
    pub url: Option<String>,
    /// The labels, annotations, counters and lists are the server's, with the request's changes
    /// applied.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub counters: BTreeMap<String, Counter>,
    pub lists: BTreeMap<String, List>,
    pub revision: String,
    /// With the server's name, this tells two matches of one request id apart.
    pub start_time: Option<Timestamp>,
    /// This is the server's load timeout, if its game is still loading the match. Such an answer
    /// is not for a caller, and a member then gives only the server's name with it.
    pub loading: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Allocated,
    /// The server is kept for the request until it commits, or the hold expires.
    Held,
    /// Only a release answers with this.
    Released,
}

/// A port that players connect to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub port: u16,
    /// The port that the game listens on, if that differs from `port`.
    pub container_port: Option<u16>,
}

#[cfg(test)]
mod tests;

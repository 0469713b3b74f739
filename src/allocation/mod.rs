//! What an allocation is, free of any protocol or cluster. The hub and the agent both speak it.

mod attempt;
mod error;
mod request;
mod selector;
mod syntax;

pub use attempt::{Attempt, Superseded};
pub use error::{Error, Reason};
pub use request::{DEFAULT_POLICY, Key, MetadataPatch, Request};
pub use selector::{Expression, Operator, Selector};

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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Allocated,
    /// Only a release answers with this.
    Released,
}

/// A port that players connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub port: u16,
}

#[cfg(test)]
mod tests;

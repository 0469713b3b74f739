//! How a hub asks an agent, and a follower its leader.
//!
//! A refusal travels inside a reply, so no proxy or transport error can pass for one. Every
//! other failure leaves the outcome unknown.

mod client;
mod server;
#[cfg(test)]
mod tests;
mod wire;

use tokio::sync::watch;

use crate::allocation::{self, Allocation, Attempt, Key, Request};

pub use crate::proto::member::Pong;
pub use client::Client;
pub use server::routes_until;

/// One member cluster's allocator. Calls arrive validated, and may be dropped at any await.
#[tonic::async_trait]
pub trait Member: Send + Sync + 'static {
    /// Takes a server, or finds the one that the request id holds, and records the attempt on it.
    async fn allocate(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error>;

    /// Records the attempt too, since the reply discloses an address.
    async fn get(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error>;

    /// Turns the hold on that server into an allocation, and records the attempt. Safe to repeat.
    /// Revoking the attempt does not take the commit back.
    async fn commit(
        &self,
        key: Key,
        game_server: String,
        attempt: Attempt,
    ) -> Result<Allocation, Error>;

    /// Answers with what was released, in the state `Released`. Spares a match that began after `sent`.
    async fn release(&self, key: Key, sent: jiff::Timestamp) -> Result<Allocation, Error>;

    /// Succeeds once the attempt holds nothing, whether or not it ever did.
    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error>;

    /// Whether this replica leads or can reach its leader. Pulses end when the sender is dropped.
    fn serving(&self) -> watch::Receiver<bool>;

    fn is_serving(&self) -> bool {
        *self.serving().borrow()
    }

    /// Whether this replica leaves its calls to another.
    fn follows(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The agent answered and wrote nothing.
    #[error(transparent)]
    Refused(#[from] allocation::Error),
    /// It may have happened.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
}

//! The protocol in which a hub calls an agent, and an agent's follower calls its leader.
//!
//! A refusal travels inside a reply, so no proxy or transport error can pass for one. Every
//! other failure leaves the outcome unknown.

mod client;
mod error;
mod server;
#[cfg(test)]
mod tests;
mod wire;

pub use client::Client;
pub use error::Error;
use roadstead_model::allocation::{Allocation, Attempt, Key, Operation};
pub use roadstead_proto::member::{Ending, LiveMatches, Pong, TakeEndingsRequest};
pub use server::routes_until;
use tokio::sync::watch;

/// One member cluster's allocator. Calls arrive validated, and may be dropped at any await.
#[tonic::async_trait]
pub trait Member: Send + Sync + 'static {
    /// Records the attempt on the server, since the reply discloses an address. Revoking the
    /// attempt of a commit does not take the commit back.
    async fn perform(&self, operation: Operation, attempt: Attempt) -> Result<Allocation, Error>;

    /// Succeeds once the attempt holds nothing, whether or not it ever did.
    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error>;

    /// See `TakeEndings` in `member.proto`.
    async fn take_endings(&self, _request: TakeEndingsRequest) -> Result<Vec<Ending>, Error> {
        Err(Error::Unknown("it reports no endings".into()))
    }

    /// See `ListLiveMatches` there.
    async fn live_matches(&self, _page_token: String) -> Result<LiveMatches, Error> {
        Err(Error::Unknown("it lists no matches".into()))
    }

    /// Whether this replica leads or can reach its leader. Pulses end when the sender is dropped.
    fn serving(&self) -> watch::Receiver<bool>;

    fn is_serving(&self) -> bool {
        *self.serving().borrow()
    }

    /// This is true while a member that always answers at once has missed a few pings. It may yet
    /// be back before it counts as down.
    fn silent(&self) -> Option<&watch::Sender<bool>> {
        None
    }

    /// Whether this replica forwards its calls to the leader.
    fn follows(&self) -> bool {
        false
    }
}

//! The allocation API at the edge: it turns gRPC and REST into calls on an [`Allocator`].

pub mod member;
mod wire;

use tokio::time::Instant;

use crate::allocation::{Allocation, Error, Key, Request};

/// What stands behind the API: a hub, or the agent of a member that works alone.
///
/// Calls arrive validated and authorized. The future is dropped when the caller hangs up, or
/// shortly after `deadline`.
#[tonic::async_trait]
pub trait Allocator: Send + Sync + 'static {
    async fn allocate(&self, request: Request, deadline: Instant) -> Result<Allocation, Error>;

    async fn get(&self, key: Key, deadline: Instant) -> Result<Allocation, Error>;

    /// Answers with what was released, in the state `Released`.
    async fn release(&self, key: Key, deadline: Instant) -> Result<Allocation, Error>;
}

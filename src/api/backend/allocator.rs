//! The trait through which the API hands an operation to a hub or an agent.

use std::sync::Arc;

use roadstead_model::allocation::{Allocation, Error, Operation};
use roadstead_platform::telemetry::spans;
use tokio::time::Instant;

#[tonic::async_trait]
pub trait Allocator: Send + Sync + 'static {
    /// The operation arrives validated and authorized. The future is dropped when the caller hangs
    /// up, or shortly after `deadline`.
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error>;
}

/// Puts every operation in a span, whichever protocol brought it.
pub struct TracedAllocator(pub Arc<dyn Allocator>);

#[tonic::async_trait]
impl Allocator for TracedAllocator {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        let span = spans::request(operation.method(), &operation.key());
        spans::within(span, self.0.perform(operation, deadline)).await
    }
}

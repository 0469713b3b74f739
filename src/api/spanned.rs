//! Puts every call to an [`Allocator`] in a span, whichever protocol brought it.

use std::sync::Arc;

use tokio::time::Instant;

use super::Allocator;
use crate::allocation::{Allocation, Error, Key, Request};
use crate::telemetry::spans::{self, within};

pub struct Spanned(pub Arc<dyn Allocator>);

#[tonic::async_trait]
impl Allocator for Spanned {
    async fn allocate(&self, request: Request, deadline: Instant) -> Result<Allocation, Error> {
        let span = spans::request("Allocate", &request.key());
        within(span, self.0.allocate(request, deadline)).await
    }

    async fn get(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        let span = spans::request("GetAllocation", &key);
        within(span, self.0.get(key, deadline)).await
    }

    async fn commit(
        &self,
        key: Key,
        cluster: String,
        game_server: String,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let span = spans::request("Commit", &key);
        within(span, self.0.commit(key, cluster, game_server, deadline)).await
    }

    async fn release(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        let span = spans::request("Release", &key);
        within(span, self.0.release(key, deadline)).await
    }
}

//! The allocation API at the edge: it turns gRPC and REST into calls on an [`Allocator`].
//!
//! ```text
//! admission ──► grpc or rest ──► service ──► Allocator
//! who, size     decoding         validation, permission, deadline
//! ```

mod access;
mod admission;
mod bodies;
mod grpc;
pub mod member;
mod rest;
mod service;
pub mod shares;
pub mod status;
#[cfg(test)]
mod tests;
pub mod waiting;
mod wire;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use http::HeaderMap;
use tokio::time::Instant;

use crate::allocation::{Allocation, Error, Key, Request};

pub use access::{AUDIENCE, Access};
pub use admission::count_refusals;
pub use service::{DEFAULT_TIMEOUT, MAX_TIMEOUT};

/// What stands behind the API: a hub, or the agent of a member that works alone.
///
/// Calls arrive validated and authorized. The future is dropped when the caller hangs up, or
/// shortly after `deadline`.
#[tonic::async_trait]
pub trait Allocator: Send + Sync + 'static {
    async fn allocate(&self, request: Request, deadline: Instant) -> Result<Allocation, Error>;

    async fn get(&self, key: Key, deadline: Instant) -> Result<Allocation, Error>;

    /// Turns the hold on that server into an allocation. Safe to repeat.
    async fn commit(
        &self,
        key: Key,
        cluster: String,
        game_server: String,
        deadline: Instant,
    ) -> Result<Allocation, Error>;

    /// Answers with what was released, in the state `Released`.
    async fn release(&self, key: Key, deadline: Instant) -> Result<Allocation, Error>;
}

/// gRPC and REST, with gRPC health and reflection. It has a fallback, so routers that are merged
/// with it must not.
pub fn router(allocator: Arc<dyn Allocator>, access: Access) -> Router {
    let service = Arc::new(service::Service::new(allocator, access.clone()));
    let gate = admission::Gate::new(access);
    grpc::routes(service.clone())
        .merge(rest::routes(service))
        .route_layer(from_fn_with_state(gate, admission::admit))
        .merge(grpc::discovery_routes())
        .fallback(no_such_call)
}

async fn no_such_call(headers: HeaderMap) -> Response {
    if grpc::is_grpc(&headers) {
        return tonic::Status::unimplemented("no such method").into_http();
    }
    rest::no_such_path()
}

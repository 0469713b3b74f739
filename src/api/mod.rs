//! The allocation API at the edge: it turns gRPC and REST into calls on an [`Allocator`].
//!
//! ```text
//! admission ──► grpc or rest ──► service ──► Allocator
//! who, size     decoding         validation, permission, deadline
//! ```
//!
//! `agones` and `thundernetes` take those projects' calls through the same admission and permission,
//! and `aggregated` those that come through the Kubernetes API.

mod access;
mod activity;
mod admission;
pub mod aggregated;
mod agones;
mod bodies;
mod capacity;
mod catalog;
mod grpc;
pub mod member;
mod openapi;
mod overview;
mod rest;
mod service;
pub mod shares;
mod spanned;
pub mod status;
#[cfg(test)]
mod tests;
mod thundernetes;
pub mod waiting;
mod wire;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use tokio::time::Instant;

use crate::allocation::{Allocation, Error, Key, Request};
use crate::telemetry::spans;

pub use access::{AUDIENCE, Access};
pub use admission::count_refusals;
pub use capacity::Counted;
pub use catalog::{Catalog, Whereabouts};
pub use grpc::mount;
pub use overview::{Overview, Scope};
pub use service::{DEFAULT_TIMEOUT, MAX_TIMEOUT};
pub use wire::write_time;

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
/// with it must not. Only a hub has an `overview`.
pub fn router(
    allocator: Arc<dyn Allocator>,
    catalog: Arc<dyn Catalog>,
    overview: Option<Arc<dyn Overview>>,
    access: Access,
) -> Router {
    let allocator = Arc::new(spanned::Spanned(allocator));
    let mut service = service::Service::new(allocator, catalog, access.clone());
    service.overview = overview;
    let service = Arc::new(service);
    // Each layer around a route is cloned for each request.
    let gate = Arc::new(admission::Gate::new(access));
    let admitted = |routes: Router, refusal: admission::RestRefusal| {
        routes.route_layer(from_fn_with_state(
            (gate.clone(), refusal),
            admission::admit,
        ))
    };
    let ours = grpc::routes(service.clone()).merge(rest::routes(service.clone()));
    let ours = ours.merge(activity::routes(service.clone()));
    let agones = admitted(agones::routes(service.clone()), agones::rest_error);
    let aggregated = admitted(aggregated::routes(service.clone()), aggregated::refusal);
    let thundernetes = admitted(thundernetes::routes(service), thundernetes::refusal)
        .route_layer(from_fn(thundernetes::allow_any_origin));
    let routes = admitted(ours, Error::into_response)
        .merge(agones)
        .merge(aggregated)
        .merge(thundernetes)
        .merge(grpc::discovery_routes())
        .merge(openapi::routes());
    spans::continuing(routes).fallback(no_such_call)
}

async fn no_such_call(headers: HeaderMap) -> Response {
    if grpc::is_grpc(&headers) {
        return tonic::Status::unimplemented("no such method").into_http();
    }
    rest::no_such_path()
}

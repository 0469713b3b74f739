//! Roadstead's own protocol, `roadstead.v1`, over gRPC and REST.

mod activity;
mod grpc;
mod matches;
pub mod openapi;
mod rest;

use std::sync::Arc;

use axum::Router;
pub use rest::no_such_path;

use crate::service::Service;

pub fn routes(service: Arc<Service>) -> Router {
    grpc::routes(service.clone())
        .merge(rest::routes(service.clone()))
        .merge(matches::routes(service.clone()))
        .merge(activity::routes(service))
}

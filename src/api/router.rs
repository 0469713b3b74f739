//! Puts every protocol's routes on one router, behind the gate.

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Response;
use http::HeaderMap;
use roadstead_platform::telemetry::spans;

use crate::access::Access;
use crate::adapters::{aggregated, agones, thundernetes};
use crate::backend::{Allocator, Catalog, HubBackend, TracedAllocator};
use crate::encoding::{grpc, status};
use crate::gate::{self, Gate, RestErrorWriter};
use crate::service::Service;
use crate::{native, reflection};

/// Serves gRPC and REST, with gRPC health and reflection. The router has a fallback, so one that
/// is merged with it must have none.
pub fn router(
    allocator: Arc<dyn Allocator>,
    catalog: Arc<dyn Catalog>,
    hub: Option<HubBackend>,
    access: Access,
) -> Router {
    let allocator = Arc::new(TracedAllocator(allocator));
    let service = Arc::new(Service::new(allocator, catalog, hub, access.clone()));
    // axum clones each layer around a route for every request, so the gate must be cheap to clone.
    let gate = Arc::new(Gate::new(access));
    let gated = |routes: Router, write_error: RestErrorWriter| {
        routes.route_layer(from_fn_with_state(
            (gate.clone(), write_error),
            gate::middleware,
        ))
    };
    let native = gated(native::routes(service.clone()), status::to_response);
    let agones = gated(agones::routes(service.clone()), agones::rest_error);
    let aggregated = gated(aggregated::routes(service.clone()), aggregated::rest_error);
    let thundernetes = gated(thundernetes::routes(service), thundernetes::rest_error)
        .route_layer(from_fn(thundernetes::allow_any_origin));
    let routes = native
        .merge(agones)
        .merge(aggregated)
        .merge(thundernetes)
        .merge(reflection::routes())
        .merge(native::openapi::routes());
    spans::continuing(routes).fallback(no_such_call)
}

async fn no_such_call(headers: HeaderMap) -> Response {
    if grpc::is_grpc(&headers) {
        return tonic::Status::unimplemented("no such method").into_http();
    }
    native::no_such_path()
}

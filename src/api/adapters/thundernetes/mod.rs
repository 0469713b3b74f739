//! Thundernetes's allocation call.

mod search;
mod wire;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Json, Router};
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
};
use http::{Method, StatusCode};
use roadstead_model::allocation::{Error, Reason};

use crate::encoding::status;
use crate::gate::Call;
use crate::service::Service;

pub fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route("/api/v1/allocate", any(allocate))
        .with_state(service)
}

/// This layer goes outside the gate, because a browser's preflight has no credentials. The
/// wildcard does not let a page read a reply that the browser's own client certificate obtained.
pub async fn allow_any_origin(request: Request, next: Next) -> Response {
    let response = match request.method() == Method::OPTIONS {
        true => StatusCode::OK.into_response(),
        false => next.run(request).await,
    };
    let headers = [
        (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (ACCESS_CONTROL_ALLOW_METHODS, "POST, PATCH, OPTIONS"),
        (ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type, Authorization"),
    ];
    (headers, response).into_response()
}

async fn allocate(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    method: Method,
    body: Bytes,
) -> Response {
    let outcome = async {
        if method != Method::POST && method != Method::PATCH {
            return Err(Error::invalid("method", "must be POST or PATCH"));
        }
        let request = wire::AllocateRequest::read(&body)?;
        search::allocate(&service, &call, &request).await
    };
    match outcome.await {
        Ok(allocation) => Json(wire::Reply::from(allocation)).into_response(),
        Err(error) => rest_error(error),
    }
}

/// Thundernetes answers every failure of its own with 500.
pub fn rest_error(error: Error) -> Response {
    let code = match error.reason {
        Reason::NoPolicy | Reason::Unreachable | Reason::Overloaded | Reason::Deadline => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        reason => status::codes(reason).1,
    };
    let text = format!("{} - {}", code.as_u16(), status::clip(&error.message));
    let mut response = (code, text).into_response();
    status::add_advice(&error, response.headers_mut());
    response
}

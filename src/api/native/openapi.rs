//! The REST API's description, which `hack/reference` writes from the protos.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

const DESCRIPTION: &str = include_str!("../../../proto/openapi.json");

/// Like gRPC reflection, it needs no credentials.
pub fn routes() -> Router {
    let description = async || ([(CONTENT_TYPE, "application/json")], DESCRIPTION);
    Router::new().route("/openapi.json", get(description))
}

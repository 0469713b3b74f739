//! What the hub's page asks for besides the status. It is no part of the API, and may change with
//! the page, but the same callers see the same namespaces.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::Value;

use super::admission::Call;
use super::rest::Target;
use super::service::Service;
use crate::allocation::Error;

pub fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route("/ui/activity", get(activity))
        .route("/ui/namespaces/{namespace}/activity", get(activity))
        .with_state(service)
}

/// The path has a namespace or none.
async fn activity(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    Target(namespace): Target<Vec<String>>,
) -> Result<Json<Value>, Error> {
    let scope = service.scope(&call, &namespace.concat()).await?;
    Ok(Json(service.hub()?.activity(&scope)))
}

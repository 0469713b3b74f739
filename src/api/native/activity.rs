//! Serves recent activity to the hub's web page. This is not part of the API and may change with
//! the page, but callers need the same permissions as for the status.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use super::rest::PathParams;
use crate::encoding::status::RestError;
use crate::gate::Call;
use crate::service::Service;

pub fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route("/ui/activity", get(activity))
        .route("/ui/namespaces/{namespace}/activity", get(activity))
        .with_state(service)
}

/// This serves two routes, one with a namespace and one without.
async fn activity(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    PathParams(namespace): PathParams<Vec<String>>,
) -> Result<Json<Value>, RestError> {
    let scope = service.scope(&call, &namespace.concat()).await?;
    let hub = service.hub()?;
    let mut activity = hub.activity(&scope).await;
    let mut namespaces = hub.namespaces();
    namespaces.retain(|namespace| scope.includes(namespace));
    activity["namespaces"] = json!(namespaces);
    Ok(Json(activity))
}

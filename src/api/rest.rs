//! The API over REST, in protobuf's JSON mapping.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::header::ALLOW;
use http::request::Parts;
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admission::Call;
use super::capacity;
use super::service::Service;
use crate::allocation::{Error, Key, Reason};
use crate::proto::v1;

const ALLOCATIONS: &str = "/v1/namespaces/{namespace}/allocations";
const COMMIT: &str = ":commit";

/// The fields whose keys are the caller's own, not field names.
const MAP_FIELDS: [&str; 6] = [
    "matchLabels",
    "match_labels",
    "labels",
    "annotations",
    "latencyMs",
    "latency_ms",
];

type Reply = Result<Json<v1::Allocation>, Error>;

pub fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route(ALLOCATIONS, post(allocate))
        .route(
            &format!("{ALLOCATIONS}/{{requestId}}"),
            get(find)
                .post(commit)
                .delete(release)
                .fallback(wrong_method)
                .layer(from_fn(check_method)),
        )
        .route(&format!("{ALLOCATIONS}:explain"), post(explain))
        .route(
            "/v1/namespaces/{namespace}/estimates",
            post(capacity::over_rest),
        )
        .route("/v1/status", get(status))
        .route("/v1/namespaces/{namespace}/status", get(status))
        .method_not_allowed_fallback(wrong_method)
        .with_state(service)
}

pub fn no_such_path() -> Response {
    let message = format!("no such path; the API is under {ALLOCATIONS}");
    Error::new(Reason::NotFound, message).into_response()
}

async fn wrong_method(method: Method) -> impl IntoResponse {
    let error = Error::invalid("method", format!("this path does not take {method}"));
    (StatusCode::METHOD_NOT_ALLOWED, error)
}

/// The router cannot match a suffix, so an allocation and its commit share a route.
async fn check_method(
    Target((_, last)): Target<(String, String)>,
    request: Request,
    next: Next,
) -> Response {
    let allowed = match last.ends_with(COMMIT) {
        true => "POST",
        false => "GET,HEAD,DELETE",
    };
    let method = request.method().clone();
    if allowed.split(',').any(|it| method == it) {
        return next.run(request).await;
    }
    ([(ALLOW, allowed)], wrong_method(method).await).into_response()
}

async fn allocate(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    Target(namespace): Target<String>,
    body: Bytes,
) -> Reply {
    let mut message: v1::AllocateRequest = decode(&body)?;
    take_from_path("namespace", &mut message.namespace, &namespace)?;
    service.allocate(&call, message).await.map(Json)
}

async fn explain(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    Target(namespace): Target<String>,
    body: Bytes,
) -> Result<Json<v1::Explanation>, Error> {
    let mut message: v1::AllocateRequest = decode(&body)?;
    take_from_path("namespace", &mut message.namespace, &namespace)?;
    service.explain(&call, message).await.map(Json)
}

/// The path has a namespace or none.
async fn status(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    Target(namespace): Target<Vec<String>>,
) -> Result<Json<v1::FederationStatus>, Error> {
    service.status(&call, &namespace.concat()).await.map(Json)
}

async fn find(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    Target((namespace, request_id)): Target<(String, String)>,
) -> Reply {
    service
        .get(
            &call,
            Key {
                namespace,
                request_id,
            },
        )
        .await
        .map(Json)
}

async fn commit(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    Target((namespace, last)): Target<(String, String)>,
    body: Bytes,
) -> Reply {
    let request_id = last.strip_suffix(COMMIT).unwrap_or(&last);
    let mut message: v1::CommitRequest = decode(&body)?;
    take_from_path("namespace", &mut message.namespace, &namespace)?;
    take_from_path("requestId", &mut message.request_id, request_id)?;
    service.commit(&call, message).await.map(Json)
}

pub fn take_from_path(field: &str, in_body: &mut String, in_path: &str) -> Result<(), Error> {
    if !in_body.is_empty() && in_body != in_path {
        return Err(Error::invalid(field, "differs from the one in the path"));
    }
    in_path.clone_into(in_body);
    Ok(())
}

async fn release(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    Target((namespace, request_id)): Target<(String, String)>,
) -> Reply {
    service
        .release(
            &call,
            Key {
                namespace,
                request_id,
            },
        )
        .await
        .map(Json)
}

/// The variables of the path.
pub struct Target<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Target<T> {
    type Rejection = Error;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Error> {
        // Ignoring `?requestId=` or `?dryRun=true` would do what the caller meant to prevent.
        if head.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Error::invalid(
                "query",
                "this API takes no query parameters",
            ));
        }
        match Path::from_request_parts(head, state).await {
            Ok(Path(variables)) => Ok(Self(variables)),
            Err(rejection) => Err(Error::invalid("path", rejection.body_text())),
        }
    }
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    // A good body is read once. Only a refused one pays for finding the field at fault.
    let first_error = match serde_json::from_slice(body) {
        Ok(message) => return Ok(message),
        Err(error) => error,
    };
    let mut json: Value = serde_json::from_slice(body)
        .map_err(|error| Error::invalid("body", format!("is not JSON: {error}")))?;
    if !json.is_object() {
        return Err(Error::invalid("body", "must be a JSON object"));
    }
    let had_nulls = drop_null_fields(&mut json);
    match serde_path_to_error::deserialize(json) {
        Ok(message) if had_nulls => Ok(message),
        // A repeated field, which `Value` hides.
        Ok(_) => Err(Error::invalid("body", first_error)),
        Err(error) if error.path().iter().len() == 0 => Err(Error::invalid("body", error.inner())),
        Err(error) => Err(Error::invalid(error.path().to_string(), error.inner())),
    }
}

/// Protobuf's JSON reads `null` as unset, and Go and C# write it for an empty list. The generated
/// code refuses it. Returns whether there was any.
fn drop_null_fields(json: &mut Value) -> bool {
    let mut found = false;
    match json {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| found |= drop_null_fields(item)),
        Value::Object(fields) => fields.retain(|name, value| {
            found |= value.is_null()
                || (!MAP_FIELDS.contains(&name.as_str()) && drop_null_fields(value));
            !value.is_null()
        }),
        _ => {}
    }
    found
}

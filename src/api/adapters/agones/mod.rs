//! Agones's allocation service, over gRPC and REST.

mod reply;
mod request;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use roadstead_model::allocation::{Error, Operation, Reason, Request, syntax};
pub use roadstead_proto::agones_allocation::allocation_service_server::SERVICE_NAME;
use roadstead_proto::agones_allocation::allocation_service_server::{
    AllocationService, AllocationServiceServer,
};
use roadstead_proto::agones_allocation::{AllocationRequest, AllocationResponse};
use serde_json::json;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

pub(super) use self::request::read;
use crate::access::Verb;
use crate::encoding::{grpc, json, status};
use crate::gate::Call;
use crate::service::{DEFAULT_TIMEOUT, Service, deadline, until_deadline};

const REQUEST_ID_HEADER: &str = "idempotency-key";

/// This is Agones's exact text, because matchmakers compare against it.
const NO_MATCH: &str = "there is no available GameServer to allocate";

pub fn routes(service: Arc<Service>) -> Router {
    let over_grpc = grpc::mount(AllocationServiceServer::from_arc(service.clone()));
    Router::new()
        .route(
            "/gameserverallocation",
            post(over_rest).fallback(wrong_method),
        )
        .with_state(service)
        .merge(over_grpc)
}

#[tonic::async_trait]
impl AllocationService for Service {
    async fn allocate(
        &self,
        request: tonic::Request<AllocationRequest>,
    ) -> Result<tonic::Response<AllocationResponse>, Status> {
        let headers = request.metadata().clone().into_headers();
        let (call, message) = Call::from_grpc(request)?;
        let outcome = allocate(self, &call, &headers, message).await;
        let (headers, reply) = outcome.map_err(grpc_error)?;
        let mut response = tonic::Response::new(reply);
        *response.metadata_mut() = MetadataMap::from_headers(headers);
        Ok(response)
    }
}

async fn over_rest(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let outcome = async { allocate(&service, &call, &headers, json::decode(&body)?).await };
    match outcome.await {
        Ok((headers, reply)) => (headers, Json(reply)).into_response(),
        Err(error) => rest_error(error),
    }
}

async fn wrong_method(method: Method) -> Response {
    let message = format!("this path takes POST, not {method}");
    error_body(Code::Unimplemented, StatusCode::NOT_IMPLEMENTED, &message)
}

/// The reply's headers have the request id, with which our own API finds and releases the server.
async fn allocate(
    service: &Service,
    call: &Call,
    headers: &HeaderMap,
    message: AllocationRequest,
) -> Result<(HeaderMap, AllocationResponse), Error> {
    let asked = read(message, request_id(headers)?)?;
    let (request_id, reply) = serve(service, call, Verb::Create, asked).await?;
    let mut headers = HeaderMap::new();
    if let Ok(id) = HeaderValue::from_str(&request_id) {
        headers.insert(REQUEST_ID_HEADER, id);
    }
    Ok((headers, reply))
}

/// Checks that the caller may do `verb`, and then allocates the request that [`read`] returned.
/// The reply comes with its request id, since a hub replaces one that was generated.
pub(super) async fn serve(
    service: &Service,
    call: &Call,
    verb: Verb,
    (mut request, policy_labels): (Request, request::Labels),
) -> Result<(String, AllocationResponse), Error> {
    let deadline = deadline(call, DEFAULT_TIMEOUT);
    (service.authorize(call, verb, &request.namespace, deadline)).await?;
    let policy = (service.catalog).policy(&request.namespace, &policy_labels)?;
    let routed = policy.is_some();
    request.policy = policy.unwrap_or(request.policy);
    let allocation = until_deadline(
        service
            .allocator
            .perform(Operation::Allocate(request), deadline),
        call,
        None,
    )
    .await?;
    Ok((
        allocation.request_id.clone(),
        reply::write(allocation, routed),
    ))
}

pub(super) fn request_id(headers: &HeaderMap) -> Result<Option<String>, Error> {
    let Some(header) = headers.get(REQUEST_ID_HEADER).filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let text = String::from_utf8_lossy(header.as_bytes());
    // Some HTTP libraries send the key as a structured field, which is in quotes.
    let unquoted = text.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    let id = unquoted.unwrap_or(&text);
    syntax::request_id(REQUEST_ID_HEADER, id)?;
    Ok(Some(id.to_owned()))
}

/// Agones does not tell a missing fleet from a full one, and has no code for a missing policy.
fn codes(reason: Reason) -> (Code, StatusCode) {
    match reason {
        Reason::NotFound => status::codes(Reason::NoCapacity),
        Reason::NoPolicy => (Code::Unknown, StatusCode::INTERNAL_SERVER_ERROR),
        _ => status::codes(reason),
    }
}

fn message(error: &Error) -> &str {
    match error.reason {
        Reason::NotFound | Reason::NoCapacity => NO_MATCH,
        _ => status::clip(&error.message),
    }
}

/// The status keeps our own details, so a client that reads them finds the true reason.
fn grpc_error(error: Error) -> Status {
    status::to_grpc(&error, codes(error.reason).0, message(&error))
}

pub fn rest_error(error: Error) -> Response {
    let (code, status) = codes(error.reason);
    let mut response = error_body(code, status, message(&error));
    status::add_advice(&error, response.headers_mut());
    response
}

/// The details are left empty, because a client that decodes this as `google.rpc.Status` fails on a
/// type that it does not know.
fn error_body(code: Code, status: StatusCode, message: &str) -> Response {
    let body = json!({"code": i32::from(code), "message": message, "details": []});
    (status, Json(body)).into_response()
}

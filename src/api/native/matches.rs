//! The records of matches, over gRPC and REST.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json, Router};
use futures::StreamExt;
use futures::stream::BoxStream;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use roadstead_model::allocation::{Error, Key};
use roadstead_proto::v1;
use roadstead_proto::v1::match_service_server::{MatchService, MatchServiceServer};
use serde::de::DeserializeOwned;
use tonic::{Request, Status};

use super::grpc::{Reply, reply};
use super::rest::{PathParams, wrong_method};
use crate::encoding::grpc::mount;
use crate::encoding::json::decode;
use crate::encoding::status::RestError;
use crate::gate::Call;
use crate::service::Service;

const MATCHES: &str = "/v1/namespaces/{namespace}/matches";

pub fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route(MATCHES, get(list))
        .route(&format!("{MATCHES}:watch"), get(watch))
        .route(&format!("{MATCHES}/{{requestId}}"), get(find))
        .method_not_allowed_fallback(wrong_method)
        .with_state(service.clone())
        .merge(mount(MatchServiceServer::new(Grpc(service))))
}

async fn find(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    PathParams((namespace, request_id)): PathParams<(String, String)>,
) -> Result<Json<v1::Match>, RestError> {
    let key = Key {
        namespace,
        request_id,
    };
    Ok(Json(service.get_match(&call, key).await?))
}

async fn list(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    FromUrl(query): FromUrl<v1::ListMatchesRequest>,
) -> Result<Json<v1::ListMatchesResponse>, RestError> {
    Ok(Json(service.list_matches(&call, query).await?))
}

async fn watch(
    State(service): State<Arc<Service>>,
    Extension(call): Extension<Call>,
    FromUrl(request): FromUrl<v1::WatchMatchesRequest>,
) -> Result<impl IntoResponse, RestError> {
    let changes = service.watch_matches(call, request).await?;
    let lines = changes.map(|change| serde_json::to_string(&change).map(|it| it + "\n"));
    Ok((
        [(CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(lines),
    ))
}

/// A message whose fields are the query's parameters, and the namespace of the path.
struct FromUrl<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for FromUrl<T> {
    type Rejection = RestError;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, RestError> {
        let path = Path::<String>::from_request_parts(head, state).await;
        let Path(namespace) = path.map_err(|it| Error::invalid("path", it.body_text()))?;
        let query = Query::<Vec<(String, String)>>::try_from_uri(&head.uri);
        let Query(query) = query.map_err(|it| Error::invalid("query", it.body_text()))?;
        let mut fields = BTreeMap::from([("namespace".to_owned(), namespace)]);
        for (name, value) in query.into_iter().filter(|(_, value)| !value.is_empty()) {
            if fields.insert(name.clone(), value).is_some() {
                return Err(Error::invalid(name, "is given twice").into());
            }
        }
        Ok(Self(decode(
            serde_json::json!(fields).to_string().as_bytes(),
        )?))
    }
}

struct Grpc(Arc<Service>);

#[tonic::async_trait]
impl MatchService for Grpc {
    async fn get_match(&self, request: Request<v1::GetMatchRequest>) -> Reply<v1::Match> {
        let (call, message) = Call::from_grpc(request)?;
        let key = Key {
            namespace: message.namespace,
            request_id: message.request_id,
        };
        reply(self.0.get_match(&call, key).await)
    }

    async fn list_matches(
        &self,
        request: Request<v1::ListMatchesRequest>,
    ) -> Reply<v1::ListMatchesResponse> {
        let (call, message) = Call::from_grpc(request)?;
        reply(self.0.list_matches(&call, message).await)
    }

    type WatchMatchesStream = BoxStream<'static, Result<v1::MatchChange, Status>>;

    async fn watch_matches(
        &self,
        request: Request<v1::WatchMatchesRequest>,
    ) -> Reply<Self::WatchMatchesStream> {
        let (call, message) = Call::from_grpc(request)?;
        let changes = self.0.clone().watch_matches(call, message).await;
        reply(changes.map(|it| it.map(Ok).boxed()))
    }
}

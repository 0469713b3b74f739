//! The API over gRPC, and the standard services that describe it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::FutureExt;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use tonic::server::NamedService;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;

use super::admission::Call;
use super::agones;
use super::service::Service;
use crate::allocation::Key;
use crate::proto::v1::allocation_service_server::{
    AllocationService, AllocationServiceServer, SERVICE_NAME,
};
use crate::proto::v1::capacity_service_server::{self, CapacityServiceServer};
use crate::proto::v1::status_service_server::{self, StatusService, StatusServiceServer};
use crate::proto::{DESCRIPTORS, v1};

pub fn routes(service: Arc<Service>) -> Router {
    mount(AllocationServiceServer::from_arc(service.clone()))
        .merge(mount(CapacityServiceServer::from_arc(service.clone())))
        .merge(mount(StatusServiceServer::from_arc(service)))
}

/// Health and reflection. They need no credentials: load balancers have none, and the protos are
/// public.
pub fn discovery_routes() -> Router {
    let (reporter, health) = tonic_health::server::health_reporter();
    // Nobody else holds the reporter's lock yet, so this finishes at once.
    for name in [SERVICE_NAME, agones::SERVICE_NAME] {
        let report = reporter.set_service_status(name, ServingStatus::Serving);
        tokio::task::unconstrained(report).now_or_never();
    }

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // Lets grpcurl print an error's details.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(SERVICE_NAME)
            .with_service_name(capacity_service_server::SERVICE_NAME)
            .with_service_name(status_service_server::SERVICE_NAME)
            .with_service_name(agones::SERVICE_NAME)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
    };
    let compiled_in = "descriptors that were compiled in can be decoded";
    mount(health)
        .merge(mount(reflection().build_v1().expect(compiled_in)))
        .merge(mount(reflection().build_v1alpha().expect(compiled_in)))
}

/// Unlike tonic's own router this has no fallback, so it merges with others.
pub fn mount<S>(service: S) -> Router
where
    S: tower::Service<axum::extract::Request, Error = Infallible> + NamedService,
    S: Clone + Send + Sync + 'static,
    S::Response: axum::response::IntoResponse,
    S::Future: Send,
{
    Router::new().route_service(&format!("/{}/{{method}}", S::NAME), service)
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    (headers.get(CONTENT_TYPE)).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// The caller's gRPC deadline. tonic keeps its own parser private.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

type Reply = Result<Response<v1::Allocation>, Status>;

#[tonic::async_trait]
impl AllocationService for Service {
    async fn allocate(&self, request: Request<v1::AllocateRequest>) -> Reply {
        let (call, message) = admitted(request)?;
        Ok(Response::new(
            Service::allocate(self, &call, message).await?,
        ))
    }

    async fn get_allocation(&self, request: Request<v1::GetAllocationRequest>) -> Reply {
        let (
            call,
            v1::GetAllocationRequest {
                namespace,
                request_id,
            },
        ) = admitted(request)?;
        Ok(Response::new(
            self.get(
                &call,
                Key {
                    namespace,
                    request_id,
                },
            )
            .await?,
        ))
    }

    async fn commit(&self, request: Request<v1::CommitRequest>) -> Reply {
        let (call, message) = admitted(request)?;
        Ok(Response::new(Service::commit(self, &call, message).await?))
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Reply {
        let (
            call,
            v1::ReleaseRequest {
                namespace,
                request_id,
            },
        ) = admitted(request)?;
        Ok(Response::new(
            Service::release(
                self,
                &call,
                Key {
                    namespace,
                    request_id,
                },
            )
            .await?,
        ))
    }

    async fn explain(
        &self,
        request: Request<v1::AllocateRequest>,
    ) -> Result<Response<v1::Explanation>, Status> {
        let (call, message) = admitted(request)?;
        Ok(Response::new(Service::explain(self, &call, message).await?))
    }
}

#[tonic::async_trait]
impl StatusService for Service {
    async fn get_status(
        &self,
        request: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::FederationStatus>, Status> {
        let (call, message) = admitted(request)?;
        Ok(Response::new(self.status(&call, &message.namespace).await?))
    }
}

pub fn admitted<T>(request: Request<T>) -> Result<(Call, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let call = extensions
        .remove()
        .ok_or_else(|| Status::internal("the call skipped admission"))?;
    Ok((call, message))
}

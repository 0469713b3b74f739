//! The answering end of the member protocol.

use std::sync::Arc;

use axum::Router;
use axum::middleware::{Next, from_fn};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::wire::{read_attempt, read_key, read_name};
use super::{Error, Member};
use crate::allocation::{self, Allocation, validate_name};
use crate::api::grpc::mount;
use crate::api::wire::read_time;
use crate::proto::member::member_service_server::{MemberService, MemberServiceServer};
use crate::proto::member::{self as message, outcome};
use crate::telemetry::spans::{self, within};
use crate::transport::Peer;

/// Calls on these routes skip RBAC, so only a hub or a replica of this agent is admitted.
/// `close` ends the pulses, which tells a hub to dial another replica.
pub fn routes_until(member: Arc<dyn Member>, close: CancellationToken) -> Router {
    let routes = mount(MemberServiceServer::new(Server(member, close)));
    spans::continuing(routes).route_layer(from_fn(admit))
}

async fn admit(request: axum::extract::Request, next: Next) -> axum::response::Response {
    match request.extensions().get::<Peer>() {
        Some(Peer::Hub | Peer::Replica) => next.run(request).await,
        _ => Status::permission_denied("this service needs the certificate of this member's hub")
            .into_http(),
    }
}

struct Server(Arc<dyn Member>, CancellationToken);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl MemberService for Server {
    async fn allocate(&self, call: Request<message::AllocateRequest>) -> Reply<message::Outcome> {
        let message::AllocateRequest {
            request,
            attempt,
            behind_others,
        } = call.into_inner();
        outcome(async {
            let request = allocation::Request {
                behind_others,
                ..request.unwrap_or_default().try_into()?
            };
            let span = spans::request("Allocate", &request.key());
            within(span, self.0.allocate(request, read_attempt(attempt)?)).await
        })
        .await
    }

    async fn get(&self, call: Request<message::GetRequest>) -> Reply<message::Outcome> {
        let message::GetRequest { key, attempt } = call.into_inner();
        outcome(async {
            let (key, attempt) = (read_key(key)?, read_attempt(attempt)?);
            let span = spans::request("GetAllocation", &key);
            within(span, self.0.get(key, attempt)).await
        })
        .await
    }

    async fn commit(&self, call: Request<message::CommitRequest>) -> Reply<message::Outcome> {
        let call = call.into_inner();
        outcome(async {
            validate_name("gameServer", &call.game_server)?;
            let (key, attempt) = (read_key(call.key)?, read_attempt(call.attempt)?);
            let span = spans::request("Commit", &key);
            within(span, self.0.commit(key, call.game_server, attempt)).await
        })
        .await
    }

    async fn release(&self, call: Request<message::ReleaseRequest>) -> Reply<message::Outcome> {
        let message::ReleaseRequest { key, sent } = call.into_inner();
        outcome(async {
            let (key, sent) = (read_key(key)?, read_time("sent", sent)?);
            let span = spans::request("Release", &key);
            within(span, self.0.release(key, sent)).await
        })
        .await
    }

    async fn revoke(&self, call: Request<message::RevokeRequest>) -> Reply<message::RevokeReply> {
        let message::RevokeRequest { key, attempt } = call.into_inner();
        let revoked = async {
            let (key, attempt) = (read_key(key)?, read_name("attempt", attempt)?);
            let span = spans::request("Revoke", &key);
            within(span, self.0.revoke(key, attempt)).await
        };
        let refusal = revoked.await.err().map(refusal).transpose()?;
        Ok(Response::new(message::RevokeReply { refusal }))
    }

    type PulseStream = BoxStream<'static, Result<message::Pong, Status>>;

    async fn pulse(&self, call: Request<Streaming<message::Ping>>) -> Reply<Self::PulseStream> {
        let mut serving = self.0.serving();
        // So that the first pong waits for no ping.
        serving.mark_changed();
        let pongs = stream::unfold(
            (call.into_inner(), serving, self.0.clone()),
            |(mut pings, mut serving, member)| async {
                tokio::select! {
                    changed = serving.changed() => changed.ok()?,
                    ping = pings.next() => drop(ping?.ok()?),
                }
                let pong = message::Pong {
                    serving: *serving.borrow_and_update(),
                    follows: member.follows(),
                };
                Some((Ok(pong), (pings, serving, member)))
            },
        );
        let pongs = pongs.take_until(self.1.clone().cancelled_owned());
        Ok(Response::new(pongs.boxed()))
    }
}

async fn outcome(call: impl Future<Output = Result<Allocation, Error>>) -> Reply<message::Outcome> {
    let result = match call.await {
        Ok(allocation) => outcome::Result::Allocation(allocation.into()),
        Err(error) => outcome::Result::Refusal(refusal(error)?),
    };
    Ok(Response::new(message::Outcome {
        result: Some(result),
    }))
}

fn refusal(error: Error) -> Result<message::Refusal, Status> {
    match error {
        Error::Refused(refusal) => Ok(refusal.into()),
        Error::Unknown(cause) => Err(Status::unavailable(cause)),
    }
}

//! The answering end of the member protocol.

use std::sync::Arc;

use axum::Router;
use axum::middleware::{Next, from_fn};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use roadstead_model::allocation::wire::member::{
    read_attempt, read_key, read_name, read_release_attempt,
};
use roadstead_model::allocation::wire::read_time;
use roadstead_model::allocation::{self, Attempt, Operation, validate_name};
use roadstead_platform::telemetry::spans::{self, within};
use roadstead_platform::transport::Peer;
use roadstead_proto::member::member_service_server::{MemberService, MemberServiceServer};
use roadstead_proto::member::{self as message, outcome};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{Error, Member};
use crate::encoding::grpc::mount;

/// Calls on these routes skip RBAC, so only a hub or a replica of this agent may make them. `close`
/// ends the `Pulse` streams, which tells a hub to dial another replica.
pub fn routes_until(member: Arc<dyn Member>, close: CancellationToken) -> Router {
    let routes = mount(MemberServiceServer::new(Server(member, close)));
    spans::continuing(routes).route_layer(from_fn(require_hub_or_replica))
}

async fn require_hub_or_replica(
    request: axum::extract::Request,
    next: Next,
) -> axum::response::Response {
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
            picked_only,
            other_namespaces,
        } = call.into_inner();
        self.answer(|| {
            let request = allocation::Request {
                behind_others,
                picked_only,
                other_namespaces,
                ..request.unwrap_or_default().try_into()?
            };
            Ok((Operation::Allocate(request), read_attempt(attempt)?))
        })
        .await
    }

    async fn get(&self, call: Request<message::GetRequest>) -> Reply<message::Outcome> {
        let message::GetRequest { key, attempt } = call.into_inner();
        self.answer(|| Ok((Operation::Get(read_key(key)?), read_attempt(attempt)?)))
            .await
    }

    async fn commit(&self, call: Request<message::CommitRequest>) -> Reply<message::Outcome> {
        let call = call.into_inner();
        self.answer(|| {
            validate_name("gameServer", &call.game_server)?;
            let operation = Operation::Commit {
                key: read_key(call.key)?,
                cluster: String::new(),
                game_server: call.game_server,
            };
            Ok((operation, read_attempt(call.attempt)?))
        })
        .await
    }

    async fn release(&self, call: Request<message::ReleaseRequest>) -> Reply<message::Outcome> {
        let message::ReleaseRequest { key, sent, attempt } = call.into_inner();
        self.answer(|| {
            let (key, sent) = (read_key(key)?, read_time("sent", sent)?);
            Ok((
                Operation::Release { key, sent },
                read_release_attempt(attempt),
            ))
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

    async fn take_endings(
        &self,
        call: Request<message::TakeEndingsRequest>,
    ) -> Reply<message::Endings> {
        // An agent that is stopping does not wait out the time.
        let taken = self
            .1
            .run_until_cancelled(self.0.take_endings(call.into_inner()));
        let endings = taken
            .await
            .ok_or_else(|| Status::unavailable("it is stopping"))?;
        let endings = endings.map_err(unavailable)?;
        Ok(Response::new(message::Endings { endings }))
    }

    async fn list_live_matches(
        &self,
        call: Request<message::ListLiveMatchesRequest>,
    ) -> Reply<message::LiveMatches> {
        let page = self.0.live_matches(call.into_inner().page_token).await;
        page.map(Response::new).map_err(unavailable)
    }

    type PulseStream = BoxStream<'static, Result<message::Pong, Status>>;

    async fn pulse(&self, call: Request<Streaming<message::Ping>>) -> Reply<Self::PulseStream> {
        let mut serving = self.0.serving();
        // This sends the first pong without waiting for a ping.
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

impl Server {
    async fn answer(
        &self,
        decode: impl FnOnce() -> Result<(Operation, Attempt), Error>,
    ) -> Reply<message::Outcome> {
        let performed = async {
            let (operation, attempt) = decode()?;
            let span = spans::request(operation.method(), &operation.key());
            within(span, self.0.perform(operation, attempt)).await
        };
        let result = match performed.await {
            Ok(allocation) => match allocation.loading {
                None => outcome::Result::Allocation(allocation.into()),
                Some(timeout) => outcome::Result::Loading(message::Loading {
                    game_server: allocation.game_server,
                    timeout: Some(timeout.into()),
                }),
            },
            Err(error) => outcome::Result::Refusal(refusal(error)?),
        };
        Ok(Response::new(message::Outcome {
            result: Some(result),
        }))
    }
}

fn refusal(error: Error) -> Result<message::Refusal, Status> {
    match error {
        Error::Refused(refusal) => Ok(refusal.into()),
        Error::Unknown(cause) => Err(Status::unavailable(cause)),
    }
}

fn unavailable(error: Error) -> Status {
    Status::unavailable(error.to_string())
}

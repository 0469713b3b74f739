//! The calling end of the member protocol.

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use roadstead_model::allocation::wire::write_time;
use roadstead_model::allocation::{Allocation, Attempt, Key, Operation};
use roadstead_platform::telemetry::spans::carrying;
use roadstead_proto::member as message;
use roadstead_proto::member::member_service_client::MemberServiceClient;
use tokio::sync::oneshot;
use tonic::Status;
use tonic::transport::Channel;

use super::wire::read_outcome;
use super::{Ending, Error, LiveMatches, Pong, TakeEndingsRequest};
use crate::encoding::status;

/// Calls have no timeout of their own, because only the caller knows its deadline and whether the
/// connection is alive.
#[derive(Clone)]
pub struct Client(MemberServiceClient<Channel>);

impl Client {
    pub fn new(channel: Channel) -> Self {
        Self(MemberServiceClient::new(channel))
    }

    pub async fn perform(
        &self,
        operation: Operation,
        attempt: Attempt,
    ) -> Result<Allocation, Error> {
        let (mut client, attempt) = (self.0.clone(), Some(attempt.into()));
        let reply = match operation {
            Operation::Allocate(request) => {
                let call = message::AllocateRequest {
                    behind_others: request.behind_others,
                    picked_only: request.picked_only,
                    other_namespaces: request.other_namespaces.clone(),
                    request: Some(request.into()),
                    attempt,
                };
                client.allocate(carrying(call)).await
            }
            Operation::Get(key) => {
                let key = Some(key.into());
                client
                    .get(carrying(message::GetRequest { key, attempt }))
                    .await
            }
            Operation::Commit {
                key, game_server, ..
            } => {
                let call = message::CommitRequest {
                    key: Some(key.into()),
                    game_server,
                    attempt,
                };
                client.commit(carrying(call)).await
            }
            Operation::Release { key, sent } => {
                let call = message::ReleaseRequest {
                    key: Some(key.into()),
                    sent: Some(write_time(sent)),
                    attempt,
                };
                client.release(carrying(call)).await
            }
        };
        read_outcome(reply?.into_inner())
    }

    pub async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        let call = message::RevokeRequest {
            key: Some(key.into()),
            attempt: attempt_id,
        };
        let reply = self.0.clone().revoke(carrying(call)).await?.into_inner();
        reply.refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    pub async fn take_endings(&self, request: TakeEndingsRequest) -> Result<Vec<Ending>, Error> {
        let reply = self.0.clone().take_endings(request).await?;
        Ok(reply.into_inner().endings)
    }

    pub async fn live_matches(&self, page_token: String) -> Result<LiveMatches, Error> {
        let request = message::ListLiveMatchesRequest { page_token };
        Ok(self
            .0
            .clone()
            .list_live_matches(request)
            .await?
            .into_inner())
    }

    /// Sends a ping for each item of `pings`. Each pong says whether the agent is serving; one
    /// comes at once, one for each ping, and one whenever the answer changes. Dropping the pongs
    /// ends the call.
    pub async fn pulse(
        &self,
        pings: impl Stream + Send + 'static,
    ) -> Result<BoxStream<'static, Result<Pong, Error>>, Error> {
        // The request's body lives in a task of its own, and would keep the connection open for
        // ever.
        let (listening, unheard) = oneshot::channel::<()>();
        let pings = pings.map(ping).take_until(unheard);
        let pongs = self.0.clone().pulse(pings).await?.into_inner();
        let read = move |pong: Result<Pong, Status>| {
            let _until_dropped = &listening;
            Ok(pong?)
        };
        Ok(pongs.map(read).boxed())
    }
}

/// This is a function because, with a closure or a boxed stream, the compiler cannot prove that
/// `pulse` may be spawned.
fn ping<T>(_: T) -> message::Ping {
    message::Ping {}
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Unknown(status::describe(&status))
    }
}

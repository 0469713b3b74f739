//! The calling end of the member protocol.

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tokio::sync::oneshot;
use tonic::Status;
use tonic::transport::Channel;

use super::wire::read_outcome;
use super::{Error, Pong};
use crate::allocation::{Allocation, Attempt, Key, Request};
use crate::api::status;
use crate::api::wire::write_time;
use crate::proto::member as message;
use crate::proto::member::member_service_client::MemberServiceClient;
use crate::telemetry::spans::carrying;

/// Calls have no timeout of their own: the caller knows its deadline, and whether the link lives.
#[derive(Clone)]
pub struct Client(MemberServiceClient<Channel>);

impl Client {
    pub fn new(channel: Channel) -> Self {
        Self(MemberServiceClient::new(channel))
    }

    pub async fn allocate(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error> {
        let call = message::AllocateRequest {
            behind_others: request.behind_others,
            request: Some(request.into()),
            attempt: Some(attempt.into()),
        };
        read_outcome(self.0.clone().allocate(carrying(call)).await?.into_inner())
    }

    pub async fn get(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
        let call = message::GetRequest {
            key: Some(key.into()),
            attempt: Some(attempt.into()),
        };
        read_outcome(self.0.clone().get(carrying(call)).await?.into_inner())
    }

    pub async fn commit(
        &self,
        key: Key,
        game_server: String,
        attempt: Attempt,
    ) -> Result<Allocation, Error> {
        let call = message::CommitRequest {
            key: Some(key.into()),
            game_server,
            attempt: Some(attempt.into()),
        };
        read_outcome(self.0.clone().commit(carrying(call)).await?.into_inner())
    }

    pub async fn release(&self, key: Key, sent: jiff::Timestamp) -> Result<Allocation, Error> {
        let call = message::ReleaseRequest {
            key: Some(key.into()),
            sent: Some(write_time(sent)),
        };
        read_outcome(self.0.clone().release(carrying(call)).await?.into_inner())
    }

    pub async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        let call = message::RevokeRequest {
            key: Some(key.into()),
            attempt: attempt_id,
        };
        let reply = self.0.clone().revoke(carrying(call)).await?.into_inner();
        reply.refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// Sends a ping for each item of `pings`. Each pong says whether the agent is serving; one
    /// comes at once, one for each ping, and one whenever the answer changes. Dropping the pongs
    /// ends the call.
    pub async fn pulse(
        &self,
        pings: impl Stream + Send + 'static,
    ) -> Result<BoxStream<'static, Result<Pong, Error>>, Error> {
        // The request's body lives in a task of its own, and would keep the connection open for ever.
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

/// With a closure or a boxed stream, the compiler cannot prove that a pulse may be spawned.
fn ping<T>(_: T) -> message::Ping {
    message::Ping {}
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Unknown(status::describe(&status))
    }
}

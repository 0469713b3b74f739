//! What every call passes before it is decoded: who sent it, and whether there is room for it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::request::Parts;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::access::{Access, User};
use super::bodies::{Bodies, Share};
use super::grpc;
use crate::allocation::{Error, Reason};
use crate::transport::Peer;

pub const MAX_BODY_BYTES: usize = 1 << 20;

/// A client that is still sending sees a reset instead of our answer, so a refused body is read
/// and thrown away, up to this much.
const MAX_DRAINED_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Far above what a launch keeps in flight, and low enough to bound a replica's memory.
const MAX_CALLS: usize = 8192;

/// What is known of an admitted call.
#[derive(Clone)]
pub struct Call {
    pub user: Arc<User>,
    pub arrived: Instant,
    pub grpc_timeout: Option<Duration>,
}

#[derive(Clone)]
pub struct Gate {
    access: Access,
    room: Arc<Semaphore>,
    bodies: Bodies,
}

impl Gate {
    pub fn new(access: Access) -> Self {
        Self {
            access,
            room: Arc::new(Semaphore::new(MAX_CALLS)),
            bodies: Bodies::default(),
        }
    }

    /// Authentication comes first, so that a stranger's body is never kept. A call takes its place
    /// last, so that bodies that never end cannot fill the room.
    async fn enter(
        &self,
        head: &mut Parts,
        body: &mut BodyDataStream,
    ) -> Result<((SemaphorePermit<'_>, Share), Vec<u8>), Error> {
        let arrived = Instant::now();
        let user = self
            .access
            .authenticate(head.extensions.get::<Peer>(), &head.headers)
            .await?;
        let mut share = self.bodies.share(&user.name);
        let body = timeout(BODY_TIMEOUT, read(body, &mut share))
            .await
            .map_err(|_| {
                Error::invalid("body", format!("did not arrive within {BODY_TIMEOUT:?}"))
            })??;
        let place = self.room.try_acquire().map_err(|_| {
            Error::new(
                Reason::Overloaded,
                format!("{MAX_CALLS} calls are in progress here"),
            )
        })?;
        let grpc_timeout = grpc::timeout(&head.headers);
        head.extensions.insert(Call {
            user,
            arrived,
            grpc_timeout,
        });
        Ok(((place, share), body))
    }
}

pub async fn admit(State(gate): State<Gate>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let mut body = body.into_data_stream();
    let give_up = Instant::now() + BODY_TIMEOUT;
    match gate.enter(&mut head, &mut body).await {
        Ok((_place, body)) => next.run(Request::from_parts(head, Body::from(body))).await,
        Err(error) => {
            // Whether or not the body ends in time, the answer is the same.
            let _ = tokio::time::timeout_at(give_up, drain(body)).await;
            if grpc::is_grpc(&head.headers) {
                tonic::Status::from(error).into_http()
            } else {
                error.into_response()
            }
        }
    }
}

async fn read(body: &mut BodyDataStream, share: &mut Share) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.next().await {
        let chunk = chunk.map_err(|_| Error::invalid("body", "broke off before its end"))?;
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(Error::invalid("body", "is larger than the limit of 1 MiB"));
        }
        share.grow(chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

async fn drain(mut body: BodyDataStream) {
    let mut drained = 0;
    while drained <= MAX_DRAINED_BYTES
        && let Some(Ok(chunk)) = body.next().await
    {
        drained += chunk.len();
    }
}

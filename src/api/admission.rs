//! What every call passes before it is decoded: who sent it, and whether there is room for it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::middleware::{Next, map_response};
use axum::response::Response;
use futures::StreamExt;
use http::StatusCode;
use http::request::Parts;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::time::{Instant, timeout};

use super::access::{Access, User};
use super::bodies::{Bodies, Share};
use super::grpc;
use super::shares::{self, Shares};
use crate::allocation::{Error, Reason};
use crate::telemetry::Ops;
use crate::transport::{Peer, Shed};

pub const MAX_BODY_BYTES: usize = 1 << 20;

/// A client that is still sending sees a reset instead of our answer, so a refused body is read
/// and thrown away, up to this much.
const MAX_DRAINED_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Far above what a launch keeps in flight, and low enough to bound a replica's memory. One user
/// can take half.
const MAX_CALLS: usize = 16_384;

/// What is known of an admitted call.
#[derive(Clone)]
pub struct Call {
    pub user: Arc<User>,
    pub arrived: Instant,
    pub grpc_timeout: Option<Duration>,
}

pub struct Gate {
    access: Access,
    room: Shares,
    bodies: Bodies,
}

impl Gate {
    pub fn new(access: Access) -> Self {
        Self {
            access,
            room: Shares::new(MAX_CALLS),
            bodies: Bodies::default(),
        }
    }

    /// Authentication comes first, so that a stranger's body is never kept. A call takes its place
    /// last, so that bodies that never end cannot fill the room.
    async fn enter(
        &self,
        head: &mut Parts,
        body: &mut BodyDataStream,
    ) -> Result<((shares::Share, Share), Vec<u8>), Error> {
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
        let crowded = || Error::new(Reason::Overloaded, "too many calls are in progress here");
        let place = self.room.take(&user.name).ok_or_else(crowded)?;
        let grpc_timeout = grpc::timeout(&head.headers);
        head.extensions.insert(Call {
            user,
            arrived,
            grpc_timeout,
        });
        Ok(((place, share), body))
    }
}

/// Writes an error in the form that a protocol's REST clients expect.
pub type RestRefusal = fn(Error) -> Response;

pub async fn admit(
    State((gate, rest_refusal)): State<(Arc<Gate>, RestRefusal)>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    let mut body = body.into_data_stream();
    let give_up = Instant::now() + BODY_TIMEOUT;
    match gate.enter(&mut head, &mut body).await {
        Ok((_place, body)) => next.run(Request::from_parts(head, Body::from(body))).await,
        Err(error) => {
            // Whether or not the body ends in time, the answer is the same.
            let _ = tokio::time::timeout_at(give_up, drain(body)).await;
            let refused = Refused(error.reason);
            let mut response = match grpc::is_grpc(&head.headers) {
                true => tonic::Status::from(error).into_http(),
                false => rest_refusal(error),
            };
            response.extensions_mut().insert(refused);
            response
        }
    }
}

/// Marks a response that the gate gave.
#[derive(Clone)]
struct Refused(Reason);

/// Permission is checked past the gate, and every protocol says no in one of these two ways.
fn refusal(response: &Response) -> Option<Reason> {
    let code = response.headers().get("grpc-status");
    let code = code.map(|code| tonic::Code::from_bytes(code.as_bytes()));
    if response.status() == StatusCode::FORBIDDEN || code == Some(tonic::Code::PermissionDenied) {
        return Some(Reason::Forbidden);
    }
    response.extensions().get().map(|Refused(reason)| *reason)
}

/// The calls that come in floods. A commit or a release finishes what was begun, so it is not shed.
const SHEDDABLE: [&str; 2] = [
    "/roadstead.v1.AllocationService/Allocate",
    "/allocation.AllocationService/Allocate",
];

/// Counts the calls to `routes` that are turned away at the gate or for lack of permission, and
/// those that the server sheds. No allocator sees those.
pub fn count_refusals(routes: Router, ops: &Ops) -> (Router, Shed) {
    let refusals = Family::<[(&'static str, &'static str); 1], Counter>::default();
    // A series that begins at 1 has no rate.
    for reason in [
        Reason::InvalidRequest,
        Reason::Unauthenticated,
        Reason::Forbidden,
        Reason::Unreachable,
        Reason::Overloaded,
    ] {
        drop(refusals.get_or_create(&[("reason", reason.as_str())]));
    }
    let help = "Calls turned away before they were routed";
    ops.register("api_refusals", help, refusals.clone());
    let shed = shed((refusals.get_or_create(&[("reason", Reason::Overloaded.as_str())])).clone());
    let routes = routes.layer(map_response(move |response: Response| {
        if let Some(reason) = refusal(&response) {
            refusals.get_or_create(&[("reason", reason.as_str())]).inc();
        }
        std::future::ready(response)
    }));
    (routes, shed)
}

fn shed(count: Counter) -> Shed {
    let error = Error::new(
        Reason::Overloaded,
        "calls come faster than this replica can start them",
    );
    let (head, ()) = tonic::Status::from(error).into_http().into_parts();
    Box::new(move |path| {
        SHEDDABLE.contains(&path).then(|| {
            count.inc();
            let mut refusal = Response::default();
            *refusal.headers_mut() = head.headers.clone();
            refusal
        })
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{agones, status};
    use crate::proto::v1::allocation_service_server::SERVICE_NAME;

    #[test]
    fn only_requests_for_a_server_are_shed_and_they_hear_when_to_retry() {
        let count = Counter::default();
        let shed = shed(count.clone());
        for service in [SERVICE_NAME, agones::SERVICE_NAME] {
            let refusal = shed(&format!("/{service}/Allocate")).unwrap();
            let error = status::read(&tonic::Status::from_header_map(refusal.headers()).unwrap());
            assert!(
                error.is_some_and(|it| it.reason == Reason::Overloaded && it.retry_after.is_some())
            );
        }
        assert!(shed(&format!("/{SERVICE_NAME}/Release")).is_none());
        assert_eq!(count.get(), 2);
    }
}

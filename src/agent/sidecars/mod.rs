//! The endpoint for sidecars. Every replica serves it, leader or not: a game's call is a
//! conditional write to its own server, which needs no coordination.

pub mod container;
mod identity;

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tonic::{Request, Response, Status, Streaming};

use super::pods::Pods;
use super::store::{ChangeError, Refusal, ServerKey, Store};
use crate::proto::sidecar::sessions_server::{Sessions, SessionsServer};
use crate::proto::sidecar::{self as wire, Report};
use crate::resources::game_server::GameServer;
use crate::session::{self, Call};
use identity::Reviewer;

/// The least time between one server's calls, so that a game in a loop cannot flood the API server.
const PACE: Duration = Duration::from_millis(100);
const MAX_CALL_BYTES: usize = 4096;

pub fn routes(
    client: kube::Client,
    store: Store,
    pods: Pods,
    stop: CancellationToken,
) -> axum::Router {
    let reviewer = Reviewer::new(client);
    let service = SessionsServer::new(Service {
        reviewer,
        store,
        pods,
        stop,
    });
    let path = format!("/{}/{{method}}", SessionsServer::<Service>::NAME);
    axum::Router::new().route_service(&path, service.max_decoding_message_size(MAX_CALL_BYTES))
}

struct Service {
    reviewer: Reviewer,
    store: Store,
    pods: Pods,
    stop: CancellationToken,
}

#[tonic::async_trait]
impl Sessions for Service {
    type AttachStream = BoxStream<'static, Result<Report, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<wire::Call>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (headers, _, calls) = request.into_parts();
        let identity::Pod { key, uid } = self.reviewer.pod(&headers).await?;
        let mut versions = self.store.subscribe(&key).ok_or_else(|| no_server(&key))?;
        // Names are reused, so the token must be this very pod's, and the pod this very server's.
        let server_uid = versions.borrow().metadata.uid.clone();
        let pod = self.pods.get(&key);
        if !pod.is_some_and(|pod| pod.uid == uid && pod.owner == server_uid) {
            return Err(no_server(&key));
        }
        versions.mark_changed();
        let session = Session {
            store: self.store.clone(),
            running: self.pods.subscribe_running(&key),
            key,
            server_uid,
            versions,
            calls,
            next_call: Instant::now(),
            handled: 0,
        };
        let reports = stream::try_unfold(session, async |mut session| {
            let report = session.next_report().await?;
            Ok(report.map(|report| (report, session)))
        });
        let stopped = self.stop.clone().cancelled_owned();
        Ok(Response::new(reports.take_until(stopped).boxed()))
    }
}

/// One sidecar's stream. Nothing queues here: a slow reader gets the latest version.
struct Session {
    store: Store,
    key: ServerKey,
    server_uid: Option<String>,
    versions: watch::Receiver<Arc<GameServer>>,
    running: watch::Receiver<bool>,
    calls: Streaming<wire::Call>,
    next_call: Instant,
    handled: u64,
}

impl Session {
    /// `None` when the sidecar has hung up.
    async fn next_report(&mut self) -> Result<Option<Report>, Status> {
        let call = async {
            sleep_until(self.next_call).await;
            self.calls.message().await
        };
        let server = tokio::select! {
            changed = self.versions.changed() => {
                changed.map_err(|_| no_server(&self.key))?;
                self.versions.borrow_and_update().clone()
            }
            // The game could miss its allocation here, and another replica may still see it.
            () = self.store.gone_stale() => {
                return Err(Status::unavailable("this replica has lost its API server"));
            }
            Ok(()) = self.running.changed() => self.versions.borrow_and_update().clone(),
            call = call => match call? {
                Some(call) => self.store_call(call).await?,
                None => return Ok(None),
            },
        };
        if server.metadata.uid != self.server_uid {
            return Err(no_server(&self.key));
        }
        let game_server = serde_json::to_string(&server)
            .map_err(|error| Status::internal(format!("cannot encode the server: {error}")))?;
        Ok(Some(Report {
            game_server,
            game_running: *self.running.borrow_and_update(),
            handled: self.handled,
        }))
    }

    /// A failure ends the stream, and the sidecar sends the call again on its next.
    async fn store_call(&mut self, call: wire::Call) -> Result<Arc<GameServer>, Status> {
        let call =
            Call::try_from(call).map_err(|error| Status::invalid_argument(error.to_string()))?;
        tracing::debug!(server = %self.key, ?call, "storing a game's call");
        let (sequence, uid) = (call.sequence, self.server_uid.clone());
        self.next_call = Instant::now() + PACE;
        let edit = move |server: &mut GameServer| {
            if server.metadata.uid != uid {
                return Err(Refusal::Unavailable);
            }
            session::apply_call(server, &call);
            Ok(())
        };
        let stored = self
            .store
            .change(&self.key, edit)
            .await
            .map_err(|error| match error {
                ChangeError::Gone | ChangeError::Refused(_) => no_server(&self.key),
                ChangeError::Crowded | ChangeError::Denied(_) => {
                    Status::unavailable(error.to_string())
                }
            })?;
        self.handled = sequence;
        Ok(stored)
    }
}

fn no_server(key: &ServerKey) -> Status {
    Status::not_found(format!("no game server has the pod {key}"))
}

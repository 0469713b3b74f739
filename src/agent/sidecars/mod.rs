//! The endpoint for sidecars. Every replica serves it, leader or not: a game's call is a
//! conditional write to its own server, which needs no coordination.

mod batch;
pub mod container;
mod identity;

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, ReadyChunks, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tonic::{Request, Response, Status, Streaming};

use super::pods::Pods;
use super::store::{ChangeError, ServerKey, Store};
use crate::proto::sidecar::sessions_server::{Sessions, SessionsServer};
use crate::proto::sidecar::{self as wire, Report};
use crate::resources::game_server::GameServer;
use crate::session::{Call, LEVEL, MAX_CALL_BYTES, WINDOW};
use batch::{Refusals, Target};
use identity::Reviewer;

/// The time between one server's writes, so that a game in a loop cannot flood the API server.
const PACE: Duration = Duration::from_millis(100);
/// A game that has been quiet may get this far ahead of the pace: 20 writes.
const BURST: Duration = Duration::from_secs(2);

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
            running: self.pods.subscribe_running(&key),
            target: Target {
                store: self.store.clone(),
                key,
                uid: server_uid,
            },
            versions,
            calls: calls.ready_chunks(WINDOW),
            paced_until: Instant::now(),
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
    target: Target,
    versions: watch::Receiver<Arc<GameServer>>,
    running: watch::Receiver<bool>,
    calls: ReadyChunks<Streaming<wire::Call>>,
    /// When the writes so far would have ended, had each taken [`PACE`].
    paced_until: Instant,
    handled: u64,
}

impl Session {
    /// `None` when the sidecar has hung up.
    async fn next_report(&mut self) -> Result<Option<Report>, Status> {
        let calls = async {
            let turn = self.paced_until.checked_sub(BURST);
            if let Some(turn) = turn.filter(|&turn| turn > Instant::now()) {
                sleep_until(turn).await;
            }
            self.calls.next().await
        };
        let mut refusals = Refusals::new();
        tokio::select! {
            changed = self.versions.changed() => changed.map_err(|_| no_server(&self.target.key))?,
            // The game could miss its allocation here, and another replica may still see it.
            () = self.target.store.gone_stale() => {
                return Err(Status::unavailable("this replica has lost its API server"));
            }
            Ok(()) = self.running.changed() => {}
            calls = calls => match calls {
                Some(calls) => refusals = self.store_calls(calls).await?,
                None => return Ok(None),
            },
        }
        let server = self.versions.borrow_and_update().clone();
        if server.metadata.uid != self.target.uid {
            return Err(no_server(&self.target.key));
        }
        // Here and not in the sidecar, so that one of an older release shows no hold either.
        let game_server = serde_json::to_string(&server.as_game_sees_it())
            .map_err(|error| Status::internal(format!("cannot encode the server: {error}")))?;
        let refusals = refusals.into_iter();
        Ok(Some(Report {
            game_server,
            game_running: *self.running.borrow_and_update(),
            handled: self.handled,
            refusals: (refusals.map(|(sequence, reason)| wire::Refusal { sequence, reason }))
                .collect(),
            level: LEVEL,
        }))
    }

    /// A failure ends the stream, and the sidecar sends the calls again on its next.
    async fn store_calls(
        &mut self,
        messages: Vec<Result<wire::Call, Status>>,
    ) -> Result<Refusals, Status> {
        let (mut calls, mut refusals) = (Vec::new(), Refusals::new());
        for message in messages {
            let message = message?;
            self.handled = message.sequence;
            match Call::try_from(message) {
                Ok(call) => calls.push(call),
                // A newer sidecar's call must not hold up those behind it.
                Err(error) => drop(refusals.insert(self.handled, error.to_string())),
            }
        }
        let key = &self.target.key;
        tracing::debug!(server = %key, count = calls.len(), "storing a game's calls");
        self.paced_until = self.paced_until.max(Instant::now()) + PACE;
        refusals.extend(
            self.target
                .store(calls)
                .await
                .map_err(|error| match error {
                    ChangeError::Gone | ChangeError::Refused(_) => no_server(key),
                    error => Status::unavailable(error.to_string()),
                })?,
        );
        // The store answers before it tells subscribers, but under one lock. Taking that lock makes
        // sure that the report shows what it acknowledges.
        self.target.store.transact(|_| ());
        Ok(refusals)
    }
}

fn no_server(key: &ServerKey) -> Status {
    Status::not_found(format!("no game server has the pod {key}"))
}

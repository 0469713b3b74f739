//! One sidecar's stream. Reports and acks keep flowing while the game's calls wait to be stored, so
//! a slow API server costs no server its lease.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use roadstead_model::resources::game_server::GameServer;
use roadstead_model::sdk::{Call, LEVEL, REPORT_PERIOD, WINDOW};
use roadstead_proto::sidecar as wire;
use roadstead_proto::sidecar::Report;
use roadstead_proto::sidecar::call::Action as Wire;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tonic::{Status, Streaming};

use super::batch::{Refusals, ServerWriter};
use super::rate_limit::WriteRateLimiter;
use crate::keys::ServerKey;
use crate::liveness::{Liveness, SidecarLease, SidecarLeases};
use crate::store::ChangeError;

/// The last sequence of a batch that was stored, and which of its calls had no effect.
type StoredCalls = Result<(u64, Refusals), Status>;

/// Reports do not queue: a slow reader gets the latest version.
pub struct SidecarSession {
    writer: ServerWriter,
    versions: watch::Receiver<Arc<GameServer>>,
    running: watch::Receiver<bool>,
    incoming: Streaming<wire::Call>,
    leases: SidecarLeases,
    rate_limiter: WriteRateLimiter,
    /// This is false for a sidecar of a release without acks. A pod keeps its sidecar through an
    /// upgrade, and such a sidecar's only sign of life is its open stream.
    acks: bool,
    began: Instant,
    /// The time of the last report, and the generation that it showed.
    reported: (Instant, i64),
    waiting: Vec<wire::Call>,
    /// When the waiting calls may be stored.
    turn: Option<Instant>,
    storing: Option<BoxFuture<'static, StoredCalls>>,
    /// When the first of the waiting calls came, and the first of those that are being stored.
    waiting_since: Option<Instant>,
    storing_since: Option<Instant>,
    handled: u64,
}

impl SidecarSession {
    pub fn new(
        writer: ServerWriter,
        mut versions: watch::Receiver<Arc<GameServer>>,
        incoming: Streaming<wire::Call>,
        liveness: &Liveness,
        rate_limiter: WriteRateLimiter,
        acks: bool,
    ) -> Self {
        versions.mark_changed();
        Self {
            running: liveness.pods.subscribe_running(&writer.key),
            leases: liveness.sidecars.clone(),
            writer,
            versions,
            incoming,
            rate_limiter,
            acks,
            // Starting a moment early makes sure that no report has the clock 0.
            began: Instant::now() - Duration::from_micros(1),
            reported: (Instant::now(), 0),
            waiting: Vec::new(),
            turn: None,
            storing: None,
            waiting_since: None,
            storing_since: None,
            handled: 0,
        }
    }

    /// Gives `None` when the sidecar has hung up.
    pub async fn next_report(&mut self) -> Result<Option<Report>, Status> {
        loop {
            if self.storing.is_none() {
                self.turn = self.next_turn();
            }
            let turn = OptionFuture::from(self.turn.map(reach));
            tokio::select! {
                biased;
                Some(stored) = OptionFuture::from(self.storing.as_mut()) => {
                    let (handled, refusals) = stored?;
                    (self.storing, self.storing_since, self.handled) = (None, None, handled);
                    return self.report(refusals).map(Some);
                }
                changed = self.versions.changed() => {
                    changed.map_err(|_| no_server(&self.writer.key))?;
                    return self.report(Refusals::new()).map(Some);
                }
                Ok(()) = self.running.changed() => return self.report(Refusals::new()).map(Some),
                message = self.incoming.message(), if self.waiting.len() <= WINDOW => {
                    match message? {
                        Some(message) => self.receive(message),
                        None => return Ok(None),
                    }
                }
                Some(()) = turn => {
                    let calls = std::mem::take(&mut self.waiting);
                    self.storing_since = self.waiting_since.take();
                    (self.turn, self.storing) = (None, Some(store(self.writer.clone(), calls).boxed()));
                }
                () = sleep_until(self.reported.0 + REPORT_PERIOD) => {
                    let report = self.ask_for_ack(self.reported.1);
                    if self.acks {
                        return Ok(Some(report));
                    }
                }
                // The game could miss its allocation here, and another replica may still see it.
                () = self.writer.store.gone_stale() => {
                    return Err(Status::unavailable("this replica has lost its API server"));
                }
            }
        }
    }

    fn next_turn(&self) -> Option<Instant> {
        match self.waiting.last()?.action {
            // An ending need not wait: it happens only once, and the server must not be given out
            // meanwhile.
            Some(Wire::Shutdown(_) | Wire::Unhealthy(_)) => Some(Instant::now()),
            _ => (self.turn).or_else(|| Some(self.rate_limiter.next_turn(&self.versions.borrow()))),
        }
    }

    fn receive(&mut self, message: wire::Call) {
        if let Some(Wire::Ack(ack)) = message.action {
            // A sidecar can acknowledge only what it was sent.
            let heard = self.began.checked_add(Duration::from_micros(ack.clock));
            if let Some(heard) = heard.filter(|it| *it <= self.reported.0) {
                self.renew(heard, ack.confirmed.min(self.reported.1));
            }
            return;
        }
        self.waiting_since.get_or_insert_with(Instant::now);
        self.waiting.push(message);
    }

    fn renew(&self, heard: Instant, confirmed: i64) {
        if let Some(uid) = &self.writer.uid {
            let oldest = self.storing_since.or(self.waiting_since);
            let backlog = heard.saturating_duration_since(oldest.unwrap_or(heard));
            self.leases.renew(
                uid,
                SidecarLease {
                    heard,
                    confirmed,
                    backlog,
                },
            );
        }
    }

    fn ask_for_ack(&mut self, generation: i64) -> Report {
        let now = Instant::now();
        self.reported = (now, generation);
        if !self.acks {
            self.renew(now, generation);
        }
        Report {
            clock: u64::try_from((now - self.began).as_micros()).unwrap_or(u64::MAX),
            handled: self.handled,
            level: LEVEL,
            ..Report::default()
        }
    }

    fn report(&mut self, refusals: Refusals) -> Result<Report, Status> {
        let server = self.versions.borrow_and_update().clone();
        if server.metadata.uid != self.writer.uid {
            return Err(no_server(&self.writer.key));
        }
        // Holds are hidden here and not in the sidecar, so that an older sidecar does not show them
        // either.
        let game_server = serde_json::to_string(&server.as_game_sees_it())
            .map_err(|error| Status::internal(format!("cannot encode the server: {error}")))?;
        let game_running = *self.running.borrow_and_update();
        let mut claims = server.live_claims().iter();
        let refusals = refusals.into_iter();
        Ok(Report {
            game_server,
            game_running,
            holds_seats: claims.any(|it| it.hold.is_some() && !it.seats.is_empty()),
            refusals: (refusals.map(|(sequence, reason)| wire::Refusal { sequence, reason }))
                .collect(),
            ..self.ask_for_ack(server.metadata.generation.unwrap_or(0))
        })
    }
}

/// A timer would add up to a millisecond to a time that has come already.
async fn reach(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}

/// A failure ends the stream, and the sidecar sends the calls again on its next.
async fn store(writer: ServerWriter, messages: Vec<wire::Call>) -> StoredCalls {
    let (mut calls, mut refusals, mut handled) = (Vec::new(), Refusals::new(), 0);
    for message in messages {
        handled = message.sequence;
        match Call::try_from(message) {
            Ok(call) => calls.push(call),
            // A newer sidecar's call must not hold up those behind it.
            Err(error) => drop(refusals.insert(handled, error.to_string())),
        }
    }
    tracing::debug!(server = %writer.key, count = calls.len(), "storing a game's calls");
    let stored = match calls.iter().any(|call| call.action.changes_state()) {
        true => writer.store(calls).await,
        false => writer.store.at_game_priority(writer.store(calls)).await,
    };
    refusals.extend(stored.map_err(|error| match error {
        ChangeError::Gone | ChangeError::Refused(_) => no_server(&writer.key),
        error => Status::unavailable(error.to_string()),
    })?);
    // The store answers before it tells subscribers, but under one lock. Taking that lock makes
    // sure that the report shows what it acknowledges.
    writer.store.transact(|_| ());
    Ok((handled, refusals))
}

pub fn no_server(key: &ServerKey) -> Status {
    Status::not_found(format!("no game server has the pod {key}"))
}

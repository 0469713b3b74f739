//! One sidecar's stream. Reports and acks keep flowing while the game's calls wait to be stored, so
//! a slow API server costs no server its lease.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tonic::{Status, Streaming};

use super::batch::{Refusals, Target};
use super::pace::Paces;
use crate::agent::liveness::{Lease, Liveness, SidecarLeases};
use crate::agent::store::{ChangeError, ServerKey};
use crate::proto::sidecar::call::Action as Wire;
use crate::proto::sidecar::{self as wire, Report};
use crate::resources::game_server::GameServer;
use crate::session::{Call, LEVEL, REPORT_PERIOD, WINDOW};

/// The last sequence of a batch that was stored, and which of its calls had no effect.
type Stored = Result<(u64, Refusals), Status>;

/// Reports do not queue: a slow reader gets the latest version.
pub struct Session {
    target: Target,
    versions: watch::Receiver<Arc<GameServer>>,
    running: watch::Receiver<bool>,
    incoming: Streaming<wire::Call>,
    leases: SidecarLeases,
    paces: Paces,
    /// False for a sidecar of a release without acks. A pod keeps its sidecar through an upgrade,
    /// and for such a one the open stream is all the sign of life that there is.
    acks: bool,
    began: Instant,
    /// The time of the last report, and the generation that it showed.
    reported: (Instant, i64),
    waiting: Vec<wire::Call>,
    /// When the waiting calls may be stored.
    turn: Option<Instant>,
    storing: Option<BoxFuture<'static, Stored>>,
    handled: u64,
}

impl Session {
    pub fn new(
        target: Target,
        mut versions: watch::Receiver<Arc<GameServer>>,
        incoming: Streaming<wire::Call>,
        liveness: &Liveness,
        paces: Paces,
        acks: bool,
    ) -> Self {
        versions.mark_changed();
        Self {
            running: liveness.pods.subscribe_running(&target.key),
            leases: liveness.sidecars.clone(),
            target,
            versions,
            incoming,
            paces,
            acks,
            // So that no report has the clock 0.
            began: Instant::now() - Duration::from_micros(1),
            reported: (Instant::now(), 0),
            waiting: Vec::new(),
            turn: None,
            storing: None,
            handled: 0,
        }
    }

    /// `None` when the sidecar has hung up.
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
                    (self.storing, self.handled) = (None, handled);
                    return self.report(refusals).map(Some);
                }
                changed = self.versions.changed() => {
                    changed.map_err(|_| no_server(&self.target.key))?;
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
                    (self.turn, self.storing) = (None, Some(store(self.target.clone(), calls).boxed()));
                }
                () = sleep_until(self.reported.0 + REPORT_PERIOD) => {
                    let report = self.ask_for_ack(self.reported.1);
                    if self.acks {
                        return Ok(Some(report));
                    }
                }
                // The game could miss its allocation here, and another replica may still see it.
                () = self.target.store.gone_stale() => {
                    return Err(Status::unavailable("this replica has lost its API server"));
                }
            }
        }
    }

    fn next_turn(&self) -> Option<Instant> {
        match self.waiting.last()?.action {
            // A server ends only once, and must not be given out meanwhile.
            Some(Wire::Shutdown(_) | Wire::Unhealthy(_)) => Some(Instant::now()),
            _ => (self.turn).or_else(|| Some(self.paces.next_turn(&self.versions.borrow()))),
        }
    }

    fn receive(&mut self, message: wire::Call) {
        if let Some(Wire::Ack(ack)) = message.action {
            // It can vouch only for what it was sent.
            let heard = self.began.checked_add(Duration::from_micros(ack.clock));
            if let Some(heard) = heard.filter(|it| *it <= self.reported.0) {
                self.renew(heard, ack.confirmed.min(self.reported.1));
            }
            return;
        }
        self.waiting.push(message);
    }

    fn renew(&self, heard: Instant, confirmed: i64) {
        if let Some(uid) = &self.target.uid {
            self.leases.renew(uid, Lease { heard, confirmed });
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
        if server.metadata.uid != self.target.uid {
            return Err(no_server(&self.target.key));
        }
        // Here and not in the sidecar, so that one of an older release shows no hold either.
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
async fn store(target: Target, messages: Vec<wire::Call>) -> Stored {
    let (mut calls, mut refusals, mut handled) = (Vec::new(), Refusals::new(), 0);
    for message in messages {
        handled = message.sequence;
        match Call::try_from(message) {
            Ok(call) => calls.push(call),
            // A newer sidecar's call must not hold up those behind it.
            Err(error) => drop(refusals.insert(handled, error.to_string())),
        }
    }
    tracing::debug!(server = %target.key, count = calls.len(), "storing a game's calls");
    let stored = match calls.iter().any(|call| call.action.changes_state()) {
        true => target.store(calls).await,
        false => target.store.behind_callers(target.store(calls)).await,
    };
    refusals.extend(stored.map_err(|error| match error {
        ChangeError::Gone | ChangeError::Refused(_) => no_server(&target.key),
        error => Status::unavailable(error.to_string()),
    })?);
    // The store answers before it tells subscribers, but under one lock. Taking that lock makes
    // sure that the report shows what it acknowledges.
    target.store.transact(|_| ());
    Ok((handled, refusals))
}

pub fn no_server(key: &ServerKey) -> Status {
    Status::not_found(format!("no game server has the pod {key}"))
}

//! What the sidecar knows of its game, whichever SDK the game speaks.

mod journal;
mod outbox;
mod sync_state;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt, future};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use roadstead_model::resources::game_server::{GameServer, State};
use roadstead_model::sdk::{Action, Call, Refusal};
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;

use self::journal::Journal;
pub use self::outbox::CallProgress;
use self::outbox::OutcomeReceiver;
pub use self::sync_state::CallError;
use self::sync_state::SyncState;

/// A call that needs the agent waits this long for it, which is as long as SDKs try to connect.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Most Agones SDKs open one health stream and never reopen it. So after a restart of the sidecar,
/// the game's silence proves nothing until it has pinged this process.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HealthStream {
    Intact,
    MaybeBroken,
    /// The game has been silent for as long as its health settings allow.
    Broken,
}

pub struct Game {
    sync_state: watch::Sender<SyncState>,
    journal: Option<Mutex<Journal>>,
    visible: watch::Sender<Option<Arc<GameServer>>>,
    running: watch::Sender<bool>,
    pinged: AtomicBool,
    health_stream: Mutex<HealthStream>,
    /// Each call that keeps the game waiting holds a copy.
    waiting: Arc<()>,
    stop: CancellationToken,
    pub pending_calls: Gauge,
    pub overruled_calls: Counter,
}

/// The SDK adapters and the health monitor call these.
impl Game {
    pub fn new(stop: CancellationToken, journal: Option<PathBuf>) -> Self {
        let (journal, outbox, may_be_restart) = match journal.map(Journal::open) {
            Some((journal, outbox, restart)) => (Some(journal), outbox, restart),
            None => Default::default(),
        };
        let pending_calls = Gauge::default();
        pending_calls.set(outbox.len() as i64);
        Self {
            sync_state: watch::Sender::new(SyncState::resume(outbox)),
            journal: journal.map(Mutex::new),
            visible: watch::Sender::default(),
            running: watch::Sender::default(),
            pinged: AtomicBool::default(),
            health_stream: Mutex::new(match may_be_restart {
                true => HealthStream::MaybeBroken,
                false => HealthStream::Intact,
            }),
            waiting: Arc::default(),
            stop,
            pending_calls,
            overruled_calls: Counter::default(),
        }
    }

    pub fn ready(&self) {
        let seen_allocation = self.sync_state.borrow().seen_allocation();
        self.queue(Action::Ready { seen_allocation });
    }

    pub fn shutdown(&self) {
        self.queue(Action::Shutdown);
    }

    pub fn unhealthy(&self) {
        self.queue(Action::Unhealthy);
    }

    pub async fn allocate(&self) -> Result<(), CallError> {
        let at = Timestamp::now();
        self.submit_and_wait(Action::Allocate { at }).await
    }

    /// The reservation has no end if `seconds` is 0 or less, or too large for a timestamp.
    pub async fn reserve(&self, seconds: i64) -> Result<(), CallError> {
        let until = Timestamp::now().checked_add(SignedDuration::from_secs(seconds));
        let seen_allocation = self.sync_state.borrow().seen_allocation();
        let action = Action::Reserve {
            seen_allocation,
            until: until.ok().filter(|_| seconds > 0),
        };
        self.submit_and_wait(action).await
    }

    /// Changes something other than the state. Only a call that takes a seat waits for the agent,
    /// which may have given that seat to a request. In an outage the sidecar grants the seat
    /// itself, unless requests take seats from the same counter or list.
    pub async fn change(&self, action: Action) -> Result<(), CallError> {
        let takes_seats = action.takes_seats();
        let in_an_outage = match self.sync_state.borrow().is_contested(&action) {
            true => Err(CallError::SeatNotConfirmed),
            false => Ok(()),
        };
        let Some(receiver) = self.submit(action)?.filter(|_| takes_seats) else {
            return Ok(());
        };
        let _waiting = self.waiting.clone();
        tokio::select! {
            biased;
            outcome = wait_for_outcome(receiver) => outcome,
            () = self.seat_wait_expired() => in_an_outage,
        }
    }

    /// Submits a call without waiting for its outcome.
    pub fn queue(&self, action: Action) {
        if let Err(error) = self.submit(action) {
            tracing::debug!(%error, "dropped a call");
        }
    }

    pub fn ping(&self) {
        self.pinged.store(true, Ordering::Relaxed);
        *self.health_stream.lock() = HealthStream::Intact;
    }

    /// Says whether a ping has come since this was last asked. A game that we keep waiting may be
    /// unable to send one, so that counts too.
    pub fn take_ping(&self) -> bool {
        self.pinged.swap(false, Ordering::Relaxed) || Arc::strong_count(&self.waiting) > 1
    }

    /// Puts the game's silence down to a restart of the sidecar, if that can explain it.
    pub fn excuse_silence(&self) -> bool {
        let mut stream = self.health_stream.lock();
        if *stream != HealthStream::Intact {
            *stream = HealthStream::Broken;
        }
        *stream == HealthStream::Broken
    }

    pub fn running(&self) -> watch::Receiver<bool> {
        self.running.subscribe()
    }

    pub fn known_server(&self) -> Option<Arc<GameServer>> {
        self.visible.borrow().clone()
    }

    /// Returns the server's state, unless a call is about to change it.
    pub fn settled_state(&self) -> Option<State> {
        self.sync_state
            .borrow()
            .settled_server()
            .map(GameServer::state)
    }

    pub async fn server(&self) -> Result<Arc<GameServer>, CallError> {
        let mut versions = std::pin::pin!(self.versions());
        let first = timeout(MAX_WAIT, versions.next()).await;
        first.ok().flatten().ok_or(CallError::AgentNotReached)
    }

    /// Streams the server as it is and after each change, until the sidecar stops. A slow reader
    /// skips ahead.
    pub fn versions(&self) -> impl Stream<Item = Arc<GameServer>> + use<> {
        WatchStream::new(self.visible.subscribe())
            .filter_map(future::ready)
            .take_until(self.stop.clone().cancelled_owned())
    }

    /// Makes the server Ready whenever its reservation runs out, for as long as this is polled. The
    /// end time is on the stored server, so it survives a restart.
    pub async fn end_reservations(&self) {
        let mut sync_state = self.sync_state.subscribe();
        loop {
            let until = (sync_state.borrow_and_update().settled_server())
                .filter(|server| server.state() == State::Reserved)
                .and_then(|server| server.status().reserved_until);
            let left =
                until.and_then(|until| Timestamp::now().duration_until(until).try_into().ok());
            tokio::select! {
                biased;
                _ = sync_state.changed() => {}
                () = sleep(left.unwrap_or_default()), if until.is_some() => self.ready(),
            }
        }
    }

    async fn submit_and_wait(&self, action: Action) -> Result<(), CallError> {
        let Some(receiver) = self.submit(action)? else {
            return Ok(());
        };
        let _waiting = self.waiting.clone();
        let outcome = timeout(MAX_WAIT, wait_for_outcome(receiver)).await;
        outcome.unwrap_or(Err(CallError::NotStored))
    }

    async fn seat_wait_expired(&self) {
        let mut sync_state = self.sync_state.subscribe();
        loop {
            let deadline = sync_state.borrow_and_update().seat_wait_deadline();
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                _ = sync_state.changed() => {}
            }
        }
    }

    fn submit(&self, action: Action) -> Result<Option<OutcomeReceiver>, CallError> {
        self.edit(|sync_state| sync_state.submit(action))
    }

    /// The journal is written before the game is answered, and before a call or an ack can be sent.
    fn edit<T>(&self, change: impl FnOnce(&mut SyncState) -> T) -> T {
        let mut outcome = None;
        self.sync_state.send_modify(|sync_state| {
            let (waited, confirmed) = (sync_state.outbox().len(), sync_state.confirmed);
            outcome = Some(change(sync_state));
            let outbox = sync_state.outbox();
            let may_differ = waited + outbox.len() > 0 || sync_state.confirmed != confirmed;
            if let Some(journal) = self.journal.as_ref().filter(|_| may_differ) {
                journal.lock().save(outbox);
            }
            self.pending_calls.set(outbox.len() as i64);
            self.visible.send_if_modified(|visible| {
                let before = std::mem::replace(visible, sync_state.visible().cloned());
                before != *visible
            });
        });
        outcome.expect("send_modify runs its closure")
    }
}

async fn wait_for_outcome(receiver: OutcomeReceiver) -> Result<(), CallError> {
    let outcome = receiver.await;
    let outcome = outcome.unwrap_or_else(|_| Err("the server has ended".into()));
    outcome.map_err(|reason| Refusal::FailedPrecondition(reason).into())
}

/// The link to the agent and the local mode call these.
impl Game {
    pub fn report(&self, server: GameServer, game_running: bool, progress: &CallProgress) {
        for reason in self.edit(|sync_state| sync_state.report(server, progress)) {
            tracing::warn!(reason, "the agent refused a call that had been accepted");
            self.overruled_calls.inc();
        }
        self.running
            .send_if_modified(|running| std::mem::replace(running, game_running) != game_running);
    }

    /// Returns the last generation of the server whose seats the sidecar has confirmed.
    pub fn confirmed(&self) -> i64 {
        self.sync_state.borrow().confirmed
    }

    /// Says whether to renew the server's lease. A fleet's idle server loses it if its health
    /// cannot be checked, and the agent then replaces the server, unless a match has begun.
    pub fn may_be_allocated(&self) -> bool {
        let is_unchecked = *self.health_stream.lock() == HealthStream::Broken;
        let sync_state = self.sync_state.borrow();
        let is_replaceable = (sync_state.settled_server())
            .is_some_and(|server| server.state() == State::Ready && server.spec.revision.is_some());
        !(sync_state.outbox().is_closed() || (is_unchecked && is_replaceable))
    }

    /// Resolves once the server has ended, or a waiting call will end it.
    pub async fn ending(&self) {
        let mut sync_state = self.sync_state.subscribe();
        let _ = sync_state
            .wait_for(|sync_state| sync_state.outbox().is_closed())
            .await;
    }

    pub fn detach(&self) {
        self.sync_state.send_modify(SyncState::detach);
    }

    /// From now on the server is kept here, and calls apply to it at once.
    pub fn keep_locally(&self, server: GameServer) {
        self.edit(|sync_state| sync_state.keep_locally(server));
    }

    /// Waits for a call after `sequence`. The same call is returned until it is handled or
    /// overridden.
    pub async fn call_after(&self, sequence: u64) -> Call {
        let mut sync_state = self.sync_state.subscribe();
        loop {
            if let Some(call) = sync_state.borrow_and_update().call_after(sequence) {
                return call.clone();
            }
            // `self` holds the sender, so this cannot fail.
            let _ = sync_state.changed().await;
        }
    }

    pub async fn all_handled(&self) {
        let mut sync_state = self.sync_state.subscribe();
        let _ = sync_state
            .wait_for(|sync_state| sync_state.outbox().len() == 0)
            .await;
    }
}

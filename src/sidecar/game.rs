//! What the sidecar knows of its game, whichever SDK the game speaks.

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
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;

use super::journal::Journal;
use super::ledger::{CallError, Ledger};
use super::outbox::{Progress, Verdict};
use crate::resources::game_server::{GameServer, State};
use crate::session::{Action, Call, Refusal};

/// How long a call that needs the agent waits for it. SDKs give up connecting after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Most Agones SDKs open one health stream and never reopen it. So after a restart of the sidecar,
/// the game's silence is no verdict until it has pinged this process.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HealthStream {
    Intact,
    MaybeBroken,
    /// The game has been silent for as long as its health settings allow.
    Broken,
}

pub struct Game {
    ledger: watch::Sender<Ledger>,
    journal: Option<Mutex<Journal>>,
    shown: watch::Sender<Option<Arc<GameServer>>>,
    running: watch::Sender<bool>,
    pinged: AtomicBool,
    health_stream: Mutex<HealthStream>,
    /// Each call that keeps the game waiting holds a copy.
    waiting: Arc<()>,
    stop: CancellationToken,
    pub pending_calls: Gauge,
    pub overruled_calls: Counter,
}

/// For the SDK adapters and the health judge.
impl Game {
    pub fn new(stop: CancellationToken, journal: Option<PathBuf>) -> Self {
        let (journal, outbox, may_be_restart) = match journal.map(Journal::open) {
            Some((journal, outbox, restart)) => (Some(journal), outbox, restart),
            None => Default::default(),
        };
        let pending_calls = Gauge::default();
        pending_calls.set(outbox.len() as i64);
        Self {
            ledger: watch::Sender::new(Ledger::resume(outbox)),
            journal: journal.map(Mutex::new),
            shown: watch::Sender::default(),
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
        let seen_allocation = self.ledger.borrow().seen_allocation();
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
        self.store(Action::Allocate { at }).await
    }

    /// Without a limit if `seconds` is 0 or less, or ends beyond the calendar.
    pub async fn reserve(&self, seconds: i64) -> Result<(), CallError> {
        let until = Timestamp::now().checked_add(SignedDuration::from_secs(seconds));
        let seen_allocation = self.ledger.borrow().seen_allocation();
        let action = Action::Reserve {
            seen_allocation,
            until: until.ok().filter(|_| seconds > 0),
        };
        self.store(action).await
    }

    /// Changes something other than the state. Only what takes room waits for the agent, which may
    /// have sold that room. In an outage the sidecar grants it, unless requests buy there too.
    pub async fn change(&self, action: Action) -> Result<(), CallError> {
        let takes_room = action.takes_room();
        let in_an_outage = match self.ledger.borrow().is_contested(&action) {
            true => Err(CallError::SeatNotConfirmed),
            false => Ok(()),
        };
        let Some(verdict) = self.submit(action)?.filter(|_| takes_room) else {
            return Ok(());
        };
        let _waiting = self.waiting.clone();
        tokio::select! {
            biased;
            verdict = heard(verdict) => verdict,
            () = self.out_of_patience() => in_an_outage,
        }
    }

    /// For a call that nobody waits to hear of.
    pub fn queue(&self, action: Action) {
        if let Err(error) = self.submit(action) {
            tracing::debug!(%error, "dropped a call");
        }
    }

    pub fn ping(&self) {
        self.pinged.store(true, Ordering::Relaxed);
        *self.health_stream.lock() = HealthStream::Intact;
    }

    /// Whether a ping has come since this was last asked. A game that we keep waiting may be unable
    /// to send one, so that counts too.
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
        self.shown.borrow().clone()
    }

    /// The server's state, unless a call is about to change it.
    pub fn settled_state(&self) -> Option<State> {
        self.ledger.borrow().at_rest().map(GameServer::state)
    }

    pub async fn server(&self) -> Result<Arc<GameServer>, CallError> {
        let mut versions = std::pin::pin!(self.versions());
        let first = timeout(LONGEST_WAIT, versions.next()).await;
        first.ok().flatten().ok_or(CallError::NotHeard)
    }

    /// The server now and after each change, until the sidecar stops. A slow reader skips ahead.
    pub fn versions(&self) -> impl Stream<Item = Arc<GameServer>> + use<> {
        WatchStream::new(self.shown.subscribe())
            .filter_map(future::ready)
            .take_until(self.stop.clone().cancelled_owned())
    }

    /// Runs for as long as it is polled. The time is on the stored server, so it outlives a restart.
    pub async fn end_reservations(&self) {
        let mut ledger = self.ledger.subscribe();
        loop {
            let until = (ledger.borrow_and_update().at_rest())
                .filter(|server| server.state() == State::Reserved)
                .and_then(|server| server.status().reserved_until);
            let left =
                until.and_then(|until| Timestamp::now().duration_until(until).try_into().ok());
            tokio::select! {
                biased;
                _ = ledger.changed() => {}
                () = sleep(left.unwrap_or_default()), if until.is_some() => self.ready(),
            }
        }
    }

    async fn store(&self, action: Action) -> Result<(), CallError> {
        let Some(verdict) = self.submit(action)? else {
            return Ok(());
        };
        let _waiting = self.waiting.clone();
        let verdict = timeout(LONGEST_WAIT, heard(verdict)).await;
        verdict.unwrap_or(Err(CallError::NotStored))
    }

    async fn out_of_patience(&self) {
        let mut ledger = self.ledger.subscribe();
        loop {
            let deadline = ledger.borrow_and_update().patience_ends();
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                _ = ledger.changed() => {}
            }
        }
    }

    fn submit(&self, action: Action) -> Result<Option<Verdict>, CallError> {
        self.edit(|ledger| ledger.submit(action))
    }

    /// The journal is written before the game is answered, and before a call or an ack can be sent.
    fn edit<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut outcome = None;
        self.ledger.send_modify(|ledger| {
            let (waited, confirmed) = (ledger.outbox().len(), ledger.confirmed);
            outcome = Some(change(ledger));
            let outbox = ledger.outbox();
            let may_differ = waited + outbox.len() > 0 || ledger.confirmed != confirmed;
            if let Some(journal) = self.journal.as_ref().filter(|_| may_differ) {
                journal.lock().save(outbox);
            }
            self.pending_calls.set(outbox.len() as i64);
            self.shown.send_if_modified(|shown| {
                let before = std::mem::replace(shown, ledger.shown().cloned());
                before != *shown
            });
        });
        outcome.expect("send_modify runs its closure")
    }
}

async fn heard(verdict: Verdict) -> Result<(), CallError> {
    let verdict = verdict.await;
    let verdict = verdict.unwrap_or_else(|_| Err("the server has ended".into()));
    verdict.map_err(|reason| Refusal::Unfit(reason).into())
}

/// For whatever stores the server.
impl Game {
    pub fn report(&self, server: GameServer, game_running: bool, progress: &Progress) {
        for reason in self.edit(|ledger| ledger.report(server, progress)) {
            tracing::warn!(reason, "the agent refused a call that had been accepted");
            self.overruled_calls.inc();
        }
        self.running
            .send_if_modified(|running| std::mem::replace(running, game_running) != game_running);
    }

    /// The last generation of the server whose sold seats stand.
    pub fn confirmed(&self) -> i64 {
        self.ledger.borrow().confirmed
    }

    /// Whether to renew the server's lease. A fleet's idle server whose health cannot be told loses
    /// it, and the agent then replaces the server, unless a match has begun.
    pub fn may_be_given_out(&self) -> bool {
        let is_unchecked = *self.health_stream.lock() == HealthStream::Broken;
        let ledger = self.ledger.borrow();
        let is_replaceable = (ledger.at_rest())
            .is_some_and(|server| server.state() == State::Ready && server.spec.revision.is_some());
        !(ledger.outbox().is_closed() || (is_unchecked && is_replaceable))
    }

    /// Resolves once the server has ended, or a waiting call will end it.
    pub async fn ending(&self) {
        let mut ledger = self.ledger.subscribe();
        let _ = ledger.wait_for(|ledger| ledger.outbox().is_closed()).await;
    }

    pub fn detach(&self) {
        self.ledger.send_modify(Ledger::detach);
    }

    /// From now on the server is kept here, and calls apply to it at once.
    pub fn keep_locally(&self, server: GameServer) {
        self.edit(|ledger| ledger.keep_locally(server));
    }

    /// Waits for a call. It is given again until it is reported handled, or overridden.
    pub async fn call_after(&self, sequence: u64) -> Call {
        let mut ledger = self.ledger.subscribe();
        loop {
            if let Some(call) = ledger.borrow_and_update().call_after(sequence) {
                return call.clone();
            }
            // `self` holds the sender, so this cannot fail.
            let _ = ledger.changed().await;
        }
    }

    pub async fn all_handled(&self) {
        let mut ledger = self.ledger.subscribe();
        let _ = ledger.wait_for(|ledger| ledger.outbox().len() == 0).await;
    }
}

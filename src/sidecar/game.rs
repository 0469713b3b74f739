//! What the sidecar knows of its game, whichever SDK the game speaks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt, future};
use jiff::Timestamp;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;

use super::outbox::Outbox;
use crate::resources::game_server::GameServer;
use crate::session::{Action, Call};

/// How long a read waits for the first report. SDKs give up connecting after this long.
const FIRST_REPORT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("the sidecar has not reached the agent yet")]
pub struct NotHeard;

pub struct Game {
    /// Kept while the agent is away, so that reads go on working.
    server: watch::Sender<Option<Arc<GameServer>>>,
    running: watch::Sender<bool>,
    outbox: watch::Sender<Outbox>,
    pinged: AtomicBool,
    stop: CancellationToken,
    pub pending_calls: Gauge,
}

/// For the SDK adapters and the health judge. State calls return at once, as in Agones.
impl Game {
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            server: watch::Sender::default(),
            running: watch::Sender::default(),
            outbox: watch::Sender::default(),
            pinged: AtomicBool::default(),
            stop,
            pending_calls: Gauge::default(),
        }
    }

    pub fn ready(&self) {
        let server = self.server.borrow().clone();
        let seen_allocation = server.and_then(|server| server.last_allocated().map(str::to_owned));
        self.call(Action::Ready { seen_allocation });
    }

    pub fn shutdown(&self) {
        self.call(Action::Shutdown);
    }

    pub fn unhealthy(&self) {
        self.call(Action::Unhealthy);
    }

    pub fn ping(&self) {
        self.pinged.store(true, Ordering::Relaxed);
    }

    /// Whether a ping has come since this was last asked.
    pub fn take_ping(&self) -> bool {
        self.pinged.swap(false, Ordering::Relaxed)
    }

    pub fn running(&self) -> watch::Receiver<bool> {
        self.running.subscribe()
    }

    pub async fn server(&self) -> Result<Arc<GameServer>, NotHeard> {
        let mut versions = std::pin::pin!(self.versions());
        let first = tokio::time::timeout(FIRST_REPORT, versions.next()).await;
        first.ok().flatten().ok_or(NotHeard)
    }

    /// The server now and after each change, until the sidecar stops. A slow reader skips ahead.
    pub fn versions(&self) -> impl Stream<Item = Arc<GameServer>> + use<> {
        WatchStream::new(self.server.subscribe())
            .filter_map(future::ready)
            .take_until(self.stop.clone().cancelled_owned())
    }

    fn call(&self, action: Action) {
        tracing::debug!(?action, "queued a call");
        self.change_outbox(|outbox| outbox.push(action, Timestamp::now()));
    }

    fn change_outbox(&self, change: impl FnOnce(&mut Outbox)) {
        self.outbox.send_modify(|outbox| {
            change(outbox);
            self.pending_calls.set(outbox.len() as i64);
        });
    }
}

/// For whatever stores the server.
impl Game {
    pub fn report(&self, server: GameServer, game_running: bool, handled: u64) {
        self.change_outbox(|outbox| outbox.settle(&server, handled));
        self.server.send_if_modified(|known| {
            // A replica whose cache lags must not show the game a state that it has left.
            let is_news = known.as_deref().is_none_or(|known| {
                server.metadata.generation >= known.metadata.generation && server != *known
            });
            if is_news {
                *known = Some(Arc::new(server));
            }
            is_news
        });
        self.running
            .send_if_modified(|running| std::mem::replace(running, game_running) != game_running);
    }

    /// Waits for a call. It stays the next until it is reported handled, or overridden.
    pub async fn next_call(&self) -> Call {
        let mut outbox = self.outbox.subscribe();
        loop {
            if let Some(call) = outbox.borrow_and_update().next() {
                return call.clone();
            }
            // `self` holds the sender, so this cannot fail.
            let _ = outbox.changed().await;
        }
    }

    pub async fn all_handled(&self) {
        let mut outbox = self.outbox.subscribe();
        let _ = outbox.wait_for(|outbox| outbox.next().is_none()).await;
    }
}

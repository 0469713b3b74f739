//! The agent's memory of every `GameServer`, and the only way to change one.
//!
//! ```text
//! watch ──► stored ──(queued changes)──► projected ──► index ──► decisions
//!              ▲              │
//!              └── API server ◄┘ one writer for each server, conditional on resourceVersion
//! ```
//!
//! Decisions read the projection, which includes our own unconfirmed writes. So a lagging watch
//! cannot give a server out twice, or make a fleet create or retire too many.

mod lanes;
mod strain;
mod table;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::runtime::watcher;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until};

use lanes::Lanes;
pub use lanes::MOST_FOR_CALLERS;
pub use table::{Observer, Table};
use writer::Health;

use crate::cluster::{Change, Watcher};
use crate::resources::game_server::GameServer;

pub type ServerKey = super::key::ObjectKey;

/// A watch that breaks is as a rule back well within this.
const STALE_AFTER: Duration = Duration::from_secs(3);

/// Why a change does not apply to the server as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the server is no longer in a state that allows it")]
    Unavailable,
    #[error("the request id is in use for something else")]
    IdReused,
    #[error("the match began after this release was sent")]
    NewerMatch,
}

/// In each case the change was not stored, and never will be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the server no longer exists")]
    Gone,
    #[error("too many changes are waiting for the server")]
    Crowded,
    #[error("the API server refused the write: {0}")]
    Denied(String),
}

pub type Outcome = Result<Arc<GameServer>, ChangeError>;

/// An edit is applied again after a conflict, and perhaps to its own result, so it must be pure and
/// idempotent. One that refuses must leave the server as it was.
pub type Edit = Arc<dyn Fn(&mut GameServer) -> Result<(), Refusal> + Send + Sync>;

/// A queued change. It goes ahead whether or not anyone waits for it.
pub struct Receipt(oneshot::Receiver<Outcome>);

impl Receipt {
    /// Waits until the outcome is known, however long the API server takes.
    pub async fn outcome(self) -> Outcome {
        self.0.await.unwrap_or(Err(ChangeError::Gone))
    }
}

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    client: kube::Client,
    table: Mutex<Table>,
    health: Health,
    lanes: Lanes,
    watch_lost_at: watch::Sender<Option<Instant>>,
}

impl Store {
    /// The client must not retry on its own: the writer needs to see every unknown outcome.
    pub fn new(client: kube::Client) -> Self {
        Self(Arc::new(Shared {
            client,
            table: Mutex::default(),
            health: Health::default(),
            lanes: Lanes::default(),
            watch_lost_at: watch::Sender::default(),
        }))
    }

    /// Reads and queues changes as one step. `decide` must be quick: every allocation waits for it.
    pub fn transact<T>(&self, decide: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.0.table.lock();
        let decision = decide(&mut table);
        let unattended = table.take_unattended();
        drop(table);
        for key in unattended {
            tokio::spawn(writer::attend(self.clone(), key));
        }
        decision
    }

    /// Stored versions of one server. The channel closes when the server is gone.
    pub fn subscribe(&self, key: &ServerKey) -> Option<watch::Receiver<Arc<GameServer>>> {
        self.0.table.lock().subscribe(key)
    }

    pub async fn change(
        &self,
        key: &ServerKey,
        edit: impl Fn(&mut GameServer) -> Result<(), Refusal> + Send + Sync + 'static,
    ) -> Outcome {
        self.transact(|table| table.change(key, Arc::new(edit)))
            .outcome()
            .await
    }

    /// Sends a request that no caller waits for, such as a pod's creation, behind allocations.
    pub async fn upkeep<T>(&self, request: impl Future<Output = T>) -> T {
        self.0.lanes.give_way(Box::pin(request)).await
    }

    /// Makes a game's change to its metadata, counters or lists, behind allocations.
    pub async fn behind_callers<T>(&self, change: impl Future<Output = T>) -> T {
        self.0.lanes.game_turn(Box::pin(change)).await
    }

    /// The least time between two steps of a rollout, while matches are being made.
    pub fn rollout_pause(&self) -> Option<Duration> {
        self.0.lanes.rollout_pause()
    }

    pub fn is_strained(&self) -> bool {
        self.0.lanes.is_strained()
    }

    /// False while writes hang or fail.
    pub fn is_writable(&self) -> bool {
        self.0.health.is_good()
    }

    /// Returns once the watch has been lost for so long that subscribers may be missing changes.
    pub async fn gone_stale(&self) {
        let mut changes = self.0.watch_lost_at.subscribe();
        loop {
            let lost_at = *changes.borrow_and_update();
            let stale_at = lost_at.map(|at| at + STALE_AFTER);
            tokio::select! {
                () = sleep_until(stale_at.unwrap_or_else(Instant::now)), if stale_at.is_some() => return,
                _ = changes.changed() => {}
            }
        }
    }

    /// Keeps the store current until dropped. `listed` runs, under the store's lock, when the first
    /// consistent list is in.
    pub async fn follow(&self, listed: impl FnOnce(&mut Table)) {
        let api = Api::<GameServer>::all(self.0.client.clone());
        let mut watcher = Watcher::new(api, watcher::Config::default());
        let mut listed = Some(listed);
        loop {
            let change = watcher.next(|server| self.share(server)).await;
            self.transact(|table| match change {
                Change::Listed(servers) => {
                    table.relist(servers);
                    self.0.watch_lost_at.send_replace(None);
                    if let Some(listed) = listed.take() {
                        listed(table);
                    }
                }
                Change::Applied(server) => table.observe(server),
                Change::Deleted(server) => table.forget(&server),
                // Writes are conditional, so only subscribers need to know.
                Change::Lost(_) => self.0.watch_lost_at.send_modify(|at| {
                    at.get_or_insert_with(Instant::now);
                }),
            });
        }
    }

    /// Our own copy if it is the same, so that a second list does not double the memory.
    fn share(&self, server: GameServer) -> Arc<GameServer> {
        let (key, server) = (ServerKey::of(&server), slim(server));
        let known = self.0.table.lock().stored(&key).cloned();
        known.filter(|known| *known == server).unwrap_or(server)
    }
}

/// A server as the API server sent it, without what would only take up memory.
fn slim(mut server: GameServer) -> Arc<GameServer> {
    server.metadata.managed_fields = None;
    // The parser leaves room for four items in each list.
    if let Some(status) = &mut server.status {
        status.addresses.shrink_to_fit();
        status.ports.shrink_to_fit();
        status.claims.shrink_to_fit();
        for claim in &mut status.claims {
            claim.attempts.shrink_to_fit();
        }
    }
    Arc::new(server)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_store_that_cannot_list_goes_stale() {
        let store = Store::new(kube::Client::new(axum::Router::new(), "default"));
        let started = Instant::now();
        tokio::select! {
            () = store.follow(|_| {}) => {}
            () = store.gone_stale() => {}
        }
        assert_eq!(started.elapsed(), STALE_AFTER);
    }
}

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

mod table;
mod writer;

use std::sync::Arc;

use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

pub use table::{Observer, Table};
use writer::Health;

use crate::cluster::{self, Change};
use crate::resources::game_server::GameServer;

pub type ServerKey = super::key::ObjectKey;

/// Why a change does not apply to the server as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the server is no longer in a state that allows it")]
    Unavailable,
    #[error("the request id is in use for something else")]
    IdReused,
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
}

impl Store {
    /// The client must not retry on its own: the writer needs to see every unknown outcome.
    pub fn new(client: kube::Client) -> Self {
        Self(Arc::new(Shared {
            client,
            table: Mutex::default(),
            health: Health::default(),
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

    /// False while writes hang or fail.
    pub fn is_writable(&self) -> bool {
        self.0.health.is_good()
    }

    /// Keeps the store current until dropped. `listed` runs, under the store's lock, when the first
    /// consistent list is in.
    pub async fn follow(&self, listed: impl FnOnce(&mut Table)) {
        let api = Api::<GameServer>::all(self.0.client.clone());
        let mut changes = std::pin::pin!(cluster::watch(api, watcher::Config::default()));
        let mut listed = Some(listed);
        while let Some(change) = changes.next().await {
            self.transact(|table| match change {
                Change::Listed(servers) => {
                    table.relist(servers);
                    if let Some(listed) = listed.take() {
                        listed(table);
                    }
                }
                Change::Applied(server) => table.observe(server),
                Change::Deleted(server) => table.forget(&server),
                // Every write is conditional, so a stale picture does no harm.
                Change::Lost(_) => {}
            });
        }
    }
}

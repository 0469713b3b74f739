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

mod change;
mod follow;
mod health;
mod index;
mod latency;
mod observer;
mod scheduler;
mod slim;
mod table;
mod watch_state;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use parking_lot::Mutex;
use roadstead_model::claims::Refusal;
use roadstead_model::resources::game_server::GameServer;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

pub use self::change::{ChangeError, Outcome, Receipt};
use self::health::ApiServerHealth;
#[cfg(test)]
pub use self::index::Index;
pub use self::index::{
    FleetCounts, FleetRules, PortUse, Preference, ReplicaCounts, SeatCounts, ServerStage,
    host_ports,
};
pub use self::observer::{Observer, VersionListener};
pub use self::scheduler::MAX_FOR_CALLERS;
use self::scheduler::{WritePriority, WriteScheduler};
pub use self::table::Table;
use self::watch_state::WatchState;
use self::writer::{
    BatchAction, EarlierTries, WriteContext, action_for, denied, pause_after, until_answered, write,
};
use crate::keys::ServerKey;

#[derive(Clone)]
pub struct Store(Arc<StoreState>);

struct StoreState {
    client: kube::Client,
    table: Mutex<Table>,
    health: ApiServerHealth,
    scheduler: WriteScheduler,
    watch: WatchState,
}

impl Store {
    /// The client must not retry on its own: the writer needs to see every unknown outcome.
    pub fn new(client: kube::Client) -> Self {
        Self(Arc::new(StoreState {
            client,
            table: Mutex::default(),
            health: ApiServerHealth::default(),
            scheduler: WriteScheduler::default(),
            watch: WatchState::default(),
        }))
    }

    /// Reads and queues changes as one step. `decide` must be quick: every allocation waits for it.
    pub fn transact<T>(&self, decide: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.0.table.lock();
        let decision = decide(&mut table);
        let needing_writer = table.take_needing_writer();
        drop(table);
        for key in needing_writer {
            tokio::spawn(run_writer(self.clone(), key));
        }
        decision
    }

    pub fn set_listener(&self, listener: VersionListener) {
        self.0.table.lock().listener = Some(listener);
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
    pub async fn in_background<T>(&self, request: impl Future<Output = T>) -> T {
        self.0
            .scheduler
            .run_background_write(Box::pin(request))
            .await
    }

    /// Makes a game's change to its metadata, counters or lists, behind allocations.
    pub async fn at_game_priority<T>(&self, change: impl Future<Output = T>) -> T {
        self.0.scheduler.run_game_write(Box::pin(change)).await
    }

    /// The least time between two steps of a rollout, while matches are being made.
    pub fn rollout_pause(&self) -> Option<Duration> {
        self.0.scheduler.rollout_pause()
    }

    pub fn is_api_server_slow(&self) -> bool {
        self.0.scheduler.is_api_server_slow()
    }

    /// This is false while writes hang or fail.
    pub fn is_writable(&self) -> bool {
        self.0.health.is_good()
    }
}

/// Writes one server's queued changes, batch by batch, until none is left.
async fn run_writer(store: Store, key: ServerKey) {
    let api = Api::<GameServer>::namespaced(store.0.client.clone(), &key.namespace);
    // A read is current only for the changes that were queued before it was sent. This counts them.
    let mut read_for = None;
    let next =
        |table: &mut Table, limit| Some((table.next_batch(&key, limit)?, table.write_span(&key)));
    while let Some((mut batch, span)) = store.transact(|table| next(table, read_for)) {
        let context = WriteContext {
            health: &store.0.health,
            scheduler: &store.0.scheduler,
            priority: WritePriority::of(&batch.base, &batch.result),
        };
        let (began, mut earlier) = (Instant::now(), EarlierTries::Harmless);
        let outcome = match action_for(&batch, read_for.take().is_some()) {
            BatchAction::Nothing => Some(Ok(batch.base.clone())),
            BatchAction::Read => None,
            BatchAction::Write => {
                // A read that follows may be all that can tell whether this write landed.
                earlier = EarlierTries::InDoubt;
                let writing = write(&api, &key, &mut batch.result, context);
                writing.instrument(span.clone()).await
            }
        };
        if let Some(outcome) = outcome {
            let pause = pause_after(batch.verdicts.len(), began.elapsed());
            store.transact(|table| table.settle(&key, batch, outcome));
            if let Some(pause) = pause {
                sleep(pause).await;
            }
            continue;
        }
        match until_answered(context, earlier, || api.get_opt(&key.name))
            .instrument(span)
            .await
            .0
        {
            Ok(found) => {
                store.transact(|table| table.refresh(&key, &batch.base, found));
                read_for = Some(batch.verdicts.len());
            }
            Err(error) => store.transact(|table| table.settle(&key, batch, Err(denied(&error)))),
        }
    }
}

//! Turns the inventory's changes into numbered updates, for any number of readers.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prost::Message;
use roadstead_platform::telemetry::Ops;
use roadstead_proto::estimator::Update;
use tokio::sync::{Notify, broadcast};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::inventory::{Entry, Inventory};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Deltas are at least this far apart, so a lone change goes out at once and a burst in batches.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);
/// A reader may lag by this many generations, which is five seconds at the highest rate.
pub(super) const BACKLOG: usize = 256;
/// A new message is begun at this size, which is far below gRPC's default limit of 4 MiB.
pub(super) const MESSAGE_BYTES: usize = 256 * 1024;

/// A batch holds the messages of one generation.
type Batch = Arc<[Update]>;

pub struct UpdatePublisher {
    state: Mutex<PublisherState>,
    changed: Notify,
    batches: broadcast::Sender<Batch>,
    fresh: Gauge,
    ready_servers: Gauge,
    dropped_readers: Counter,
}

#[derive(Default)]
struct PublisherState {
    inventory: Inventory,
    generation: u64,
}

impl Default for UpdatePublisher {
    fn default() -> Self {
        Self {
            state: Mutex::default(),
            changed: Notify::new(),
            batches: broadcast::Sender::new(BACKLOG),
            fresh: Gauge::default(),
            ready_servers: Gauge::default(),
            dropped_readers: Counter::default(),
        }
    }
}

impl UpdatePublisher {
    pub(crate) fn register(&self, ops: &Ops) {
        ops.register(
            "estimator_fresh",
            "1 while the watches of the member are working",
            self.fresh.clone(),
        );
        ops.register(
            "estimator_ready_servers",
            "Ready servers in the member, as last known",
            self.ready_servers.clone(),
        );
        ops.register(
            "estimator_dropped_readers",
            "Streams ended because the hub fell behind",
            self.dropped_readers.clone(),
        );
    }

    pub fn update(&self, change: impl FnOnce(&mut Inventory)) {
        change(&mut self.state.lock().inventory);
        self.changed.notify_one();
    }

    /// Sends deltas and heartbeats for as long as it is polled.
    pub(crate) async fn run(&self) {
        loop {
            let _ = timeout(HEARTBEAT_INTERVAL, self.changed.notified()).await;
            self.publish();
            sleep(BATCH_INTERVAL).await;
        }
    }

    /// Sends what has changed, or a heartbeat if nothing has.
    pub(super) fn publish(&self) {
        self.publish_locked(&mut self.state.lock());
    }

    fn publish_locked(&self, state: &mut PublisherState) {
        let entries = state.inventory.take_changes();
        state.generation += u64::from(!entries.is_empty());
        self.fresh.set(state.inventory.is_fresh().into());
        self.ready_servers
            .set(state.inventory.ready_servers().into());
        // Sending fails only when there are no readers.
        let _ = self.batches.send(state.split_into_messages(entries));
    }

    /// Streams a snapshot and every generation after it. If the reader lags, its stream ends with
    /// an error.
    pub fn subscribe(&self) -> impl Stream<Item = Result<Update, Status>> + use<> {
        let mut state = self.state.lock();
        // Waiting changes go out first, so that the snapshot holds nothing of the next generation.
        self.publish_locked(&mut state);
        let snapshot = state.split_into_messages(state.inventory.snapshot());
        let reader = (self.batches.subscribe(), self.dropped_readers.clone());
        drop(state);

        let later = stream::unfold(Some(reader), async |reader| {
            let (mut batches, dropped) = reader?;
            match batches.recv().await {
                Ok(batch) => Some((messages(&batch), Some((batches, dropped)))),
                Err(broadcast::error::RecvError::Closed) => None,
                Err(broadcast::error::RecvError::Lagged(_)) => {
                    dropped.inc();
                    let error = Status::resource_exhausted("the reader fell behind; watch again");
                    Some((vec![Err(error)], None))
                }
            }
        });
        stream::iter(messages(&snapshot)).chain(later.flat_map(stream::iter))
    }
}

fn messages(batch: &Batch) -> Vec<Result<Update, Status>> {
    batch.iter().cloned().map(Ok).collect()
}

impl PublisherState {
    /// Returns at least one message. Only the last has `more` set to false.
    fn split_into_messages(&self, entries: Vec<Entry>) -> Batch {
        let blank = Update {
            generation: self.generation,
            fresh: self.inventory.is_fresh(),
            has_attributes: true,
            ..Update::default()
        };
        let mut batch = Vec::new();
        let (mut open, mut bytes) = (blank.clone(), 0);
        for entry in entries {
            if bytes >= MESSAGE_BYTES {
                open.more = true;
                batch.push(std::mem::replace(&mut open, blank.clone()));
                bytes = 0;
            }
            bytes += match entry {
                Entry::Pool(pool) => push(&mut open.pools, pool),
                Entry::Occupancy(occupancy) => push(&mut open.occupancies, occupancy),
                Entry::Allocated(servers) => push(&mut open.allocated, servers),
                Entry::Attribute(attribute) => push(&mut open.attributes, attribute),
                Entry::Fleet(fleet) => push(&mut open.fleets, fleet),
                Entry::Claim(claim) => push(&mut open.claims, claim),
            };
        }
        batch.push(open);
        batch.into()
    }
}

/// Returns the entry's size on the wire.
fn push<M: Message>(entries: &mut Vec<M>, entry: M) -> usize {
    let bytes = entry.encoded_len();
    entries.push(entry);
    bytes
}

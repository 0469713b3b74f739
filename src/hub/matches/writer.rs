//! Queues news of matches, and stores it in batches, one namespace to a transaction.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prost::Message;
use roadstead_proto::etcd::RequestOp;
use roadstead_proto::v1::Match;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

use super::args::Limits;
use super::layout::{self, Change, Head, Paths, Segment, Start, StoredMatch};
use super::record::{RECORDS_READ_PER_ID, merge, progress};
use crate::store::{Keyspace, Unavailable, ops};

/// A change takes up to three of a transaction's 128 operations.
pub const MAX_BATCH: usize = 40;
/// News waits this long for company, and so also stays out of the way of the reply.
const PACE: Duration = Duration::from_millis(25);
/// Under a steady load, this pause after each write makes the batches fuller.
const REST: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// One namespace can use half of this.
const MAX_QUEUED: usize = 10_000;
const CONCURRENT_NAMESPACES: usize = 8;

pub struct Writer {
    store: Keyspace,
    limits: Limits,
    dropped: Counter,
    queues: Mutex<BTreeMap<String, VecDeque<Job>>>,
    has_work: Notify,
}

struct Job {
    news: Arc<Match>,
    stored: Option<oneshot::Sender<()>>,
}

impl Writer {
    pub fn new(store: Keyspace, limits: Limits, dropped: Counter) -> Self {
        Self {
            store,
            limits,
            dropped,
            queues: Mutex::default(),
            has_work: Notify::new(),
        }
    }

    /// Drops the news if too much is waiting. The audit then finds the match at its member.
    pub fn offer(&self, news: Match) {
        let mut queues = self.queues.lock();
        let own = queues.get(&news.namespace).map_or(0, VecDeque::len);
        if own + queues.values().map(VecDeque::len).sum::<usize>() >= MAX_QUEUED {
            self.dropped.inc();
            return;
        }
        let queue = queues.entry(news.namespace.clone()).or_default();
        queue.push_back(Job {
            news: news.into(),
            stored: None,
        });
        self.has_work.notify_one();
    }

    /// Returns when all of it is stored, however long that takes.
    pub async fn store(&self, all: impl IntoIterator<Item = Match>) {
        let enqueue = |news: Match| {
            let (sender, receiver) = oneshot::channel();
            let (mut queues, stored) = (self.queues.lock(), Some(sender));
            let queue = queues.entry(news.namespace.clone()).or_default();
            queue.push_back(Job {
                news: news.into(),
                stored,
            });
            receiver
        };
        let receivers = Vec::from_iter(all.into_iter().map(enqueue));
        self.has_work.notify_one();
        futures::future::join_all(receivers).await;
    }

    pub async fn flush(&self) {
        while !self.queues.lock().is_empty() {
            sleep(PACE).await;
        }
    }

    /// Never returns.
    pub async fn run(&self) {
        loop {
            self.has_work.notified().await;
            sleep(PACE).await;
            let mut has_backlog = true;
            while has_backlog {
                let namespaces = Vec::from_iter(self.queues.lock().keys().cloned());
                let outcomes = stream::iter(namespaces).map(|it| self.write_next(it));
                let outcomes: Vec<_> =
                    (outcomes.buffer_unordered(CONCURRENT_NAMESPACES).collect()).await;
                has_backlog = outcomes.contains(&Ok(true));
                if let Some(Err(cause)) = outcomes.iter().find(|it| it.is_err() && !has_backlog) {
                    tracing::debug!(%cause, "cannot store the records of matches");
                    if outcomes.iter().all(Result::is_err) {
                        sleep(RETRY_PAUSE).await;
                    }
                    self.has_work.notify_one();
                }
            }
            sleep(REST).await;
        }
    }

    /// Returns whether to go on at once. A job stays in its queue until it is stored.
    async fn write_next(&self, namespace: String) -> Result<bool, Unavailable> {
        let batch = {
            let mut queues = self.queues.lock();
            let queue = queues.entry(namespace.clone()).or_default();
            queue.retain(|job| !job.stored.as_ref().is_some_and(|it| it.is_closed()));
            Vec::from_iter(queue.iter().take(MAX_BATCH).map(|job| job.news.clone()))
        };
        if !self.write(&namespace, &batch).await? {
            // Another replica wrote first. The pause keeps the two from staying in step.
            sleep(PACE.mul_f64(rand::random::<f64>() / 4.0)).await;
            return Ok(true);
        }
        let mut queues = self.queues.lock();
        let queue = queues.entry(namespace.clone()).or_default();
        for job in queue.drain(..batch.len()) {
            job.stored.map(|it| it.send(()));
        }
        let left = queue.len();
        match left {
            0 => drop(queues.remove(&namespace)),
            _ => self.has_work.notify_one(),
        }
        Ok(left >= MAX_BATCH)
    }

    async fn write(&self, namespace: &str, batch: &[Arc<Match>]) -> Result<bool, Unavailable> {
        if self.store.endpoints.bytes_in_use() > self.limits.store_bytes {
            return Err(Unavailable("it is nearly full".into()));
        }
        let paths = Paths::new(&self.store, namespace);
        let mut reads = vec![ops::get(&paths.head())];
        for news in batch {
            let id = &news.request_id;
            reads.push(ops::list(&paths.matches_of(id), b"", RECORDS_READ_PER_ID));
            reads.push(ops::get(&paths.record(id, Start::of(news))));
        }
        let found = self.store.read(reads).await?;
        let (head, revision) = layout::decode_head(&found[0])?;
        let known = found[1..].iter().flatten().filter_map(layout::decode);
        let writes = plan(&paths, head, known, batch, Timestamp::now());
        if writes.is_empty() {
            return Ok(true);
        }
        let unchanged = ops::has_revision(&paths.head(), revision);
        self.store.write(vec![unchanged], writes).await
    }
}

/// Returns the writes that store the batch, given the records that its ids have.
fn plan(
    paths: &Paths,
    mut head: Head,
    known: impl Iterator<Item = StoredMatch>,
    batch: &[Arc<Match>],
    now: Timestamp,
) -> Vec<RequestOp> {
    let key_of = |it: &Match| (it.request_id.clone(), Start::of(it));
    let before = BTreeMap::from_iter(known.map(|it| (key_of(&it.record), it)));
    let (mut after, mut touched, mut changes) = (before.clone(), BTreeSet::new(), Vec::new());
    for news in batch {
        let bound = |start| (news.request_id.clone(), Start(start));
        let of_id = after.range(bound(0)..=bound(u64::MAX)).rev();
        let Some(record) = merge(of_id.map(|(_, it)| &it.record), news, now) else {
            continue;
        };
        let key = key_of(&record);
        let same_state = (after.get(&key)).filter(|it| progress(&it.record) == progress(&record));
        let segment = same_state.map_or(head.next, |it| it.segment);
        changes.extend(same_state.is_none().then(|| Change {
            request_id: key.0.clone(),
            start: key.1.0,
            state: record.state,
        }));
        after.insert(key.clone(), StoredMatch { record, segment });
        touched.insert(key);
    }

    let entries = |records: &BTreeMap<_, StoredMatch>| {
        let records = touched.iter().filter_map(|key| records.get(key));
        BTreeMap::from_iter(records.flat_map(|it| paths.entries(it)))
    };
    let (old, mut new) = (entries(&before), entries(&after));
    if new.is_empty() {
        return Vec::new();
    }
    if !changes.is_empty() {
        let time = now.as_second();
        new.insert(
            paths.segment(head.next),
            Segment { time, changes }.encode_to_vec(),
        );
        head.next += 1;
    }
    let size = |all: &BTreeMap<String, Vec<u8>>| {
        all.iter()
            .map(|(key, it)| layout::size(key, it))
            .sum::<u64>()
    };
    head.bytes = (head.bytes + size(&new)).saturating_sub(size(&old));
    new.insert(paths.head(), head.encode_to_vec());
    let gone = old.keys().filter(|key| !new.contains_key(*key));
    let mut writes = Vec::from_iter(gone.map(|key| ops::delete(key)));
    let changed = new
        .into_iter()
        .filter(|(key, value)| old.get(key) != Some(value));
    writes.extend(changed.map(|(key, value)| ops::put(&key, value)));
    writes
}

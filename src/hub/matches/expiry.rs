//! Deletes the oldest segments of each log, with the records of the matches that ended in them.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::gauge::Gauge;
use prost::Message;
use roadstead_proto::etcd::KeyValue;
use tokio::time::sleep;

use super::args::Limits;
use super::layout::{self, Head, Paths, Segment, Start, StoredMatch};
use super::record::is_live;
use super::writer::MAX_BATCH;
use crate::store::{Keyspace, Unavailable, ops};

const INTERVAL: Duration = Duration::from_secs(2);
/// Not even a full history drops a change before the watchers have had these seconds to read it.
const MIN_SECONDS: i64 = 5;
/// After this many writes for one namespace, the others have their turn.
const MAX_TRIMS: usize = 1000;
const MAX_TRIES: usize = 10;
const HEADS_PER_REQUEST: usize = 1000;

pub struct Expiry {
    pub store: Keyspace,
    pub limits: Limits,
    pub size: Gauge,
}

impl Expiry {
    /// Never returns.
    pub async fn run(&self) {
        loop {
            sleep(INTERVAL).await;
            if let Err(cause) = self.pass(Timestamp::now()).await {
                tracing::debug!(%cause, "cannot expire the records of matches");
            }
        }
    }

    pub async fn pass(&self, now: Timestamp) -> Result<(), Unavailable> {
        let heads = heads(&self.store).await?;
        let sizes = Vec::from_iter(heads.iter().map(|(_, head)| head.bytes));
        self.size.set(sizes.iter().sum::<u64>() as i64);
        let max_bytes = fair_share(sizes, self.limits.bytes);
        let is_due = |head: &Head, segment: &Segment| {
            let seconds = now.as_second().saturating_sub(segment.time);
            seconds > self.limits.age.as_secs() as i64
                || (head.bytes > max_bytes && seconds > MIN_SECONDS)
        };
        for (namespace, head) in heads.iter().filter(|(_, head)| head.first < head.next) {
            let (paths, mut first) = (Paths::new(&self.store, namespace), Some(head.first));
            for _ in 0..MAX_TRIMS {
                let Some(number) = first else { break };
                first = self.trim(&paths, number, is_due).await?;
            }
        }
        Ok(())
    }

    /// Makes one write, if the log still begins at `first`. Returns where it begins now, unless
    /// nothing more is due.
    async fn trim(
        &self,
        paths: &Paths,
        first: u64,
        is_due: impl Fn(&Head, &Segment) -> bool,
    ) -> Result<Option<u64>, Unavailable> {
        let end = paths.segment(first + MAX_BATCH as u64);
        let log = ops::range(paths.segment(first), end, MAX_BATCH);
        let found = self.store.read(vec![ops::get(&paths.head()), log]).await?;
        let (mut head, mut revision) = layout::decode_head(&found[0])?;
        if head.first != first {
            return Ok(Some(head.first));
        }
        let (mut due, mut count) = (Vec::<(&KeyValue, Segment)>::new(), 0);
        for stored in &found[1] {
            let segment: Segment = layout::decode(stored).unwrap_or_default();
            count += segment.changes.len();
            if count > MAX_BATCH || !is_due(&head, &segment) {
                break;
            }
            due.push((stored, segment));
        }
        if due.is_empty() {
            return Ok(None);
        }

        let changes = due.iter().flat_map(|(_, segment)| &segment.changes);
        let keys =
            BTreeSet::from_iter(changes.map(|it| paths.record(&it.request_id, Start(it.start))));
        let records = self
            .store
            .read(keys.iter().map(|it| ops::get(it)).collect())
            .await?;
        let revisions = records
            .iter()
            .map(|it| it.first().map_or(0, |it| it.mod_revision));
        let unchanged = Vec::from_iter(
            keys.iter()
                .zip(revisions)
                .map(|(key, it)| ops::has_revision(key, it)),
        );
        let mut latest = head.clone();
        let records: Vec<StoredMatch> = records
            .iter()
            .flatten()
            .filter_map(layout::decode)
            .collect();
        let mut writes = Vec::new();
        for (stored, segment) in &due {
            if !is_due(&head, segment) {
                break;
            }
            let ended =
                (records.iter()).filter(|it| it.segment == head.first && !is_live(&it.record));
            let entries = ended.flat_map(|it| paths.entries(it));
            for (key, value) in entries.chain([(paths.segment(head.first), stored.value.clone())]) {
                head.bytes = head.bytes.saturating_sub(layout::size(&key, &value));
                writes.push(ops::delete(&key));
            }
            head.first += 1;
        }
        // A busy writer keeps changing the head, so a conflict must not cost all of these reads again.
        let freed = latest.bytes - head.bytes;
        for _ in 0..MAX_TRIES {
            (latest.first, latest.bytes) = (head.first, latest.bytes.saturating_sub(freed));
            let conditions = [
                unchanged.clone(),
                vec![ops::has_revision(&paths.head(), revision)],
            ];
            let writes = [
                writes.clone(),
                vec![ops::put(&paths.head(), latest.encode_to_vec())],
            ];
            if self
                .store
                .write(conditions.concat(), writes.concat())
                .await?
            {
                return Ok(Some(head.first));
            }
            let found = self.store.read(vec![ops::get(&paths.head())]).await?;
            (latest, revision) = layout::decode_head(&found[0])?;
            if latest.first != first {
                // Another replica is at it.
                return Ok(None);
            }
        }
        Ok(Some(first))
    }
}

/// Returns every namespace that has a history.
pub async fn heads(store: &Keyspace) -> Result<Vec<(String, Head)>, Unavailable> {
    let (folder, mut heads) = (Paths::heads(store), Vec::new());
    let mut after = Some(String::new());
    while let Some(last) = after {
        let list = ops::list(&folder, last.as_bytes(), HEADS_PER_REQUEST);
        let page = store.read(vec![list]).await?.concat();
        let name = |it: &KeyValue| layout::name_in(&folder, it).map(str::to_owned);
        heads.extend(
            page.iter()
                .filter_map(|it| name(it).zip(layout::decode(it))),
        );
        after = page.get(HEADS_PER_REQUEST - 1).and_then(name);
    }
    Ok(heads)
}

/// Returns the most that a namespace may keep, so that all fit and only the largest lose anything.
pub fn fair_share(mut sizes: Vec<u64>, mut room: u64) -> u64 {
    sizes.sort_unstable();
    for (size, sharing) in sizes.iter().zip((1..=sizes.len() as u64).rev()) {
        if *size > room / sharing {
            return room / sharing;
        }
        room -= size;
    }
    u64::MAX
}

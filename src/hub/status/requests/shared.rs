//! Shares each replica's counts with the others, through the store.
//!
//! After a step with requests, a replica writes `activity/STEP/REPLICA`, and deletes all keys that
//! have expired. STEP is that of the write, so that a reader can go on from where it stopped even if
//! an outage has held some counts up.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use prost::Message;
use roadstead_api::Scope;
use roadstead_proto::etcd::request_op::Request;
use roadstead_proto::etcd::{DeleteRangeRequest, RequestOp};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::series::{STEPS, Series, Step, Totals};
use super::{MAX_NAMESPACES, RequestCounts};
use crate::store::{Keyspace, Unavailable, ops};

/// A write takes no further step once it is this large. The rest of a backlog goes into the next.
const MAX_WRITE_BYTES: usize = 16 << 10;
const KEYS_PER_READ: usize = 32;
/// A reader looks at this many steps again, in case a write was slow or its replica's clock is behind.
const OVERLAP: i64 = 15;
const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// Pairs of another replica and a namespace beyond this many are left out.
const MAX_SERIES: usize = 4 * MAX_NAMESPACES;

#[derive(Message)]
struct Published {
    #[prost(fixed64, tag = "1")]
    replica: u64,
    /// The step in which it was written.
    #[prost(int64, tag = "2")]
    written: i64,
    #[prost(message, repeated, tag = "3")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(message, required, tag = "2")]
    step: Step,
}

pub struct SharedCounts {
    own: RequestCounts,
    store: Keyspace,
    /// This is random, since a process that is restarted has the same name and other counts.
    replica: u64,
    /// A full store still answers reads, but then lacks the latest steps.
    writes_fail: AtomicBool,
    others: Mutex<Others>,
}

/// What has been read of the other replicas.
#[derive(Default)]
struct Others {
    series: HashMap<(u64, String), Series>,
    /// The keys before this step have been read.
    cursor: i64,
    /// The `end` of the last read, and whether it succeeded.
    last_read: Option<(i64, bool)>,
}

impl SharedCounts {
    pub fn new(own: RequestCounts, store: Keyspace) -> Self {
        Self {
            own,
            store,
            replica: rand::random(),
            writes_fail: AtomicBool::new(false),
            others: Mutex::default(),
        }
    }

    /// Writes the steps from `first` that have ended, unless none had a request. Returns the first
    /// step that is still to be written.
    pub async fn publish(&self, first: i64, current: i64) -> i64 {
        let mut published = Published {
            replica: self.replica,
            written: current,
            entries: Vec::new(),
        };
        let mut next = first.clamp(current - STEPS, current);
        while next < current && published.encoded_len() < MAX_WRITE_BYTES {
            let steps = self.own.step(next).into_iter();
            (published.entries).extend(steps.map(|(namespace, step)| Entry { namespace, step }));
            next += 1;
        }
        let failed = !published.entries.is_empty() && !self.write(&published).await;
        self.writes_fail.store(failed, Ordering::Relaxed);
        if failed { first } else { next }
    }

    async fn write(&self, published: &Published) -> bool {
        let current = published.written;
        let key = format!("{}/{:016x}", self.path(current), self.replica);
        let writes = vec![
            ops::put(&key, published.encode_to_vec()),
            delete(self.path(0), self.path(current - STEPS)),
            // A clock that was far ahead has left these.
            delete(self.path(current + STEPS), self.path(i64::MAX)),
        ];
        self.store.write(Vec::new(), writes).await == Ok(true)
    }

    /// Sums the steps before `end`, and says whether that covers all replicas or only this one.
    /// However many people look, the store is read once for each `end`.
    pub async fn totals(&self, end: i64, scope: &Scope) -> (Totals, bool) {
        let mut others = self.others.lock().await;
        if (others.last_read).is_none_or(|(last, _)| last.abs_diff(end) > 1 || last < end) {
            let read = timeout(READ_TIMEOUT, self.read(&mut others, end)).await;
            others.last_read = Some((end, read == Ok(Ok(()))));
        }
        let is_complete = others.last_read.is_some_and(|(_, succeeded)| succeeded)
            && !self.writes_fail.load(Ordering::Relaxed);
        let mut totals = Totals::until(end);
        self.own.add_to(&mut totals, scope);
        for ((_, namespace), series) in &others.series {
            if is_complete && scope.includes(namespace) {
                totals.add(namespace, series);
            }
        }
        (totals, is_complete)
    }

    /// If this is cut short, the next goes on from about where it stopped.
    async fn read(&self, others: &mut Others, end: i64) -> Result<(), Unavailable> {
        let kept = end - STEPS..end + OVERLAP;
        others.series.retain(|_, series| {
            series.retain(kept.clone());
            !series.is_empty()
        });
        let start = (others.cursor.min(end) - OVERLAP).max(kept.start);
        let mut first = self.path(start).into_bytes();
        loop {
            let range = ops::range(first, self.path(kept.end), KEYS_PER_READ);
            let found = self.store.read(vec![range]).await?.concat();
            let readable = (found.iter()).filter_map(|it| Published::decode(&*it.value).ok());
            for published in readable {
                others.cursor = published.written;
                if published.replica != self.replica {
                    others.insert(published);
                }
            }
            let Some(last) = found.get(KEYS_PER_READ - 1) else {
                others.cursor = end;
                return Ok(());
            };
            first = [&last.key[..], b"\0"].concat();
        }
    }

    fn path(&self, step: i64) -> String {
        self.store.path(&format!("activity/{:012}", step.max(0)))
    }
}

impl Others {
    /// A write whose answer was lost is made again, so a step replaces its earlier copy.
    fn insert(&mut self, published: Published) {
        for Entry { namespace, step } in published.entries {
            let (key, number) = ((published.replica, namespace), step.number);
            if self.series.len() < MAX_SERIES || self.series.contains_key(&key) {
                *self.series.entry(key).or_default().entry(number) = step;
            }
        }
    }
}

fn delete(first: String, end: String) -> RequestOp {
    let range = DeleteRangeRequest {
        key: first.into(),
        range_end: end.into(),
    };
    RequestOp {
        request: Some(Request::RequestDeleteRange(range)),
    }
}

//! Follows a namespace's log. Each watcher reads the store at its own pace, so a slow one holds
//! nobody up and needs no queue.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use moka::future::Cache;
use prost::Message;
use roadstead_model::allocation::{Error, Reason};
use roadstead_proto::v1::MatchChange;
use tokio::time::sleep;
use uuid::Uuid;

use super::layout::{self, Paths, Segment, Start, StoredMatch};
use super::record::as_it_was;
use super::writer::MAX_BATCH;
use crate::store::{Keyspace, Unavailable, ops};

const POLL: Duration = Duration::from_millis(100);
const MAX_CACHED_READS: u64 = 128;

/// The place of the next change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cursor {
    /// A hash of the namespace and the store's identity, since a new store counts from zero again.
    log: u32,
    segment: u64,
    change: usize,
}

impl Cursor {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (log, rest) = text.split_once('.')?;
            let (segment, change) = rest.split_once('.')?;
            Some(Self {
                log: u32::from_str_radix(log, 16).ok()?,
                segment: segment.parse().ok()?,
                change: change.parse::<u8>().ok()?.into(),
            })
        };
        parse().ok_or_else(|| Error::invalid("cursor", "is not one that a list or a watch gave"))
    }

    pub fn text(self) -> String {
        format!("{:08x}.{}.{}", self.log, self.segment, self.change)
    }
}

/// Some changes, and the cursor after them. It is `None` if the cursor has expired.
type Read = Result<Option<(Arc<[MatchChange]>, Cursor)>, Unavailable>;

/// Clones share their cache.
#[derive(Clone)]
pub struct Log {
    store: Keyspace,
    /// Watchers that have caught up ask the same question, and share one answer.
    reads: Cache<(String, Cursor), Read>,
}

impl Log {
    pub fn new(store: Keyspace) -> Self {
        let reads = Cache::builder().max_capacity(MAX_CACHED_READS);
        let reads = reads.time_to_live(POLL).build();
        Self { store, reads }
    }

    fn id(&self, namespace: &str) -> Result<u32, Unavailable> {
        let name = [namespace.as_bytes(), &self.store.guard()?.encode_to_vec()].concat();
        Ok(Uuid::new_v5(&Uuid::nil(), &name).as_fields().0)
    }

    pub async fn end(&self, namespace: &str) -> Result<Cursor, Unavailable> {
        let head = ops::get(&Paths::new(&self.store, namespace).head());
        let log = self.id(namespace)?;
        let (head, _) = layout::decode_head(&self.store.read(vec![head]).await?.concat())?;
        Ok(Cursor {
            log,
            segment: head.next,
            change: 0,
        })
    }

    /// The stream outlasts an outage of the store, and ends if its cursor expires.
    pub async fn follow(
        &self,
        namespace: &str,
        cursor: Cursor,
    ) -> Result<Result<BoxStream<'static, MatchChange>, Error>, Unavailable> {
        let Some((first, next)) = self.read(namespace, cursor).await? else {
            let message = "the changes after this cursor are no longer kept, or it is of another \
                           namespace; list the matches, and watch from the list's cursor";
            return Ok(Err(Error::new(Reason::CursorExpired, message)));
        };
        let state = (self.clone(), namespace.to_owned(), next);
        let later = stream::unfold(state, |(log, namespace, cursor)| async move {
            loop {
                let key = (namespace.clone(), cursor);
                if let Ok(read) = log.reads.get_with(key, log.read(&namespace, cursor)).await {
                    let (changes, next) = read?;
                    if next != cursor {
                        return Some((changes, (log, namespace, next)));
                    }
                }
                sleep(POLL).await;
            }
        });
        let batches = stream::iter([first]).chain(later);
        Ok(Ok(batches.flat_map(|it| stream::iter(it.to_vec())).boxed()))
    }

    async fn read(&self, namespace: &str, from: Cursor) -> Read {
        let paths = Paths::new(&self.store, namespace);
        let end = paths.segment(from.segment.saturating_add(MAX_BATCH as u64));
        let log = ops::range(paths.segment(from.segment), end, MAX_BATCH);
        let found = self.store.read(vec![ops::get(&paths.head()), log]).await?;
        let (head, _) = layout::decode_head(&found[0])?;
        if self.id(namespace)? != from.log || !(head.first..=head.next).contains(&from.segment) {
            return Ok(None);
        }
        let (mut changes, mut next) = (Vec::new(), from);
        for stored in &found[1] {
            let all = layout::decode::<Segment>(stored)
                .unwrap_or_default()
                .changes;
            let (count, this) = (all.len(), next);
            (next.segment, next.change) = (this.segment + 1, 0);
            for (change, number) in all.into_iter().zip(1..).skip(this.change) {
                // A cursor at the end of a segment must not expire with it.
                let after = if number < count {
                    Cursor {
                        change: number,
                        ..this
                    }
                } else {
                    next
                };
                changes.push((change, after));
            }
            if changes.len() >= MAX_BATCH {
                break;
            }
        }
        if changes.is_empty() {
            return Ok(Some((Arc::default(), next)));
        }
        let reads = (changes.iter())
            .map(|(it, _)| ops::get(&paths.record(&it.request_id, Start(it.start))));
        let records = self.store.read(reads.collect()).await?;
        let mut batch = Vec::new();
        for ((change, after), stored) in changes.iter().zip(records) {
            // A record that is gone has just expired, with its part of the log.
            let Some(stored) = stored.first() else {
                return Ok(None);
            };
            batch.extend(layout::decode(stored).map(|it: StoredMatch| MatchChange {
                cursor: after.text(),
                r#match: Some(as_it_was(it.record, change.state())),
            }));
        }
        Ok(Some((batch.into(), next)))
    }
}

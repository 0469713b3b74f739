//! Reads and changes records in the store, by compare-and-set.
//!
//! | Key, under the prefix | Value |
//! |---|---|
//! | `ids/NAMESPACE/ID` | The id's [`Record`] |
//! | `unsettled/NAMESPACE/ID` | A copy of it, while it is unsettled |
//! | `identity`, `rebuild` | See those modules |

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use roadstead_model::allocation::Key;
use roadstead_proto::etcd::{KeyValue, RequestOp, TxnRequest};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::departures::Departures;
use super::record::{Fact, Record};
use super::view::View;
use crate::hubs::Hubs;
use crate::store::{Batcher, Endpoints, Guard, Unavailable, Urgency, ops};

/// An update is tried again for this long while the store is neither down nor of use, as when it is
/// full. That outlasts an election.
const MAX_RETRYING: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const RECORDS_PER_REQUEST: usize = 500;

pub const IDS: &str = "ids";
pub const UNSETTLED: &str = "unsettled";

pub struct Records {
    pub endpoints: Arc<Endpoints>,
    /// This is `None` until the store has an identity that this replica accepts.
    pub view: watch::Sender<Option<Arc<View>>>,
    pub departures: Departures,
    pub hubs: Hubs,
    batcher: Batcher,
    pub prefix: String,
}

/// A record as it was last seen. The default is a guess that there is none.
#[derive(Clone, Default)]
pub struct Versioned {
    pub record: Record,
    pub revision: i64,
    guard: Option<Guard>,
}

/// What an edit may know besides the record.
pub struct Context<'a> {
    pub view: &'a View,
    /// How long, at least, the record has been left alone.
    pub age: Duration,
    /// The edit sets this to have the record written even if it is unchanged.
    pub always_writes: bool,
}

impl Records {
    pub fn new(endpoints: Endpoints, prefix: &str, hubs: Hubs) -> Self {
        let endpoints = Arc::new(endpoints);
        Self {
            batcher: Batcher::start(endpoints.clone()),
            endpoints,
            view: watch::Sender::default(),
            departures: Departures::default(),
            hubs,
            prefix: prefix.trim_end_matches('/').to_owned(),
        }
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    pub fn view(&self) -> Option<Arc<View>> {
        self.view.borrow().clone()
    }

    pub fn is_up(&self) -> bool {
        self.view.borrow().is_some() && self.endpoints.check().is_ok()
    }

    /// Whether a member that the record names, and the directory lacks, has left the federation.
    pub fn has_left(&self, member: &str, seen: &Versioned) -> bool {
        let age = self
            .view()
            .map_or(Duration::ZERO, |it| it.age(seen.revision));
        !self.hubs.is_member_elsewhere(member, age) && self.departures.has_left(member, age)
    }

    /// Applies `edit` to the stored record, atomically, and keeps `seen` current. The edit runs
    /// again after a conflict, and perhaps on its own result. One that changes nothing is a read.
    pub async fn update<T>(
        &self,
        key: &Key,
        seen: &mut Versioned,
        urgency: Urgency,
        mut edit: impl FnMut(&mut Record, &mut Context<'_>) -> T,
    ) -> Result<T, Unavailable> {
        let mut give_up_at = None;
        loop {
            self.endpoints.check()?;
            let cause = match self.view() {
                Some(view) => match self.try_update(&view, key, seen, urgency, &mut edit).await {
                    Ok(outcome) => return Ok(outcome),
                    Err(cause) => cause,
                },
                None => Unavailable("it has not answered yet".into()),
            };
            if Instant::now() >= *give_up_at.get_or_insert(Instant::now() + MAX_RETRYING) {
                return Err(cause);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_update<T>(
        &self,
        view: &View,
        key: &Key,
        seen: &mut Versioned,
        urgency: Urgency,
        edit: &mut impl FnMut(&mut Record, &mut Context<'_>) -> T,
    ) -> Result<T, Unavailable> {
        // Another store may have the same revision for another record.
        if seen.guard.as_ref() != Some(&view.guard) {
            *seen = Versioned::default();
            seen.guard = Some(view.guard.clone());
        }
        let (path, mut is_current) = (format!("{}/{IDS}/{key}", self.prefix), false);
        loop {
            let mut context = Context {
                view,
                age: view.age(seen.revision),
                always_writes: false,
            };
            let mut record = seen.record.clone();
            let outcome = edit(&mut record, &mut context);
            let operation = if context.always_writes || record != seen.record {
                let writes = self.writes(&path, key, &seen.record, &record);
                ops::nested(ops::compare_and_set(&path, seen.revision, writes))
            } else if is_current {
                return Ok(outcome);
            } else {
                ops::get(&path)
            };
            let answer = (self.batcher).send(view.guard.clone(), path.clone(), operation, urgency);
            let answer = answer.await?;
            let Some(found) = answer.found else {
                let exists = !record.attempts.is_empty();
                (seen.record, seen.revision) = (record, if exists { answer.revision } else { 0 });
                return Ok(outcome);
            };
            (seen.record, seen.revision) = match found.first() {
                Some(stored) => (parse(stored)?, stored.mod_revision),
                None => (Record::default(), 0),
            };
            is_current = true;
        }
    }

    fn writes(&self, path: &str, key: &Key, before: &Record, after: &Record) -> Vec<RequestOp> {
        let copy = || format!("{}/{UNSETTLED}/{key}", self.prefix);
        let value = || serde_json::to_vec(after).unwrap_or_default();
        let mut writes = vec![match after.attempts.is_empty() {
            true => ops::delete(path),
            false => ops::put(path, value()),
        }];
        if after.is_unsettled() {
            writes.push(ops::put(&copy(), value()));
        } else if before.is_unsettled() {
            writes.push(ops::delete(&copy()));
        }
        writes
    }

    pub async fn apply(
        &self,
        key: &Key,
        seen: &mut Versioned,
        urgency: Urgency,
        facts: &[Fact],
    ) -> Result<(), Unavailable> {
        let apply = |record: &mut Record, _: &mut Context<'_>| {
            facts.iter().for_each(|fact| record.apply(fact));
        };
        self.update(key, seen, urgency, apply).await
    }

    pub async fn read(&self, key: &Key, urgency: Urgency) -> Result<Versioned, Unavailable> {
        let mut seen = Versioned::default();
        self.update(key, &mut seen, urgency, |_, _| ()).await?;
        Ok(seen)
    }

    /// Yields the readable records of [`IDS`] or [`UNSETTLED`]. It ends early if the store fails.
    pub fn list(&self, folder: &str) -> impl Stream<Item = (Key, Versioned)> + Send {
        let pages = stream::unfold(
            (self.path(folder), Some(Vec::new())),
            move |(folder, after)| async move {
                let (after, guard) = (after?, self.view()?.guard.clone());
                self.endpoints.check().ok()?;
                let request = TxnRequest {
                    compare: vec![(*guard).clone()],
                    success: vec![ops::list(&folder, &after, RECORDS_PER_REQUEST)],
                    failure: Vec::new(),
                };
                let page = ops::found(self.endpoints.txn(request).await.ok()?.responses.pop()?)?;
                let name = |it: &KeyValue| Some(it.key.get(folder.len() + 1..)?.to_vec());
                let records = page.iter().filter_map(|stored| {
                    let name = String::from_utf8(name(stored)?).ok()?;
                    let (namespace, request_id) = name.split_once('/')?;
                    let key = Key {
                        namespace: namespace.into(),
                        request_id: request_id.into(),
                    };
                    let versioned = Versioned {
                        record: parse(stored).ok()?,
                        revision: stored.mod_revision,
                        guard: Some(guard.clone()),
                    };
                    Some((key, versioned))
                });
                let records = Vec::from_iter(records);
                let next = page
                    .last()
                    .filter(|_| page.len() == RECORDS_PER_REQUEST)
                    .and_then(name);
                Some((stream::iter(records), (folder, next)))
            },
        );
        pages.flatten()
    }
}

fn parse(stored: &KeyValue) -> Result<Record, Unavailable> {
    serde_json::from_slice(&stored.value).map_err(|error| {
        let key = String::from_utf8_lossy(&stored.key);
        Unavailable(format!("its key {key} is damaged: {error}"))
    })
}

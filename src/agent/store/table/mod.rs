//! The store's state. Nothing here does I/O.

mod entry;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_model::allocation::Request;
use roadstead_model::claims::{Edit, Refusal};
use roadstead_model::resources::game_server::GameServer;
use roadstead_platform::cluster::version;
use roadstead_platform::telemetry::spans;
use tokio::sync::{oneshot, watch};
use tracing::Span;

use self::entry::{Queued, TableEntry};
use super::change::{ChangeError, Outcome, Receipt};
use super::index::{FleetRules, Index, Search};
use super::observer::{Observer, VersionListener};
use super::slim::slim;
use crate::keys::ServerKey;

/// At most this many changes may wait for one server. They all share its next write.
const MAX_QUEUE: usize = 1024;

#[derive(Default)]
pub struct Table {
    entries: HashMap<ServerKey, TableEntry>,
    index: Index,
    observer: Option<Arc<dyn Observer>>,
    pub(super) listener: Option<VersionListener>,
    capacity: watch::Sender<()>,
    /// This is kept apart from the entries, so that a name has one writer even if its server is
    /// replaced.
    with_writer: HashSet<ServerKey>,
    /// Servers that have work and no writer yet.
    needing_writer: Vec<ServerKey>,
    newest_version: u64,
}

/// The changes at the head of a server's queue, applied to its stored version.
pub(super) struct Batch {
    pub base: Arc<GameServer>,
    pub result: GameServer,
    pub verdicts: Vec<Result<(), ChangeError>>,
}

impl Table {
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// The highest resourceVersion that this replica has seen or written.
    pub fn newest_version(&self) -> u64 {
        self.newest_version
    }

    /// Finds the best server that is `usable`.
    pub fn choose(
        &self,
        request: &Request,
        fleets: &dyn FleetRules,
        usable: impl Fn(&ServerKey, &GameServer) -> bool,
    ) -> Option<ServerKey> {
        let search = Search {
            request,
            fleets,
            server: &|key| self.projected(key).map(|it| &**it),
            usable: &usable,
        };
        search.best(&self.index).cloned()
    }

    /// Changes when a request that found no server might find one.
    pub fn capacity(&self) -> watch::Receiver<()> {
        self.capacity.subscribe()
    }

    pub fn projected(&self, key: &ServerKey) -> Option<&Arc<GameServer>> {
        self.entries.get(key).map(|entry| &entry.projected)
    }

    pub fn stored(&self, key: &ServerKey) -> Option<&Arc<GameServer>> {
        let stored = &self.entries.get(key)?.stored;
        stored.metadata.resource_version.is_some().then_some(stored)
    }

    /// Gives the server, unless a change to it is still on its way.
    pub fn settled(&self, key: &ServerKey) -> Option<&Arc<GameServer>> {
        self.stored(key)
            .filter(|_| self.entries.get(key).is_some_and(|it| it.queue.is_empty()))
    }

    pub fn keys(&self) -> impl Iterator<Item = &ServerKey> {
        self.entries.keys()
    }

    /// Lists the servers with their queued changes applied.
    pub fn servers(&self) -> impl Iterator<Item = &Arc<GameServer>> {
        self.entries.values().map(|entry| &entry.projected)
    }

    pub fn set_observer(&mut self, observer: Option<Arc<dyn Observer>>) {
        self.observer = observer;
    }

    pub fn change(&mut self, key: &ServerKey, edit: Edit) -> Receipt {
        let (reply, receipt) = oneshot::channel();
        match self.entries.get_mut(key) {
            None => drop(reply.send(Err(ChangeError::Gone))),
            Some(entry) if entry.queue.len() >= MAX_QUEUE => {
                drop(reply.send(Err(ChangeError::TooManyPending)));
            }
            Some(entry) => {
                let cause = Span::current();
                let projected = entry.push(Queued { edit, reply, cause });
                self.project(key, projected);
                self.request_writer(key);
            }
        }
        Receipt(receipt)
    }

    /// The server counts from now on, before the API server has it.
    pub fn create(&mut self, server: GameServer) -> Receipt {
        let key = ServerKey::of(&server);
        if self.entries.contains_key(&key) {
            let (reply, receipt) = oneshot::channel();
            drop(reply.send(Err(ChangeError::Denied(format!("{key} exists already")))));
            return Receipt(receipt);
        }
        self.insert(&key, Arc::new(server));
        self.change(&key, Arc::new(|_| Ok(())))
    }

    pub(super) fn subscribe(
        &mut self,
        key: &ServerKey,
    ) -> Option<watch::Receiver<Arc<GameServer>>> {
        let stored = self.stored(key)?.clone();
        let entry = self.entries.get_mut(key)?;
        let subscribers = entry
            .subscribers
            .get_or_insert_with(|| watch::Sender::new(stored));
        Some(subscribers.subscribe())
    }

    pub(super) fn take_needing_writer(&mut self) -> Vec<ServerKey> {
        std::mem::take(&mut self.needing_writer)
    }

    /// Takes in a version from the watch.
    pub(crate) fn observe(&mut self, server: impl Into<Arc<GameServer>>) {
        let server: Arc<GameServer> = server.into();
        let key = ServerKey::of(&*server);
        self.learn(&key, server, false);
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.watched = true;
        }
    }

    pub(super) fn forget(&mut self, server: &GameServer) {
        self.newest_version = self.newest_version.max(version(&server.metadata));
        let key = ServerKey::of(server);
        let known = self.stored(&key);
        if known.is_some_and(|it| it.metadata.uid == server.metadata.uid) {
            self.remove(&key);
        }
    }

    pub(super) fn relist(&mut self, servers: Vec<Arc<GameServer>>) {
        let listed: HashSet<ServerKey> = servers.iter().map(|it| ServerKey::of(&**it)).collect();
        let absent: Vec<(ServerKey, bool)> = (self.entries.iter())
            .filter(|(key, _)| !listed.contains(*key))
            .map(|(key, entry)| (key.clone(), entry.watched))
            .collect();
        drop(listed);
        for (key, watched) in absent {
            if watched {
                self.remove(&key);
            } else {
                // We may have created it after the list was taken. A refused edit makes the writer
                // read it.
                self.change(&key, Arc::new(|_| Err(Refusal::Unavailable)));
            }
        }
        for server in servers {
            self.observe(server);
        }
    }

    /// Takes at most `limit` changes. Ends the writer's turn if there is nothing to write.
    pub(super) fn next_batch(&mut self, key: &ServerKey, limit: Option<usize>) -> Option<Batch> {
        let Some(entry) = self
            .entries
            .get(key)
            .filter(|entry| !entry.queue.is_empty())
        else {
            self.with_writer.remove(key);
            return None;
        };
        let mut result = GameServer::clone(&entry.stored);
        let verdicts = (entry.queue.iter().take(limit.unwrap_or(usize::MAX)))
            .map(|queued| (queued.edit)(&mut result).map_err(ChangeError::from))
            .collect();
        result.stamp_endings(&entry.stored, jiff::Timestamp::now());
        Some(Batch {
            base: entry.stored.clone(),
            result,
            verdicts,
        })
    }

    /// Makes the span for the write of the batch that was just taken.
    pub(super) fn write_span(&self, key: &ServerKey) -> Span {
        let queue = self.entries.get(key).into_iter().flat_map(|it| &it.queue);
        spans::write(&key.name, queue.map(|queued| &queued.cause))
    }

    /// Answers a batch's callers. `outcome` holds the version that includes their changes.
    pub(super) fn settle(&mut self, key: &ServerKey, batch: Batch, outcome: Outcome) {
        let Some(entry) = self.entry_of(key, &batch.base) else {
            return;
        };
        let settled = batch.verdicts.len().min(entry.queue.len());
        for (queued, verdict) in entry.queue.drain(..settled).zip(batch.verdicts) {
            // A refusal may rest on an earlier change in the batch, and stands only if that does.
            let answer = outcome.clone().and_then(|server| verdict.map(|()| server));
            drop(queued.reply.send(answer));
        }
        entry.queue.shrink_to_fit();
        let uncreated = entry.stored.metadata.resource_version.is_none();
        let before = entry.projected.clone();
        match outcome {
            Ok(written) => self.learn(key, written, false),
            Err(_) if uncreated => self.remove(key),
            Err(_) => {}
        }
        // Learning a new version has done this already, and a long queue makes it costly.
        if (self.projected(key)).is_some_and(|now| Arc::ptr_eq(now, &before)) {
            self.reproject(key);
        }
    }

    /// Takes in what the API server holds, which was read because `base` was in doubt. The queue
    /// stays.
    pub(super) fn refresh(
        &mut self,
        key: &ServerKey,
        base: &GameServer,
        found: Option<GameServer>,
    ) {
        let Some(entry) = self.entry_of(key, base) else {
            return;
        };
        // After a restore of etcd, the truth can have a lower version than what we remember.
        let nothing_newer =
            entry.stored.metadata.resource_version == base.metadata.resource_version;
        match found {
            Some(server) => self.learn(key, slim(server), nothing_newer),
            None if entry.watched => {
                // It stays until the watch catches up, or an older event would bring it back.
                entry.queue.clear();
                let ended = deleted(&entry.stored);
                self.learn(key, ended, true);
            }
            None => self.remove(key),
        }
    }

    /// Gives the entry, unless another server has since taken its name.
    fn entry_of(&mut self, key: &ServerKey, server: &GameServer) -> Option<&mut TableEntry> {
        let uid = &server.metadata.uid;
        (self.entries.get_mut(key))
            .filter(|entry| uid.is_none() || entry.stored.metadata.uid == *uid)
    }

    fn learn(&mut self, key: &ServerKey, server: Arc<GameServer>, authoritative: bool) {
        self.newest_version = self.newest_version.max(version(&server.metadata));
        let before = self.stored(key).cloned();
        if let Some(before) = &before {
            let is_known = Arc::ptr_eq(&server, before) || server == *before;
            if is_known || (!authoritative && version(&server.metadata) < version(&before.metadata))
            {
                return;
            }
            if before.metadata.uid != server.metadata.uid {
                self.remove(key);
                return self.learn(key, server, true);
            }
        }
        if let Some(listener) = &self.listener {
            listener(before.as_deref(), &server);
        }
        match self.entries.get_mut(key) {
            None => self.insert(key, server.clone()),
            Some(entry) => {
                entry.stored = server.clone();
                if let Some(subscribers) = &entry.subscribers {
                    subscribers.send_replace(server.clone());
                }
                self.reproject(key);
            }
        }
        let reaction =
            (self.observer.as_ref()).and_then(|it| it.stored(before.as_deref(), &server));
        if let Some(edit) = reaction {
            self.change(key, edit);
        }
    }

    fn insert(&mut self, key: &ServerKey, server: Arc<GameServer>) {
        self.announce(key, None, Some(&server));
        self.entries.insert(key.clone(), TableEntry::new(server));
    }

    fn remove(&mut self, key: &ServerKey) {
        if let Some(entry) = self.entries.remove(key) {
            if let Some(listener) = &self.listener {
                listener(Some(&entry.stored), &deleted(&entry.stored));
            }
            self.announce(key, Some(&entry.projected), None);
        }
    }

    fn reproject(&mut self, key: &ServerKey) {
        if let Some(projected) = self.entries.get_mut(key).map(TableEntry::reproject) {
            self.project(key, projected);
        }
    }

    fn project(&mut self, key: &ServerKey, after: Arc<GameServer>) {
        if let Some(entry) = self.entries.get_mut(key) {
            let before = std::mem::replace(&mut entry.projected, after.clone());
            if !Arc::ptr_eq(&before, &after) {
                self.announce(key, Some(&before), Some(&after));
            }
        }
    }

    fn announce(
        &mut self,
        key: &ServerKey,
        before: Option<&GameServer>,
        after: Option<&GameServer>,
    ) {
        self.index.replace(key, before, after);
        if after.is_some_and(|server| server.is_available() || server.is_joinable()) {
            self.capacity.send_replace(());
        }
        if let Some(observer) = &self.observer {
            observer.projected(key, before, after);
        }
    }

    fn request_writer(&mut self, key: &ServerKey) {
        if self.with_writer.insert(key.clone()) {
            self.needing_writer.push(key.clone());
        }
    }
}

fn deleted(server: &GameServer) -> Arc<GameServer> {
    let mut deleted = server.clone();
    deleted.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::now()));
    Arc::new(deleted)
}

#[cfg(test)]
mod tests;

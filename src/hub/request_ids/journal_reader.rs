//! Revokes what the pages name, and deletes each page once that is settled.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DeleteParams;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use roadstead_platform::cluster::{self, Change, unless_gone, with_deadline};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::journal::page;
use super::journal::page::Entry;
use super::journal::{Journal, REQUEST_DEADLINE};
use super::revocations::Revocations;
use crate::members::directory::{Directory, Federation, MemberTarget};
use crate::metrics::Metrics;

const INTERVAL: Duration = Duration::from_millis(500);
/// This is more than two replicas can write in one interval.
const DELETIONS_PER_PASS: usize = 32;
/// A member that has just joined may be unknown here for as long as a frozen watch goes
/// unnoticed, which is 25 s. One that stays unknown this long was removed.
const UNKNOWN_MEMBER_GRACE: Duration = Duration::from_secs(60);

pub struct JournalReader {
    journal: Journal,
    revocations: Revocations,
    metrics: Metrics,
    /// These are the pages that could be read, by name. The others are left alone, and do not count
    /// against the limit.
    pages: BTreeMap<String, PageProgress>,
    last_deletion_failed: bool,
}

struct PageProgress {
    first_seen: Instant,
    /// This holds each entry that is not settled, and whether it has been adopted.
    open: Vec<(Entry, bool)>,
}

/// What this replica knows of an open entry.
#[derive(Clone, Copy, Debug)]
enum EntryState {
    Adopted { is_pending: bool },
    MemberKnown,
    MemberUnknown { since: Duration },
}

#[derive(Debug, PartialEq)]
enum NextAction {
    Wait,
    Adopt,
    Close,
    GiveUp,
}

fn next_action(state: EntryState) -> NextAction {
    match state {
        EntryState::Adopted { is_pending: true } => NextAction::Wait,
        EntryState::Adopted { is_pending: false } => NextAction::Close,
        EntryState::MemberKnown => NextAction::Adopt,
        EntryState::MemberUnknown { since } if since < UNKNOWN_MEMBER_GRACE => NextAction::Wait,
        EntryState::MemberUnknown { .. } => NextAction::GiveUp,
    }
}

impl JournalReader {
    pub fn new(journal: Journal, revocations: Revocations, metrics: Metrics) -> Self {
        Self {
            journal,
            revocations,
            metrics,
            pages: BTreeMap::new(),
            last_deletion_failed: false,
        }
    }

    /// Start it once the members are listed. Never returns.
    pub async fn run(mut self, api: &Api<ConfigMap>, directory: Directory) {
        let mut changes = cluster::watch(api.clone(), Config::default().labels(page::LABEL));
        let mut passes = interval(INTERVAL);
        passes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(change) = changes.next() => self.change(change),
                _ = passes.tick(), if !self.pages.is_empty() => {
                    let federation = directory.borrow().clone();
                    let finished = self.pass(&federation);
                    self.delete(api, finished).await;
                }
            }
        }
    }

    /// A `Cache` would replace each page on a new list, and so lose the progress made on it.
    pub fn change(&mut self, change: Change<ConfigMap>) {
        match change {
            Change::Listed(all) => {
                let mut earlier = std::mem::take(&mut self.pages);
                for page in all {
                    self.pages.extend(earlier.remove_entry(&page.name_any()));
                    self.open(&page);
                }
            }
            Change::Applied(page) => self.open(&page),
            Change::Deleted(page) => drop(self.pages.remove(&page.name_any())),
            Change::Lost(_) => return,
        }
        self.count_pages();
    }

    fn count_pages(&self) {
        self.journal.note_pages(self.pages.len());
        self.metrics.journal_pages.set(self.pages.len() as i64);
    }

    fn open(&mut self, page: &ConfigMap) {
        let name = page.name_any();
        if self.pages.contains_key(&name) {
            return;
        }
        let entries = match page::read(page) {
            Ok(entries) => entries,
            Err(cause) => return tracing::warn!(name, %cause, "skipped a page of revocations"),
        };
        let (sound, misspelled): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(Entry::has_valid_names);
        if !misspelled.is_empty() {
            let count = misspelled.len();
            tracing::warn!(name, count, "skipped revocations with invalid names");
        }
        let progress = PageProgress {
            first_seen: Instant::now(),
            open: sound.into_iter().map(|entry| (entry, false)).collect(),
        };
        self.pages.insert(name, progress);
    }

    /// Returns the names of the pages that have no open entry left.
    pub(crate) fn pass(&mut self, federation: &Federation) -> Vec<String> {
        for PageProgress { first_seen, open } in self.pages.values_mut() {
            let since = first_seen.elapsed();
            open.retain_mut(|(entry, is_adopted)| {
                let registered = federation.members.get(&entry.member);
                let state = match registered {
                    _ if *is_adopted => EntryState::Adopted {
                        is_pending: self.revocations.is_pending(&entry.attempt),
                    },
                    Some(_) => EntryState::MemberKnown,
                    None => EntryState::MemberUnknown { since },
                };
                let action = next_action(state);
                if let (NextAction::Adopt, Some(registered)) = (&action, registered) {
                    let key = Cow::Owned(entry.key());
                    *is_adopted = (self.revocations)
                        .adopt(&MemberTarget { registered, key }, entry.superseded());
                } else if action == NextAction::GiveUp {
                    self.revocations.note_dropped(&entry.member, &entry.key());
                }
                matches!(action, NextAction::Wait | NextAction::Adopt)
            });
        }
        let finished = self.pages.iter().filter(|(_, it)| it.open.is_empty());
        finished.map(|(name, _)| name.clone()).collect()
    }

    /// What is not deleted now comes again at the next pass.
    async fn delete(&mut self, api: &Api<ConfigMap>, mut names: Vec<String>) {
        names.truncate(DELETIONS_PER_PASS);
        let deletions = Vec::from_iter(names.iter().map(|name| {
            with_deadline(REQUEST_DEADLINE, async move {
                unless_gone(api.delete(name, &DeleteParams::default()).await)
            })
        }));
        let mut failure = None;
        for (name, outcome) in names.iter().zip(join_all(deletions).await) {
            match outcome {
                Ok(()) => {
                    self.pages.remove(name);
                    self.count_pages();
                }
                Err(error) => failure = Some(error.message),
            }
        }
        let failed_before = std::mem::replace(&mut self.last_deletion_failed, failure.is_some());
        if let Some(cause) = failure.filter(|_| !failed_before) {
            tracing::warn!(cause, "cannot delete a page of settled revocations");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::EntryState::{Adopted, MemberKnown, MemberUnknown};
    use super::*;

    #[test]
    fn an_entry_stays_open_until_it_is_settled_or_its_member_is_surely_gone() {
        let unknown = |seconds| MemberUnknown {
            since: Duration::from_secs(seconds),
        };
        for (state, expected) in [
            (MemberKnown, NextAction::Adopt),
            (Adopted { is_pending: true }, NextAction::Wait),
            (Adopted { is_pending: false }, NextAction::Close),
            (unknown(30), NextAction::Wait),
            (unknown(60), NextAction::GiveUp),
        ] {
            assert_eq!(next_action(state), expected, "{state:?}");
        }
    }
}

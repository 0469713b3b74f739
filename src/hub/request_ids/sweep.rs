//! Acts on the claims that estimators stream. Every replica does, so that a superseded attempt
//! is revoked even if its replica died before it could write to the journal.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use roadstead_model::allocation::{Key, Superseded};

use super::hints::Hints;
use super::revocations::Revocations;
use crate::members::directory::{Directory, Federation, MemberTarget};
use crate::members::estimate::Freshness;
use crate::metrics::Metrics;

const INTERVAL: Duration = Duration::from_millis(500);

pub struct Sweep {
    hints: Hints,
    revocations: Revocations,
    metrics: Metrics,
    /// These are the attempts that live claims superseded at the last pass.
    adopted: HashSet<String>,
    /// These are the ids that two members held at the last pass.
    duplicates: HashSet<Key>,
}

impl Sweep {
    pub fn new(hints: Hints, revocations: Revocations, metrics: Metrics) -> Self {
        Self {
            hints,
            revocations,
            metrics,
            adopted: HashSet::new(),
            duplicates: HashSet::new(),
        }
    }

    /// Never returns.
    pub async fn run(mut self, directory: Directory) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let federation = directory.borrow().clone();
            self.revoke_superseded(&federation);
            for registered in federation.members.values() {
                registered.connection.estimate.write().deductions.expire();
            }
            let changed = self.take_changed(&federation);
            self.count_duplicates(&federation, changed);
        }
    }

    /// An attempt is revoked when first named, even if its member cannot be seen, since the match
    /// that names it may end before that member is back. After that, only while it is seen.
    fn revoke_superseded(&mut self, federation: &Federation) {
        let mut adopted = HashSet::new();
        for (key, earlier) in superseded(federation) {
            let Some(registered) = federation.members.get(&earlier.member) else {
                continue;
            };
            let Some(key) = registered.profile.member_key(&key) else {
                continue;
            };
            let estimate = registered.connection.estimate.read();
            let seen =
                estimate.freshness() == Freshness::Fresh && estimate.shows(&key, &earlier.attempt);
            drop(estimate);
            let attempt = earlier.attempt.clone();
            let done = !seen && self.adopted.contains(&attempt);
            if done
                || self
                    .revocations
                    .adopt(&MemberTarget { registered, key }, earlier)
            {
                adopted.insert(attempt);
            }
        }
        self.adopted = adopted;
    }

    /// Returns the hub's keys of new claims. From here on the stream knows when they end, which
    /// this replica's memory of its own answers does not.
    fn take_changed(&self, federation: &Federation) -> HashSet<Key> {
        let mut keys = HashSet::new();
        for registered in federation.members.values() {
            let ended = registered.connection.estimate.write().take_ended();
            for (key, claim) in ended {
                if let Some(hub_key) = registered.profile.hub_key(&key) {
                    self.hints
                        .note_end(&hub_key, &registered.profile.name, &claim);
                }
            }
            let changed = registered.connection.estimate.write().take_changed();
            for key in changed {
                if let Some(hub_key) = registered.profile.hub_key(&key) {
                    let key = Cow::Owned(key);
                    self.hints
                        .leave_to_stream(&hub_key, &MemberTarget { registered, key });
                    keys.insert(hub_key);
                }
            }
        }
        keys
    }

    fn count_duplicates(&mut self, federation: &Federation, mut keys: HashSet<Key>) {
        keys.extend(self.duplicates.iter().cloned());
        keys.retain(|key| {
            let targets: Vec<_> = federation.targets(key).collect();
            let hints = self.hints.of(key, &targets).into_iter();
            hints.filter(|hint| hint.is_match()).count() > 1
        });
        for key in keys.difference(&self.duplicates) {
            self.metrics.duplicates.inc();
            tracing::warn!(request = %key, "two members hold a server for one request id");
        }
        self.duplicates = keys;
    }
}

/// Returns every superseded attempt, with the hub's key for it.
fn superseded(federation: &Federation) -> Vec<(Key, Superseded)> {
    let mut all = Vec::new();
    for registered in federation.members.values() {
        let estimate = registered.connection.estimate.read();
        for (key, earlier) in estimate.all_superseded() {
            all.extend(
                registered
                    .profile
                    .hub_key(key)
                    .map(|key| (key, earlier.clone())),
            );
        }
    }
    all
}

//! Acts on the claims that estimators stream. Every replica does, so that a superseded attempt
//! is revoked even if its replica died before it could write to the journal.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use super::directory::{Directory, Federation, Place};
use super::estimate::Knowledge;
use super::hints::Hints;
use super::metrics::Metrics;
use super::revocations::Revocations;
use crate::allocation::{Key, Superseded};

const INTERVAL: Duration = Duration::from_millis(500);

pub struct Sweep {
    hints: Hints,
    revocations: Revocations,
    metrics: Metrics,
    /// The attempts that live claims superseded at the last pass.
    adopted: HashSet<String>,
    /// The ids that two members held at the last pass.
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
            for site in federation.members.values() {
                site.contact.estimate.write().spending.expire();
            }
            let news = self.take_news(&federation);
            self.count_duplicates(&federation, news);
        }
    }

    /// An attempt is revoked when first named, even if its member cannot be seen, since the match
    /// that names it may end before that member is back. After that, only while it is seen.
    fn revoke_superseded(&mut self, federation: &Federation) {
        let mut adopted = HashSet::new();
        for (key, earlier) in superseded(federation) {
            let Some(site) = federation.members.get(&earlier.member) else {
                continue;
            };
            let Some(key) = site.profile.member_key(&key) else {
                continue;
            };
            let estimate = site.contact.estimate.read();
            let seen =
                estimate.knowledge() == Knowledge::Fresh && estimate.shows(&key, &earlier.attempt);
            drop(estimate);
            let attempt = earlier.attempt.clone();
            let done = !seen && self.adopted.contains(&attempt);
            if done || self.revocations.adopt(&Place { site, key }, earlier) {
                adopted.insert(attempt);
            }
        }
        self.adopted = adopted;
    }

    /// Returns the hub's keys of new claims. From here on the stream knows when they end, which
    /// this replica's memory of its own answers does not.
    fn take_news(&self, federation: &Federation) -> HashSet<Key> {
        let mut keys = HashSet::new();
        for site in federation.members.values() {
            let ended = site.contact.estimate.write().take_ended();
            for (key, claim) in ended {
                if let Some(hub_key) = site.profile.hub_key(&key) {
                    self.hints.note_end(&hub_key, &site.profile.name, &claim);
                }
            }
            let news = site.contact.estimate.write().take_news();
            for key in news {
                if let Some(hub_key) = site.profile.hub_key(&key) {
                    let key = Cow::Owned(key);
                    self.hints.leave_to_stream(&hub_key, &Place { site, key });
                    keys.insert(hub_key);
                }
            }
        }
        keys
    }

    fn count_duplicates(&mut self, federation: &Federation, mut keys: HashSet<Key>) {
        keys.extend(self.duplicates.iter().cloned());
        keys.retain(|key| {
            let places: Vec<_> = federation.places(key).collect();
            let hints = self.hints.of(key, &places).into_iter();
            hints.filter(|hint| hint.is_match()).count() > 1
        });
        for key in keys.difference(&self.duplicates) {
            self.metrics.duplicates.inc();
            tracing::warn!(request = %key, "two members hold a server for one request id");
        }
        self.duplicates = keys;
    }
}

/// With the hub's key of each.
fn superseded(federation: &Federation) -> Vec<(Key, Superseded)> {
    let mut all = Vec::new();
    for site in federation.members.values() {
        let estimate = site.contact.estimate.read();
        for (key, earlier) in estimate.all_superseded() {
            all.extend(site.profile.hub_key(key).map(|key| (key, earlier.clone())));
        }
    }
    all
}

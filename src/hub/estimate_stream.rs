//! Keeps a member's [`Estimate`] in step with its estimator.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::contact::Contact;
use super::estimate::{Estimate, Knowledge};
use super::redial::Redial;
use super::trust::Dialer;
use crate::proto::estimator::estimator_client::EstimatorClient;
use crate::proto::estimator::{Update, WatchRequest};
use crate::transport::pki::Identity;

/// Three missed heartbeats.
const SILENCE: Duration = Duration::from_millis(3500);

pub struct EstimateStream {
    pub member: String,
    pub contact: Arc<Contact>,
    pub fresh: Gauge,
    pub dialer: watch::Receiver<Dialer>,
}

impl EstimateStream {
    /// Never returns.
    pub async fn run(self, addresses: watch::Receiver<Vec<SocketAddr>>) {
        let mut redial = Redial::new(addresses);
        loop {
            let address = redial.next().await;
            let mut reader = Reader::default();
            let Err(error) = self.follow(address, &mut reader).await;
            self.contact.estimate.write().lose_touch();
            self.contact.estimator.close();
            self.fresh.set(0);
            if reader.generation.is_some() {
                redial.worked();
            }
            if redial.is_first_failure() {
                let (member, error) = (&self.member, format!("{error:#}"));
                tracing::warn!(member, %address, error, "lost the estimator");
            }
        }
    }

    async fn follow(
        &self,
        address: SocketAddr,
        reader: &mut Reader,
    ) -> anyhow::Result<std::convert::Infallible> {
        let estimator = Identity::Estimator(self.member.clone());
        let channel = self
            .dialer
            .borrow()
            .dial(&address.to_string(), &estimator)?;
        let mut client = EstimatorClient::new(channel);
        let opened = timeout(SILENCE, client.watch(WatchRequest {})).await;
        let mut updates = opened.context("it did not answer")??.into_inner();
        self.contact.estimator.open(client);
        loop {
            let update = timeout(SILENCE, updates.message()).await;
            let Some(update) = update.context("it fell silent")?? else {
                bail!("it ended the stream");
            };
            if reader.read(update, &self.contact.estimate)? {
                self.contact.gains.send_replace(());
            }
            let knowledge = self.contact.estimate.read().knowledge();
            self.fresh.set((knowledge == Knowledge::Fresh).into());
            if knowledge == Knowledge::Fresh {
                *self.contact.estimated_at.lock() = Some(Instant::now());
            }
        }
    }
}

/// The state of one stream.
struct Reader {
    generation: Option<u64>,
    /// Filled until it is whole and fresh. Until then the old picture is the better one: an
    /// estimator that restarts while its member is away knows nothing.
    replacement: Option<Estimate>,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            generation: None,
            replacement: Some(Estimate::default()),
        }
    }
}

impl Reader {
    /// Returns whether the member may have more to give than before.
    fn read(&mut self, update: Update, current: &RwLock<Estimate>) -> anyhow::Result<bool> {
        if let Some(last) = self.generation.replace(update.generation) {
            let next = update.generation;
            let in_order = matches!(next.checked_sub(last), Some(0 | 1));
            ensure!(in_order, "generation {next} followed {last}");
        }
        let Some(mut replacement) = self.replacement.take() else {
            return Ok(current.write().apply(update));
        };
        let (whole, fresh) = (!update.more, update.fresh);
        let has_entries = !(update.fleets.is_empty() && update.claims.is_empty());
        // Entries from an estimator that has lost touch are what it last knew.
        replacement.apply(Update {
            fresh: fresh || has_entries,
            ..update
        });
        if !whole || replacement.knowledge() == Knowledge::None {
            self.replacement = Some(replacement);
            return Ok(false);
        }
        if !fresh {
            replacement.lose_touch();
        }
        // Freed once the lock is released.
        let _old = std::mem::replace(&mut *current.write(), replacement);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::estimator::Fleet;

    fn update(generation: u64, more: bool, fresh: bool, fleets: &[&str]) -> Update {
        let fleet = |name: &&str| Fleet {
            namespace: "games".into(),
            name: (*name).into(),
            ..Default::default()
        };
        Update {
            generation,
            more,
            fresh,
            fleets: fleets.iter().map(fleet).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn a_new_stream_replaces_the_picture_once_it_has_a_whole_one() {
        let current = RwLock::new(Estimate::default());
        current.write().apply(update(9, false, true, &["old"]));
        current.write().lose_touch();
        let mut reader = Reader::default();
        for (message, knowledge, fleets) in [
            (update(0, false, false, &[]), Knowledge::Stale, &["old"][..]),
            (update(1, true, true, &["a"]), Knowledge::Stale, &["old"]),
            (
                update(1, false, true, &["b"]),
                Knowledge::Fresh,
                &["a", "b"],
            ),
            (update(1, false, false, &[]), Knowledge::Stale, &["a", "b"]),
        ] {
            reader.read(message, &current).unwrap();
            let estimate = current.read();
            let mut known = vec!["a", "b", "old"];
            known.retain(|fleet| estimate.has_fleet("games", fleet));
            assert_eq!((estimate.knowledge(), &known[..]), (knowledge, fleets));
        }
    }

    #[test]
    fn a_new_replica_learns_what_was_last_known_of_a_member_that_is_away() {
        let current = RwLock::new(Estimate::default());
        let snapshot = update(7, false, false, &["arena"]);
        Reader::default().read(snapshot, &current).unwrap();
        assert_eq!(current.read().knowledge(), Knowledge::Stale);
        assert!(current.read().has_fleet("games", "arena"));
    }

    #[test]
    fn a_gap_in_generations_ends_the_stream() {
        let (mut reader, current) = (Reader::default(), RwLock::default());
        reader.read(update(4, false, true, &[]), &current).unwrap();
        let gap = reader.read(update(6, false, true, &["a"]), &current);
        assert_eq!(gap.unwrap_err().to_string(), "generation 6 followed 4");
        assert!(!current.read().has_fleet("games", "a"));
    }
}

//! Keeps a member's [`Estimate`] in step with its estimator.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_platform::transport::pki::Identity;
use roadstead_proto::estimator::estimator_client::EstimatorClient;
use roadstead_proto::estimator::{Update, WatchRequest};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::connection::MemberConnection;
use super::dialer::Dialer;
use super::estimate::{Estimate, Freshness};
use super::redial::Redial;

/// The stream is given up after three missed heartbeats.
const SILENCE: Duration = Duration::from_millis(3500);
const TOO_LARGE: &str = "its member has too many fleets or distinct sets of labels";

pub struct EstimateStream {
    pub member: String,
    pub connection: Arc<MemberConnection>,
    pub fresh: Gauge,
    pub dialer: watch::Receiver<Dialer>,
}

impl EstimateStream {
    /// Never returns.
    pub async fn run(self, addresses: watch::Receiver<Vec<SocketAddr>>) {
        let mut redial = Redial::new(addresses);
        loop {
            let address = redial.next().await;
            let mut stream_state = StreamState::default();
            let Err(error) = self.follow(address, &mut stream_state).await;
            self.connection.estimate.write().mark_stale();
            self.connection.estimator.close();
            self.fresh.set(0);
            if stream_state.generation.is_some() {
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
        stream_state: &mut StreamState,
    ) -> anyhow::Result<std::convert::Infallible> {
        let estimator = Identity::Estimator(self.member.clone());
        let channel = self
            .dialer
            .borrow()
            .dial(&address.to_string(), &estimator)?;
        let mut client = EstimatorClient::new(channel);
        let opened = timeout(SILENCE, client.watch(WatchRequest {})).await;
        let mut updates = opened.context("it did not answer")??.into_inner();
        self.connection.estimator.open(client);
        loop {
            let update = timeout(SILENCE, updates.message()).await;
            let Some(update) = update.context("it fell silent")?? else {
                bail!("it ended the stream");
            };
            if stream_state.read(update, &self.connection.estimate)? {
                self.connection.gains.send_replace(());
            }
            let freshness = self.connection.estimate.read().freshness();
            self.fresh.set((freshness == Freshness::Fresh).into());
            if freshness == Freshness::Fresh {
                *self.connection.estimated_at.lock() = Some(Instant::now());
            }
        }
    }
}

/// The state of one stream.
struct StreamState {
    generation: Option<u64>,
    /// A new stream fills this until it is whole and fresh. Until then the old estimate is the
    /// better one, because an estimator that restarts while its member is away knows nothing.
    replacement: Option<Estimate>,
}

impl Default for StreamState {
    fn default() -> Self {
        Self {
            generation: None,
            replacement: Some(Estimate::default()),
        }
    }
}

impl StreamState {
    /// Returns whether the member may have more to give than before.
    fn read(&mut self, update: Update, current: &RwLock<Estimate>) -> anyhow::Result<bool> {
        if let Some(last) = self.generation.replace(update.generation) {
            let next = update.generation;
            let in_order = matches!(next.checked_sub(last), Some(0 | 1));
            ensure!(in_order, "generation {next} followed {last}");
        }
        let Some(mut replacement) = self.replacement.take() else {
            let mut current = current.write();
            let gained = current.apply(update);
            if current.is_too_large() {
                *current = Estimate::default();
                bail!(TOO_LARGE);
            }
            return Ok(gained);
        };
        let (whole, fresh) = (!update.more, update.fresh);
        let has_entries = !(update.fleets.is_empty() && update.claims.is_empty());
        // Entries from an estimator that has lost touch are what it last knew.
        replacement.apply(Update {
            fresh: fresh || has_entries,
            ..update
        });
        ensure!(!replacement.is_too_large(), TOO_LARGE);
        if !whole || replacement.freshness() == Freshness::Missing {
            self.replacement = Some(replacement);
            return Ok(false);
        }
        if !fresh {
            replacement.mark_stale();
        }
        // The old estimate is freed only after the lock is released.
        let _old = std::mem::replace(&mut *current.write(), replacement);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use roadstead_proto::estimator::Fleet;

    use super::*;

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
        current.write().mark_stale();
        let mut stream_state = StreamState::default();
        for (message, freshness, fleets) in [
            (update(0, false, false, &[]), Freshness::Stale, &["old"][..]),
            (update(1, true, true, &["a"]), Freshness::Stale, &["old"]),
            (
                update(1, false, true, &["b"]),
                Freshness::Fresh,
                &["a", "b"],
            ),
            (update(1, false, false, &[]), Freshness::Stale, &["a", "b"]),
        ] {
            stream_state.read(message, &current).unwrap();
            let estimate = current.read();
            let mut known = vec!["a", "b", "old"];
            known.retain(|fleet| estimate.has_fleet("games", fleet));
            assert_eq!((estimate.freshness(), &known[..]), (freshness, fleets));
        }
    }

    #[test]
    fn a_new_replica_learns_what_was_last_known_of_a_member_that_is_away() {
        let current = RwLock::new(Estimate::default());
        let snapshot = update(7, false, false, &["arena"]);
        StreamState::default().read(snapshot, &current).unwrap();
        assert_eq!(current.read().freshness(), Freshness::Stale);
        assert!(current.read().has_fleet("games", "arena"));
    }

    #[test]
    fn a_gap_in_generations_ends_the_stream() {
        let (mut stream_state, current) = (StreamState::default(), RwLock::default());
        stream_state
            .read(update(4, false, true, &[]), &current)
            .unwrap();
        let gap = stream_state.read(update(6, false, true, &["a"]), &current);
        assert_eq!(gap.unwrap_err().to_string(), "generation 6 followed 4");
        assert!(!current.read().has_fleet("games", "a"));
    }
}

//! Wires one replica's part in keeping request ids.

use std::sync::Arc;
use std::time::Duration;

use roadstead_model::allocation::Key;
use roadstead_platform::telemetry::Ops;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::cleanup::Cleanup;
use super::cluster::Cluster;
use super::identity::IdentityWatch;
use super::rebuild::Rebuilder;
use super::record::{Binding, State, StoredAttempt};
use super::records::Records;
use super::revocations::Revocations;
use super::tracker::{Shared, Tracker};
use crate::hubs::Hubs;
use crate::members::directory::Directory;
use crate::metrics::Metrics;
use crate::store::{Endpoints, Etcd, Keyspace, StoreHealth, Unavailable, Urgency};

const UPGRADE_CHECK: Duration = Duration::from_secs(1);

/// Clones share their state.
#[derive(Clone)]
pub struct RequestIds {
    shared: Arc<Shared>,
    cluster: Arc<dyn Cluster>,
}

impl RequestIds {
    /// Also returns the replica's background work, which never ends. That must not run before the
    /// directory has been listed, since every member would seem to have been removed.
    pub fn start(
        store: Vec<Arc<dyn Etcd>>,
        prefix: &str,
        cluster: Arc<dyn Cluster>,
        directory: Directory,
        metrics: Metrics,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let endpoints = Endpoints::new(store, metrics.store.clone());
        let (records, unfinished) = (
            Arc::new(Records::new(endpoints, prefix, cluster.hubs())),
            TaskTracker::new(),
        );
        let revocations = Revocations::new(records.clone(), unfinished.clone(), metrics.clone());
        let identity = IdentityWatch {
            records: records.clone(),
            cluster: cluster.clone(),
            directory: directory.clone(),
            metrics: metrics.store,
        };
        let rebuilder = Rebuilder {
            progress: Default::default(),
            records: records.clone(),
            cluster: cluster.clone(),
            directory: directory.clone(),
        };
        let cleanup = Cleanup {
            records: records.clone(),
            revocations: revocations.clone(),
            directory: directory.clone(),
        };
        let (own, own_cluster) = (records.clone(), cluster.clone());
        let work = async move {
            let (monitor, departures) =
                (own.endpoints.monitor(), own.departures.run(&*own_cluster));
            tokio::join!(
                monitor,
                departures,
                identity.run(),
                rebuilder.run(),
                cleanup.run()
            );
        };
        let shared = Shared {
            records,
            revocations,
            directory,
            unfinished,
        };
        (
            Self {
                shared: Arc::new(shared),
                cluster,
            },
            work,
        )
    }

    pub fn tracker(&self, key: Key, id_is_generated: bool) -> Tracker {
        Tracker::new(self.shared.clone(), key, id_is_generated)
    }

    /// Returns the member that has the id, or may have.
    pub async fn member_of(&self, key: &Key) -> Result<Option<String>, Unavailable> {
        let seen = self.shared.records.read(key, Urgency::CALLER_WAITS).await?;
        Ok(match seen.record.binding() {
            Binding::Bound(attempt) | Binding::Unsure(attempt) => Some(attempt.member),
            // A reply goes out before its attempt is stored as disclosed.
            Binding::Busy => (seen.record.in_state(State::Open).next()).map(|it| it.member.clone()),
            Binding::Free => None,
        })
    }

    /// Whether the id has a server, or may have, or a call is getting one.
    pub async fn is_in_use(&self, key: &Key) -> Result<bool, Unavailable> {
        let seen = self.shared.records.read(key, Urgency::CALLER_WAITS).await?;
        Ok(seen.record.binding() != Binding::Free)
    }

    /// Returns the attempt that has the id's server, or else the one that is getting it.
    pub async fn current_attempt(&self, key: &Key) -> Option<StoredAttempt> {
        let seen = self.shared.records.read(key, Urgency::BACKGROUND).await;
        let record = seen.ok()?.record;
        match record.binding() {
            Binding::Bound(attempt) => Some(attempt),
            _ => record.attempts.into_iter().find(|it| it.is_in_flight()),
        }
    }

    pub fn keyspace(&self) -> Keyspace {
        let records = self.shared.records.clone();
        Keyspace {
            endpoints: records.endpoints.clone(),
            prefix: records.prefix.clone(),
            guard: Arc::new(move || Some(records.view()?.guard.clone())),
        }
    }

    pub fn store_health(&self) -> StoreHealth {
        let mut health = self.shared.records.endpoints.health();
        if self.shared.records.view().is_none() {
            let unknown =
                || Unavailable("it has answered no transaction, or has just been wiped".into());
            health.outage.get_or_insert_with(unknown);
        }
        health
    }

    /// Returns the names of the members for which the store's rebuild waits.
    pub fn awaited_members(&self) -> Vec<String> {
        let (view, federation) = (
            self.shared.records.view(),
            self.shared.directory.borrow().clone(),
        );
        let awaited = view.iter().flat_map(|it| it.awaited(&federation));
        let elsewhere = view.iter().flat_map(|it| it.awaited_elsewhere.clone());
        awaited
            .map(|it| it.profile.name.clone())
            .chain(elsewhere)
            .collect()
    }

    /// Returns the names of the hubs whose members the rebuild has yet to learn.
    pub fn awaited_hubs(&self) -> Vec<String> {
        (self.shared.records.view()).map_or(Vec::new(), |it| it.awaited_hubs.clone())
    }

    pub fn hubs(&self) -> &Hubs {
        &self.shared.records.hubs
    }

    /// While replicas without a store still serve, this waits until the store is up and filled. An
    /// upgrade whose store cannot start then leaves them serving.
    pub async fn wait_while_upgrading(&self, ops: &Ops) {
        let _blocked = ops.block("the store");
        while (!self.shared.records.is_up() || !self.awaited_members().is_empty())
            && matches!(self.cluster.has_replica_without_store().await, Ok(true))
        {
            sleep(UPGRADE_CHECK).await;
        }
    }

    /// Waits at most `limit` until every answer is stored, and every revocation is stored and
    /// confirmed once. A replica calls this before it stops.
    pub async fn flush(&self, limit: Duration) {
        let unfinished = &self.shared.unfinished;
        unfinished.close();
        if timeout(limit, unfinished.wait()).await.is_err() {
            let count = unfinished.len();
            tracing::warn!(count, "stopping with attempts that are not settled");
        }
    }
}

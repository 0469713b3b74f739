//! Shares the cluster's state between the watches that write it and the queries that read it.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use roadstead_proto::estimator::{Room, RoomRequest};
use tokio::sync::OwnedMutexGuard;

use super::cluster_state::ClusterState;
use super::count::count;
use super::error::RoomError;
use super::node_cache::Snapshot;

#[derive(Default)]
pub struct RoomEstimator {
    state: Mutex<ClusterState>,
    /// Queries take turns on this lock, in order, so that counting holds up no watch.
    snapshot: Arc<tokio::sync::Mutex<Snapshot>>,
}

impl RoomEstimator {
    pub async fn estimate(self: &Arc<Self>, request: RoomRequest) -> Result<Room, RoomError> {
        let (estimator, mut snapshot) = (self.clone(), self.lock_snapshot().await);
        let work = tokio::task::spawn_blocking(move || {
            let state = estimator.lock_state();
            state.check_fresh()?;
            let query = state.prepare_query(&request)?;
            state.refresh(&mut snapshot);
            drop(state);
            Ok(count(&query, &snapshot))
        });
        work.await
            .unwrap_or_else(|error| Err(RoomError::Unknown(error.to_string())))
    }

    pub fn lock_state(&self) -> MutexGuard<'_, ClusterState> {
        self.state.lock()
    }

    /// A caller that needs both locks takes this one first.
    pub async fn lock_snapshot(&self) -> OwnedMutexGuard<Snapshot> {
        self.snapshot.clone().lock_owned().await
    }
}

//! The gRPC client that asks a member's estimator for its room, and for an Agones member's matches.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use roadstead_api::fair_limit::FairLimit;
use roadstead_proto::estimator::estimator_client::EstimatorClient;
use roadstead_proto::estimator::{Room, RoomRequest};
use tonic::Status;
use tonic::transport::Channel;

/// This limit is for each member. One namespace can have half, which an estimator answers within
/// the deadline.
pub(super) const MAX_OPEN_QUERIES: usize = 128;

pub(super) type GetRoom =
    Arc<dyn Fn(RoomRequest) -> BoxFuture<'static, Result<Room, Status>> + Send + Sync>;

pub struct RoomClient {
    /// This is set only while the estimator's stream is alive, so that nobody waits for an
    /// estimator that hangs.
    pub(super) get_room: Mutex<Option<GetRoom>>,
    client: Mutex<Option<EstimatorClient<Channel>>>,
    pub(super) open_queries: FairLimit,
}

impl Default for RoomClient {
    fn default() -> Self {
        Self {
            get_room: Mutex::default(),
            client: Mutex::default(),
            open_queries: FairLimit::new(MAX_OPEN_QUERIES),
        }
    }
}

impl RoomClient {
    pub fn open(&self, client: EstimatorClient<Channel>) {
        *self.client.lock() = Some(client.clone());
        let get_room: GetRoom = Arc::new(move |request| {
            let mut client = client.clone();
            Box::pin(async move { client.get_room(request).await.map(|it| it.into_inner()) })
        });
        *self.get_room.lock() = Some(get_room);
    }

    pub fn close(&self) {
        *self.get_room.lock() = None;
        *self.client.lock() = None;
    }

    /// Returns `None` while the estimator's stream is down.
    pub(super) fn client(&self) -> Option<EstimatorClient<Channel>> {
        self.client.lock().clone()
    }
}

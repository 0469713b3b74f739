//! Finds out whether the hub's own API server answers.
//!
//! A watch would take 25 s to show a frozen connection, and goes on quietly while the API server
//! has lost its etcd. A consistent list shows both.

use std::time::Duration;

use futures::{Stream, stream};
use kube::api::ListParams;
use kube::{Api, Client};
use roadstead_model::resources::member_cluster::MemberCluster;
use roadstead_platform::cluster::with_deadline;
use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(3);

/// Yields the cause of an outage, or `None`, every few seconds. One failure is not an outage, since
/// a connection ends whenever one of several API servers restarts.
pub fn outages(client: Client) -> impl Stream<Item = Option<String>> {
    stream::unfold(Api::<MemberCluster>::all(client), |api| async move {
        sleep(INTERVAL).await;
        let params = ListParams::default().limit(1);
        let ask = || with_deadline(DEADLINE, api.list_metadata(&params));
        let outage = match ask().await {
            Ok(_) => None,
            Err(_) => ask().await.err().map(|error| error.message),
        };
        Some((outage, api))
    })
}

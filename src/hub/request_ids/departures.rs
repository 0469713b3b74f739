//! Tells a member that has left the federation from one that this replica has yet to hear of.
//!
//! The directory cannot, since it stays in use while the hub's API server is away.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::cluster::Cluster;

const PAUSE: Duration = Duration::from_millis(250);
/// A member may join again, so a list is good for only this long.
const LIST_LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Departures {
    /// This holds the members' names, and when the list was asked for.
    latest: Mutex<Option<(Instant, BTreeSet<String>)>>,
    wanted: Notify,
}

impl Departures {
    /// Whether the API server has said that the member is gone, since a record of this `age` was
    /// written. If not, it is asked, so that a later call may know.
    pub fn has_left(&self, member: &str, age: Duration) -> bool {
        let is_gone = self.latest.lock().as_ref().is_some_and(|(asked, names)| {
            asked.elapsed() < age.min(LIST_LIFE) && !names.contains(member)
        });
        self.wanted.notify_one();
        is_gone
    }

    /// Never returns.
    pub async fn run(&self, cluster: &dyn Cluster) {
        loop {
            self.wanted.notified().await;
            let asked = Instant::now();
            if let Ok(names) = cluster.member_names().await {
                *self.latest.lock() = Some((asked, names));
            }
            sleep(PAUSE).await;
        }
    }
}

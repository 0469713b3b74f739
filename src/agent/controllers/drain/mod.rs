//! Asks the games that should finish and leave to do so. Nothing here ends a match.

mod plan;

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use roadstead_model::resources::game_server::State;
use tokio::sync::watch;
use tokio::time::sleep;

use self::plan::{MemberState, plan};
use super::edit::edit_server;
use crate::store::Store;
use crate::trust::Membership;
use crate::watched::fleets::Fleets;

/// A notice depends on a server's fleet, node and member. Looking at all matches this often is
/// cheaper than following each of those.
const INTERVAL: Duration = Duration::from_secs(1);
/// An update may concern thousands of matches, and none of them is in a hurry.
const CONCURRENT_WRITES: usize = 4;
const WRITES_PER_PASS: usize = 200;

/// Runs until dropped.
pub async fn run(store: &Store, fleets: &Fleets, membership: &watch::Receiver<Membership>) {
    let mut member = MemberState::Alone { since: None };
    loop {
        let now = Timestamp::now();
        member = member.after(&membership.borrow(), now);
        let servers = store.transact(|table| {
            let allocated = table.servers().filter(|it| it.state() == State::Allocated);
            Vec::from_iter(allocated.cloned())
        });
        let mut notices = plan(&servers, |key| fleets.get(key), member);
        // Writes that are always refused must not keep the others from their turn.
        rand::seq::SliceRandom::shuffle(&mut notices[..], &mut rand::rng());
        let writes = notices.into_iter().take(WRITES_PER_PASS);
        let write = |(index, notice): (usize, plan::Notice)| {
            let server = &servers[index];
            async move {
                let outcome = edit_server(store, server, move |it| notice.apply(it, now)).await;
                if let Err(cause) = outcome {
                    tracing::warn!(server = server.metadata.name, %cause, "cannot set a drain notice");
                }
            }
        };
        let writes = stream::iter(Vec::from_iter(writes));
        writes.for_each_concurrent(CONCURRENT_WRITES, write).await;
        sleep(INTERVAL).await;
    }
}

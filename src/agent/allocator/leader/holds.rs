//! Ends the holds that nobody has committed in time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::claims::{self, Edit};

use super::state::key_of;
use super::steps::LeaderAllocator;

/// Holds are looked at this often at least, since the clock can jump and a write can be refused.
const MAX_SLEEP: Duration = Duration::from_secs(1);

/// Holds that expire this close together share a write.
const MIN_SLEEP: Duration = Duration::from_millis(10);

impl LeaderAllocator {
    /// Runs until dropped. The times are on the servers, so a new leader needs nothing else.
    pub async fn expire_holds(&self) {
        loop {
            let now = Timestamp::now();
            let edit: Edit = Arc::new(move |server| {
                claims::expire(server, now);
                Ok(())
            });
            let next = self.store.transact(|table| {
                let due = table.index().holds().take_while(|(at, _)| *at <= now);
                for server in due.map(|(_, server)| server.clone()).collect::<Vec<_>>() {
                    // A former leader's commit may yet land first, and keep these ids here.
                    let claims = table
                        .projected(&server)
                        .map_or(&[][..], |it| it.live_claims());
                    let due = claims.iter().filter(|it| claims::has_expired(it, now));
                    let keys = due.map(|claim| key_of(&server, claim));
                    let edit = self.state.pending_claims.track(edit.clone(), &server, keys);
                    table.change(&server, edit);
                }
                table.index().holds().next().map(|(at, _)| *at)
            });
            let pause = next.map_or(MAX_SLEEP, |at| at.duration_since(now).unsigned_abs());
            let pause = pause.clamp(MIN_SLEEP, MAX_SLEEP);
            let _ = tokio::time::timeout(pause, self.state.hold_made.notified()).await;
        }
    }
}

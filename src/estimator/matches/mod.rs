//! Follows the hub's matches in a member that runs Agones, where no agent does.
//!
//! ```text
//! GameServers ──► observation ──► ledger ──► the live matches, for the hub to list
//!                                   └──────► endings, until a hub has stored them
//! ```

mod endings;
mod ledger;
mod observation;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_platform::cluster::{Change, ObjectKey};
use roadstead_proto::member::{Ending, LiveMatches, TakeEndingsRequest};
use tokio::sync::Notify;
use tokio::time::timeout;

use self::endings::EndingQueue;
use self::ledger::Ledger;
pub use self::observation::ServerObservation;

const LONG_POLL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Matches {
    /// They share a lock, so that a match is always either live or has its ending queued.
    state: Mutex<(Ledger, EndingQueue)>,
    ended: Notify,
}

impl Matches {
    pub fn observe(&self, change: Change<(ObjectKey, ServerObservation)>) {
        let (ledger, endings) = &mut *self.state.lock();
        for ended in ledger.observe(change, Timestamp::now()) {
            endings.push(ended);
            self.ended.notify_waiters();
        }
    }

    pub async fn take_endings(&self, request: TakeEndingsRequest) -> Vec<Ending> {
        let ended = pin!(self.ended.notified());
        self.state.lock().1.forget(&request.stored);
        let oldest = || self.state.lock().1.oldest();
        let waiting = oldest();
        if !waiting.is_empty() || request.without_waiting {
            return waiting;
        }
        let _ = timeout(LONG_POLL, ended).await;
        oldest()
    }

    /// Returns `None` while the member's servers are not being watched.
    pub fn live(&self, page_token: &str) -> Option<LiveMatches> {
        self.state.lock().0.page(page_token)
    }
}

//! Takes calls at any replica, and brings them to the leader.

use std::sync::Arc;
use std::time::Duration;

use roadstead_api::member::{Client, Ending, Error, LiveMatches, Member, TakeEndingsRequest};
use roadstead_model::allocation::{self, Allocation, Attempt, Key, Operation, Reason};
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, timeout_at};

use super::leader::LeaderAllocator;
use crate::endings::Endings;

/// How long a call waits for a leader. A planned handover takes far less.
const LEADER_WAIT: Duration = Duration::from_secs(2);
/// How long a handover waits for calls that are under way.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub enum LeaderLocation {
    Here(Arc<LeaderAllocator>),
    Remote(Client),
    #[default]
    Unknown,
}

#[derive(Default)]
pub struct LeaderRouter {
    pub leader: watch::Sender<LeaderLocation>,
    pub serving: watch::Sender<bool>,
    /// Each call that this replica decides holds a read lock, so that `drain` can wait for them
    /// all.
    deciding: RwLock<()>,
    endings: Endings,
}

impl LeaderRouter {
    pub fn new(endings: Endings) -> Self {
        Self {
            endings,
            ..Self::default()
        }
    }

    /// Holds new calls for the next leader, and lets those under way get their answers.
    pub async fn drain(&self) {
        self.leader.send_if_modified(|location| {
            let leading = matches!(location, LeaderLocation::Here(_));
            if leading {
                *location = LeaderLocation::Unknown;
            }
            leading
        });
        if tokio::time::timeout(DRAIN_TIMEOUT, self.deciding.write())
            .await
            .is_err()
        {
            tracing::warn!("handing over with calls still under way");
        }
    }

    /// Every call may be repeated, so one that a change of leader cuts short goes to the successor.
    async fn dispatch<T, H, L>(
        &self,
        here: impl Fn(Arc<LeaderAllocator>) -> H,
        there: impl Fn(Client) -> L,
    ) -> Result<T, Error>
    where
        H: Future<Output = Result<T, Error>>,
        L: Future<Output = Result<T, Error>>,
    {
        let mut locations = self.leader.subscribe();
        let mut give_up = None;
        let mut doubt = None;
        loop {
            let deciding = self.deciding.read().await;
            let location = locations.borrow_and_update().clone();
            let outcome = match location {
                LeaderLocation::Here(allocator) => {
                    let outcome = here(allocator).await;
                    drop(deciding);
                    Some(outcome)
                }
                LeaderLocation::Remote(client) => {
                    drop(deciding);
                    // A leader that is paused or cut off never answers, so stop when the location
                    // changes.
                    let mut moved = locations.clone();
                    Some(tokio::select! {
                        biased;
                        outcome = there(client) => outcome,
                        _ = moved.changed() => Err(Error::Unknown("the agent's leader changed".into())),
                    })
                }
                LeaderLocation::Unknown => {
                    drop(deciding);
                    None
                }
            };
            match outcome {
                Some(Err(unknown @ Error::Unknown(_))) => doubt = Some(unknown),
                // A refusal promises that nothing was written, which is not certain after a try
                // whose outcome is unknown.
                Some(Err(refusal)) => return Err(doubt.unwrap_or(refusal)),
                Some(Ok(answer)) => return Ok(answer),
                None => {}
            }
            let give_up = *give_up.get_or_insert_with(|| Instant::now() + LEADER_WAIT);
            if timeout_at(give_up, locations.changed()).await.is_err() {
                let leaderless =
                    allocation::Error::new(Reason::Unreachable, "the agent has no leader");
                return Err(doubt.unwrap_or(leaderless.into()));
            }
        }
    }
}

#[tonic::async_trait]
impl Member for LeaderRouter {
    async fn perform(&self, operation: Operation, attempt: Attempt) -> Result<Allocation, Error> {
        let (operation, attempt) = (&operation, &attempt);
        self.dispatch(
            |allocator| async move { allocator.perform(operation, attempt).await },
            |leader| async move { leader.perform(operation.clone(), attempt.clone()).await },
        )
        .await
    }

    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        let (key, id) = (&key, &attempt_id);
        self.dispatch(
            |allocator| async move { allocator.revoke(key, id.clone()).await },
            |leader| async move { leader.revoke(key.clone(), id.clone()).await },
        )
        .await
    }

    /// This may wait for seconds and decides nothing, so a handover does not wait for it.
    async fn take_endings(&self, request: TakeEndingsRequest) -> Result<Vec<Ending>, Error> {
        let mut locations = self.leader.subscribe();
        let location = locations.borrow_and_update().clone();
        let take = async {
            match location {
                LeaderLocation::Here(_) => self.endings.take(request).await,
                LeaderLocation::Remote(leader) => leader.take_endings(request).await,
                LeaderLocation::Unknown => Err(Error::Unknown("the agent has no leader".into())),
            }
        };
        tokio::select! {
            taken = take => taken,
            _ = locations.changed() => Err(Error::Unknown("the agent's leader changed".into())),
        }
    }

    async fn live_matches(&self, page_token: String) -> Result<LiveMatches, Error> {
        let token = &page_token;
        self.dispatch(
            |allocator| async move {
                let page = self.endings.live_matches(&allocator.store, token)?;
                // A successor may have made matches that this replica has yet to see.
                (allocator.leads)()
                    .then_some(page)
                    .ok_or_else(|| Error::Unknown("the agent's leader changed".into()))
            },
            |leader| async move { leader.live_matches(token.clone()).await },
        )
        .await
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.subscribe()
    }

    fn follows(&self) -> bool {
        !matches!(*self.leader.borrow(), LeaderLocation::Here(_))
    }
}

//! Takes calls at any replica, and brings them to the leader.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, timeout_at};

use super::leader;
use crate::agent::term::Term;
use crate::allocation::{self, Allocation, Attempt, Key, Reason, Request};
use crate::api::member::{Client, Error, Member};

/// How long a call waits for a leader. A planned handover takes far less.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a handover waits for calls that are under way.
const DRAIN: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub enum Route {
    Here(Arc<Term>),
    Leader(Client),
    #[default]
    Nowhere,
}

pub struct Desk {
    pub route: watch::Sender<Route>,
    pub serving: watch::Sender<bool>,
    /// Read-locked by each call that this replica decides.
    deciding: RwLock<()>,
}

impl Default for Desk {
    fn default() -> Self {
        Self {
            route: watch::Sender::default(),
            serving: watch::Sender::new(false),
            deciding: RwLock::new(()),
        }
    }
}

impl Desk {
    /// Holds new calls for the next leader, and lets those under way get their answers.
    pub async fn drain(&self) {
        self.route.send_if_modified(|route| {
            let leading = matches!(route, Route::Here(_));
            if leading {
                *route = Route::Nowhere;
            }
            leading
        });
        if tokio::time::timeout(DRAIN, self.deciding.write())
            .await
            .is_err()
        {
            tracing::warn!("handing over with calls still under way");
        }
    }

    /// Every call may be repeated, so one that a change of leader cuts short goes to the successor.
    async fn dispatch<T, H, L>(
        &self,
        here: impl Fn(Arc<Term>) -> H,
        there: impl Fn(Client) -> L,
    ) -> Result<T, Error>
    where
        H: Future<Output = Result<T, Error>>,
        L: Future<Output = Result<T, Error>>,
    {
        let mut routes = self.route.subscribe();
        let mut give_up = None;
        let mut doubt = None;
        loop {
            let deciding = self.deciding.read().await;
            let route = routes.borrow_and_update().clone();
            let outcome = match route {
                Route::Here(term) => {
                    let outcome = here(term).await;
                    drop(deciding);
                    Some(outcome)
                }
                Route::Leader(client) => {
                    drop(deciding);
                    // A leader that is paused or cut off never answers.
                    let mut moved = routes.clone();
                    Some(tokio::select! {
                        biased;
                        outcome = there(client) => outcome,
                        _ = moved.changed() => Err(Error::Unknown("the agent's leader changed".into())),
                    })
                }
                Route::Nowhere => {
                    drop(deciding);
                    None
                }
            };
            match outcome {
                Some(Err(unknown @ Error::Unknown(_))) => doubt = Some(unknown),
                // A refusal promises that nothing was written, which an earlier try may have done.
                Some(Err(refusal)) => return Err(doubt.unwrap_or(refusal)),
                Some(Ok(answer)) => return Ok(answer),
                None => {}
            }
            let give_up = *give_up.get_or_insert_with(|| Instant::now() + PATIENCE);
            if timeout_at(give_up, routes.changed()).await.is_err() {
                let leaderless =
                    allocation::Error::new(Reason::Unreachable, "the agent has no leader");
                return Err(doubt.unwrap_or(leaderless.into()));
            }
        }
    }
}

#[tonic::async_trait]
impl Member for Desk {
    async fn allocate(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error> {
        let (request, attempt) = (&request, &attempt);
        self.dispatch(
            |term| async move { leader::allocate(&term, request.clone(), attempt.clone()).await },
            |leader| async move { leader.allocate(request.clone(), attempt.clone()).await },
        )
        .await
    }

    async fn get(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
        let (key, attempt) = (&key, &attempt);
        self.dispatch(
            |term| async move { leader::get(&term, key.clone(), attempt.clone()).await },
            |leader| async move { leader.get(key.clone(), attempt.clone()).await },
        )
        .await
    }

    async fn commit(
        &self,
        key: Key,
        game_server: String,
        attempt: Attempt,
    ) -> Result<Allocation, Error> {
        let (key, server, attempt) = (&key, &game_server, &attempt);
        self.dispatch(
            |term| async move { leader::commit(&term, key.clone(), server, attempt.clone()).await },
            |leader| async move {
                leader
                    .commit(key.clone(), server.clone(), attempt.clone())
                    .await
            },
        )
        .await
    }

    async fn release(&self, key: Key, sent: jiff::Timestamp) -> Result<Allocation, Error> {
        let key = &key;
        self.dispatch(
            |term| async move { leader::release(&term, key.clone(), sent).await },
            |leader| async move { leader.release(key.clone(), sent).await },
        )
        .await
    }

    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        let (key, id) = (&key, &attempt_id);
        self.dispatch(
            |term| async move { leader::revoke(&term, key.clone(), id.clone()).await },
            |leader| async move { leader.revoke(key.clone(), id.clone()).await },
        )
        .await
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.subscribe()
    }

    fn follows(&self) -> bool {
        !matches!(*self.route.borrow(), Route::Here(_))
    }
}

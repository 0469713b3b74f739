//! Decides operations at the leader. [`LeaderAllocator::allocate`] shows a whole allocation.

mod choose;
mod confirmation;
mod demand;
mod errors;
mod existing;
mod fleet_rules;
mod holds;
mod loading;
mod pending_claims;
mod pollers;
mod repeats;
mod reply;
mod state;
mod steps;

use std::sync::Arc;

use roadstead_api::member::Error;
use roadstead_model::allocation::{self, Allocation, Attempt, Operation, Request, State};
use tokio::time::Instant;

pub use self::pending_claims::PendingClaims;
pub use self::pollers::Pollers;
pub use self::state::AllocatorState;
pub use self::steps::LeaderAllocator;
use self::steps::{FailedTries, Stored};
use crate::store::Table;

impl LeaderAllocator {
    pub async fn perform(
        &self,
        operation: &Operation,
        attempt: &Attempt,
    ) -> Result<Allocation, Error> {
        match operation {
            Operation::Allocate(request) => match &attempt.repeats {
                Some(earlier) => self.repeat_allocate(request, earlier).await,
                None => self.allocate(request.clone(), attempt).await,
            },
            Operation::Get(key) => Ok(match &attempt.repeats {
                Some(earlier) => {
                    self.describe(&key.request_id, &*self.repeat_get(key, earlier).await?)
                }
                None => self.describe_recorded(key, attempt, &*self.get(key, attempt).await?),
            }),
            Operation::Commit {
                key, game_server, ..
            } => {
                let server = self.commit(key, game_server, attempt).await?;
                Ok(self.describe(&key.request_id, &server))
            }
            Operation::Release { key, sent } => {
                let server = match &attempt.repeats {
                    Some(earlier) => self.repeat_release(key, earlier).await?,
                    None => self.release(key, *sent).await?,
                };
                Ok(Allocation {
                    state: State::Released,
                    expire_time: None,
                    loading: None,
                    ..self.describe(&key.request_id, &server)
                })
            }
        }
    }

    /// Gives the request a server, or finds the one that its id already has.
    async fn allocate(&self, request: Request, attempt: &Attempt) -> Result<Allocation, Error> {
        let (began, request) = (Instant::now(), Arc::new(request));
        let (key, queue, mut retries) = (request.key(), &self.state.queue, 0);
        let stored = async {
            // This starts over if the seats are lost, until the attempt expires.
            loop {
                // 1. Wait for a permit, so that only a bounded number of writes is under way.
                let mut permit = queue.try_enter(&key.namespace, attempt.deadline);
                let needs_permit = |table: &mut Table| self.needs_permit(table, &request, &key);
                if permit.is_none() && self.store.transact(needs_permit) {
                    permit = Some(queue.enter(&key.namespace, attempt.deadline).await?);
                }

                let mut failed = FailedTries::default();
                let server = loop {
                    let queued: Result<_, allocation::Error> = self.store.transact(|table| {
                        // 2. Choose a server.
                        let fenced = self.fence(attempt)?;
                        let (server, edit) = self.choose(table, &request, &key, fenced)?;

                        // 3. Claim it in memory. This happens under the same lock as the choice,
                        // so the next request already sees the claim.
                        Ok((table.change(&server, self.while_leading(edit)), server))
                    });

                    // 4. Wait while the store writes the claim, on the condition that the
                    // server's resourceVersion has not changed.
                    let written = match queued {
                        Ok((receipt, server)) => Ok((receipt.outcome().await, server)),
                        Err(refusal) => Err(refusal),
                    };

                    // 5. Check the lease, since a former leader may neither grant nor refuse.
                    self.still_leading()?;

                    // If another writer got to the server first, choose again.
                    if let Some(server) =
                        self.accept_write(written?, &key, attempt, &mut failed, &mut retries)?
                    {
                        break server;
                    }
                };
                permit.into_iter().for_each(|permit| permit.complete());

                // 6. If the request takes seats, wait for the sidecar to confirm them.
                match self.confirm_seats(&key, attempt, server).await? {
                    Some(server) => return Ok(server),
                    None => retries += 1,
                }
            }
        };
        let stored: Stored = stored.await;

        // 7. Reply. If the game has yet to load the match, the reply says so.
        let server = self.note_outcome(&request, stored, retries, began)?;
        Ok(self.describe_recorded(&key, attempt, &server))
    }
}

#[cfg(test)]
pub(super) mod tests;

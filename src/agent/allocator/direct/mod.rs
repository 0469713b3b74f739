//! The allocation API for callers that come straight to the agent, without a hub.

mod deliveries;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use roadstead_api::Allocator;
use roadstead_api::fair_limit::FairLimit;
use roadstead_api::member::{self, Member};
use roadstead_api::waiting::WaitingAllocator;
use roadstead_model::allocation::{Allocation, Attempt, Earlier, Error, Key, Operation, Reason};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use self::deliveries::Deliveries;
use crate::store::Store;

/// This limits the calls under way, with those being revoked. One namespace can take half.
const MAX_CALLS: usize = 8192;
/// An abandoned attempt is revoked once a second, for up to ten minutes.
const REVOCATION_PAUSE: Duration = Duration::from_secs(1);
const REVOCATION_TRIES: usize = 600;

/// Every replica follows the servers, so each wakes its own waiting requests.
pub fn direct_api(member: Arc<dyn Member>, store: &Store) -> Arc<dyn Allocator> {
    let direct = Arc::new(DirectAllocator::new(member, MAX_CALLS));
    let capacity = store.transact(|table| table.capacity());
    Arc::new(WaitingAllocator::new(direct, capacity))
}

struct DirectAllocator {
    member: Arc<dyn Member>,
    calls: FairLimit,
    deliveries: Deliveries,
}

#[tonic::async_trait]
impl Allocator for DirectAllocator {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        let key = operation.key().into_owned();
        let call = async {
            if let Operation::Release { .. } = operation {
                self.deliveries.forget(&key);
                // It is sent only now, so it covers a match that began while it was being
                // authorized.
                let release = Operation::release(key.clone());
                return to_caller(self.member.perform(release, Attempt::unrecorded()).await);
            }
            self.repeat_or_record(&key, operation, deadline).await
        };
        (timeout_at(deadline, call).await).unwrap_or_else(|_| Err(too_late()))
    }
}

impl DirectAllocator {
    fn new(member: Arc<dyn Member>, max_calls: usize) -> Self {
        Self {
            member,
            calls: FairLimit::new(max_calls),
            deliveries: Deliveries::default(),
        }
    }

    /// Repeats the attempt that this replica delivered for the id, which writes nothing. Without
    /// one, the claim may be about to be revoked, so the call must record an attempt of its own.
    async fn repeat_or_record(
        &self,
        key: &Key,
        operation: Operation,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let permit = self.calls.take(&key.namespace).ok_or_else(|| {
            Error::new(Reason::Overloaded, "too many calls are under way")
                .with_retry_after(REVOCATION_PAUSE)
        })?;
        let mut denied = None;
        loop {
            let turn = self.deliveries.take_turn(key).await;
            let Some(earlier) = turn.delivered().filter(|it| Some(it) != denied.as_ref()) else {
                let attempt = new_attempt(deadline, None);
                let id = attempt.id.clone();
                let allocation = self.record(operation, attempt, permit).await?;
                turn.deliver(Earlier {
                    attempt: Some(id),
                    game_server: Some(allocation.game_server.clone()),
                });
                return Ok(allocation);
            };
            drop(turn);
            match self.repeat(operation.clone(), &earlier, deadline).await {
                Err(error) if matches!(error.reason, Reason::NotFound | Reason::NoCapacity) => {
                    denied = Some(earlier);
                }
                outcome => return outcome,
            }
        }
    }

    async fn repeat(
        &self,
        mut operation: Operation,
        earlier: &Earlier,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        if let Operation::Allocate(request) = &mut operation {
            // Nothing would revoke this attempt, so no leader may take a server for it.
            request.behind_others = true;
        }
        let attempt = new_attempt(deadline, Some(earlier.clone()));
        to_caller(self.member.perform(operation, attempt).await)
    }

    /// Makes the attempt in a task of its own, which revokes it unless the caller gets the outcome.
    async fn record(
        &self,
        operation: Operation,
        attempt: Attempt,
        permit: impl Send + 'static,
    ) -> Result<Allocation, Error> {
        if let Operation::Commit { .. } = operation {
            // This leaves nothing to revoke, since the caller knows its server already.
            return to_caller(self.member.perform(operation, attempt).await);
        }
        let (key, id) = (operation.key().into_owned(), attempt.id.clone());
        let member = self.member.clone();
        let call = async move { member.perform(operation, attempt).await }.in_current_span();
        let (mut reply, answer) = oneshot::channel();
        // An outcome that was sent may never be read, since the deadline can pass just then.
        let (confirm, confirmed) = oneshot::channel();
        let member = self.member.clone();
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = call => Some(outcome),
                () = reply.closed() => None,
            };
            let known = matches!(outcome, Some(Ok(_) | Err(member::Error::Refused(_))));
            if outcome.is_some_and(|it| reply.send(it).is_ok()) && known && confirmed.await.is_ok()
            {
                return;
            }
            let pauses = ConstantBuilder::new()
                .with_delay(REVOCATION_PAUSE)
                .with_max_times(REVOCATION_TRIES);
            if let Err(error) = (|| member.revoke(key.clone(), id.clone()))
                .retry(pauses)
                .await
            {
                tracing::error!(request = %key, %error, "could not reclaim an abandoned attempt");
            }
            drop(permit);
        });
        let outcome = answer.await.map_err(|_| too_late())?;
        let _ = confirm.send(());
        to_caller(outcome)
    }
}

fn new_attempt(deadline: Instant, repeats: Option<Earlier>) -> Attempt {
    Attempt {
        id: uuid::Uuid::new_v4().simple().to_string(),
        expires: jiff::Timestamp::now() + deadline.saturating_duration_since(Instant::now()),
        deadline: Some(deadline),
        repeats,
        prefers: None,
    }
}

fn to_caller(outcome: Result<Allocation, member::Error>) -> Result<Allocation, Error> {
    outcome.map_err(|error| match error {
        member::Error::Refused(refusal) => refusal,
        member::Error::Unknown(cause) => Error::new(Reason::Unreachable, cause),
    })
}

fn too_late() -> Error {
    Error::new(Reason::Deadline, "the deadline passed")
}

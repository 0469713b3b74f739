//! The allocation API for callers that come straight to the agent, without a hub.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use roadstead_api::Allocator;
use roadstead_api::fair_limit::FairLimit;
use roadstead_api::member::{self, Member};
use roadstead_api::waiting::WaitingAllocator;
use roadstead_model::allocation::{Allocation, Attempt, Error, Operation, Reason};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use crate::store::Store;

/// This limits the calls under way, with those being revoked. One namespace can take half.
const MAX_CALLS: usize = 8192;
/// An abandoned attempt is revoked once a second, for up to ten minutes.
const REVOCATION_PAUSE: Duration = Duration::from_secs(1);
const REVOCATION_TRIES: usize = 600;

/// Every replica follows the servers, so each wakes its own waiting requests.
pub fn direct_api(member: Arc<dyn Member>, store: &Store) -> Arc<dyn Allocator> {
    let calls = FairLimit::new(MAX_CALLS);
    let capacity = store.transact(|table| table.capacity());
    Arc::new(WaitingAllocator::new(
        Arc::new(DirectAllocator { member, calls }),
        capacity,
    ))
}

struct DirectAllocator {
    member: Arc<dyn Member>,
    calls: FairLimit,
}

impl DirectAllocator {
    /// Makes one attempt in a task of its own, which revokes it unless the caller gets the outcome.
    async fn perform_or_revoke(
        &self,
        operation: Operation,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let key = operation.key();
        let permit = self.calls.take(&key.namespace).ok_or_else(|| {
            Error::new(Reason::Overloaded, "too many calls are under way")
                .with_retry_after(REVOCATION_PAUSE)
        })?;
        let attempt = new_attempt(deadline);
        let id = attempt.id.clone();
        let member = self.member.clone();
        let call = async move { member.perform(operation, attempt).await }.in_current_span();
        let (mut reply, answer) = tokio::sync::oneshot::channel();
        let member = self.member.clone();
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = timeout_at(deadline, call) => outcome.ok(),
                () = reply.closed() => None,
            };
            let known = matches!(outcome, Some(Ok(_) | Err(member::Error::Refused(_))));
            if reply.send(outcome).is_ok() && known {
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
        to_caller(answer.await.ok().flatten())
    }
}

fn new_attempt(deadline: Instant) -> Attempt {
    Attempt {
        id: uuid::Uuid::new_v4().simple().to_string(),
        expires: jiff::Timestamp::now() + deadline.saturating_duration_since(Instant::now()),
        deadline: Some(deadline),
        supersedes: Vec::new(),
    }
}

fn to_caller(outcome: Option<Result<Allocation, member::Error>>) -> Result<Allocation, Error> {
    match outcome {
        Some(Ok(allocation)) => Ok(allocation),
        Some(Err(member::Error::Refused(refusal))) => Err(refusal),
        Some(Err(member::Error::Unknown(cause))) => Err(Error::new(Reason::Unreachable, cause)),
        None => Err(Error::new(Reason::Deadline, "the deadline passed")),
    }
}

#[tonic::async_trait]
impl Allocator for DirectAllocator {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        let (attempt, operation) = match operation {
            Operation::Allocate(_) | Operation::Get(_) => {
                return self.perform_or_revoke(operation, deadline).await;
            }
            // These two leave nothing to revoke, since the caller knows its server already.
            Operation::Commit { .. } => (new_attempt(deadline), operation),
            // It is sent only now, so it covers a match that began while it was being authorized.
            Operation::Release { key, .. } => (Attempt::unrecorded(), Operation::release(key)),
        };
        let call = self.member.perform(operation, attempt);
        to_caller(timeout_at(deadline, call).await.ok())
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::allocation::Key;

    use super::*;
    use crate::allocator::router::LeaderRouter;

    #[tokio::test(start_paused = true)]
    async fn a_namespace_at_its_limit_leaves_room_for_another() {
        let direct = DirectAllocator {
            member: Arc::new(LeaderRouter::default()),
            calls: FairLimit::new(2),
        };
        let get = |namespace: &str| {
            let key = Key {
                namespace: namespace.into(),
                request_id: "match".into(),
            };
            direct.perform(Operation::Get(key), Instant::now() + Duration::from_secs(1))
        };
        let (first, second, other) = tokio::join!(get("a"), get("a"), get("b"));
        assert_eq!(
            [first, second, other].map(|it| it.unwrap_err().reason),
            [Reason::Deadline, Reason::Overloaded, Reason::Deadline]
        );
    }
}

//! The allocation API for callers that come straight to the agent, without a hub.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use crate::agent::store::Store;
use crate::allocation::{Allocation, Attempt, Error, Key, Reason, Request};
use crate::api::Allocator;
use crate::api::member::{self, Member};
use crate::api::shares::Shares;
use crate::api::waiting::Waiting;

/// Calls under way, together with those that are being revoked. One namespace can take half.
const MOST_CALLS: usize = 8192;
/// An abandoned attempt is revoked once a second, for up to ten minutes.
const REVOCATION_PAUSE: Duration = Duration::from_secs(1);
const REVOCATION_TRIES: usize = 600;

/// Every replica follows the servers, so each wakes its own waiting requests.
pub fn direct_api(member: Arc<dyn Member>, store: &Store) -> Arc<dyn Allocator> {
    let calls = Shares::new(MOST_CALLS);
    let capacity = store.transact(|table| table.capacity());
    Arc::new(Waiting::new(Arc::new(Direct { member, calls }), capacity))
}

struct Direct {
    member: Arc<dyn Member>,
    calls: Shares,
}

impl Direct {
    /// Makes one attempt in a task of its own, which revokes it unless the caller gets the outcome.
    async fn attempt<F>(
        &self,
        key: Key,
        deadline: Instant,
        call: impl FnOnce(Arc<dyn Member>, Attempt) -> F,
    ) -> Result<Allocation, Error>
    where
        F: Future<Output = Result<Allocation, member::Error>> + Send + 'static,
    {
        let permit = self.calls.take(&key.namespace).ok_or_else(|| {
            Error::new(Reason::Overloaded, "too many calls are under way")
                .with_retry_after(REVOCATION_PAUSE)
        })?;
        let attempt = new_attempt(deadline);
        let id = attempt.id.clone();
        let call = call(self.member.clone(), attempt).in_current_span();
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
impl Allocator for Direct {
    async fn allocate(&self, request: Request, deadline: Instant) -> Result<Allocation, Error> {
        self.attempt(request.key(), deadline, |member, attempt| async move {
            member.allocate(request, attempt).await
        })
        .await
    }

    async fn get(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        self.attempt(key.clone(), deadline, |member, attempt| async move {
            member.get(key, attempt).await
        })
        .await
    }

    /// There is one cluster here, and nothing to revoke: the caller knows its server already.
    async fn commit(
        &self,
        key: Key,
        _cluster: String,
        game_server: String,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let commit = self.member.commit(key, game_server, new_attempt(deadline));
        to_caller(timeout_at(deadline, commit).await.ok())
    }

    async fn release(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        let release = self.member.release(key, jiff::Timestamp::now());
        to_caller(timeout_at(deadline, release).await.ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::allocator::Desk;

    #[tokio::test(start_paused = true)]
    async fn a_namespace_at_its_limit_leaves_room_for_another() {
        let direct = Direct {
            member: Arc::new(Desk::default()),
            calls: Shares::new(2),
        };
        let get = |namespace: &str| {
            let key = Key {
                namespace: namespace.into(),
                request_id: "match".into(),
            };
            direct.get(key, Instant::now() + Duration::from_secs(1))
        };
        let (first, second, other) = tokio::join!(get("a"), get("a"), get("b"));
        assert_eq!(
            [first, second, other].map(|it| it.unwrap_err().reason),
            [Reason::Deadline, Reason::Overloaded, Reason::Deadline]
        );
    }
}

//! The allocation API for callers that come straight to the agent, without a hub.

mod deliveries;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use roadstead_api::fair_limit::FairLimit;
use roadstead_api::loading::{self, Waits};
use roadstead_api::member::{self, Member};
use roadstead_api::waiting::WaitingAllocator;
use roadstead_api::{Allocator, DEFAULT_TIMEOUT};
use roadstead_model::allocation::{Allocation, Attempt, Earlier, Error, Key, Operation, Reason};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::Instrument;

use self::deliveries::{Deliveries, Turn};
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
        let mut waits = Waits::default();
        let call = async {
            if let Operation::Release { .. } = operation {
                // A call that waits for its game would otherwise go on to another server.
                let _turn = self.take_turn(&key, deadline).await?;
                self.deliveries.forget(&key);
                // It is sent only now, so it covers a match that began while it was being
                // authorized.
                let release = Operation::release(key.clone());
                return to_caller(self.member.perform(release, Attempt::unrecorded()).await);
            }
            self.repeat_or_record(&key, operation, deadline, &mut waits)
                .await
        };
        let outcome = loading::within_deadline(deadline, Duration::ZERO, call).await;
        (outcome.unwrap_or_else(|| Err(too_late()))).map_err(|error| waits.explain(error))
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
        waits: &mut Waits,
    ) -> Result<Allocation, Error> {
        let permit = self.calls.take(&key.namespace).ok_or_else(|| {
            Error::new(Reason::Overloaded, "too many calls are under way")
                .with_retry_after(REVOCATION_PAUSE)
        })?;
        let (permit, mut denied, mut kept_turn) = (Arc::new(permit), None, None);
        // This starts over after a load, since the attempt that waited for it lapses.
        loop {
            let turn = match kept_turn.take() {
                Some(turn) => turn,
                None => self.take_turn(key, deadline).await?,
            };
            let earlier = turn.delivered().filter(|it| Some(it) != denied.as_ref());
            let attempt = new_attempt(loading::deadline(deadline), earlier.clone());
            if earlier.is_some() {
                drop(turn);
                match self.repeat(operation.clone(), &attempt, waits).await {
                    Ok(Some(allocation)) => return Ok(allocation),
                    Err(error)
                        if !matches!(error.reason, Reason::NotFound | Reason::NoCapacity) =>
                    {
                        return Err(error);
                    }
                    _ => denied = earlier,
                }
            } else if let Some(allocation) =
                (self.record(operation.clone(), &attempt, permit.clone(), waits)).await?
            {
                turn.deliver(Earlier {
                    attempt: Some(attempt.id),
                    game_server: Some(allocation.game_server.clone()),
                });
                return Ok(allocation);
            } else {
                kept_turn = Some(turn);
            }
        }
    }

    async fn take_turn<'a>(&'a self, key: &'a Key, deadline: Instant) -> Result<Turn<'a>, Error> {
        let (turn, earlier_load) = (self.deliveries.take_turn(key), || self.awaited_load(key));
        let turn = loading::behind_earlier_call(deadline, turn, earlier_load);
        turn.await.ok_or_else(too_late)
    }

    /// Returns the load timeout of the id's game, if that is loading.
    async fn awaited_load(&self, key: &Key) -> Option<Duration> {
        let any_claim = new_attempt(Instant::now() + DEFAULT_TIMEOUT, Some(Earlier::default()));
        let get = self.member.perform(Operation::Get(key.clone()), any_claim);
        get.await.ok()?.loading
    }

    /// Sends an attempt that leaves nothing to revoke.
    async fn repeat(
        &self,
        mut operation: Operation,
        attempt: &Attempt,
        waits: &mut Waits,
    ) -> Result<Option<Allocation>, Error> {
        if let Operation::Allocate(request) = &mut operation {
            // Nothing would revoke this attempt, so no leader may take a server for it.
            request.behind_others = true;
        }
        let key = operation.key().into_owned();
        let answer = to_caller(self.member.perform(operation, attempt.clone()).await)?;
        self.once_loaded(&key, attempt, answer, waits).await
    }

    async fn once_loaded(
        &self,
        key: &Key,
        attempt: &Attempt,
        answer: Allocation,
        waits: &mut Waits,
    ) -> Result<Option<Allocation>, Error> {
        let Some(load_timeout) = answer.loading else {
            return Ok(Some(answer));
        };
        loading::begin(load_timeout);
        let loaded = waits.until_loaded(&*self.member, key, attempt, answer.game_server);
        (loaded.await).map_err(|cause| Error::new(Reason::Unreachable, cause))
    }

    /// Makes the attempt in a task of its own, which revokes it unless the caller gets the outcome.
    async fn record(
        &self,
        operation: Operation,
        attempt: &Attempt,
        permit: impl Send + 'static,
        waits: &mut Waits,
    ) -> Result<Option<Allocation>, Error> {
        if let Operation::Commit { .. } = operation {
            // The caller knows its server already.
            let firm = Attempt {
                lapses: false,
                ..attempt.clone()
            };
            return self.repeat(operation, &firm, waits).await;
        }
        let (own_key, id) = (operation.key().into_owned(), attempt.id.clone());
        let (member, key, sent) = (self.member.clone(), own_key.clone(), attempt.clone());
        let call = async move { member.perform(operation, sent).await }.in_current_span();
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
        let outcome = match to_caller(answer.await.map_err(|_| too_late())?) {
            Ok(answer) => {
                let is_firm = answer.loading.is_none();
                let loaded = self.once_loaded(&own_key, attempt, answer, waits).await?;
                Ok(loaded.filter(|_| is_firm))
            }
            Err(error) => Err(error),
        };
        let _ = confirm.send(());
        outcome
    }
}

fn new_attempt(deadline: Instant, repeats: Option<Earlier>) -> Attempt {
    Attempt {
        id: uuid::Uuid::new_v4().simple().to_string(),
        expires: jiff::Timestamp::now() + deadline.saturating_duration_since(Instant::now()),
        deadline: Some(deadline),
        repeats,
        prefers: None,
        lapses: true,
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

//! Answers a caller's operation by asking members, in rounds, until the caller's deadline.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{StreamExt, stream};
use roadstead_api::Allocator;
use roadstead_api::fair_limit::FairLimit;
use roadstead_api::waiting::WaitingAllocator;
use roadstead_model::allocation::{Allocation, Error, Operation, Reason, Request};
use roadstead_model::routing::{Availability, Health, route};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;

use super::call::{Call, CallContext};
use super::errors::{RETRY_AFTER, RoundError};
use super::locks::RequestLocks;
use super::round::Round;
use super::{commit, lookup};
use crate::members::directory::{Directory, Federation};
use crate::metrics::Metrics;
use crate::request_ids::hints::Hints;
use crate::request_ids::revocations::Revocations;
use crate::status::decisions::Decisions;

/// One namespace can have half of these calls in progress, and half of its calls can wait.
pub(super) const MAX_CALLS: usize = 8192;
/// The pause between rounds grows from the first of these to the second. Jitter can double it.
const MIN_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// Retries add to the load of an overloaded member, so they go on for only this long.
const OVERLOAD_RETRY_LIMIT: Duration = Duration::from_millis(250);

/// Counts and limits the calls, and passes them through the waiting line to the [`Dispatcher`].
pub struct HubAllocator {
    waiting_line: WaitingAllocator,
    calls: FairLimit,
    metrics: Metrics,
    pub decisions: Decisions,
    _relay: AbortOnDropHandle<()>,
}

#[tonic::async_trait]
impl Allocator for HubAllocator {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        let request = match &operation {
            Operation::Allocate(request) => Some(request),
            _ => None,
        };
        let waits = request.is_some_and(|it| it.wait_for_capacity);
        let _waiting = waits.then(|| self.metrics.begin_waiting());
        let decision = request.map(|it| self.decisions.begin(it));
        let call = async {
            let timer = self.metrics.begin_request(&operation, waits);
            let outcome = match self.calls.take(operation.namespace()) {
                Some(_permit) => self.waiting_line.perform(operation, deadline).await,
                None => Err(too_many_calls(operation.namespace())),
            };
            timer.end(outcome.as_ref().err().map(|error| error.reason));
            outcome
        };
        match decision {
            Some(decision) => decision.follow(call).await,
            None => call.await,
        }
    }
}

/// The waiting line calls this once for most operations, and repeatedly for a request that waits.
struct Dispatcher {
    directory: Directory,
    locks: RequestLocks,
    context: CallContext,
}

#[tonic::async_trait]
impl Allocator for Dispatcher {
    /// A whole allocation at the hub. The other operations replace phases 3 to 6.
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        let key = match &operation {
            Operation::Allocate(request) => Cow::Owned(request.key()),
            Operation::Get(key)
            | Operation::Commit { key, .. }
            | Operation::Release { key, .. } => Cow::Borrowed(key),
        };

        // 1. Wait for earlier calls with this request id, so that a retry finds what they got.
        let Ok(lock) = timeout_at(deadline, self.locks.acquire(&key)).await else {
            let message = "an earlier call with this request id is still in progress";
            return Err(Error::new(Reason::Deadline, message));
        };
        let call = Call::begin(&self.context, &operation, &key, deadline);
        let mut backoff = RoundBackoff::new(deadline);

        let outcome = loop {
            // 2. Take a snapshot of the policies, and of the members that serve the namespace.
            let federation = self.directory.borrow().clone();
            let targets: Vec<_> = federation.targets(&key).collect();

            let result = match &operation {
                Operation::Allocate(request) => {
                    async {
                        // 3. Order the members by the policy, their estimates and their health.
                        let mut round = Round::route(&call, request, &federation, &targets);

                        // 4. Look for a server that the id already has. A retry gets its server
                        //    even if the policy has since been changed or deleted.
                        let allocation = match round.find_existing_server().await? {
                            Some(allocation) => allocation,
                            // 5. Otherwise ask the members in order, until one gives a new server.
                            //    Every attempt whose answer the caller does not get is revoked.
                            None => round.take_new_server().await?,
                        };

                        // 6. A member that could not be asked may turn out to have the id too, so
                        //    remember which member's server the caller got.
                        if targets
                            .iter()
                            .any(|it| it.connection().health() != Health::Up)
                        {
                            call.prefer_member(&allocation.cluster);
                        }
                        Ok(allocation)
                    }
                    .await
                }
                Operation::Commit {
                    cluster,
                    game_server,
                    ..
                } => commit::round(&call, &targets, cluster, game_server).await,
                Operation::Get(_) | Operation::Release { .. } => {
                    lookup::round(&call, &targets).await
                }
            };

            // 7. Start another round if it could end differently, and there is time for it.
            match result {
                Ok(allocation) => break Ok(allocation),
                Err(RoundError::Final(error)) => break Err(error),
                Err(RoundError::Retryable(error)) => match backoff.next_round(error.reason) {
                    Some(start) => sleep_until(start).await,
                    None => break Err(error),
                },
            }
        };
        drop(lock);

        // 8. A refused caller may never come back, so wait until the call's revocations are stored.
        //    A success does not wait: its server records the attempts that it supersedes, and it
        //    would be lost if the caller hung up meanwhile.
        if outcome.is_err() {
            self.context.revocations.stored(&call.last_revocation).await;
        } else if matches!(operation, Operation::Allocate(_)) {
            self.context.demand.settle(&key);
        }
        outcome
    }
}

impl HubAllocator {
    pub fn new(
        directory: Directory,
        hints: Hints,
        revocations: Revocations,
        metrics: Metrics,
    ) -> Self {
        let (gains, capacity) = watch::channel(());
        let relay = tokio::spawn(relay_gains(directory.clone(), gains));
        let dispatcher = Dispatcher {
            directory: directory.clone(),
            locks: RequestLocks::default(),
            context: CallContext::new(hints, revocations, metrics.clone()),
        };
        let waiting_line = WaitingAllocator::new(Arc::new(dispatcher), capacity)
            .with_eligible_members(move |request| {
                let federation = directory.borrow().clone();
                usable_members(&federation, request)
            });
        Self {
            waiting_line,
            calls: FairLimit::new(MAX_CALLS),
            metrics,
            decisions: Decisions::default(),
            _relay: AbortOnDropHandle::new(relay),
        }
    }
}

struct RoundBackoff {
    pauses: ExponentialBackoff,
    started: Instant,
    deadline: Instant,
}

impl RoundBackoff {
    fn new(deadline: Instant) -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(MIN_PAUSE)
            .with_max_delay(MAX_PAUSE)
            .with_jitter()
            .without_max_times();
        Self {
            pauses: pauses.build(),
            started: Instant::now(),
            deadline,
        }
    }

    /// Returns when to start the next round, or `None` if the caller should get the error now.
    fn next_round(&mut self, reason: Reason) -> Option<Instant> {
        let start = Instant::now() + self.pauses.next().unwrap_or(MAX_PAUSE);
        if reason == Reason::Overloaded && start > self.started + OVERLOAD_RETRY_LIMIT {
            return None;
        }
        // A round with no time to finish would only turn the error into DEADLINE.
        (start + MIN_PAUSE < self.deadline).then_some(start)
    }
}

fn too_many_calls(namespace: &str) -> Error {
    let message = format!("namespace {namespace} has too many calls in progress here");
    Error::new(Reason::Overloaded, message).with_retry_after(RETRY_AFTER)
}

/// The members that a request may use, by name.
fn usable_members(federation: &Federation, request: &Request) -> Vec<String> {
    let Some(policy) = federation.policy(&request.namespace, &request.policy) else {
        return Vec::new();
    };
    let unseen = |_: &str| (Availability::Unknown, Health::Up);
    let order = route(request, &policy.spec, federation.profiles(), unseen).order;
    let mut members: Vec<_> = order.iter().map(|it| it.member.to_owned()).collect();
    members.sort();
    members
}

/// Tells `capacity` of every member's gains, for as long as there is a directory.
async fn relay_gains(mut directory: Directory, capacity: watch::Sender<()>) {
    loop {
        let federation = directory.borrow_and_update().clone();
        let registered_members = federation.members.values();
        // Each stream begins with an item, which covers a gain while they were being replaced.
        let streams = registered_members
            .map(|registered| WatchStream::new(registered.connection.gains.subscribe()));
        let mut gains = stream::select_all(streams);
        loop {
            tokio::select! {
                Some(()) = gains.next() => capacity.send_replace(()),
                changed = directory.changed() => match changed {
                    Ok(()) => break,
                    Err(_) => return,
                },
            }
        }
    }
}

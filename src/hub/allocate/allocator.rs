//! Answers a caller's operation by asking members, in rounds, until the caller's deadline.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::future::join3;
use futures::{FutureExt, StreamExt, stream};
use roadstead_api::fair_limit::FairLimit;
use roadstead_api::waiting::WaitingAllocator;
use roadstead_api::{Allocator, loading};
use roadstead_model::allocation::{Allocation, Error, Operation, Reason, Request};
use roadstead_model::routing::{Availability, Health, route};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;

use super::bound;
use super::call::{Call, CallContext};
use super::errors::{RETRY_AFTER, RoundError};
use super::locks::RequestLocks;
use super::regional_demand::DemandCounter;
use super::round::Round;
use crate::members::directory::{Directory, Federation};
use crate::metrics::Metrics;
use crate::request_ids::{RequestIds, generated};

/// One namespace can have half of these calls in progress, and half of its calls can wait.
pub(super) const MAX_CALLS: usize = 8192;
/// The pause between rounds grows from the first of these to the second. Jitter can double it.
const MIN_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// Retries add to the load of an overloaded member, so they go on for only this long.
const OVERLOAD_RETRY_LIMIT: Duration = Duration::from_millis(250);
const DEDUCTION_CHECK: Duration = Duration::from_millis(500);

/// Counts and limits the calls, and passes them through the waiting line to the [`Dispatcher`].
pub struct HubAllocator {
    waiting_line: WaitingAllocator,
    calls: FairLimit,
    regional_demand: Arc<DemandCounter>,
    metrics: Metrics,
    _background: AbortOnDropHandle<()>,
}

#[tonic::async_trait]
impl Allocator for HubAllocator {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        let waits = matches!(&operation, Operation::Allocate(it) if it.wait_for_capacity);
        let _waiting = waits.then(|| self.metrics.begin_waiting());
        let timer = self.metrics.begin_request(&operation, waits);
        let outcome = match self.calls.take(operation.namespace()) {
            Some(_permit) => {
                self.regional_demand.count(&operation);
                self.waiting_line.perform(operation, deadline).await
            }
            None => Err(too_many_calls(operation.namespace())),
        };
        timer.end(outcome.as_ref().err().map(|error| error.reason));
        outcome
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
    /// A whole call at the hub. Phases 3 to 5 are in [`allocate`].
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        // 1. Wait for this replica's earlier calls with the request id. The store would order them
        //    too, but only by being asked again and again.
        let key = operation.key();
        let earlier_load = || self.context.awaited_load(&key);
        let lock = loading::behind_earlier_call(deadline, self.locks.acquire(&key), earlier_load);
        let lock = lock.await.ok_or_else(still_in_progress)?;
        let mut call = Call::begin(&self.context, &operation, &key, deadline);
        let mut backoff = RoundBackoff::new();

        let outcome = loop {
            // 2. Take a snapshot of the policies and the members.
            let federation = self.directory.borrow().clone();
            let result = match &operation {
                Operation::Allocate(request) => allocate(&mut call, request, &federation).await,
                // A get, a commit or a release goes to the member that the id is bound to.
                _ => (bound::round(&mut call, &federation).await)
                    .and_then(|found| found.ok_or_else(|| bound::not_found(&operation))),
            };

            // 6. Start another round if it could end differently, and there is time for it.
            let error = match result {
                Ok(allocation) => break Ok(allocation),
                Err(RoundError::Final(error)) => break Err(error),
                Err(RoundError::Retryable(error)) => error,
                Err(RoundError::IdInUse) => still_in_progress(),
            };
            let Some(start) = backoff.next_round(error.reason, call.deadline) else {
                break Err(error);
            };
            call.tracker.flush();
            sleep_until(start).await;
        };
        drop(lock);

        // 7. A refused caller may never come back, so wait until what was given up is stored. A
        //    success must not wait: its server counts as disclosed, even if the caller hangs up.
        if outcome.is_err() {
            call.tracker.store_abandoned().await;
        } else if matches!(operation, Operation::Allocate(_)) {
            self.context.demand.settle(&key);
        }
        outcome.map_err(|error| call.waits.explain(error))
    }
}

/// One round of an allocation.
async fn allocate(
    call: &mut Call<'_>,
    request: &Request,
    federation: &Federation,
) -> Result<Allocation, RoundError> {
    // 3. Most ids are new, and the write that binds one also shows that it was free. So look for a
    //    server that the id already has only if no such write would tell.
    let is_made_up_earlier = || generated::is_generated(&call.key.request_id);
    let looks_first = !request.id_is_generated && (request.behind_others || is_made_up_earlier());
    if looks_first && let Some(allocation) = bound::round(call, federation).await? {
        return Ok(allocation);
    }
    call.may_be_retry = !looks_first && !request.id_is_generated;

    // 4. Order the members by the policy, their estimates and their health, and ask them until one
    //    gives a server. Each attempt binds the id to its member first.
    let mut targets = Vec::with_capacity(federation.members.len());
    targets.extend(federation.targets(call.key));
    for target in targets.iter_mut().filter(|_| request.id_is_generated) {
        target.key.to_mut().request_id = generated::at_member(&request.request_id, target.member());
    }
    let mut round = Round::route(call, request, federation, &targets);
    match round.take_new_server().await {
        // 5. If the id turned out to be bound, or no attempt was made, this may be a retry.
        Err(error) if call.may_be_retry => bound::round(call, federation).await?.ok_or(error),
        outcome => outcome,
    }
}

fn still_in_progress() -> Error {
    let message = "an earlier call with this request id is still in progress";
    Error::new(Reason::Deadline, message)
}

impl HubAllocator {
    pub fn new(directory: Directory, request_ids: RequestIds, metrics: Metrics) -> Self {
        let (gains, capacity) = watch::channel(());
        let regional_demand = Arc::new(DemandCounter::new(directory.clone()));
        let background = join3(
            relay_gains(directory.clone(), gains),
            expire_deductions(directory.clone()),
            regional_demand.clone().share(request_ids.keyspace()),
        );
        let background = tokio::spawn(background.map(drop));
        let dispatcher = Dispatcher {
            directory: directory.clone(),
            locks: RequestLocks::default(),
            context: CallContext::new(request_ids, directory.clone(), metrics.clone()),
        };
        let waiting_line = WaitingAllocator::new(Arc::new(dispatcher), capacity)
            .with_eligible_members(move |request| {
                let federation = directory.borrow().clone();
                usable_members(&federation, request)
            });
        Self {
            waiting_line,
            calls: FairLimit::new(MAX_CALLS),
            regional_demand,
            metrics,
            _background: AbortOnDropHandle::new(background),
        }
    }
}

struct RoundBackoff {
    pauses: ExponentialBackoff,
    started: Instant,
}

impl RoundBackoff {
    fn new() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(MIN_PAUSE)
            .with_max_delay(MAX_PAUSE)
            .with_jitter()
            .without_max_times();
        Self {
            pauses: pauses.build(),
            started: Instant::now(),
        }
    }

    /// Returns when to start the next round, or `None` if the caller should get the error now.
    fn next_round(&mut self, reason: Reason, deadline: Instant) -> Option<Instant> {
        let start = Instant::now() + self.pauses.next().unwrap_or(MAX_PAUSE);
        if reason == Reason::Overloaded && start > self.started + OVERLOAD_RETRY_LIMIT {
            return None;
        }
        // A round with no time to finish would only turn the error into DEADLINE.
        (start + MIN_PAUSE < deadline).then_some(start)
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

async fn expire_deductions(directory: Directory) {
    loop {
        sleep(DEDUCTION_CHECK).await;
        let federation = directory.borrow().clone();
        for registered in federation.members.values() {
            registered.connection.estimate.write().deductions.expire();
        }
    }
}

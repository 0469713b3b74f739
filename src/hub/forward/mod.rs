//! Answers the hub's calls.
//!
//! ```text
//! Forwarder ──► api::waiting ──► dispatch ──► allocate, commit or lookup ──► call ──► a member
//! limits,       the queue        rounds       one round                      one attempt
//! metrics
//! ```

mod allocate;
mod call;
mod commit;
mod demand;
mod dispatch;
mod lookup;
mod turns;
mod verdict;

use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;

use self::dispatch::Dispatcher;
use self::verdict::RETRY_AFTER;
use super::decisions::Decisions;
use super::directory::{Directory, Federation};
use super::estimate::Outlook;
use super::hints::Hints;
use super::metrics::Metrics;
use super::revocations::Revocations;
use super::route::{Health, route};
use crate::allocation::{Allocation, Error, Key, Reason, Request};
use crate::api::Allocator;
use crate::api::shares::Shares;
use crate::api::waiting::Waiting;

/// One namespace can take half. Its waiting requests can take half of that.
const MAX_CALLS: usize = 8192;

pub struct Forwarder {
    queue: Waiting,
    calls: Shares,
    metrics: Metrics,
    pub decisions: Decisions,
    _relay: AbortOnDropHandle<()>,
}

#[tonic::async_trait]
impl Allocator for Forwarder {
    async fn allocate(&self, request: Request, deadline: Instant) -> Result<Allocation, Error> {
        let waits = request.wait_for_capacity;
        let _waiting = waits.then(|| self.metrics.begin_waiting());
        let namespace = request.namespace.clone();
        let pending = self.decisions.begin(&request);
        let call = self.queue.allocate(request, deadline);
        (pending.follow(self.admit("allocate", waits, &namespace, call))).await
    }

    async fn get(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        let namespace = key.namespace.clone();
        (self.admit("get", false, &namespace, self.queue.get(key, deadline))).await
    }

    async fn commit(
        &self,
        key: Key,
        cluster: String,
        game_server: String,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let namespace = key.namespace.clone();
        let commit = self.queue.commit(key, cluster, game_server, deadline);
        self.admit("commit", false, &namespace, commit).await
    }

    async fn release(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        let namespace = key.namespace.clone();
        let release = self.queue.release(key, deadline);
        self.admit("release", false, &namespace, release).await
    }
}

impl Forwarder {
    pub fn new(
        directory: Directory,
        hints: Hints,
        revocations: Revocations,
        metrics: Metrics,
    ) -> Self {
        let (gains, capacity) = watch::channel(());
        let relay = tokio::spawn(relay_gains(directory.clone(), gains));
        let dispatcher = Dispatcher::new(directory.clone(), hints, revocations, metrics.clone());
        let queue = Waiting::new(Arc::new(dispatcher), capacity).with_reach(move |request| {
            let federation = directory.borrow().clone();
            reach(&federation, request)
        });
        Self {
            queue,
            calls: Shares::new(MAX_CALLS),
            metrics,
            decisions: Decisions::default(),
            _relay: AbortOnDropHandle::new(relay),
        }
    }

    async fn admit(
        &self,
        name: &'static str,
        waits: bool,
        namespace: &str,
        call: impl Future<Output = Result<Allocation, Error>>,
    ) -> Result<Allocation, Error> {
        let timed = self.metrics.begin_request(name, waits);
        let outcome = match self.calls.take(namespace) {
            Some(_place) => call.await,
            None => {
                let message = format!("namespace {namespace} has too many calls in progress here");
                Err(Error::new(Reason::Overloaded, message).with_retry_after(RETRY_AFTER))
            }
        };
        timed.end(outcome.as_ref().err().map(|error| error.reason));
        outcome
    }
}

/// The members that a request may use, by name.
fn reach(federation: &Federation, request: &Request) -> Vec<String> {
    let Some(policy) = federation.policy(&request.namespace, &request.policy) else {
        return Vec::new();
    };
    let unseen = |_: &str| (Outlook::Unknown, Health::Up);
    let order = route(request, &policy.spec, federation.profiles(), unseen).order;
    let mut members: Vec<_> = order.iter().map(|it| it.member.to_owned()).collect();
    members.sort();
    members
}

/// Tells `capacity` of every member's gains, for as long as there is a directory.
async fn relay_gains(mut directory: Directory, capacity: watch::Sender<()>) {
    loop {
        let federation = directory.borrow_and_update().clone();
        let sites = federation.members.values();
        // Each stream begins with an item, which covers a gain while they were being replaced.
        let streams = sites.map(|site| WatchStream::new(site.contact.gains.subscribe()));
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

#[cfg(test)]
mod tests;

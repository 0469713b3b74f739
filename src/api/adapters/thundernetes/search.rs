//! Finds a server of a build, in whichever namespace the caller may use.

use std::collections::BTreeSet;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, stream};
use roadstead_model::allocation::{Allocation, Error, Operation, Reason, Request, State};
use roadstead_model::resources::fleet::BUILD_LABEL;
use tokio::time::{Instant, sleep};

use super::wire::AllocateRequest;
use crate::access::Verb;
use crate::gate::Call;
use crate::service::{DEFAULT_TIMEOUT, Service, deadline, until_deadline};

/// How many of one call's permissions the API server is asked about at a time.
const REVIEWS_AT_ONCE: usize = 4;
/// Two calls that race in different namespaces can both be refused, so each waits a random time.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(500))
    .with_jitter()
    .without_max_times();

pub async fn allocate(
    service: &Service,
    call: &Call,
    request: &AllocateRequest,
) -> Result<Allocation, Error> {
    let deadline = deadline(call, DEFAULT_TIMEOUT);
    let search = Search {
        service,
        call,
        request,
        deadline,
    };
    until_deadline(search.run(), call, None).await
}

struct Search<'a> {
    service: &'a Service,
    call: &'a Call,
    request: &'a AllocateRequest,
    deadline: Instant,
}

/// The namespaces that may have the build, by what is known of the caller's rights there.
#[derive(Default)]
struct Namespaces {
    permitted: Vec<String>,
    /// The API server could not be asked about these. The caller gets no server from them, but may
    /// have got one earlier.
    undecided: Vec<String>,
}

impl Search<'_> {
    async fn run(&self) -> Result<Allocation, Error> {
        let locations = self.service.catalog.find_build(&self.request.build).await;
        let all = self.review(&locations.seen | &locations.possible).await?;
        let mut targets = all.permitted.clone();
        if targets.iter().any(|it| locations.seen.contains(it)) {
            targets.retain(|it| locations.seen.contains(it));
        }
        // An allocation finds a repeat in its own namespace, so the first needs no lookup.
        let others = (all.permitted.iter()).filter(|it| Some(*it) != targets.first());
        if let Some(allocation) = self.existing_in_any(others.collect()).await? {
            return Ok(allocation);
        }
        for pause in PAUSES.build() {
            match self.allocate_in_first(&targets, &all).await {
                Ok(allocation) => return self.if_same_build(allocation),
                // Another namespace has the session or is taking it, or the session has another
                // cookie or other players, which Thundernetes ignores in a repeat.
                Err(error) if error.reason == Reason::RequestIdReused => {}
                Err(error) => return Err(error),
            }
            if let Some(allocation) = self.existing_in_any(all.permitted.iter().collect()).await? {
                return Ok(allocation);
            }
            if Instant::now() + pause >= self.deadline {
                break;
            }
            sleep(pause).await;
        }
        let message = "another call has the session, and its server cannot be found; try again";
        Err(Error::new(Reason::Unreachable, message))
    }

    async fn review(&self, namespaces: BTreeSet<String>) -> Result<Namespaces, Error> {
        let review = |namespace: String| async move {
            let (call, deadline) = (self.call, self.deadline);
            let answer = (self.service).authorize(call, Verb::Create, &namespace, deadline);
            (answer.await, namespace)
        };
        let reviews: Vec<_> = namespaces.into_iter().map(review).collect();
        let mut reviews = stream::iter(reviews).buffered(REVIEWS_AT_ONCE);
        let (mut all, mut failure) = (Namespaces::default(), None);
        while let Some((answer, namespace)) = reviews.next().await {
            match answer {
                Ok(()) => all.permitted.push(namespace),
                Err(error) if error.reason == Reason::Forbidden => {}
                Err(error) => {
                    all.undecided.push(namespace);
                    failure = Some(error);
                }
            }
        }
        // While the API server is unreachable, a caller keeps the namespaces that it is known to
        // have.
        match failure {
            Some(error) if all.permitted.is_empty() => Err(error),
            _ => Ok(all),
        }
    }

    /// Allocates in the first of the `targets` that has room.
    async fn allocate_in_first(
        &self,
        targets: &[String],
        all: &Namespaces,
    ) -> Result<Allocation, Error> {
        // Another tenant's build looks the same as one that does not exist.
        let message = format!(
            "no fleet that you may use has the build {}",
            self.request.build
        );
        let mut refusal = Error::new(Reason::NotFound, message);
        for namespace in targets {
            // A request id is scoped to its namespace, and a session is not.
            let others = all.permitted.iter().chain(&all.undecided);
            let operation = Operation::Allocate(Request {
                other_namespaces: others.filter(|it| *it != namespace).cloned().collect(),
                ..self.request.request_in(namespace)
            });
            let allocator = &self.service.allocator;
            match allocator.perform(operation, self.deadline).await {
                Err(error) if matches!(error.reason, Reason::NoCapacity | Reason::NoPolicy) => {
                    if refusal.reason != Reason::NoCapacity {
                        refusal = error;
                    }
                }
                outcome => return outcome,
            }
        }
        Err(refusal)
    }

    /// This is part of a repeated allocation, so the right to allocate covers it.
    async fn existing_in_any(&self, namespaces: Vec<&String>) -> Result<Option<Allocation>, Error> {
        for namespace in namespaces {
            let get = Operation::Get(self.request.request_in(namespace).key());
            match self.service.allocator.perform(get, self.deadline).await {
                Ok(allocation) => return self.if_same_build(allocation).map(Some),
                Err(error) if error.reason == Reason::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// The id may also belong to a request from our own API, and a hold would expire under the
    /// match.
    fn if_same_build(&self, allocation: Allocation) -> Result<Allocation, Error> {
        let same = allocation.labels.get(BUILD_LABEL) == Some(&self.request.build);
        if same && allocation.state == State::Allocated {
            return Ok(allocation);
        }
        let id = &self.request.session_id;
        let message = format!("the session {id} has a server of another build, or a hold");
        Err(Error::new(Reason::RequestIdReused, message))
    }
}

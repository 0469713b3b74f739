//! Finds a server of a build, in whichever namespace the caller may use.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use roadstead_model::allocation::{Allocation, Error, Operation, Reason, State};
use roadstead_model::resources::fleet::BUILD_LABEL;
use tokio::time::Instant;

use super::wire::AllocateRequest;
use crate::access::Verb;
use crate::gate::Call;
use crate::service::{DEFAULT_TIMEOUT, Service, deadline, until_deadline};

/// How many of one call's permissions the API server is asked about at a time.
const REVIEWS_AT_ONCE: usize = 4;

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
    until_deadline(search.run(), deadline).await
}

struct Search<'a> {
    service: &'a Service,
    call: &'a Call,
    request: &'a AllocateRequest,
    deadline: Instant,
}

impl Search<'_> {
    async fn run(&self) -> Result<Allocation, Error> {
        let locations = self.service.catalog.find_build(&self.request.build).await;
        let mut namespaces = self.permitted(locations.seen).await?;
        if namespaces.is_empty() {
            namespaces = self.permitted(locations.possible).await?;
        }
        // A request id is scoped to its namespace. Without this check, a repeat of a session that
        // was served in a later namespace would get a second server once the first namespace has
        // one free.
        for namespace in namespaces.iter().skip(1) {
            if let Some(allocation) = self.existing(namespace).await? {
                return Ok(allocation);
            }
        }
        // Another tenant's build looks the same as one that does not exist.
        let message = format!(
            "no fleet that you may use has the build {}",
            self.request.build
        );
        let mut refusal = Error::new(Reason::NotFound, message);
        for namespace in &namespaces {
            match self.allocate_in(namespace).await {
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

    async fn permitted(&self, namespaces: BTreeSet<String>) -> Result<Vec<String>, Error> {
        let reviews = stream::iter(namespaces).map(|namespace| self.review(namespace));
        let mut reviews = reviews.buffered(REVIEWS_AT_ONCE);
        let (mut permitted, mut failure) = (Vec::new(), None);
        while let Some(review) = reviews.next().await {
            match review {
                Ok(namespace) => permitted.push(namespace),
                Err(error) if error.reason == Reason::Forbidden => {}
                Err(error) => failure = Some(error),
            }
        }
        // While the API server is unreachable, a caller keeps the namespaces that it is known to
        // have.
        match failure {
            Some(error) if permitted.is_empty() => Err(error),
            _ => Ok(permitted),
        }
    }

    async fn review(&self, namespace: String) -> Result<String, Error> {
        (self.service)
            .authorize(self.call, Verb::Create, &namespace, self.deadline)
            .await?;
        Ok(namespace)
    }

    async fn allocate_in(&self, namespace: &str) -> Result<Allocation, Error> {
        let request = self.request.request_in(namespace);
        let allocator = &self.service.allocator;
        match allocator
            .perform(Operation::Allocate(request), self.deadline)
            .await
        {
            // Thundernetes ignores the cookie and players of a repeat.
            Err(error) if error.reason == Reason::RequestIdReused => {
                self.existing(namespace).await?.ok_or_else(|| {
                    let message = "the session ended while it was being looked up; try again";
                    Error::new(Reason::Unreachable, message)
                })
            }
            Ok(allocation) => self.if_same_build(allocation),
            Err(error) => Err(error),
        }
    }

    /// This is part of a repeated allocation, so the right to allocate covers it.
    async fn existing(&self, namespace: &str) -> Result<Option<Allocation>, Error> {
        let key = self.request.request_in(namespace).key();
        match self
            .service
            .allocator
            .perform(Operation::Get(key), self.deadline)
            .await
        {
            Ok(allocation) => self.if_same_build(allocation).map(Some),
            Err(error) if error.reason == Reason::NotFound => Ok(None),
            Err(error) => Err(error),
        }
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

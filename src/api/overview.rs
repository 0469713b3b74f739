//! The calls that only look: the federation's status, and where a request would go.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use uuid::Uuid;

use super::access::Verb;
use super::admission::Call;
use super::capacity::Counted;
use super::service::{DEFAULT_TIMEOUT, Service, deadline, read_timeout};
use crate::allocation::{Error, Reason, Request, syntax};
use crate::proto::v1;

/// A caller without a grant for the whole cluster costs one review for each namespace.
const MAX_REVIEWED_NAMESPACES: usize = 256;
const CONCURRENT_REVIEWS: usize = 8;

/// What a hub has seen. Calls arrive validated and authorized, and change nothing.
#[tonic::async_trait]
pub trait Overview: Send + Sync + 'static {
    /// Those with a policy or a fleet. The answer covers every tenant, so it must not reach a caller.
    fn namespaces(&self) -> BTreeSet<String>;

    fn status(&self, scope: &Scope) -> v1::FederationStatus;

    /// Asks the estimators for what `status` leaves unset. It takes a second at most.
    async fn add_fits(&self, fleets: &mut [v1::FleetStatus]);

    async fn estimate(
        &self,
        namespace: &str,
        counted: &Counted,
    ) -> Result<v1::EstimateResponse, Error>;

    /// The last minutes, in the form that the hub's page reads.
    fn activity(&self, scope: &Scope) -> serde_json::Value;

    fn explain(&self, request: &Request) -> Result<v1::Explanation, Error>;
}

/// The namespaces that a caller is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Only(BTreeSet<String>),
}

impl Scope {
    pub fn includes(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(namespaces) => namespaces.contains(namespace),
        }
    }
}

impl Service {
    pub async fn explain(
        &self,
        call: &Call,
        mut message: v1::AllocateRequest,
    ) -> Result<v1::Explanation, Error> {
        if message.request_id.is_empty() {
            message.request_id = Uuid::new_v4().to_string();
        }
        let deadline = deadline(call, read_timeout(message.timeout)?);
        let request = Request::try_from(message)?;
        (self.permit(call, Verb::Get, &request.namespace, deadline)).await?;
        self.hub()?.explain(&request)
    }

    pub async fn status(
        &self,
        call: &Call,
        namespace: &str,
    ) -> Result<v1::FederationStatus, Error> {
        let scope = self.scope(call, namespace).await?;
        let hub = self.hub()?;
        let mut status = hub.status(&scope);
        hub.add_fits(&mut status.fleets).await;
        Ok(status)
    }

    /// That namespace, or if it is empty, all in which the caller may get allocations.
    pub async fn scope(&self, call: &Call, namespace: &str) -> Result<Scope, Error> {
        let deadline = deadline(call, DEFAULT_TIMEOUT);
        if !namespace.is_empty() {
            syntax::namespace("namespace", namespace)?;
            self.permit(call, Verb::Get, namespace, deadline).await?;
            return Ok(Scope::Only([namespace.to_owned()].into()));
        }
        // To RBAC, no namespace means all of them.
        match self.permit(call, Verb::Get, "", deadline).await {
            Err(refusal) if refusal.reason == Reason::Forbidden => {}
            answer => return answer.map(|()| Scope::All),
        }
        let known = (self.overview.as_ref()).map_or_else(BTreeSet::new, |it| it.namespaces());
        if known.len() > MAX_REVIEWED_NAMESPACES {
            let problem = "this hub has too many to check them all; name one";
            return Err(Error::invalid("namespace", problem));
        }
        let review = |namespace: String| async move {
            let answer = self.permit(call, Verb::Get, &namespace, deadline).await;
            answer.map(|()| namespace)
        };
        let reviews: Vec<_> = known.into_iter().map(review).collect();
        let mut answers = stream::iter(reviews).buffer_unordered(CONCURRENT_REVIEWS);
        let mut granted = BTreeSet::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(namespace) => drop(granted.insert(namespace)),
                Err(refusal) if refusal.reason == Reason::Forbidden => {}
                Err(failure) => return Err(failure),
            }
        }
        if granted.is_empty() {
            let message = format!(
                "{:?} may not get allocations.roadstead.dev in any namespace that has a policy or \
                 a fleet; bind the ClusterRole roadstead-allocator to it",
                call.user.name
            );
            return Err(Error::new(Reason::Forbidden, message));
        }
        Ok(Scope::Only(granted))
    }

    pub fn hub(&self) -> Result<&Arc<dyn Overview>, Error> {
        let message = "this is an agent, which has no policies or members; ask a hub";
        (self.overview.as_ref()).ok_or_else(|| Error::new(Reason::NoPolicy, message))
    }
}

//! The read-only questions that only a hub can answer.

use std::collections::BTreeSet;

use roadstead_model::allocation::{Error, Request};
use roadstead_proto::v1;

/// What a hub has seen. Calls arrive validated and authorized, and change nothing.
#[tonic::async_trait]
pub trait Overview: Send + Sync + 'static {
    /// Returns the namespaces that have a policy or a fleet. The answer covers every tenant, so it
    /// must not reach a caller.
    fn namespaces(&self) -> BTreeSet<String>;

    fn status(&self, scope: &Scope) -> v1::FederationStatus;

    /// Asks the estimators for what `status` leaves unset. It takes a second at most.
    async fn add_fits(&self, fleets: &mut [v1::FleetStatus]);

    async fn estimate(
        &self,
        namespace: &str,
        counted: &EstimateSubject,
    ) -> Result<v1::EstimateResponse, Error>;

    /// Returns the activity of the last few minutes, in the form that the hub's page reads.
    async fn activity(&self, scope: &Scope) -> serde_json::Value;

    async fn explain(&self, request: &Request) -> Result<v1::Explanation, Error>;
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

/// The fleet or pod for which a caller wants to know how many more servers would fit.
#[derive(Debug, PartialEq)]
pub enum EstimateSubject {
    Fleet(String),
    /// The pod is kept as JSON text.
    Pod(String),
}

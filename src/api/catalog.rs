//! Looks up what other projects' requests leave unsaid: Agones's name no policy, and
//! Thundernetes's no namespace.

use std::collections::{BTreeMap, BTreeSet};

use crate::allocation::Error;

#[tonic::async_trait]
pub trait Catalog: Send + Sync + 'static {
    /// The name of a policy that has these labels. `None` at an agent, which does not route.
    fn policy(
        &self,
        namespace: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<Option<String>, Error>;

    /// `build` is in lower case. The answer covers every tenant, so it must not reach a caller.
    async fn find_build(&self, build: &str) -> Whereabouts;
}

/// The namespaces in which to ask for a build.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Whereabouts {
    /// A fleet there has it.
    pub seen: BTreeSet<String>,
    /// A member that serves these has fleets that are not known just now.
    pub possible: BTreeSet<String>,
}

//! One FederatedFleet's task.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Context;
use super::orders::{self, ask};
use super::rollout::has_template;
use super::shares::{Rules, Shares};
use super::status::{self, Outcome};
use super::survey::survey;
use crate::cluster::FIELD_MANAGER;
use crate::resources::federated_fleet::{
    FINALIZER, FederatedFleet, FederatedFleetStatus, Progress,
};

/// Room changes without an event, so a pass comes this often.
const PACE: Duration = Duration::from_secs(1);
/// Lets the members' watches show what the last pass wrote.
const PAUSE: Duration = Duration::from_millis(200);

struct Worker<'a> {
    context: &'a Context,
    api: Api<FederatedFleet>,
    shares: Shares,
    /// Of the last pass, whether or not it was stored.
    status: FederatedFleetStatus,
}

pub async fn run(context: Arc<Context>, mut versions: watch::Receiver<Arc<FederatedFleet>>) {
    let first = versions.borrow().clone();
    let status = first.status.clone().unwrap_or_default();
    let mut worker = Worker {
        context: &context,
        api: Api::namespaced(
            context.client.clone(),
            &first.namespace().unwrap_or_default(),
        ),
        shares: Shares::recorded(&status.members),
        status,
    };
    let mut complaint = None;
    loop {
        let federated = versions.borrow_and_update().clone();
        let failure = worker.pass(&federated).await.err();
        if let Some(cause) = failure.as_ref().filter(|_| failure != complaint) {
            tracing::warn!(cause, "cannot write to the FederatedFleet");
        }
        complaint = failure;
        sleep(PAUSE).await;
        if let Ok(Err(_)) = timeout(PACE - PAUSE, versions.changed()).await {
            return;
        }
    }
}

impl Worker<'_> {
    async fn pass(&mut self, federated: &FederatedFleet) -> Result<(), String> {
        let is_deleted = federated.metadata.deletion_timestamp.is_some();
        // Nothing is made in a member until the finalizer is seen to be stored.
        if !federated.finalizers().iter().any(|it| it == FINALIZER) {
            return match is_deleted {
                true => Ok(()),
                false => self.set_finalizer(federated, true).await,
            };
        }
        self.status = self.reconcile(federated).await;
        if is_deleted && self.status.members.is_empty() {
            return self.set_finalizer(federated, false).await;
        }
        if federated.status.as_ref() == Some(&self.status) {
            return Ok(());
        }
        let applied = Patch::Apply(json!({
            "apiVersion": "roadstead.dev/v1",
            "kind": "FederatedFleet",
            "metadata": {"uid": federated.uid()},
            "status": self.status,
        }));
        let (name, params) = (
            federated.name_any(),
            PatchParams::apply(FIELD_MANAGER).force(),
        );
        ask(self.api.patch_status(&name, &params, &applied))
            .await
            .map(drop)
    }

    async fn reconcile(&mut self, federated: &FederatedFleet) -> FederatedFleetStatus {
        let (spec, last) = (&federated.spec, &mut self.status);
        if Some(last.observed_generation) != federated.metadata.generation {
            self.shares.forget_room();
        }
        if last.revision != status::revision(&spec.fleet) {
            for member in &mut last.members {
                member.rollout = member.rollout.and(Some(Progress::Outdated));
            }
        }
        let Some(posts) = survey(self.context, federated, &last.members).await else {
            return status::without_policy(federated, last, Timestamp::now());
        };
        let rules = Rules {
            buffer: spec.fleet.buffer,
            grace: Duration::from_secs(spec.grace_seconds().into()),
            patience: Duration::from_secs(spec.fleet.progress_deadline_seconds().into()),
        };
        let others_wait =
            (posts.iter()).any(|it| it.progress(federated) == Some(Progress::Outdated));
        let readings = Vec::from_iter(posts.iter().map(|it| it.reading(federated, others_wait)));
        let portions = self.shares.decide(rules, &readings, Instant::now());
        let specs = orders::specs(federated, &posts, &portions);
        let writes = (posts.iter().zip(&specs))
            .map(|(post, spec)| orders::carry_out(federated, post, spec.as_ref()));
        let written = join_all(Vec::from_iter(writes)).await;

        let mut outcomes = Vec::new();
        for (index, (post, written)) in posts.iter().zip(written).enumerate() {
            let was_given = specs[index]
                .as_ref()
                .is_some_and(|it| has_template(it, &spec.fleet));
            let progress = match post.progress(federated) {
                None | Some(Progress::Outdated)
                    if was_given
                        && post.client.is_ok()
                        && (written.is_ok() || post.fleet.is_some()) =>
                {
                    Some(Progress::Updating)
                }
                seen => seen,
            };
            outcomes.push(Outcome {
                post,
                portion: portions[index],
                progress,
                failure: written.err(),
            });
        }
        status::status(federated, last, &outcomes, Timestamp::now())
    }

    async fn set_finalizer(&self, federated: &FederatedFleet, is_held: bool) -> Result<(), String> {
        let others = federated
            .finalizers()
            .iter()
            .map(String::as_str)
            .filter(|it| *it != FINALIZER);
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": federated.resource_version(),
            "finalizers": Vec::from_iter(others.chain(is_held.then_some(FINALIZER))),
        }}));
        let (name, params) = (federated.name_any(), PatchParams::default());
        ask(self.api.patch(&name, &params, &patch)).await.map(drop)
    }
}

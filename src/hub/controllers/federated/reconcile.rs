//! Reconciles one FederatedFleet.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use roadstead_model::resources::federated_fleet::{
    Command, FINALIZER, FederatedFleet, FederatedFleetStatus, Phase, Progress, ROLLOUT_ANNOTATION,
};
use roadstead_platform::cluster::{FIELD_MANAGER, has_finalizer, set_finalizer};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::apply;
use super::apply::send_request;
use super::canary::Rollout;
use super::evidence;
use super::fleet_watch::FleetWatches;
use super::observe::observe_members;
use super::overrides::present_revision;
use super::rollout::has_template;
use super::shares::{ShareRules, Shares};
use super::status;
use super::status::MemberOutcome;
use crate::members::directory::Directory;

/// Room changes without an event, so a pass comes this often.
const PASS_INTERVAL: Duration = Duration::from_secs(1);
/// This pause lets the members' watches show what the last pass wrote.
const PAUSE: Duration = Duration::from_millis(200);

/// What is remembered of one FederatedFleet between its passes.
pub struct FleetReconciler {
    api: Api<FederatedFleet>,
    directory: Directory,
    fleet_watches: Arc<FleetWatches>,
    shares: Shares,
    /// This is the status that the last pass computed, whether or not it was stored.
    status: FederatedFleetStatus,
    last_seen: Option<Arc<FederatedFleet>>,
    last_error: Option<String>,
    next_pass: Instant,
}

impl FleetReconciler {
    pub fn new(
        client: &Client,
        directory: &Directory,
        fleet_watches: &Arc<FleetWatches>,
        federated: &FederatedFleet,
    ) -> Self {
        let status = federated.status.clone().unwrap_or_default();
        Self {
            api: Api::namespaced(client.clone(), &federated.namespace().unwrap_or_default()),
            directory: directory.clone(),
            fleet_watches: fleet_watches.clone(),
            shares: Shares::recorded(&status.members),
            status,
            last_seen: None,
            last_error: None,
            next_pass: Instant::now(),
        }
    }

    /// Makes a pass if the object has changed or one is due. Returns the time until the next.
    pub async fn reconcile(&mut self, federated: Arc<FederatedFleet>) -> Duration {
        let is_known = (self.last_seen.as_ref()).is_some_and(|it| Arc::ptr_eq(it, &federated));
        if !is_known || Instant::now() >= self.next_pass {
            let failure = self.pass(&federated).await.err();
            if let Some(cause) = failure.as_ref().filter(|_| failure != self.last_error) {
                tracing::warn!(cause, "cannot write to the FederatedFleet");
            }
            (self.last_seen, self.last_error) = (Some(federated), failure);
            self.next_pass = Instant::now() + PASS_INTERVAL;
            sleep(PAUSE).await;
        }
        self.next_pass.saturating_duration_since(Instant::now())
    }

    async fn pass(&mut self, federated: &FederatedFleet) -> Result<(), String> {
        let is_deleted = federated.metadata.deletion_timestamp.is_some();
        // Nothing is made in a member until the finalizer is seen to be stored.
        if !has_finalizer(federated, FINALIZER) {
            return match is_deleted {
                true => Ok(()),
                false => self.set_finalizer(federated, true).await,
            };
        }
        self.status = self.update_members(federated).await;
        if is_deleted && self.status.members.is_empty() {
            return self.set_finalizer(federated, false).await;
        }
        if federated.status.as_ref() != Some(&self.status) {
            write_status(&self.api, federated, &self.status).await?;
        }
        self.drop_outdated_command(federated).await
    }

    /// It would otherwise apply again if its template came back.
    async fn drop_outdated_command(&self, federated: &FederatedFleet) -> Result<(), String> {
        let annotations = federated.annotations();
        let is_current = Command::of(annotations, &present_revision(federated).name).is_some();
        if is_current || !annotations.contains_key(ROLLOUT_ANNOTATION) {
            return Ok(());
        }
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": federated.resource_version(),
            "annotations": {ROLLOUT_ANNOTATION: null},
        }}));
        let (name, params) = (federated.name_any(), PatchParams::default());
        send_request(self.api.patch(&name, &params, &patch))
            .await
            .map(drop)
    }

    async fn update_members(&mut self, federated: &FederatedFleet) -> FederatedFleetStatus {
        let (spec, last) = (&federated.spec, &mut self.status);
        if Some(last.observed_generation) != federated.metadata.generation {
            self.shares.forget_room();
        }
        let present = present_revision(federated);
        let command = Command::of(federated.annotations(), &present.name);
        let mut rollout = Rollout::resume(spec, present, command, &last.rollout);
        if last.revision != rollout.present.name {
            for member in &mut last.members {
                member.rollout = member.rollout.and(Some(Progress::Outdated));
            }
        }
        let federation = self.directory.borrow().clone();
        let watches = &self.fleet_watches;
        let observed = observe_members(&federation, watches, federated, &rollout, &last.members);
        let Some(mut member_fleets) = observed.await else {
            return status::without_policy(federated, last, Timestamp::now());
        };
        rollout.advance(evidence::gather(&federated.name_any(), &member_fleets));
        let phase = rollout.status.phase;
        let changes_course =
            (phase == Phase::RolledBack) != (last.rollout.phase == Phase::RolledBack);
        if changes_course {
            // The members will forget why, so a next leader must find it stored. But a rollback
            // does not wait for an API server that is away.
            last.rollout.clone_from(&rollout.status);
            let _ = write_status(&self.api, federated, last).await;
        }
        for member_fleet in &mut member_fleets {
            member_fleet.steer(&rollout, changes_course);
        }
        let rules = ShareRules {
            buffer: spec.fleet.buffer,
            grace: Duration::from_secs(spec.grace_seconds().into()),
            node_wait: Duration::from_secs(spec.fleet.progress_deadline_seconds().into()),
        };
        let others_wait =
            (member_fleets.iter()).any(|it| it.progress() == Some(Progress::Outdated));
        let inputs = Vec::from_iter(
            member_fleets
                .iter()
                .map(|it| it.share_input(federated, others_wait)),
        );
        let assignments = self.shares.decide(rules, &inputs, Instant::now());
        let specs = apply::specs(phase, &member_fleets, &assignments, Timestamp::now());
        let writes = (member_fleets.iter().zip(&specs))
            .map(|(member_fleet, spec)| apply::apply(federated, member_fleet, spec.as_ref()));
        let written = join_all(Vec::from_iter(writes)).await;

        let mut outcomes = Vec::new();
        for (index, (member_fleet, written)) in member_fleets.iter().zip(written).enumerate() {
            let given = specs[index].as_ref().zip(member_fleet.wanted.as_ref().ok());
            let was_given = given.is_some_and(|(spec, wanted)| has_template(spec, wanted));
            let progress = match member_fleet.progress() {
                None | Some(Progress::Outdated)
                    if was_given
                        && member_fleet.client.is_ok()
                        && (written.is_ok() || member_fleet.fleet.is_some()) =>
                {
                    Some(Progress::Updating)
                }
                seen => seen,
            };
            outcomes.push(MemberOutcome {
                member_fleet,
                assignment: assignments[index],
                progress,
                failure: written.err(),
            });
        }
        status::status(federated, last, rollout, &outcomes, Timestamp::now())
    }

    async fn set_finalizer(
        &self,
        federated: &FederatedFleet,
        is_present: bool,
    ) -> Result<(), String> {
        send_request(set_finalizer(&self.api, federated, FINALIZER, is_present))
            .await
            .map(drop)
    }
}

async fn write_status(
    api: &Api<FederatedFleet>,
    federated: &FederatedFleet,
    status: &FederatedFleetStatus,
) -> Result<(), String> {
    let applied = Patch::Apply(json!({
        "apiVersion": "roadstead.dev/v1",
        "kind": "FederatedFleet",
        "metadata": {"uid": federated.uid()},
        "status": status,
    }));
    let params = PatchParams::apply(FIELD_MANAGER).force();
    (send_request(api.patch_status(&federated.name_any(), &params, &applied)).await).map(drop)
}

//! Passes a node's capacity from placeholders to servers' pods, with no moment at which it is free.
//!
//! The scheduler keeps the capacity of a pod that is nominated to a node from pods of the same or a
//! lower priority. The kubelet knows nothing of nominations, so it never sees both pods at once.
//! The server's pod, which we call the incoming pod, is made with a scheduling gate, and then:
//!
//! 1. It is nominated to its placeholder's node, where the capacity counts twice.
//! 2. The placeholder is deleted.
//! 3. The gate is lifted, and the scheduler tries the nominated node first.

mod plan;

use std::time::Duration;

use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use roadstead_platform::cluster::{ObjectKey, REQUEST_TIMEOUT, RequestError, with_deadline};
use serde_json::{Value, json};
use tokio::time::Instant;

pub use self::plan::SETTLE;
use self::plan::{HandOverStep, IncomingPod, KeptPlaceholder, NodeSnapshot, plan};
use super::controller::ReservationController;
use super::pod_metadata::{GATE, Role, TrackedPod};
use super::tracker::PlaceholderTracker;
use crate::keys::FleetKey;

const BUSY_PACE: Duration = Duration::from_millis(50);
const IDLE_PACE: Duration = Duration::from_secs(1);
/// This limit applies to each node separately.
const CONCURRENT_WRITES: usize = 8;
/// A finished server's pod that stays longer than this is stuck, and we stop waiting for its
/// capacity.
const MAX_WAIT_FOR_DELETION: Duration = Duration::from_secs(300);

impl ReservationController<'_> {
    pub async fn reconcile_node(&self, node: ObjectKey) -> anyhow::Result<()> {
        let (snapshot, vacated) = self.snapshot_node(&mut self.state.tracker.lock(), &node.name);
        for fleet in vacated {
            self.wake_pending_servers(&fleet);
        }
        if !snapshot.incoming_pods.is_empty() || !snapshot.kept.is_empty() {
            let pace = if snapshot.is_busy() {
                BUSY_PACE
            } else {
                IDLE_PACE
            };
            self.state.node_queue.add_after(node.clone(), pace);
        }
        let writes = Vec::from_iter(
            plan(&snapshot)
                .into_iter()
                .map(|it| self.perform_step(&node.name, it)),
        );
        let writes = futures::stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
        let outcomes: Vec<_> = writes.collect().await;
        Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
    }

    /// Also returns the fleets for which a kept placeholder has just become available.
    fn snapshot_node(
        &self,
        tracker: &mut PlaceholderTracker,
        node: &str,
    ) -> (NodeSnapshot, Vec<FleetKey>) {
        let (now, keys, mut vacated) = (Instant::now(), tracker.unbound_on(node), Vec::new());
        for key in &keys {
            if let Some(entry) = tracker.get(key).filter(|it| it.vacated.is_none())
                && let Role::Placeholder {
                    fleet,
                    kept: Some(kept),
                    ..
                } = &entry.pod.role
                && (self.pods.get(&ObjectKey::new(&key.namespace, &kept.from)))
                    .is_none_or(|pod| pod.finished)
            {
                vacated.push(FleetKey::new(&key.namespace, fleet));
                tracker.note_vacated(key, now);
            }
        }
        let mut snapshot = NodeSnapshot {
            quiet_time: tracker.quiet_time_on(node, now),
            ..NodeSnapshot::default()
        };
        let (mut assigned_placeholders, mut over) = (None, Vec::new());
        for entry in keys.iter().filter_map(|key| tracker.get(key)) {
            let (key, stage, age) = (
                entry.pod.key.clone(),
                entry.pod.stage.clone(),
                now - entry.since,
            );
            let Some(kept) = entry.pod.kept() else {
                let placeholder = entry
                    .pod
                    .taken()
                    .filter(|it| tracker.is_in_the_way(it, now));
                snapshot.incoming_pods.push(IncomingPod {
                    key,
                    stage,
                    age,
                    placeholder,
                });
                continue;
            };
            let is_late = entry
                .vacated
                .map_or(age >= MAX_WAIT_FOR_DELETION, |at| now - at >= kept.span);
            let is_over = entry.released
                || (is_late
                    && !assigned_placeholders
                        .get_or_insert_with(|| tracker.assigned_placeholders(now))
                        .contains(&key));
            over.extend(is_over.then(|| key.clone()));
            let is_vacated = entry.vacated.is_some();
            snapshot.kept.push(KeptPlaceholder {
                key,
                stage,
                is_vacated,
                is_over,
            });
        }
        // This happens under the same lock, so that no server is assigned one in between.
        for key in over {
            tracker.mark_released(&key);
        }
        (snapshot, vacated)
    }

    async fn perform_step(&self, node: &str, step: HandOverStep) -> Result<(), RequestError> {
        let (pod, outcome) = match &step {
            HandOverStep::Nominate(pod) => (pod, self.nominate(pod, json!(node)).await),
            HandOverStep::Withdraw(pod) => return self.nominate(pod, Value::Null).await,
            HandOverStep::Release(placeholder) => return self.release(placeholder).await,
            HandOverStep::Replace {
                incoming,
                placeholder,
            } => (incoming, self.release(placeholder).await),
            HandOverStep::Ungate(pod) => return self.ungate(pod).await,
        };
        match outcome {
            Err(failure) if matches!(failure.code, Some(400 | 403 | 422)) => {
                tracing::warn!(%pod, cause = failure.message, "cannot protect a hand-over");
                self.hand_over_unprotected(pod).await
            }
            outcome => outcome,
        }
    }

    /// If a policy forbids a step, the server still gets its chance at the capacity.
    async fn hand_over_unprotected(&self, pod: &ObjectKey) -> Result<(), RequestError> {
        let taken = self
            .state
            .tracker
            .lock()
            .get(pod)
            .and_then(|it| it.pod.taken());
        let Some(placeholder) = taken else {
            return self.release(pod).await;
        };
        self.ungate(pod).await?;
        self.release(&placeholder).await
    }

    async fn nominate(&self, pod: &ObjectKey, node: Value) -> Result<(), RequestError> {
        self.patch(pod, json!({"status": {"nominatedNodeName": node}}))
            .await
    }

    async fn ungate(&self, pod: &ObjectKey) -> Result<(), RequestError> {
        let gates = json!([{"name": GATE, "$patch": "delete"}]);
        self.patch(pod, json!({"spec": {"schedulingGates": gates}}))
            .await
    }

    async fn patch(&self, pod: &ObjectKey, mut body: Value) -> Result<(), RequestError> {
        let uid = self
            .state
            .tracker
            .lock()
            .get(pod)
            .map(|it| it.pod.uid.clone());
        let Some(uid) = uid else {
            return Ok(());
        };
        body["metadata"] = json!({"uid": uid});
        let (api, params) = (self.pod_api(&pod.namespace), PatchParams::default());
        let answer = match body.get("status") {
            Some(_) => {
                with_deadline(
                    REQUEST_TIMEOUT,
                    api.patch_status(&pod.name, &params, &Patch::Strategic(&body)),
                )
                .await
            }
            None => {
                with_deadline(
                    REQUEST_TIMEOUT,
                    api.patch(&pod.name, &params, &Patch::Strategic(&body)),
                )
                .await
            }
        };
        match answer.map(TrackedPod::read) {
            Ok(Some(written)) => self.state.tracker.lock().learn(written, Instant::now()),
            Err(failure) if !matches!(failure.code, Some(404 | 409)) => return Err(failure),
            _ => {}
        }
        Ok(())
    }
}

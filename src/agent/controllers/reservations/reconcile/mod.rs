//! Keeps one reservation's placeholders and its status.

mod plan;
mod preemption;
mod status;
mod window;

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use roadstead_model::resources::capacity_reservation::CapacityReservation;
use roadstead_platform::cluster::{ObjectKey, REQUEST_TIMEOUT, with_deadline};
use serde_json::json;
use tokio::time::Instant;

use self::plan::{SlotPlan, SlotState, SlotStates, next_recheck, plan};
use self::preemption::PreemptionCheck;
use self::status::status;
use self::window::window;
use super::controller::ReservationController;
use super::pod_metadata::{PodStage, Role, Slot};
use super::slots;
use super::template::PlaceholderTemplate;
use super::tracker::{PlaceholderTracker, TrackerEntry};
use crate::cause::Cause;
use crate::keys::FleetKey;

/// A placeholder that a node turns away, or that tolerates a cordon, is replaced at most this
/// often.
const MIN_LIFE: SignedDuration = SignedDuration::from_secs(10);
const CONCURRENT_WRITES: usize = 8;

impl ReservationController<'_> {
    pub async fn reconcile_reservation(&self, key: ObjectKey) -> anyhow::Result<()> {
        let reservation = self.state.reservations.get(&key);
        let Some(reservation) = reservation.filter(|it| it.metadata.deletion_timestamp.is_none())
        else {
            self.state.tracker.lock().forget_reservation(&key);
            return self.release_strays(&key, "").await;
        };
        let (now, uid) = (Timestamp::now(), reservation.uid().unwrap_or_default());
        let window = window(&reservation.spec, now);
        let fleet = FleetKey::new(&key.namespace, &reservation.spec.fleet);
        let (template, preemption) = (self.template(&fleet), PreemptionCheck::new(self));
        let wanted = if window.closed.is_some() {
            0
        } else {
            reservation.spec.servers
        };
        let slot = |number| Slot {
            reservation: key.name.clone(),
            uid: uid.clone(),
            number,
        };
        let pod_of = |number: &u32| ObjectKey::new(&key.namespace, &slot(*number).pod_name());

        let (
            matched,
            slot_states,
            SlotPlan {
                create: missing,
                release: surplus,
            },
        ) = {
            let mut tracker = self.state.tracker.lock();
            let recorded = reservation
                .status
                .as_ref()
                .map_or("", |it| &it.matched_slots);
            let matched = tracker.matched(&key, &uid, slots::parse(recorded));
            let slot_states = self.slot_states(
                &tracker,
                &key.namespace,
                &uid,
                template.as_ref().ok(),
                &preemption,
            );
            let plan = plan(wanted, &matched, &slot_states);
            // This happens under the same lock, so that no server is assigned one in between.
            for number in &plan.release {
                tracker.mark_released(&pod_of(number));
            }
            (matched, slot_states, plan)
        };
        if let Some(delay) = next_recheck(&window, &slot_states, now) {
            self.state.reservation_queue.add_after(key.clone(), delay);
        }
        if slot_states.values().any(|it| *it == SlotState::Held) {
            self.wake_pending_servers(&fleet);
        }
        let released = self.release_all(surplus.iter().map(pod_of).collect()).await;
        let trouble = match &template {
            Ok(template) => {
                let pods =
                    Vec::from_iter(missing.into_iter().map(|it| template.for_slot(&slot(it))));
                self.create_all(&key.namespace, pods, &preemption).await
            }
            Err(cause) => Some(cause.clone()),
        };

        let status = status(
            &reservation,
            &matched,
            &slot_states,
            window.closed,
            trouble,
            now,
        );
        if reservation.status.as_ref() != Some(&status) {
            let api = Api::<CapacityReservation>::namespaced(self.client.clone(), &key.namespace);
            // The version keeps a former leader's late write from taking a match back.
            let version = reservation.resource_version();
            let patch =
                Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
            match with_deadline(
                REQUEST_TIMEOUT,
                api.patch_status(&key.name, &PatchParams::default(), &patch),
            )
            .await
            {
                Err(failure) if !matches!(failure.code, Some(404 | 409)) => {
                    return Err(failure.into());
                }
                _ => {}
            }
        }
        released?;
        self.release_strays(&key, &uid).await
    }

    fn template(&self, fleet: &FleetKey) -> Result<PlaceholderTemplate, Cause> {
        let Some(known) = self.fleets.get(fleet) else {
            let message = format!("there is no Fleet {} in this namespace", fleet.name);
            return Err(Cause::new("FleetNotFound", message));
        };
        PlaceholderTemplate::new(fleet, known.server_spec(), self.sidecar)
            .map_err(|problem| Cause::new("UnsupportedTemplate", problem))
    }

    fn slot_states(
        &self,
        tracker: &PlaceholderTracker,
        namespace: &str,
        uid: &str,
        template: Option<&PlaceholderTemplate>,
        preemption: &PreemptionCheck<'_>,
    ) -> SlotStates {
        let number =
            |slot: &Option<Slot>| slot.as_ref().filter(|it| it.uid == uid).map(|it| it.number);
        let (mut slot_states, mut taken) = (SlotStates::new(), BTreeMap::new());
        for assignment in tracker.assignments(Instant::now()) {
            taken.extend(number(&assignment.slot).map(|it| (it, SlotState::HandingOver)));
        }
        for entry in tracker.in_namespace(namespace) {
            let Some(number) = number(&entry.pod.slot) else {
                continue;
            };
            match (&entry.pod.role, &entry.pod.stage) {
                (Role::IncomingPod { .. }, PodStage::Unschedulable(why)) => {
                    taken.insert(number, SlotState::Failed(why.clone()))
                }
                (Role::IncomingPod { .. }, _) => taken.insert(number, SlotState::HandingOver),
                (Role::Placeholder { shape, .. }, _) => {
                    let is_outdated = template.is_some_and(|it| it.shape != *shape);
                    // A server of a lower priority may have come since it was made.
                    let is_threat = entry.pod.stage != PodStage::Bound
                        && preemption.objection(entry.pod.preempts_below).is_some();
                    slot_states.insert(number, self.slot_state(entry, is_outdated || is_threat))
                }
            };
        }
        slot_states.extend(taken);
        slot_states
    }

    fn slot_state(&self, entry: &TrackerEntry, must_go: bool) -> SlotState {
        let pod = &entry.pod;
        let lost = |why: String| match pod.created.duration_until(Timestamp::now()) < MIN_LIFE {
            true => SlotState::Unschedulable(why),
            false => SlotState::Useless,
        };
        match &pod.stage {
            _ if entry.released || must_go => SlotState::Useless,
            PodStage::Unschedulable(why) => SlotState::Unschedulable(why.clone()),
            PodStage::Ended => lost(format!("the node {} stopped a placeholder", pod.node)),
            PodStage::Bound => match self.nodes.trouble_with(&pod.node) {
                Some(reason) => lost(format!(
                    "a placeholder is on the node {}: {reason}",
                    pod.node
                )),
                None => SlotState::Held,
            },
            PodStage::Gated | PodStage::Nominated | PodStage::Queued => SlotState::Pending,
        }
    }

    /// Stops at the first refusal, which the rest would meet too.
    async fn create_all(
        &self,
        namespace: &str,
        pods: Vec<serde_json::Value>,
        preemption: &PreemptionCheck<'_>,
    ) -> Option<Cause> {
        if let Some(objection) = preemption.dry_run(namespace, pods.first()?).await {
            return Some(objection);
        }
        let creations = Vec::from_iter(pods.into_iter().map(|pod| self.create(namespace, pod)));
        let creations = futures::stream::iter(creations).buffered(CONCURRENT_WRITES);
        let failure = creations.try_collect::<()>().await.err()?;
        Some(Cause::new("PodRefused", failure.message))
    }

    async fn release_all(&self, placeholders: Vec<ObjectKey>) -> anyhow::Result<()> {
        let releases = Vec::from_iter(placeholders.iter().map(|it| self.release(it)));
        let releases = futures::stream::iter(releases).buffered(CONCURRENT_WRITES);
        Ok(releases.try_collect::<()>().await?)
    }

    /// Deletes the placeholders of an earlier reservation of this name, since the garbage collector
    /// may be slow to.
    async fn release_strays(&self, key: &ObjectKey, present_uid: &str) -> anyhow::Result<()> {
        let strays = {
            let tracker = self.state.tracker.lock();
            let is_stray = |slot: &Slot| slot.reservation == key.name && slot.uid != present_uid;
            let assigned_placeholders = tracker.assigned_placeholders(Instant::now());
            let pods = tracker.in_namespace(&key.namespace).map(|it| &it.pod);
            let strays = pods.filter(|it| {
                it.slot.as_ref().is_some_and(is_stray) && !assigned_placeholders.contains(&it.key)
            });
            Vec::from_iter(strays.map(|it| it.key.clone()))
        };
        self.release_all(strays).await
    }
}

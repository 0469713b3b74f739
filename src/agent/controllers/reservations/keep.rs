//! Keeps a finished server's capacity for its fleet's next server.
//!
//! The placeholder for it never loses its scheduling gate, so the scheduler never tries it and it
//! preempts nothing.

use std::time::Duration;

use roadstead_model::resources::game_server::GameServer;
use roadstead_model::resources::server_spec::ServerSpec;
use roadstead_platform::cluster::ObjectKey;
use tokio::time::Instant;

use super::controller::ReservationController;
use super::hand_over::SETTLE;
use super::pod_metadata::PodStage;
use super::template::{PlaceholderTemplate, kept_name};
use crate::cause::RETIRED;
use crate::keys::{ServerKey, fleet_of};
use crate::watched::pods::PodSummary;

/// A finished server's pod waits at most this long for its placeholder.
const PLACEHOLDER_WAIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

impl ReservationController<'_> {
    /// Returns whether the finished server's pod may be deleted. If not, the server is queued
    /// again.
    pub async fn keep_room(
        &self,
        server: &GameServer,
        spec: &ServerSpec,
        pod: &PodSummary,
    ) -> bool {
        let (key, deadlines) = (ServerKey::of(server), &self.state.keep_deadlines);
        let deadline = match deadlines.get(&pod.uid) {
            Some(deadline) => deadline,
            None => {
                let Some(placeholder) = self.placeholder(server, spec, pod) else {
                    return true;
                };
                let mut deadline = Instant::now();
                match self.create(&key.namespace, placeholder).await {
                    Ok(()) => deadline = Instant::now() + PLACEHOLDER_WAIT,
                    Err(failure) => {
                        tracing::warn!(server = %key, cause = failure.message, "cannot keep the room");
                    }
                }
                deadlines.insert(pod.uid.clone(), deadline);
                deadline
            }
        };
        let placeholder = ObjectKey::new(&key.namespace, &kept_name(&key.name));
        let is_held = (self.state.tracker.lock().get(&placeholder))
            .is_some_and(|it| it.pod.stage == PodStage::Nominated && it.since.elapsed() >= SETTLE);
        if is_held || deadline <= Instant::now() {
            return true;
        }
        self.server_queue.add_after(key, POLL);
        false
    }

    fn placeholder(
        &self,
        server: &GameServer,
        spec: &ServerSpec,
        pod: &PodSummary,
    ) -> Option<serde_json::Value> {
        let key = fleet_of(server)?;
        let fleet = self.fleets.get(&key)?;
        let seconds = fleet.keep_room_seconds()?;
        // A fleet retires only servers that it has no use for, so their capacity is not kept.
        if server.status().reason.as_deref() == Some(RETIRED)
            || self.nodes.trouble_with(&pod.node_name).is_some()
        {
            return None;
        }
        let template = PlaceholderTemplate::new(&key, spec, self.sidecar).ok()?;
        let name = server.metadata.name.as_deref()?;
        Some(template.for_kept_capacity(name, &pod.node_name, seconds, [&key.name, fleet.uid()?]))
    }
}

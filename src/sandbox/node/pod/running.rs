//! A pod that has been set up, as its containers see it.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

use super::sources::Sources;
use crate::node::context::NodeContext;
use crate::node::durations::seconds;
use crate::node::network::PodNetwork;
use crate::node::report::PodId;
use crate::node::status::{ContainerEvent, PodState};

pub struct RunningPod<'a> {
    pub node: &'a NodeContext,
    pub pod: &'a Pod,
    pub id: &'a PodId,
    pub network: PodNetwork,
    pub directory: PathBuf,
    pub pod_state: &'a watch::Sender<PodState>,
}

impl RunningPod<'_> {
    pub fn sources(&self) -> Sources<'_> {
        Sources::new(self.node, self.pod, self.network.address)
    }

    pub fn grace(&self) -> Duration {
        grace(self.pod)
    }
}

pub fn grace(pod: &Pod) -> Duration {
    let given = (pod.spec.as_ref()).and_then(|it| it.termination_grace_period_seconds);
    seconds(given.unwrap_or(30))
}

/// Records the event, and wakes the reporter only if the status has changed.
pub fn record(pod_state: &watch::Sender<PodState>, index: usize, event: ContainerEvent) {
    pod_state.send_if_modified(|pod_state| {
        let before = pod_state.clone();
        pod_state.record(index, event, Timestamp::now());
        *pod_state != before
    });
}

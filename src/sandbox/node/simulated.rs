//! A pod on a simulated node: one write makes it Ready, and one confirms its deletion.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::context::NodeContext;
use super::report::PodId;
use super::signals::PodSignals;
use super::status::PodState;

pub async fn run(node: Arc<NodeContext>, pod: Box<Pod>, signals: PodSignals) {
    let id = PodId::of(&pod);
    let life = async {
        // The writes are boxed, so that the thousands of tasks that only wait stay small.
        tokio::select! {
            biased;
            () = signals.stop.requested() => {}
            () = Box::pin(turn_ready(&node, &id, pod)) => signals.stop.requested().await,
        }
        Box::pin(node.simulated_reports.remove(&id)).await;
    };
    signals.gone.run_until_cancelled(life).await;
}

async fn turn_ready(node: &NodeContext, id: &PodId, pod: Box<Pod>) {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_ref());
    if phase.is_none_or(|phase| phase == "Pending") {
        let status = || PodState::simulated(&pod, node.address, Timestamp::now()).status();
        node.simulated_reports.write_status(id, status).await;
    }
}

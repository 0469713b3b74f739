//! A pod on a simulated node: one write makes it Ready, and one confirms its deletion.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::{Node, dispatch::Orders, report::PodId, status::Progress};

pub async fn run(node: Arc<Node>, pod: Box<Pod>, orders: Orders) {
    let id = PodId::of(&pod);
    let life = async {
        // Boxed, so that the thousands of tasks that only wait stay small.
        tokio::select! {
            biased;
            () = orders.stop.ordered() => {}
            () = Box::pin(turn_ready(&node, &id, pod)) => orders.stop.ordered().await,
        }
        Box::pin(node.simulated_reports.remove(&id)).await;
    };
    orders.gone.run_until_cancelled(life).await;
}

async fn turn_ready(node: &Node, id: &PodId, pod: Box<Pod>) {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_ref());
    if phase.is_none_or(|phase| phase == "Pending") {
        let status = || Progress::simulated(&pod, node.address, Timestamp::now()).status();
        node.simulated_reports.write_status(id, status).await;
    }
}

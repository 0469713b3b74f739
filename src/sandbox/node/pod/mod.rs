//! The life of a pod on the process node: set up, run its containers in order, stop, report.

mod container;
mod environment;
mod forward;
mod log_tail;
mod mounts;
mod probe;
mod running;
mod sources;
mod volumes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::{BoxFuture, join_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;
use tokio::time::sleep;

use self::running::{RunningPod, grace, record};
use self::sources::Sources;
use self::volumes::Volumes;
use super::context::NodeContext;
use super::network::PodNetworkGuard;
use super::report::PodId;
use super::signals::{PodSignals, StopSignal};
use super::status::{self, ContainerEvent, ContainerKind, PodState};

const SETUP_RETRY: Duration = Duration::from_millis(500);
/// Changes this close together share a status write.
const REPORT_DELAY: Duration = Duration::from_millis(10);

/// What a pod occupies on the node. Dropping this frees its address and its ports.
struct PodResources {
    network_guard: PodNetworkGuard,
    forwarders: Vec<BoxFuture<'static, ()>>,
    volumes: Volumes,
}

pub async fn run(node: Arc<NodeContext>, pod: Box<Pod>, signals: PodSignals) {
    let id = PodId::of(&pod);
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    if !matches!(phase, Some("Succeeded" | "Failed")) {
        let pod_state = watch::Sender::new(PodState::resume(&pod, node.address, Timestamp::now()));
        let reporting = report(&node, &id, &pod_state);
        let life = async {
            tokio::select! {
                biased;
                () = run_to_completion(&node, &pod, &id, &pod_state, &signals) => {}
                never = enforce_deadline(&pod, &pod_state, &signals) => never,
            }
        };
        tokio::join!(life, signals.gone.run_until_cancelled(reporting),);
    }
    let confirm_deletion = async {
        signals.deleted.cancelled().await;
        node.process_reports.remove(&id).await;
    };
    signals.gone.run_until_cancelled(confirm_deletion).await;
}

async fn enforce_deadline<Never>(
    pod: &Pod,
    pod_state: &watch::Sender<PodState>,
    signals: &PodSignals,
) -> Never {
    let started = pod_state.borrow().start_time();
    signals.deadline_passed(started).await;
    pod_state.send_modify(PodState::exceed_deadline);
    signals.stop.request(grace(pod));
    std::future::pending().await
}

async fn report(node: &NodeContext, id: &PodId, pod_state: &watch::Sender<PodState>) {
    let mut changes = pod_state.subscribe();
    loop {
        sleep(REPORT_DELAY).await;
        let finished = changes.borrow_and_update().is_finished();
        let status = || pod_state.borrow().status();
        node.process_reports.write_status(id, status).await;
        if finished || changes.changed().await.is_err() {
            return;
        }
    }
}

async fn run_to_completion(
    node: &NodeContext,
    pod: &Pod,
    id: &PodId,
    pod_state: &watch::Sender<PodState>,
    signals: &PodSignals,
) {
    let (stop, annotation_changes) = (&signals.stop, signals.annotations.subscribe());
    let directory = node.pod_directories.join(&id.uid);
    let resources = loop {
        let outcome = tokio::select! {
            biased;
            () = stop.requested() => break None,
            outcome = set_up(node, pod, directory.clone()) => outcome,
        };
        match outcome {
            Ok(resources) => break Some(resources),
            // A pod that is resumed keeps its exit codes, which decide what runs again.
            Err(_) if pod_state.borrow().exit_code(0).is_some() => {}
            Err(error) => {
                let (reason, message) = ("ContainerCreating", format!("{error:#}"));
                record(pod_state, 0, ContainerEvent::Waiting { reason, message });
            }
        }
        sleep(SETUP_RETRY).await;
    };
    if let Some(PodResources {
        network_guard,
        forwarders,
        mut volumes,
    }) = resources
    {
        let (network, directory) = (network_guard.network, directory.clone());
        pod_state.send_modify(|pod_state| pod_state.set_address(network.address, Timestamp::now()));
        let running = RunningPod {
            node,
            pod,
            id,
            network,
            directory,
            pod_state,
        };
        let sources = running.sources();
        let refreshing = volumes.keep_fresh(&sources, annotation_changes);
        tokio::select! {
            () = run_containers(&running, stop) => {}
            _ = async { tokio::join!(join_all(forwarders), refreshing) } => {}
        }
    }
    // The directory may never have been created.
    let _ = tokio::fs::remove_dir_all(&directory).await;
    // The pod is reported as finished only after its ports are closed, since the scheduler then
    // gives them to the next pod.
    pod_state.send_modify(|pod_state| pod_state.finish(Timestamp::now()));
}

async fn set_up(node: &NodeContext, pod: &Pod, directory: PathBuf) -> anyhow::Result<PodResources> {
    let network_guard = node
        .network_pool
        .take()
        .context("the node has no free address")?;
    let address = network_guard.network.address;
    let mut volumes = Volumes::new(directory);
    volumes.write(&Sources::new(node, pod, address)).await?;
    let ports = status::containers(pod).filter_map(|(_, container)| container.ports.as_ref());
    let mut forwarders = Vec::new();
    for port in ports.flatten().collect::<Vec<_>>() {
        forwarders.extend(forward::bind(port, node.address, address).await?);
    }
    Ok(PodResources {
        network_guard,
        forwarders,
        volumes,
    })
}

/// Each init container or sidecar wraps all that come after it. So they start in order, and
/// sidecars stop in reverse order once the main containers have ended.
async fn run_containers(pod: &RunningPod<'_>, stop: &StopSignal) {
    let containers: Vec<_> = status::containers(pod.pod)
        .enumerate()
        .map(|(index, (kind, spec))| container::ContainerRunner {
            pod,
            index,
            kind,
            spec,
        })
        .collect();
    run_from(pod, &containers, stop).await;
}

fn run_from<'a>(
    pod: &'a RunningPod<'a>,
    containers: &'a [container::ContainerRunner<'a>],
    stop: &'a StopSignal,
) -> BoxFuture<'a, ()> {
    Box::pin(async move {
        let Some((first, rest)) = containers.split_first() else {
            return;
        };
        match first.kind {
            ContainerKind::Main => {
                let mut runs = Vec::new();
                for main in containers {
                    runs.push(main.run(stop));
                }
                join_all(runs).await;
            }
            ContainerKind::Init => {
                first.run(stop).await;
                if pod.pod_state.borrow().exit_code(first.index) == Some(0) {
                    run_from(pod, rest, stop).await;
                }
            }
            ContainerKind::Sidecar if stop.is_requested() => {}
            ContainerKind::Sidecar => {
                let sidecar_stop = StopSignal::default();
                tokio::join!(first.run(&sidecar_stop), async {
                    tokio::select! {
                        () = started(pod, first.index) => {}
                        () = stop.requested() => {}
                    }
                    run_from(pod, rest, stop).await;
                    sidecar_stop.request(stop.remaining().unwrap_or(pod.grace()));
                });
            }
        }
    })
}

async fn started(pod: &RunningPod<'_>, index: usize) {
    let mut changes = pod.pod_state.subscribe();
    // This cannot fail, because `pod` holds the sender.
    let _ = changes
        .wait_for(|pod_state| pod_state.has_started(index))
        .await;
}

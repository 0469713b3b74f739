//! The life of a pod on the process node: set up, run its containers in order, stop, report.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use futures::future::{BoxFuture, join_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use tokio::{sync::watch, time::sleep};

use super::{
    Node, container,
    dispatch::Orders,
    forward,
    network::{HeldSlot, Slot},
    report::PodId,
    sources::Sources,
    status::{self, Event, Kind, Progress},
    stop::{Stop, seconds},
    volumes::Volumes,
};

const SETUP_RETRY: Duration = Duration::from_millis(500);
/// Changes this close together share a status write.
const REPORT_DELAY: Duration = Duration::from_millis(10);

/// A pod that is set up, as its containers see it.
pub struct Running<'a> {
    pub node: &'a Node,
    pub pod: &'a Pod,
    pub id: &'a PodId,
    pub slot: Slot,
    pub directory: PathBuf,
    pub progress: &'a watch::Sender<Progress>,
}

/// Released when dropped.
struct Resources {
    held: HeldSlot,
    forwarders: Vec<BoxFuture<'static, ()>>,
    volumes: Volumes,
}

pub async fn run(node: Arc<Node>, pod: Box<Pod>, orders: Orders) {
    let id = PodId::of(&pod);
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    if !matches!(phase, Some("Succeeded" | "Failed")) {
        let progress = watch::Sender::new(Progress::resume(&pod, node.address, Timestamp::now()));
        let reporting = report(&node, &id, &progress);
        tokio::join!(
            live(&node, &pod, &id, &progress, &orders),
            orders.gone.run_until_cancelled(reporting),
        );
    }
    let confirm_deletion = async {
        orders.stop.ordered().await;
        node.process_reports.remove(&id).await;
    };
    orders.gone.run_until_cancelled(confirm_deletion).await;
}

async fn report(node: &Node, id: &PodId, progress: &watch::Sender<Progress>) {
    let mut changes = progress.subscribe();
    loop {
        sleep(REPORT_DELAY).await;
        let finished = changes.borrow_and_update().is_finished();
        let status = || progress.borrow().status();
        node.process_reports.write_status(id, status).await;
        if finished || changes.changed().await.is_err() {
            return;
        }
    }
}

async fn live(
    node: &Node,
    pod: &Pod,
    id: &PodId,
    progress: &watch::Sender<Progress>,
    orders: &Orders,
) {
    let (stop, touches) = (&orders.stop, orders.annotations.subscribe());
    let directory = node.pod_directories.join(&id.uid);
    let resources = loop {
        let outcome = tokio::select! {
            biased;
            () = stop.ordered() => break None,
            outcome = set_up(node, pod, directory.clone()) => outcome,
        };
        match outcome {
            Ok(resources) => break Some(resources),
            // A pod that is resumed keeps its exit codes, which decide what runs again.
            Err(_) if progress.borrow().exit_code(0).is_some() => {}
            Err(error) => {
                let (reason, message) = ("ContainerCreating", format!("{error:#}"));
                record(progress, 0, Event::Waiting { reason, message });
            }
        }
        sleep(SETUP_RETRY).await;
    };
    if let Some(Resources {
        held,
        forwarders,
        mut volumes,
    }) = resources
    {
        let (slot, directory) = (held.slot, directory.clone());
        progress.send_modify(|progress| progress.set_address(slot.address, Timestamp::now()));
        let running = Running {
            node,
            pod,
            id,
            slot,
            directory,
            progress,
        };
        let sources = running.sources();
        tokio::select! {
            () = running.run_containers(stop) => {}
            _ = async { tokio::join!(join_all(forwarders), volumes.keep_fresh(&sources, touches)) } => {}
        }
    }
    // It may never have been made.
    let _ = tokio::fs::remove_dir_all(&directory).await;
    // Only now, since the scheduler gives a finished pod's host ports to the next one.
    progress.send_modify(|progress| progress.finish(Timestamp::now()));
}

async fn set_up(node: &Node, pod: &Pod, directory: PathBuf) -> anyhow::Result<Resources> {
    let held = node.slots.take().context("the node has no free address")?;
    let address = held.slot.address;
    let mut volumes = Volumes::new(directory);
    volumes.write(&Sources::new(node, pod, address)).await?;
    let ports = status::containers(pod).filter_map(|(_, container)| container.ports.as_ref());
    let mut forwarders = Vec::new();
    for port in ports.flatten().collect::<Vec<_>>() {
        forwarders.extend(forward::bind(port, node.address, address).await?);
    }
    Ok(Resources {
        held,
        forwarders,
        volumes,
    })
}

/// Wakes the reporter only for a real change.
pub fn record(progress: &watch::Sender<Progress>, index: usize, event: Event) {
    progress.send_if_modified(|progress| {
        let before = progress.clone();
        progress.record(index, event, Timestamp::now());
        *progress != before
    });
}

impl Running<'_> {
    pub fn sources(&self) -> Sources<'_> {
        Sources::new(self.node, self.pod, self.slot.address)
    }

    pub fn grace(&self) -> Duration {
        let spec = self.pod.spec.as_ref();
        seconds(
            spec.and_then(|s| s.termination_grace_period_seconds)
                .unwrap_or(30),
        )
    }

    /// Each init container or sidecar wraps all that come after it. So they start in order, and
    /// sidecars stop in reverse order once the main containers have ended.
    async fn run_containers(&self, stop: &Stop) {
        let containers: Vec<_> = status::containers(self.pod)
            .enumerate()
            .map(|(index, (kind, spec))| container::Container {
                pod: self,
                index,
                kind,
                spec,
            })
            .collect();
        self.run_from(&containers, stop).await;
    }

    fn run_from<'a>(
        &'a self,
        containers: &'a [container::Container<'a>],
        stop: &'a Stop,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let Some((first, rest)) = containers.split_first() else {
                return;
            };
            match first.kind {
                Kind::Main => {
                    let mut runs = Vec::new();
                    for main in containers {
                        runs.push(main.run(stop));
                    }
                    join_all(runs).await;
                }
                Kind::Init => {
                    first.run(stop).await;
                    if self.progress.borrow().exit_code(first.index) == Some(0) {
                        self.run_from(rest, stop).await;
                    }
                }
                Kind::Sidecar if stop.is_ordered() => {}
                Kind::Sidecar => {
                    let sidecar_stop = Stop::default();
                    tokio::join!(first.run(&sidecar_stop), async {
                        tokio::select! {
                            () = self.started(first.index) => {}
                            () = stop.ordered() => {}
                        }
                        self.run_from(rest, stop).await;
                        sidecar_stop.within(stop.remaining().unwrap_or(self.grace()));
                    });
                }
            }
        })
    }

    async fn started(&self, index: usize) {
        let mut changes = self.progress.subscribe();
        // Cannot fail: `self` holds the sender.
        let _ = changes
            .wait_for(|progress| progress.has_started(index))
            .await;
    }
}

//! Gives every pod on our nodes a task, and tells that task when its pod is deleted.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, runtime::watcher};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Node, pod,
    registration::Names,
    simulated,
    stop::{Stop, seconds},
};
use crate::cluster::{self, Change};

/// How long the node waits at its own end for the processes that it has killed.
const SHUTDOWN: Duration = Duration::from_secs(5);

/// What a pod's task hears from outside.
#[derive(Clone)]
pub struct Orders {
    /// The pod is being deleted.
    pub stop: Stop,
    /// There is nobody left to report to: the object is gone, or the node is stopping.
    pub gone: CancellationToken,
    /// A change to them refreshes the pod's volumes.
    pub annotations: watch::Sender<BTreeMap<String, String>>,
}

struct Dispatcher<'a> {
    node: &'a Arc<Node>,
    names: &'a Names,
    by_uid: HashMap<String, Orders>,
    tasks: TaskTracker,
}

pub async fn run(node: &Arc<Node>, names: &Names) {
    let mut dispatcher = Dispatcher {
        node,
        names,
        by_uid: HashMap::new(),
        tasks: TaskTracker::new(),
    };
    let scheduled = watcher::Config::default().fields("spec.nodeName!=");
    let changes = cluster::watch(Api::<Pod>::all(node.client.clone()), scheduled);
    let mut changes = pin!(changes.take_until(node.stop.cancelled()));
    while let Some(change) = changes.next().await {
        match change {
            Change::Listed(pods) => dispatcher.replace(pods),
            Change::Applied(pod) => dispatcher.apply(pod),
            Change::Deleted(pod) => dispatcher.forget(&pod.uid().unwrap_or_default()),
            Change::Lost(error) => tracing::warn!(error, "lost sight of the pods; they run on"),
        }
    }
    dispatcher.replace(Vec::new());
    dispatcher.tasks.close();
    let _ = tokio::time::timeout(SHUTDOWN, dispatcher.tasks.wait()).await;
}

impl Dispatcher<'_> {
    fn replace(&mut self, pods: Vec<Pod>) {
        let listed: HashSet<_> = pods.iter().filter_map(ResourceExt::uid).collect();
        let vanished = self.by_uid.keys().filter(|uid| !listed.contains(*uid));
        for uid in vanished.cloned().collect::<Vec<_>>() {
            self.forget(&uid);
        }
        for pod in pods {
            self.apply(pod);
        }
    }

    fn apply(&mut self, mut pod: Pod) {
        let placed_on = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        let (Some(uid), Some(placed_on)) = (pod.uid(), placed_on) else {
            return;
        };
        let is_simulated = self.names.simulated.contains(placed_on);
        if !is_simulated && *placed_on != self.names.process {
            return;
        }
        let is_new = !self.by_uid.contains_key(&uid);
        let orders = self.by_uid.entry(uid).or_insert_with(|| Orders {
            stop: Stop::default(),
            gone: self.node.stop.child_token(),
            annotations: watch::Sender::new(pod.annotations().clone()),
        });
        if *orders.annotations.borrow() != *pod.annotations() {
            orders.annotations.send_replace(pod.annotations().clone());
        }
        if pod.metadata.deletion_timestamp.is_some() {
            let grace = pod.metadata.deletion_grace_period_seconds;
            orders.stop.within(seconds(grace.unwrap_or(0)));
        }
        if is_new {
            pod.metadata.managed_fields = None;
            let (node, pod, orders) = (self.node.clone(), Box::new(pod), orders.clone());
            if is_simulated {
                self.tasks.spawn(simulated::run(node, pod, orders));
            } else {
                self.tasks.spawn(pod::run(node, pod, orders));
            }
        }
    }

    fn forget(&mut self, uid: &str) {
        if let Some(orders) = self.by_uid.remove(uid) {
            orders.gone.cancel();
            orders.stop.within(Duration::ZERO);
        }
    }
}

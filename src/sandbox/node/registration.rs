//! The Node objects. They stay Ready: a sandbox runs no node-lifecycle controller.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::core::v1, apimachinery::pkg::apis::meta::v1::Time};
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde_json::json;

use super::{API_TIMEOUT, Node};

const SIMULATED_POD_SLOTS: usize = 250;
const CONCURRENT_REGISTRATIONS: usize = 16;

pub struct Names {
    pub process: String,
    pub simulated: BTreeSet<String>,
}

impl Names {
    pub fn new(cluster: &str, simulated: u16) -> Self {
        Self {
            process: format!("{cluster}-node"),
            simulated: (0..simulated)
                .map(|index| format!("{cluster}-simulated-{index}"))
                .collect(),
        }
    }
}

/// The process node comes last, so that whoever sees it can count on the others.
pub async fn register(node: &Node, names: &Names) -> anyhow::Result<()> {
    stream::iter(&names.simulated)
        .map(Ok)
        .try_for_each_concurrent(CONCURRENT_REGISTRATIONS, |name| {
            register_one(node, name, "simulated", SIMULATED_POD_SLOTS)
        })
        .await?;
    register_one(node, &names.process, "process", node.slots.capacity()).await
}

async fn register_one(node: &Node, name: &str, kind: &str, pods: usize) -> anyhow::Result<()> {
    let api = Api::<v1::Node>::all(node.client.clone());
    let object = describe(name, kind, node.address, pods)?;
    let write = async || match api.create(&PostParams::default(), &object).await {
        // Only the status: a cordon or a label that somebody has set outlives a restart.
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            let patch = Patch::Merge(json!({"status": object.status}));
            api.patch_status(name, &PatchParams::default(), &patch)
                .await
        }
        outcome => outcome,
    };
    let patience = ConstantBuilder::new()
        .with_delay(Duration::from_millis(250))
        .with_max_times(240);
    (|| async { anyhow::Ok(tokio::time::timeout(API_TIMEOUT, write()).await??) })
        .retry(patience)
        .await
        .with_context(|| format!("cannot register the node {name}"))?;
    Ok(())
}

fn describe(name: &str, kind: &str, address: Ipv4Addr, pods: usize) -> anyhow::Result<v1::Node> {
    // Nothing is enforced, so there is enough for pod slots to be the limit.
    let resources = json!({
        "cpu": "1024", "memory": "4Ti", "ephemeral-storage": "16Ti", "pods": pods.to_string(),
    });
    let now = Time(jiff::Timestamp::now());
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {
            "roadstead.dev/node": kind,
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
        }},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [
                {"type": "InternalIP", "address": address},
                {"type": "Hostname", "address": name},
            ],
            "conditions": [{
                "type": "Ready", "status": "True", "reason": "KubeletReady",
                "lastHeartbeatTime": now, "lastTransitionTime": now,
            }],
        },
    }))?)
}

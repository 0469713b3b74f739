//! Registers the Node objects. They stay Ready, since a sandbox runs no node lifecycle controller.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, Patch, PatchParams, PostParams};
use roadstead_platform::cluster::with_deadline;
use serde_json::json;

use super::context::NodeContext;
use super::durations::API_TIMEOUT;

const SIMULATED_POD_SLOTS: usize = 250;
const CONCURRENT_REGISTRATIONS: usize = 16;

pub struct NodeNames {
    pub process: String,
    pub simulated: BTreeSet<String>,
}

impl NodeNames {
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
pub async fn register(node: &NodeContext, names: &NodeNames) -> anyhow::Result<()> {
    stream::iter(&names.simulated)
        .map(Ok)
        .try_for_each_concurrent(CONCURRENT_REGISTRATIONS, |name| {
            register_one(node, name, "simulated", SIMULATED_POD_SLOTS)
        })
        .await?;
    register_one(
        node,
        &names.process,
        "process",
        node.network_pool.capacity(),
    )
    .await
}

async fn register_one(
    node: &NodeContext,
    name: &str,
    kind: &str,
    pods: usize,
) -> anyhow::Result<()> {
    let api = Api::<v1::Node>::all(node.client.clone());
    let object = describe(name, kind, node.address, pods)?;
    let write = async || match api.create(&PostParams::default(), &object).await {
        // Only the status is written, so that a cordon or a label that somebody has set outlives a
        // restart.
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            let patch = Patch::Merge(json!({"status": object.status}));
            api.patch_status(name, &PatchParams::default(), &patch)
                .await
        }
        outcome => outcome,
    };
    let retry_policy = ConstantBuilder::new()
        .with_delay(Duration::from_millis(250))
        .with_max_times(240);
    (|| with_deadline(API_TIMEOUT, write()))
        .retry(retry_policy)
        .await
        .with_context(|| format!("cannot register the node {name}"))?;
    Ok(())
}

fn describe(name: &str, kind: &str, address: Ipv4Addr, pods: usize) -> anyhow::Result<v1::Node> {
    // No resource is enforced, so the node offers enough that only the number of pods is a limit.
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

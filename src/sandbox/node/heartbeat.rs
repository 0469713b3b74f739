//! Renews each node's Lease as a kubelet does. Agents take a missed renewal for a dead node.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, Patch, PatchParams};
use roadstead_platform::cluster::{FIELD_MANAGER, NODE_LEASE_NAMESPACE, with_deadline};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::context::NodeContext;
use super::durations::API_TIMEOUT;
use super::registration::NodeNames;

/// This is a kubelet's default. The Lease is renewed four times in this period.
const LEASE_SECONDS: u32 = 40;
const RETRY: Duration = Duration::from_millis(500);

/// Runs until dropped.
pub async fn renew_leases(node: &NodeContext, names: &NodeNames) {
    let api = Api::<Lease>::namespaced(node.client.clone(), NODE_LEASE_NAMESPACE);
    // Longer Leases keep hundreds of simulated nodes to four writes a second.
    let simulated = LEASE_SECONDS.max(names.simulated.len() as u32);
    let all = (names.simulated.iter().map(|name| (name, simulated)))
        .chain([(&names.process, LEASE_SECONDS)]);
    join_all(all.map(|(name, seconds)| renew_lease(&api, name, seconds))).await;
}

async fn renew_lease(api: &Api<Lease>, name: &str, seconds: u32) {
    let params = PatchParams::apply(FIELD_MANAGER).force();
    // The first period is cut short at random, so that nodes do not renew in step.
    let mut share = rand::random_range(0.0..0.25);
    loop {
        let sent = Instant::now();
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": seconds,
                "renewTime": MicroTime(jiff::Timestamp::now()),
            },
        }));
        match with_deadline(API_TIMEOUT, api.patch(name, &params, &lease)).await {
            Ok(_) => sleep_until(sent + Duration::from_secs(seconds.into()).mul_f64(share)).await,
            Err(error) => {
                tracing::warn!(node = name, %error, "cannot renew the node's Lease");
                sleep(RETRY).await;
            }
        }
        share = 0.25;
    }
}

//! How to find a member's estimator in the hub's namespace.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use roadstead_model::resources::member_cluster::ESTIMATOR_LABEL;

/// The estimator's Secret holds the member's last good kubeconfig under this key.
pub const KUBECONFIG_KEY: &str = "kubeconfig";
pub const API_PORT: u16 = 8443;

/// The estimator's Secret, Service and Deployment all have this name.
pub fn estimator_name(member: &str) -> String {
    format!("roadstead-estimator-{member}")
}

pub struct ReadyEstimator {
    pub member: String,
    pub address: SocketAddr,
}

/// Returns `None` unless the pod is a Ready estimator that is not being deleted.
pub fn ready_estimator(pod: &Pod) -> Option<ReadyEstimator> {
    let member = pod.labels().get(ESTIMATOR_LABEL)?.clone();
    let status = pod.status.as_ref()?;
    let address = SocketAddr::new(status.pod_ip.as_ref()?.parse().ok()?, API_PORT);
    let mut conditions = status.conditions.iter().flatten();
    let ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
    let staying = pod.metadata.deletion_timestamp.is_none();
    (ready && staying).then_some(ReadyEstimator { member, address })
}

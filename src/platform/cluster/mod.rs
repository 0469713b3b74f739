//! What every role needs to talk to a Kubernetes API server.

mod apply;
mod balancer;
mod cache;
mod controller;
mod finalizer;
mod key;
pub mod kubeconfig;
pub mod lease;
mod queue;
mod request;
mod secret;
mod start;
mod token;
mod watch;

pub use apply::{api_for, apply, apply_all};
pub use balancer::{balancer_addresses, host_and_port};
pub use cache::{Cache, SharedCache};
pub use controller::run_controller;
pub use finalizer::{has_finalizer, set_finalizer};
pub use key::ObjectKey;
pub use queue::WorkQueue;
pub use request::{
    REQUEST_TIMEOUT, RequestError, delete_by_uid, describe, status_code, unless_gone, with_deadline,
};
pub use secret::{secret_text, watch_secret};
pub use start::wait_to_start;
pub use token::account_token;
pub use watch::{Change, Watcher, watch};

/// The manager of the fields that Roadstead applies.
pub const FIELD_MANAGER: &str = "roadstead";

/// Where each kubelet renews a Lease with its node's name.
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";

/// Kubernetes guarantees that the versions of one kind of resource are integers that only grow.
pub fn version(metadata: &kube::api::ObjectMeta) -> u64 {
    let text = metadata.resource_version.as_deref();
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

//! What every role needs to talk to a Kubernetes API server.

mod apply;
mod balancer;
mod condition;
pub mod kubeconfig;
pub mod lease;
mod queue;
mod secret;
mod start;
mod token;
mod watch;

pub use apply::{api_for, apply, apply_all};
pub use balancer::{balancer_addresses, host_and_port};
pub use condition::set_condition;
pub use queue::WorkQueue;
pub use secret::{secret_text, watch_secret};
pub use start::wait_to_start;
pub use token::account_token;
pub use watch::{Change, Watcher, watch};

/// The manager of the fields that Roadstead applies.
pub const FIELD_MANAGER: &str = "roadstead";

/// Where each kubelet renews a Lease with its node's name.
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";

/// One line that names the cause, fit for a log or a status.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} ({})", status.message.trim(), status.code),
        // An authentication error may quote a credential plugin's output.
        kube::Error::Auth(_) => NO_CREDENTIAL.to_owned(),
        other => {
            let mut cause: &dyn std::error::Error = other;
            while let Some(source) = cause.source() {
                if source.is::<kube::client::AuthError>() {
                    return NO_CREDENTIAL.to_owned();
                }
                cause = source;
            }
            cause.to_string()
        }
    }
}

const NO_CREDENTIAL: &str = "the kubeconfig's user yields no credential";

/// Kubernetes guarantees that the versions of one kind of resource are integers that only grow.
pub fn version(metadata: &kube::api::ObjectMeta) -> u64 {
    let text = metadata.resource_version.as_deref();
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// The HTTP status, if the API server answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// For a deletion, an object that is already gone is a success.
pub fn unless_gone<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(error) if status_code(&error) != Some(404) => Err(error),
        _ => Ok(()),
    }
}

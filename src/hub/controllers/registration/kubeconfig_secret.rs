//! Reads the Secret that holds a member's kubeconfig.

use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::api::DynamicObject;
use roadstead_model::resources::member_cluster::DEFAULT_KUBECONFIG_KEY;
use roadstead_platform::cluster::{kubeconfig, with_deadline};

use super::context::Context;
use super::estimator::Kind;
use super::snapshot::{KubeconfigSecret, MemberView, secret_value};
use super::status::{Problem, Reason};

/// Cluster API keeps a kubeconfig under this key.
const CLUSTER_API_KEY: &str = "value";
/// A Secret of another namespace is polled, so that `get` on its name is all the grant needed.
pub const POLL: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(5);

/// Returns the named context of the member's kubeconfig, if it may be used. Other contexts'
/// credentials go no further than this.
pub fn checked_kubeconfig(
    view: &MemberView,
    hub_namespace: &str,
    allow_unsafe: bool,
) -> Result<Vec<u8>, Problem> {
    let reference = &view.member.spec.kubeconfig_secret_ref;
    let (name, key) = (&reference.name, &reference.key);
    let namespace = reference.namespace.as_deref().unwrap_or(hub_namespace);
    let missing =
        |why: &str| Reason::KubeconfigMissing.because(format!("Secret {namespace}/{name} {why}"));
    let secret = match &view.source {
        KubeconfigSecret::Found(secret) => secret,
        KubeconfigSecret::Missing => return Err(missing("does not exist")),
        KubeconfigSecret::Forbidden => {
            return Err(missing(&format!(
                "is outside {hub_namespace}; grant the hub's account get on it"
            )));
        }
    };
    let fallback =
        || secret_value(secret, CLUSTER_API_KEY).filter(|_| key == DEFAULT_KUBECONFIG_KEY);
    let text = secret_value(secret, key).or_else(fallback);
    let text = text.ok_or_else(|| missing(&format!("has no key {key}")))?;
    let context = reference.context.as_deref();
    Ok(kubeconfig::extract(&text, context, allow_unsafe)?)
}

/// Fills in a Secret of another namespace. Returns `None` if that cannot be read now.
pub async fn complete(context: &Context, mut view: MemberView) -> Option<MemberView> {
    let Some(namespace) = foreign_namespace(context, &view) else {
        return Some(view);
    };
    let (client, resource) = (context.client.clone(), Kind::Secret.resource());
    let secrets = Api::<DynamicObject>::namespaced_with(client, namespace, &resource);
    let name = &view.member.spec.kubeconfig_secret_ref.name;
    view.source = match with_deadline(DEADLINE, secrets.get_opt(name)).await {
        Ok(Some(secret)) => KubeconfigSecret::Found(Arc::new(secret)),
        Ok(None) => KubeconfigSecret::Missing,
        Err(error) if error.code == Some(403) => KubeconfigSecret::Forbidden,
        Err(error) => {
            tracing::warn!(cause = error.message, "cannot read the kubeconfig's Secret");
            return None;
        }
    };
    Some(view)
}

/// Returns the Secret's namespace if it is not the hub's. A member that is leaving needs no
/// kubeconfig, so its Secret is not read.
pub fn foreign_namespace<'a>(context: &Context, view: &'a MemberView) -> Option<&'a str> {
    let namespace = view.member.spec.kubeconfig_secret_ref.namespace.as_deref();
    let staying = view.member.metadata.deletion_timestamp.is_none();
    namespace.filter(|namespace| staying && *namespace != context.namespace)
}

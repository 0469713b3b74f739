//! The Secret that holds a member's kubeconfig.

use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::api::DynamicObject;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Context;
use super::estimator::Kind;
use super::snapshot::{Source, View, secret_value};
use super::status::{Problem, Reason};
use crate::cluster::{describe, kubeconfig, status_code};
use crate::resources::member_cluster::DEFAULT_KUBECONFIG_KEY;

/// Where Cluster API keeps a kubeconfig.
const CLUSTER_API_KEY: &str = "value";
/// A Secret of another namespace is polled, so that `get` on its name is all the grant needed.
const POLL: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(5);

/// The named context of the member's kubeconfig, if it may be used. Other contexts' credentials
/// go no further than this.
pub fn checked_kubeconfig(
    view: &View,
    hub_namespace: &str,
    allow_unsafe: bool,
) -> Result<Vec<u8>, Problem> {
    let reference = &view.member.spec.kubeconfig_secret_ref;
    let (name, key) = (&reference.name, &reference.key);
    let namespace = reference.namespace.as_deref().unwrap_or(hub_namespace);
    let missing =
        |why: &str| Reason::KubeconfigMissing.because(format!("Secret {namespace}/{name} {why}"));
    let secret = match &view.source {
        Source::Found(secret) => secret,
        Source::Missing => return Err(missing("does not exist")),
        Source::Forbidden => {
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

/// The next view, with a Secret of another namespace filled in. Waits while that is unknown.
pub async fn complete(context: &Context, views: &mut watch::Receiver<View>) -> View {
    loop {
        let mut view = views.borrow_and_update().clone();
        let Some(namespace) = foreign_namespace(context, &view) else {
            return view;
        };
        let (client, resource) = (context.client.clone(), Kind::Secret.resource());
        let secrets = Api::<DynamicObject>::namespaced_with(client, namespace, &resource);
        let name = &view.member.spec.kubeconfig_secret_ref.name;
        let source = match timeout(DEADLINE, secrets.get_opt(name)).await {
            Ok(Ok(Some(secret))) => Ok(Source::Found(Arc::new(secret))),
            Ok(Ok(None)) => Ok(Source::Missing),
            Ok(Err(error)) if status_code(&error) == Some(403) => Ok(Source::Forbidden),
            Ok(Err(error)) => Err(describe(&error)),
            Err(elapsed) => Err(elapsed.to_string()),
        };
        match source {
            Ok(source) => {
                view.source = source;
                return view;
            }
            Err(cause) => tracing::warn!(cause, "cannot read the kubeconfig's Secret"),
        }
        sleep(POLL).await;
    }
}

/// Keeps `completed` current for as long as `views` has a sender.
pub async fn follow(
    context: &Context,
    mut views: watch::Receiver<View>,
    completed: &watch::Sender<View>,
) {
    loop {
        let polled = foreign_namespace(context, &completed.borrow()).is_some();
        tokio::select! {
            changed = views.changed() => if changed.is_err() {
                return;
            },
            () = sleep(POLL), if polled => {}
        }
        let new = complete(context, &mut views).await;
        completed.send_if_modified(|old| std::mem::replace(old, new) != *old);
    }
}

/// A member that is leaving needs no kubeconfig.
fn foreign_namespace<'a>(context: &Context, view: &'a View) -> Option<&'a str> {
    let namespace = view.member.spec.kubeconfig_secret_ref.namespace.as_deref();
    let staying = view.member.metadata.deletion_timestamp.is_none();
    namespace.filter(|namespace| staying && *namespace != context.namespace)
}

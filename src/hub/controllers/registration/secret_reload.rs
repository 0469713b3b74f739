//! Makes sure that a running estimator loads what its Secret holds.
//!
//! A kubelet refreshes a Secret's files about once a minute, or at once when the pod changes. So a
//! pod that lags gets an annotation, and a CA rotation waits until the estimator itself says that
//! it has the new files.

use std::net::SocketAddr;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use roadstead_model::resources::member_cluster::ESTIMATOR_LABEL;
use roadstead_platform::cluster::with_deadline;
use roadstead_platform::transport::LoadedVersions;
use roadstead_platform::transport::pki::Identity;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::estimator::Kind;
use super::request::DEADLINE;
use super::snapshot::{MemberView, secret_value};
use crate::controllers::trust::MemberRole;
use crate::members::estimator_pods::KUBECONFIG_KEY;
use crate::members::estimator_pods::ready_estimator;

const REFRESHED_AT: &str = "roadstead.dev/refreshed-at";
/// A pod is annotated up to this many times for each version of the Secret, since an annotation may
/// reach the kubelet before the Secret does.
const MAX_ANNOTATIONS: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(700);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// Returns the versions that the Secret holds, once its CA bundle is that of the present keyring.
pub fn wanted(context: &Context, view: &MemberView) -> Option<LoadedVersions> {
    let value = |key: &str| secret_value(view.object(Kind::Secret)?, key);
    let ca = value("ca.crt").filter(|ca| ca == context.dialer.keyring.bundle().as_bytes())?;
    Some(LoadedVersions {
        tls: LoadedVersions::digest(&[&value("tls.crt")?, &ca]),
        kubeconfig: LoadedVersions::digest(&[&value(KUBECONFIG_KEY)?]),
    })
}

/// Returns once every ready pod has `wanted`. A pod that starts later finds it in its files.
pub async fn wait_for_reload(context: &Context, member: &str, wanted: &LoadedVersions) {
    let pods = Api::<Pod>::namespaced(context.client.clone(), &context.namespace);
    let its_own = ListParams::default().labels(&format!("{ESTIMATOR_LABEL}={member}"));
    let pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_factor(1.5)
        .with_max_delay(MAX_PAUSE)
        .without_max_times();
    for (round, pause) in pauses.build().enumerate() {
        if let Ok(listed) = with_deadline(DEADLINE, pods.list(&its_own)).await {
            let (mut has_tls, mut has_all) = (true, true);
            let ready: Vec<_> = listed
                .items
                .iter()
                .filter_map(|pod| Some((pod.name_any(), ready_estimator(pod)?.address)))
                .collect();
            for (pod, address) in ready {
                let loaded = ask(context, member, address).await;
                has_tls &= loaded.as_ref().is_ok_and(|it| it.tls == wanted.tls);
                if loaded.as_ref().is_ok_and(|it| it == wanted) {
                    continue;
                }
                has_all = false;
                if round < MAX_ANNOTATIONS {
                    annotate(context, &pods, &pod).await;
                } else if round == MAX_ANNOTATIONS {
                    let cause = loaded.err().map(|error| format!("{error:#}"));
                    tracing::warn!(pod, cause, "the estimator has not taken up its Secret yet");
                }
            }
            if has_tls {
                (context.adoption).note(member, MemberRole::Estimator, &context.dialer.keyring);
            }
            if has_all {
                return;
            }
        }
        sleep(pause).await;
    }
}

async fn ask(
    context: &Context,
    member: &str,
    address: SocketAddr,
) -> anyhow::Result<LoadedVersions> {
    let estimator = Identity::Estimator(member.to_owned());
    let channel = context.dialer.dial(&address.to_string(), &estimator)?;
    timeout(DEADLINE, LoadedVersions::ask(channel)).await?
}

/// If this fails, the kubelet's periodic refresh still does the job.
async fn annotate(context: &Context, pods: &Api<Pod>, pod: &str) {
    let now = Timestamp::now().to_string();
    let patch = Patch::Merge(json!({"metadata": {"annotations": {REFRESHED_AT: now}}}));
    context.writes.inc();
    let outcome = with_deadline(DEADLINE, pods.patch(pod, &PatchParams::default(), &patch)).await;
    if let Err(error) = outcome
        && error.code != Some(404)
    {
        tracing::warn!(pod, cause = error.message, "cannot annotate the estimator");
    }
}

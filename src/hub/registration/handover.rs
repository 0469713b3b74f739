//! Sees that a running estimator takes up what its Secret holds.
//!
//! A kubelet refreshes a Secret's files about once a minute, or at once when the pod changes. So
//! a pod that lags gets an annotation, and a new CA's next step waits for the estimator's own word.

use std::net::SocketAddr;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Context;
use super::estimator::{KUBECONFIG_KEY, Kind};
use super::probe::DEADLINE;
use super::snapshot::{View, secret_value};
use crate::cluster::{describe, unless_gone};
use crate::hub::discovery;
use crate::hub::trust::Follower;
use crate::resources::member_cluster::ESTIMATOR_LABEL;
use crate::transport::Loaded;
use crate::transport::pki::Identity;

const REFRESHED_AT: &str = "roadstead.dev/refreshed-at";
/// For each version of the Secret. One may reach the kubelet before the Secret does.
const MAX_NUDGES: usize = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(700);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// Runs for as long as `views` has a sender.
pub async fn run(context: &Context, mut views: watch::Receiver<View>) {
    loop {
        let view = views.borrow_and_update().clone();
        let current = wanted(context, &view);
        let handing = async {
            if let Some(wanted) = &current {
                hand_over(context, view.name(), wanted).await;
            }
            std::future::pending::<()>().await;
        };
        let changed = async {
            let new = views.wait_for(|new| wanted(context, new) != current).await;
            new.is_ok()
        };
        tokio::select! {
            () = handing => {}
            is_open = changed => if !is_open {
                return;
            },
        }
    }
}

/// What the Secret holds, once that is of this keyring.
fn wanted(context: &Context, view: &View) -> Option<Loaded> {
    let value = |key: &str| secret_value(view.object(Kind::Secret)?, key);
    let ca = value("ca.crt").filter(|ca| ca == context.dialer.keyring.bundle().as_bytes())?;
    Some(Loaded {
        tls: Loaded::digest(&[&value("tls.crt")?, &ca]),
        kubeconfig: Loaded::digest(&[&value(KUBECONFIG_KEY)?]),
    })
}

/// Returns once every ready pod has `wanted`. A pod that starts later finds it in its files.
async fn hand_over(context: &Context, member: &str, wanted: &Loaded) {
    let pods = Api::<Pod>::namespaced(context.client.clone(), &context.namespace);
    let its_own = ListParams::default().labels(&format!("{ESTIMATOR_LABEL}={member}"));
    let pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_factor(1.5)
        .with_max_delay(MAX_PAUSE)
        .without_max_times();
    for (round, pause) in pauses.build().enumerate() {
        if let Ok(Ok(listed)) = timeout(DEADLINE, pods.list(&its_own)).await {
            let (mut has_tls, mut has_all) = (true, true);
            let ready: Vec<_> = (listed.items.iter().filter_map(discovery::estimator)).collect();
            for (pod, (_, address)) in ready {
                let loaded = ask(context, member, address).await;
                has_tls &= loaded.as_ref().is_ok_and(|it| it.tls == wanted.tls);
                if loaded.as_ref().is_ok_and(|it| it == wanted) {
                    continue;
                }
                has_all = false;
                if round < MAX_NUDGES {
                    nudge(context, &pods, &pod).await;
                } else if round == MAX_NUDGES {
                    let cause = loaded.err().map(|error| format!("{error:#}"));
                    tracing::warn!(pod, cause, "the estimator has not taken up its Secret yet");
                }
            }
            if has_tls {
                (context.followers).note(member, Follower::Estimator, &context.dialer.keyring);
            }
            if has_all {
                return;
            }
        }
        sleep(pause).await;
    }
}

async fn ask(context: &Context, member: &str, address: SocketAddr) -> anyhow::Result<Loaded> {
    let estimator = Identity::Estimator(member.to_owned());
    let channel = context.dialer.dial(&address.to_string(), &estimator)?;
    timeout(DEADLINE, Loaded::ask(channel)).await?
}

/// If this fails, the kubelet's own period still does the job.
async fn nudge(context: &Context, pods: &Api<Pod>, pod: &str) {
    let now = Timestamp::now().to_string();
    let patch = Patch::Merge(json!({"metadata": {"annotations": {REFRESHED_AT: now}}}));
    context.writes.inc();
    let outcome = timeout(DEADLINE, pods.patch(pod, &PatchParams::default(), &patch)).await;
    if let Ok(Err(error)) = outcome.map(unless_gone) {
        tracing::warn!(
            pod,
            cause = describe(&error),
            "cannot annotate the estimator"
        );
    }
}

//! One member's task. It writes only to the hub's own cluster; the probe talks to the member.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::agones::Allocator;
use super::estimator::{self, KUBECONFIG_KEY, Kind};
use super::keeper::Keeper;
use super::probe::{Findings, Probe, Target};
use super::snapshot::{View, secret_value};
use super::status::{self, Finding, Problem, Reason};
use super::{Context, certificate, handover, source};
use crate::cluster::{describe, kubeconfig, status_code, unless_gone};
use crate::resources::member_cluster::{FINALIZER, MemberCluster};
use crate::transport::pki::Identity;

/// Watches drive all else; only a certificate ages without an event.
const RENEWAL_CHECK: Duration = Duration::from_secs(3600);
const PASS_DEADLINE: Duration = Duration::from_secs(20);
const MAX_RETRY: Duration = Duration::from_secs(10);
/// Gathers the echoes of our own writes, and paces a fight with another writer.
const MIN_PASS_INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(context: Arc<Context>, mut watched: watch::Receiver<View>) {
    let (completed, views) = watch::channel(source::complete(&context, &mut watched).await);
    let findings = Findings::new(None);
    let worker = Worker {
        context: &context,
        members: Api::all(context.client.clone()),
        keepers: Kind::ALL.map(Keeper::new),
        findings: &findings,
    };
    tokio::select! {
        () = source::follow(&context, watched, &completed) => {}
        () = worker.run(views.clone()) => {}
        () = handover::run(&context, views.clone()) => {}
        () = keep_probing(&context, views, &findings) => {}
    }
}

fn target(context: &Context, view: &View) -> Result<Target, Problem> {
    let allow_unsafe = context.args.allow_unsafe_kubeconfig;
    Ok(Target {
        kubeconfig: source::checked_kubeconfig(view, &context.namespace, allow_unsafe)?,
        endpoints: view.member.spec.endpoints.clone(),
        region: view.member.spec.region.clone(),
        agones: Allocator::of(view, &context.namespace),
    })
}

fn target_to_probe(context: &Context, view: &View) -> Option<Target> {
    let staying = view.member.metadata.deletion_timestamp.is_none();
    target(context, view).ok().filter(|_| staying)
}

async fn keep_probing(context: &Context, mut views: watch::Receiver<View>, findings: &Findings) {
    loop {
        let view = views.borrow_and_update().clone();
        let current = target_to_probe(context, &view);
        findings.send_replace(None);
        let probe = current.clone().map(|target| Probe {
            context,
            name: view.name().to_owned(),
            uid: view.member.uid().unwrap_or_default(),
            target,
            views: views.clone(),
        });
        let probing = async {
            match probe {
                Some(probe) => probe.run(findings).await,
                None => std::future::pending().await,
            }
        };
        tokio::pin!(probing);
        while target_to_probe(context, &views.borrow_and_update()) == current {
            tokio::select! {
                never = &mut probing => match never {},
                changed = views.changed() => if changed.is_err() {
                    return;
                },
            }
        }
    }
}

struct Worker<'a> {
    context: &'a Context,
    members: Api<MemberCluster>,
    keepers: [Keeper; 3],
    findings: &'a Findings,
}

impl Worker<'_> {
    async fn run(mut self, mut views: watch::Receiver<View>) {
        let retries = ExponentialBuilder::new()
            .with_min_delay(MIN_PASS_INTERVAL)
            .with_max_delay(MAX_RETRY)
            .with_jitter()
            .without_max_times();
        let mut backoff = retries.build();
        let mut findings = self.findings.subscribe();
        loop {
            let view = views.borrow_and_update().clone();
            findings.mark_unchanged();
            let outcome = timeout(PASS_DEADLINE, self.pass(&view)).await;
            let next_pass = if let Ok(Ok(())) = outcome {
                backoff = retries.build();
                RENEWAL_CHECK
            } else {
                backoff.next().unwrap_or(MAX_RETRY)
            };
            match outcome {
                Ok(Err(error)) if !is_stale(&error) => {
                    tracing::warn!(cause = describe(&error), "cannot reconcile the member");
                }
                Err(_) => tracing::warn!("the hub's API server did not answer"),
                Ok(_) => {}
            }
            sleep(MIN_PASS_INTERVAL).await;
            tokio::select! {
                changed = views.changed() => if changed.is_err() {
                    return;
                },
                _ = findings.changed() => {}
                () = sleep(next_pass) => {}
            }
        }
    }

    async fn pass(&mut self, view: &View) -> kube::Result<()> {
        let is_held = view
            .member
            .finalizers()
            .iter()
            .any(|name| name == FINALIZER);
        match (view.member.metadata.deletion_timestamp.is_some(), is_held) {
            (false, true) => self.maintain(view).await,
            // Nothing is created until the finalizer is seen to be stored.
            (false, false) => self.set_finalizer(view, true).await,
            (true, true) => self.remove(view).await,
            (true, false) => Ok(()),
        }
    }

    async fn maintain(&mut self, view: &View) -> kube::Result<()> {
        let target = target(self.context, view);
        let given = target.as_ref().ok().map(|target| target.kubeconfig.clone());
        let kept = self.keep_estimator(view, given).await;
        let estimator = match &kept {
            Ok(verdict) => verdict.clone(),
            Err(error) if is_stale(error) => return kept.map(drop),
            Err(error) => Err(Reason::WriteFailed.because(describe(error))),
        };
        let finding = match target {
            Ok(target) => {
                let latest = self.findings.borrow().clone();
                latest.and_then(|(probed, finding)| (probed == target).then_some(finding))
            }
            Err(problem) => Some(Finding {
                reach: None,
                verdict: Err(problem),
            }),
        };
        let status = status::plan(&view.member, finding.as_ref(), &estimator, Timestamp::now());
        if view.member.status.as_ref() != Some(&status) {
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": view.member.resource_version()},
                "status": status,
            }));
            self.context.writes.inc();
            let params = PatchParams::default();
            self.members
                .patch_status(view.name(), &params, &patch)
                .await?;
            if let Some(Err(Problem { reason, message })) = finding.map(|it| it.verdict) {
                tracing::warn!(?reason, cause = message, "the member is not ready");
            }
        }
        kept.map(drop)
    }

    /// A slip in the kubeconfig's Secret must not blind the hub, so the estimator then keeps
    /// the last good one.
    async fn keep_estimator(
        &mut self,
        view: &View,
        given: Option<Vec<u8>>,
    ) -> kube::Result<Result<(), Problem>> {
        let (args, keyring) = (&self.context.args, &self.context.dialer.keyring);
        let secret = view.object(Kind::Secret);
        let last_good = || {
            let copy = secret_value(secret?, KUBECONFIG_KEY)?;
            let usable = kubeconfig::parse(&copy, args.allow_unsafe_kubeconfig).is_ok();
            usable.then_some(copy)
        };
        let Some(kubeconfig) = given.or_else(last_good) else {
            let message = "the estimator starts once the member has a usable kubeconfig";
            return Ok(Err(Reason::NoKubeconfig.because(message)));
        };
        let identity = Identity::Estimator(view.name().to_owned());
        let tls = match certificate::tls_data(secret, keyring, identity, &[], Timestamp::now()) {
            Ok(tls) => tls,
            Err(error) => return Ok(Err(Reason::CertificateNotIssued.because(error))),
        };
        let live = Kind::ALL.map(|kind| view.object(kind));
        let wanted = estimator::objects(&view.member, live, &kubeconfig, tls, args);
        for ((keeper, wanted), live) in self.keepers.iter_mut().zip(&wanted).zip(live) {
            keeper.keep(self.context, wanted, live).await?;
        }
        Ok(status::estimator_verdict(view.object(Kind::Deployment)))
    }

    /// Deletes without consulting the view, which may not show an object made a moment ago.
    async fn remove(&self, view: &View) -> kube::Result<()> {
        let name = estimator::name(view.name());
        for kind in Kind::ALL.into_iter().rev() {
            let api = self.context.api(kind);
            self.context.writes.inc();
            unless_gone(api.delete(&name, &DeleteParams::background()).await)?;
        }
        tracing::info!("removed the estimator");
        unless_gone(self.set_finalizer(view, false).await)
    }

    async fn set_finalizer(&self, view: &View, held: bool) -> kube::Result<()> {
        let all = view.member.finalizers().iter().map(String::as_str);
        let others = all.filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(held.then_some(FINALIZER)).collect();
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": view.member.resource_version(),
            "finalizers": finalizers,
        }}));
        self.context.writes.inc();
        let params = PatchParams::default();
        self.members
            .patch(view.name(), &params, &patch)
            .await
            .map(drop)
    }
}

/// The view lagged behind the API server, and the watch is about to bring a newer one.
fn is_stale(error: &kube::Error) -> bool {
    matches!(status_code(error), Some(404 | 409))
}

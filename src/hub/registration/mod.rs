//! The leading replica keeps each member's estimator, its agent's certificate and its status.
//!
//! ```text
//! watches ─► Snapshot ─► a View for each member ─► worker ─► the hub's API server
//!                                                  ▼   ▲
//!                                                  probe ──► the member's API server and agent
//! ```
//!
//! Each member has its own task, and in it the worker never waits for the probe. So a member
//! that hangs holds up neither the others nor its own repair or removal.

mod agent;
mod agones;
mod certificate;
pub(super) mod estimator;
mod handover;
mod keeper;
mod pod_settings;
mod probe;
mod snapshot;
mod source;
mod status;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::estimator::Kind;
use self::pod_settings::PodSettings;
use self::snapshot::{Snapshot, View};
use super::trust::{Dialer, Followers};
use crate::cluster::lease::{Election, Leadership};
use crate::cluster::{self, Change};
use crate::telemetry::Ops;

#[derive(clap::Args, Clone)]
#[group(id = "registration")]
pub struct Args {
    /// A DNS name or IP address at which callers reach the hub; may be repeated
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    pub tls_san: Vec<String>,
    /// The image that estimators run
    #[arg(long, value_name = "IMAGE", required_unless_present = "uninstall")]
    estimator_image: Option<String>,
    /// Estimator pods' labels, annotations, imagePullSecrets, imagePullPolicy, resources,
    /// nodeSelector, tolerations, affinity, topologySpreadConstraints and priorityClassName
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = PodSettings::parse)]
    estimator_pod: Box<PodSettings>,
    /// Let members' kubeconfigs skip TLS verification, run programs and read files in our pods
    #[arg(long)]
    pub allow_unsafe_kubeconfig: bool,
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    match rustls::pki_types::ServerName::try_from(text.strip_prefix("*.").unwrap_or(text)) {
        Ok(_) => Ok(text.into()),
        Err(_) => Err("expected a DNS name or an IP address, without a scheme or a port"),
    }
}

struct Context {
    client: Client,
    namespace: String,
    dialer: Dialer,
    followers: Followers,
    args: Args,
    writes: Counter,
}

impl Context {
    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &kind.resource())
    }
}

/// Reconciles whenever this replica leads, until `stop`. A new keyring starts everything afresh.
pub async fn run(
    (client, namespace): (Client, String),
    mut dialer: watch::Receiver<Dialer>,
    followers: Followers,
    election: Election,
    args: Args,
    ops: Ops,
    stop: CancellationToken,
) {
    let (leading, writes): (Gauge, Counter) = Default::default();
    let help = "Whether this replica reconciles members";
    ops.register("hub_leader", help, leading.clone());
    let help = "Writes to members, their estimators' objects and their agents' certificates";
    ops.register("hub_registration_writes", help, writes.clone());

    let mut leadership = election.subscribe();
    while !stop.is_cancelled() {
        let leads = matches!(*leadership.borrow_and_update(), Leadership::Leading { .. });
        leading.set(leads.into());
        let context = Arc::new(Context {
            client: client.clone(),
            namespace: namespace.clone(),
            dialer: dialer.borrow_and_update().clone(),
            followers: followers.clone(),
            args: args.clone(),
            writes: writes.clone(),
        });
        tokio::select! {
            () = lead(&context), if leads => {}
            _ = leadership.changed() => {}
            Ok(()) = dialer.changed() => {}
            () = stop.cancelled() => {}
        }
    }
}

struct Worker {
    view: watch::Sender<View>,
    _task: AbortOnDropHandle<()>,
}

/// Runs until it is dropped, which ends every worker.
async fn lead(context: &Arc<Context>) {
    let mut members = cluster::watch(Api::all(context.client.clone()), Config::default());
    // No label selector: an object that has lost its label is one to repair.
    let mut objects = futures::stream::select_all(Kind::ALL.map(|kind| {
        cluster::watch(context.api(kind), Config::default())
            .map(move |change: Change<DynamicObject>| (kind, change))
    }));
    let mut snapshot = Snapshot::default();
    let mut workers: HashMap<String, Worker> = HashMap::new();
    loop {
        tokio::select! {
            Some(change) = members.next() => snapshot.update_members(change),
            Some((kind, change)) = objects.next() => snapshot.update_objects(kind, change),
        }
        let Some(views) = snapshot.views() else {
            continue;
        };
        workers.retain(|uid, _| views.contains_key(uid));
        for (uid, new) in views {
            if let Some(worker) = workers.get(&uid) {
                let view = &worker.view;
                view.send_if_modified(|old| std::mem::replace(old, new) != *old);
            } else {
                workers.insert(uid, start_worker(context, new));
            }
        }
    }
}

fn start_worker(context: &Arc<Context>, view: View) -> Worker {
    let span = tracing::info_span!("registration", member = view.name());
    let (view, views) = watch::channel(view);
    let task = tokio::spawn(worker::run(context.clone(), views).instrument(span));
    Worker {
        view,
        _task: AbortOnDropHandle::new(task),
    }
}

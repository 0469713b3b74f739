//! The hub routes each call to a member. Every replica serves; the leader also reconciles.
//!
//! ```text
//! API server ─► discovery ─► directory ─► forward ─► link ─► agent
//!                                         ▲  ▲  │             ▲
//! estimator ─► estimate ─┬─► route ───────┘  │  ▼             │
//!                        ├─► hints ──────────┘  revocations ──┘
//!                        └─► sweep ─────────────┘  ▲
//!                                                  └─► journal ◄─► API server
//! ```

mod admission;
mod agones;
mod catalog;
mod contact;
mod decisions;
mod directory;
mod discovery;
mod estimate;
mod estimate_stream;
mod federated;
mod forward;
mod hints;
mod journal;
mod link;
mod metrics;
mod overview;
mod page;
mod policy_status;
mod redial;
mod registration;
mod revocations;
mod room;
mod route;
mod status;
mod sweep;
mod throttle;
mod trust;
mod tunnel;
mod uninstall;
mod way;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::{Api, Client};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::directory::{Directory, Site};
use self::discovery::Discovery;
use self::estimate::Knowledge;
use self::forward::Forwarder;
use self::hints::Hints;
use self::journal::Journal;
use self::metrics::Metrics;
use self::overview::HubOverview;
use self::revocations::Revocations;
use self::sweep::Sweep;
use self::trust::{Certificates, Gauges};
use crate::cluster::lease::{Election, Leadership};
use crate::globals::Globals;
use crate::telemetry::{self, Ops};
use crate::{api, transport};

const LEASE_NAME: &str = "roadstead-hub";
/// How long a new replica waits for members that it cannot reach before it serves without them.
const WARM_UP: Duration = Duration::from_secs(3);
const WARM_UP_POLL: Duration = Duration::from_millis(20);
/// How long a stopping replica waits for revocations, after the last call has been answered.
const FLUSH: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the allocation API
    #[arg(long, value_name = "IP:PORT", default_value = ":8443", value_parser = telemetry::parse_address)]
    listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "IP:PORT", default_value = ":8080", value_parser = telemetry::parse_address)]
    ops_listen: SocketAddr,
    #[command(flatten)]
    registration: registration::Args,
    #[command(flatten)]
    trust: trust::Args,
    #[command(flatten)]
    kubernetes_api: api::aggregated::Args,
    /// Do not serve: once the hub is gone, remove its estimators and its finalizers
    #[arg(long)]
    uninstall: bool,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    if args.uninstall {
        return uninstall::run(&globals.client().await?, globals.system_namespace()).await;
    }
    let hub = Hub {
        stop: telemetry::stop_signal(),
        client: globals.client().await?,
        namespace: globals.system_namespace().to_owned(),
        ops: Ops::new(),
        args,
    };
    let probes = hub.ops.serve(hub.args.ops_listen, hub.stop.clone());
    // `hub.run` is polled first, and blocks readiness before the probes can be asked.
    tokio::try_join!(biased; hub.run(), probes)?;
    tracing::info!("stopped");
    Ok(())
}

struct Hub {
    args: Args,
    client: Client,
    namespace: String,
    ops: Ops,
    stop: CancellationToken,
}

impl Hub {
    async fn run(&self) -> anyhow::Result<()> {
        let without_ca = self.ops.block("certificates");
        let without_members = self.ops.block("members and policies");
        let metrics = Metrics::new(&self.ops);
        let (args, hosts) = (&self.args.trust, &self.args.registration.tls_san);
        let keeper = trust::Keeper::new(&self.client, &self.namespace, args);
        let gauges = Gauges::register(metrics.certificate_expiry.clone(), args, &self.ops);
        let establish = Certificates::establish(&keeper, args, hosts, gauges);
        let Some(certificates) = self.stop.run_until_cancelled(establish).await else {
            return Ok(());
        };
        let (aggregated, _registration) = self.args.kubernetes_api.start(
            self.client.clone(),
            certificates.tls(),
            certificates.bundles(),
            &self.ops,
        );
        drop(without_ca);

        let allow_unsafe = self.args.registration.allow_unsafe_kubeconfig;
        let discovery = Discovery::new(certificates.dialer(), metrics.clone(), allow_unsafe);
        let directory = discovery.directory();
        let journal = Journal::new(metrics.revocations_unstored.clone());
        let revocations = Revocations::new(journal.clone(), metrics.clone());
        let reader = journal::Reader::new(journal.clone(), revocations.clone(), metrics.clone());
        let hints = Hints::new(revocations.clone());
        let sweep = Sweep::new(hints.clone(), revocations.clone(), metrics.clone());
        let forwarder = Forwarder::new(
            directory.clone(),
            hints.clone(),
            revocations.clone(),
            metrics,
        );
        let activity = page::Activity::new(forwarder.decisions.clone(), self.args.listen);
        let overview = Arc::new(HubOverview::new(directory.clone(), hints, activity.clone()));
        let catalog = Arc::new(catalog::HubCatalog(directory.clone()));
        let routes = api::router(
            Arc::new(forwarder),
            catalog,
            Some(overview.clone()),
            api::Access::new(self.client.clone()),
        );
        let (routes, shed) =
            api::count_refusals(routes.merge(aggregated).merge(page::files()), &self.ops);
        let listed = CancellationToken::new();

        let serve = async {
            let warm = warm_up(&listed, &directory);
            if self.stop.run_until_cancelled(warm).await.is_none() {
                return Ok(());
            }
            let address = self.args.listen;
            let listener = TcpListener::bind(address).await;
            let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
            drop(without_members);
            tracing::info!(%address, "serving");
            transport::serve_shedding(
                listener,
                certificates.tls(),
                routes,
                shed,
                self.stop.clone(),
            )
            .await?;
            revocations.flush(FLUSH).await;
            anyhow::Ok(())
        };
        let lead = async {
            // Before both lists are in, every policy would seem to admit nobody.
            if self
                .stop
                .run_until_cancelled(listed.cancelled())
                .await
                .is_some()
            {
                self.lead(&keeper, &certificates, &directory).await;
            }
            Ok(())
        };
        let keep_journal = async {
            let pages = Api::namespaced(self.client.clone(), &self.namespace);
            // Before the members are listed, every entry would seem to be for a removed one.
            listed.cancelled().await;
            tokio::join!(
                journal.store_in(&pages),
                reader.run(&pages, directory.clone())
            );
        };
        // Links and the journal outlast the stop signal, since the calls that are draining need them.
        tokio::select! {
            done = futures::future::try_join(serve, lead) => done.map(drop),
            _ = futures::future::join5(
                discovery.run(self.client.clone(), &self.namespace, listed.clone()),
                sweep.run(directory.clone()),
                keep_journal,
                activity.sample(&*overview),
                certificates.keep_current(&keeper.secrets, args),
            ) => Ok(()),
        }
    }

    /// Does the leader's work whenever this replica leads. Returns once it has stopped and given
    /// up the Lease.
    async fn lead(
        &self,
        keeper: &trust::Keeper,
        certificates: &Certificates,
        directory: &Directory,
    ) {
        let (client, namespace, stop) = (&self.client, &self.namespace, &self.stop);
        let election = Election::start(
            client.clone(),
            namespace,
            LEASE_NAME,
            holder(),
            stop.clone(),
        );
        let mut leadership = election.subscribe();
        let allow_unsafe = self.args.registration.allow_unsafe_kubeconfig;
        let duties = async {
            let leads = |state: &Leadership| matches!(state, Leadership::Leading { .. });
            while leadership.wait_for(leads).await.is_ok() {
                tokio::select! {
                    _ = leadership.changed() => {}
                    () = policy_status::keep_current(client, directory.clone()) => {}
                    () = keeper.lead(certificates.dialer(), directory) => {}
                    () = federated::lead(client, namespace, directory, allow_unsafe) => {}
                }
            }
        };
        let registration = registration::run(
            (client.clone(), namespace.clone()),
            certificates.dialer(),
            keeper.followers.clone(),
            election.clone(),
            self.args.registration.clone(),
            self.ops.clone(),
            stop.clone(),
        );
        tokio::join!(registration, stop.run_until_cancelled(duties));
        election.released().await;
    }
}

/// Unique even among replicas on one host.
fn holder() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "hub".into());
    format!("{host}_{:08x}", rand::random::<u32>())
}

/// A replica that served before its links and streams were open would send retries astray.
async fn warm_up(listed: &CancellationToken, directory: &Directory) {
    listed.cancelled().await;
    let warm = |site: &Arc<Site>| {
        let fresh = site.contact.estimate.read().knowledge() == Knowledge::Fresh;
        site.profile.endpoints.is_empty() || (fresh && site.contact.is_up())
    };
    let all_warm = async {
        while !directory.borrow().members.values().all(warm) {
            sleep(WARM_UP_POLL).await;
        }
    };
    if timeout(WARM_UP, all_warm).await.is_err() {
        tracing::warn!("serving before every member and estimator has answered");
    }
}

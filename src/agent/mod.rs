//! The agent: it runs one member cluster's game servers, and gives them to requests.

mod allocator;
mod driver;
#[cfg(test)]
mod fixtures;
mod fleets;
mod index;
mod key;
mod leadership;
mod metrics;
mod mirror;
mod nodes;
mod pods;
mod port_registry;
mod replica;
mod servers;
mod sidecars;
mod store;
mod term;
mod trust;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::allocator::{Desk, Direct};
use self::index::PortRange;
use self::pods::{Pods, SidecarSettings};
use self::port_registry::PortRegistry;
use self::store::Store;
use self::term::Replica;
use self::trust::Trust;
use crate::cli::Globals;
use crate::cluster::lease::Election;
use crate::telemetry::{self, Ops};
use crate::{api, transport};

const LEASE: &str = "roadstead-agent";

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve callers, the hub and sidecars
    #[arg(long, value_name = "IP:PORT", default_value = ":8443", value_parser = telemetry::parse_address)]
    listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "IP:PORT", default_value = ":8080", value_parser = telemetry::parse_address)]
    ops_listen: SocketAddr,
    /// Where the other replicas reach this one [default: --listen]
    #[arg(long, value_name = "IP:PORT", value_parser = telemetry::parse_address)]
    advertise: Option<SocketAddr>,
    /// The image of the sidecar in game pods
    #[arg(long, value_name = "IMAGE")]
    sidecar_image: String,
    /// Where a game pod reaches the agent
    #[arg(long, value_name = "HOST:PORT")]
    sidecar_endpoint: String,
    /// The host ports that servers are given
    #[arg(long, value_name = "FIRST-LAST", default_value = "7000-8000")]
    port_range: PortRange,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    telemetry::init_logs();
    let advertise = args.advertise.unwrap_or(args.listen);
    anyhow::ensure!(
        !advertise.ip().is_unspecified(),
        "--advertise: give this replica's own address"
    );
    let stop = telemetry::stop_signal();
    let ops = Ops::new();
    let starting = ops.block("start");
    let serve_ops = ops.serve(args.ops_listen, stop.clone());
    let serve = async {
        let mut config = globals.kube_config().await?;
        config.default_retry = false;
        let client = kube::Client::try_from(config)?;
        let namespace = globals.system_namespace();
        let host = args
            .sidecar_endpoint
            .rsplit_once(':')
            .context("--sidecar-endpoint: expected HOST:PORT")?
            .0;
        let hosts = vec![host.trim_matches(['[', ']']).to_owned()];
        let Some(trust) = stop
            .run_until_cancelled(Trust::load(client.clone(), namespace, hosts))
            .await
        else {
            return Ok(());
        };
        let resign = CancellationToken::new();
        let trust = Arc::new(trust?);
        let listener = (TcpListener::bind(args.listen).await)
            .with_context(|| format!("cannot listen on {}", args.listen))?;
        let replica = Replica {
            store: Store::new(client.clone()),
            pods: Pods::default(),
            election: Election::start(
                client.clone(),
                namespace,
                LEASE,
                advertise.to_string(),
                resign.clone(),
            ),
            membership: trust.membership.subscribe(),
            sidecar: Arc::new(SidecarSettings {
                image: args.sidecar_image,
                endpoint: args.sidecar_endpoint,
                ca_pem: trust.own_ca_pem().to_owned(),
                ..SidecarSettings::default()
            }),
            ports: Arc::new(PortRegistry::new(args.port_range)),
            metrics: metrics::Metrics::new(&ops),
            client,
        };
        serve(replica, trust, listener, starting, stop.clone(), resign).await
    };
    tokio::try_join!(serve_ops, serve).map(drop)
}

async fn serve(
    replica: Replica,
    trust: Arc<Trust>,
    listener: TcpListener,
    starting: telemetry::BlockReady,
    stop: CancellationToken,
    resign: CancellationToken,
) -> anyhow::Result<()> {
    let desk = Arc::new(Desk::default());
    let listed = CancellationToken::new();
    let (pods, client, certificates) =
        (replica.pods.clone(), replica.client.clone(), trust.clone());
    let leadership = leadership::run(
        replica.clone(),
        desk.clone(),
        trust.clone(),
        listed.clone(),
        stop.clone(),
    );
    let mut tasks = [
        tokio::spawn(leadership),
        tokio::spawn(leadership::report_serving(desk.clone())),
        tokio::spawn(async move { pods.follow(client).await }),
        tokio::spawn(async move { certificates.maintain().await }),
    ]
    .map(AbortOnDropHandle::new);

    let close = CancellationToken::new();
    let routes = api::router(
        Arc::new(Direct::new(desk.clone())),
        api::Access::new(replica.client.clone()),
    )
    .merge(api::member::routes(desk.clone()))
    .merge(sidecars::routes(
        replica.client.clone(),
        replica.store.clone(),
        replica.pods.clone(),
        close.clone(),
    ));
    let lifetime = async {
        let ready = async {
            tokio::join!(listed.cancelled(), replica.pods.listed());
            drop(starting);
            tracing::info!("serving");
            futures::future::select_all(&mut tasks).await.0
        };
        if let Some(ended) = stop.run_until_cancelled(ready).await {
            anyhow::bail!("a task of the agent ended: {ended:?}");
        }
        // Calls keep coming while the lease changes hands, and go to the successor.
        desk.drain().await;
        resign.cancel();
        replica.election.released().await;
        close.cancel();
        Ok(())
    };
    tokio::try_join!(
        transport::serve(listener, trust.tls.clone(), routes, close.clone()),
        lifetime
    )
    .map(drop)
}

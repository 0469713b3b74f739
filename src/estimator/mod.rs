//! Watches one member from the hub's cluster, and streams to the hub what is there.
//!
//! ```text
//! GameServers, Fleets ──► Inventory (pure) ──► Feed ──► a snapshot, then deltas ──► each hub
//! ```

mod feed;
mod inventory;
mod service;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, future};
use kube::Api;
use kube::runtime::watcher;
use tokio::net::TcpListener;

use crate::cli::Globals;
use crate::cluster::{self, kubeconfig};
use crate::telemetry::{self, Ops};
use crate::transport::{self, ServerTls, pki::Credentials};
use feed::Feed;

/// Short, so that a frozen connection shows as stale within 15 s. Renewing a watch is cheap.
const WATCH_SECONDS: u32 = 10;

/// The files are read once: the hub replaces the pod when they change.
#[derive(clap::Args)]
pub struct Args {
    /// The name of the member, which --kubeconfig leads to
    #[arg(long, value_name = "NAME")]
    member: String,
    /// Accept a kubeconfig that runs programs or reads local files
    #[arg(long)]
    allow_unsafe_kubeconfig: bool,
    /// The folder that holds tls.crt, tls.key and the hub's ca.crt
    #[arg(long, value_name = "DIR", default_value = "/etc/roadstead")]
    tls_dir: PathBuf,
    /// Where to serve the hub
    #[arg(long, default_value = "127.0.0.1:8443", value_parser = telemetry::parse_address)]
    listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "127.0.0.1:8080", value_parser = telemetry::parse_address)]
    ops_listen: SocketAddr,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    telemetry::init_logs();
    let stop = telemetry::stop_signal();
    // No fallback to the pod's own account, which would describe the wrong cluster.
    let path = globals.kubeconfig.as_deref();
    let path = path.context("--kubeconfig: give the member's")?;
    let file = kubeconfig::parse(read(path)?.as_bytes(), args.allow_unsafe_kubeconfig)?;
    let client = kubeconfig::connect(file).await?;
    let tls = load_tls(&args.tls_dir).context("--tls-dir")?;

    // Ready means listening. That the member is away is news that the hub needs to hear.
    let listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let feed = Arc::new(Feed::default());
    let ops = Ops::new();
    feed.register(&ops);
    tracing::info!(member = args.member, address = %args.listen, "serving estimates");

    let routes = service::routes(feed.clone(), stop.clone());
    tokio::try_join!(
        transport::serve(listener, tls, routes, stop.clone()),
        ops.serve(args.ops_listen, stop.clone()),
        async { Ok(stop.run_until_cancelled(follow(client, &feed)).await) },
    )?;
    Ok(())
}

async fn follow(client: kube::Client, feed: &Feed) {
    let config = watcher::Config::default().timeout(WATCH_SECONDS);
    let servers = cluster::watch(Api::all(client.clone()), config.clone()).for_each(|change| {
        feed.change(|inventory| inventory.observe_servers(change));
        future::ready(())
    });
    let fleets = cluster::watch(Api::all(client), config).for_each(|change| {
        feed.change(|inventory| inventory.observe_fleets(change));
        future::ready(())
    });
    tokio::join!(servers, fleets, feed.run());
}

fn load_tls(dir: &Path) -> anyhow::Result<ServerTls> {
    let credentials = Credentials {
        cert: read(&dir.join("tls.crt"))?,
        key: read(&dir.join("tls.key"))?,
    };
    let tls = ServerTls::default();
    tls.set_federation(credentials, &read(&dir.join("ca.crt"))?)?;
    Ok(tls)
}

fn read(path: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

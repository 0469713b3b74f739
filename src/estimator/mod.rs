//! Watches one member from the hub's cluster, streams to the hub what is there, and counts what
//! more would fit (`room`).
//!
//! ```text
//! GameServers, Fleets ──► Inventory (pure) ──► Feed ──► a snapshot, then deltas ──► each hub
//! ```

mod agones;
mod feed;
mod files;
mod inventory;
mod roadstead;
mod room;
mod service;
#[cfg(test)]
mod tests;
mod watches;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;

use crate::globals::Globals;
use crate::resources::member_cluster::Provider;
use crate::telemetry::{self, Ops};
use crate::transport::{self, Loaded};
use feed::Feed;
use files::{Access, Files};
use room::Surveyor;
pub use room::bench;

#[derive(clap::Args)]
pub struct Args {
    /// The name of the member, which --kubeconfig leads to
    #[arg(long, value_name = "NAME")]
    member: String,
    /// What runs the member's game servers
    #[arg(long, default_value = "roadstead", ignore_case = true)]
    provider: Provider,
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
    let files = Files {
        member: args.member.clone(),
        tls_dir: args.tls_dir.clone(),
        kubeconfig: path.into(),
        allow_unsafe: args.allow_unsafe_kubeconfig,
        tls: Default::default(),
        expiry: Default::default(),
        loaded: Default::default(),
    };
    let access = files.load_kubeconfig().await?.context("--kubeconfig")?;
    files.load_tls().await.context("--tls-dir")?;

    // Ready means listening. That the member is away is news that the hub needs to hear.
    let listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let feed = Arc::new(Feed::default());
    let ops = Ops::new();
    feed.register(&ops);
    let name = "estimator_certificate_expiry_timestamp_seconds";
    let help = "When the certificate in use expires";
    ops.register(name, help, files.expiry.clone());
    tracing::info!(member = args.member, address = %args.listen, "serving estimates");

    let surveyor = Arc::new(Surveyor::default());
    let routes = service::routes(feed.clone(), surveyor.clone(), stop.clone());
    let routes = routes.merge(Loaded::routes(files.loaded.subscribe()));
    let work = async {
        let following = keep_following(args.provider, access, &files, &feed, &surveyor);
        tokio::join!(following, files.keep_tls_current(), feed.run());
    };
    tokio::try_join!(
        transport::serve(listener, files.tls.clone(), routes, stop.clone()),
        ops.serve(args.ops_listen, stop.clone()),
        async { Ok(stop.run_until_cancelled(work).await) },
    )?;
    Ok(())
}

/// Watches anew with each new kubeconfig. Never returns.
async fn keep_following(
    provider: Provider,
    mut access: Access,
    files: &Files,
    feed: &Feed,
    surveyor: &Arc<Surveyor>,
) {
    loop {
        let watching = watches::follow(provider, access.client.clone(), feed, surveyor);
        let next = tokio::select! {
            next = files.next_access() => next,
            () = watching => files.next_access().await,
        };
        watches::lose_touch(feed, next.cluster != access.cluster);
        access = next;
    }
}

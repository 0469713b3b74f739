//! The estimator watches one member from the hub's cluster. It streams the member's servers and
//! fleets to the hub, and answers how many more servers would fit.
//!
//! ```text
//! GameServers, Fleets ──► providers ──► Inventory ──► UpdatePublisher ──► service ──► each hub
//! Nodes, Pods, quotas ──► room::RoomEstimator ──────────────────────────────┤
//! Agones's GameServers ─► matches ──────────────────────────────────────────┘
//! ```

mod files;
mod inventory;
mod matches;
mod providers;
mod publisher;
mod room;
mod service;
#[cfg(test)]
mod tests;
mod watches;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use files::{MemberClient, MountedFiles};
use matches::Matches;
use roadstead_model::resources::member_cluster::Provider;
use roadstead_platform::globals::Globals;
use roadstead_platform::telemetry::{self, Ops};
use roadstead_platform::transport::{self, LoadedVersions};
use tokio::net::TcpListener;

// These are public for the benchmark in `tests/bench/load`, which supplies objects without a watch.
pub use self::providers::native::summarize_server;
pub use self::publisher::UpdatePublisher;
pub use self::room::{ClusterState, Node, Pod, RoomEstimator};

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
    // There is no fallback to the pod's own account, because that would watch the wrong cluster.
    let path = globals.kubeconfig.as_deref();
    let path = path.context("--kubeconfig: give the member's")?;
    let files = MountedFiles {
        member: args.member.clone(),
        tls_dir: args.tls_dir.clone(),
        kubeconfig: path.into(),
        allow_unsafe: args.allow_unsafe_kubeconfig,
        tls: Default::default(),
        expiry: Default::default(),
        loaded: Default::default(),
    };
    let member_client = files.load_kubeconfig().await?.context("--kubeconfig")?;
    files.load_tls().await.context("--tls-dir")?;

    // The estimator is ready once it listens, since the hub must also hear that the member is
    // unreachable.
    let listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let publisher = Arc::new(UpdatePublisher::default());
    let ops = Ops::new();
    publisher.register(&ops);
    let name = "estimator_certificate_expiry_timestamp_seconds";
    let help = "When the certificate in use expires";
    ops.register(name, help, files.expiry.clone());
    tracing::info!(member = args.member, address = %args.listen, "serving estimates");

    let room_estimator = Arc::new(RoomEstimator::default());
    let matches = Arc::new(Matches::default());
    let routes = service::routes(
        publisher.clone(),
        room_estimator.clone(),
        matches.clone(),
        stop.clone(),
    );
    let routes = routes.merge(LoadedVersions::routes(files.loaded.subscribe()));
    let work = async {
        let following = watch_member(
            args.provider,
            member_client,
            &files,
            &publisher,
            &room_estimator,
            &matches,
        );
        tokio::join!(following, files.keep_tls_current(), publisher.run());
    };
    tokio::try_join!(
        transport::serve(listener, files.tls.clone(), routes, stop.clone()),
        ops.serve(args.ops_listen, stop.clone()),
        async { Ok(stop.run_until_cancelled(work).await) },
    )?;
    Ok(())
}

/// Watches the member, and starts again with each new kubeconfig. It never returns.
async fn watch_member(
    provider: Provider,
    mut member_client: MemberClient,
    files: &MountedFiles,
    publisher: &UpdatePublisher,
    room_estimator: &Arc<RoomEstimator>,
    matches: &Matches,
) {
    loop {
        let watching = watches::follow(
            provider,
            member_client.client.clone(),
            publisher,
            room_estimator,
            matches,
        );
        let next = tokio::select! {
            next = files.next_client() => next,
            () = watching => files.next_client().await,
        };
        watches::mark_stale(publisher, matches, next.cluster != member_client.cluster);
        member_client = next;
    }
}

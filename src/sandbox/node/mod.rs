//! A small kubelet: the one part of a sandbox cluster that is not real Kubernetes.
//!
//! ```text
//! pod watch ─► dispatch ─┬─► pod ─► container ─► process, probe
//!                        │    └─► status ─► report ─► API server
//!                        └─► simulated ─► report ─► API server
//! ```
//!
//! Nothing that keeps a process alive waits for the API server, so pods ride out its outages.

mod context;
mod dispatch;
mod durations;
mod heartbeat;
mod network;
mod pod;
mod process;
mod registration;
mod report;
mod signals;
mod simulated;
mod status;

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use roadstead_platform::globals::Globals;
use roadstead_platform::telemetry;

use self::context::NodeContext;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name, which its nodes' names begin with
    #[arg(long, value_name = "CLUSTER")]
    name: String,
    /// The sandbox's directory, for logs and volumes
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// The addresses of the node (.1) and its pods
    #[arg(long, value_name = "127.A.B", value_parser = network::parse_subnet)]
    subnet: Ipv4Addr,
    /// Ports on 127.0.0.1 for SDK servers; a pod takes two
    #[arg(long, value_name = "LOW-HIGH", value_parser = network::parse_ports)]
    sdk_ports: RangeInclusive<u16>,
    /// How many nodes to add whose pods turn Ready without a process
    #[arg(long, value_name = "N", default_value_t = 0)]
    simulated_nodes: u16,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    telemetry::init_logs();
    let client = globals.client().await?;
    let node = NodeContext::new(&args.name, &args.dir, args.subnet, args.sdk_ports, client)?;
    let node = Arc::new(node);
    let names = registration::NodeNames::new(&args.name, args.simulated_nodes);
    let registering = registration::register(&node, &names);
    if let Some(outcome) = node.stop.run_until_cancelled(registering).await {
        outcome?;
        tracing::info!(node = names.process, "running pods");
        tokio::select! {
            () = dispatch::run(&node, &names) => {}
            () = heartbeat::renew_leases(&node, &names) => {}
        }
    }
    Ok(())
}

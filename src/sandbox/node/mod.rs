//! A small kubelet: the one part of a sandbox cluster that is not real Kubernetes.
//!
//! ```text
//! pod watch ─► dispatch ─┬─► pod ─► container ─► process, probe
//!                        │    └─► status ─► report ─► API server
//!                        └─► simulated ─► report ─► API server
//! ```
//!
//! Nothing that keeps a process alive waits for the API server, so pods ride out its outages.

mod container;
mod dispatch;
mod environment;
mod forward;
mod heartbeat;
mod mounts;
mod network;
mod pod;
mod probe;
mod process;
mod registration;
mod report;
mod simulated;
mod sources;
mod status;
mod stop;
mod volumes;

use std::{net::Ipv4Addr, ops::RangeInclusive, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use crate::{globals::Globals, telemetry};

/// How long one call to the API server may take before it is tried again.
const API_TIMEOUT: Duration = Duration::from_secs(10);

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

/// What all the pods of a cluster share.
struct Node {
    client: kube::Client,
    address: Ipv4Addr,
    slots: network::Slots,
    /// What the command `roadstead` runs.
    executable: PathBuf,
    logs: PathBuf,
    pod_directories: PathBuf,
    /// Separate, so that thousands of simulated pods never delay a running one's status.
    process_reports: report::Reporter,
    simulated_reports: report::Reporter,
    stop: CancellationToken,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    telemetry::init_logs();
    let node = Arc::new(Node::new(&args, globals.client().await?)?);
    let names = registration::Names::new(&args.name, args.simulated_nodes);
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

impl Node {
    fn new(args: &Args, client: kube::Client) -> anyhow::Result<Self> {
        let dir = std::path::absolute(&args.dir)?;
        let logs = dir.join("logs").join(format!("{}-pods", args.name));
        let pod_directories = dir.join("state").join(&args.name).join("pods");
        for path in [&logs, &pod_directories] {
            std::fs::create_dir_all(path)
                .with_context(|| format!("cannot create {}", path.display()))?;
        }
        Ok(Self {
            address: network::host(args.subnet, 1),
            slots: network::Slots::new(args.subnet, args.sdk_ports.clone()),
            executable: std::env::current_exe().context("cannot find this executable")?,
            logs,
            pod_directories,
            process_reports: report::Reporter::new(client.clone()),
            simulated_reports: report::Reporter::new(client.clone()),
            client,
            stop: telemetry::stop_signal(),
        })
    }
}

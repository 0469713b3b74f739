//! What all the pods of a cluster share.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::Context;
use roadstead_platform::telemetry;
use tokio_util::sync::CancellationToken;

use super::{network, report};

pub struct NodeContext {
    pub client: kube::Client,
    pub address: Ipv4Addr,
    pub network_pool: network::PodNetworkPool,
    /// A container whose command is `roadstead` runs this file.
    pub executable: PathBuf,
    pub logs: PathBuf,
    pub pod_directories: PathBuf,
    /// The two reporters are separate, so that thousands of simulated pods never delay the status
    /// of a real one.
    pub process_reports: report::Reporter,
    pub simulated_reports: report::Reporter,
    pub stop: CancellationToken,
}

impl NodeContext {
    pub fn new(
        cluster: &str,
        dir: &Path,
        subnet: Ipv4Addr,
        sdk_ports: RangeInclusive<u16>,
        client: kube::Client,
    ) -> anyhow::Result<Self> {
        let dir = std::path::absolute(dir)?;
        let logs = dir.join("logs").join(format!("{cluster}-pods"));
        let pod_directories = dir.join("state").join(cluster).join("pods");
        for path in [&logs, &pod_directories] {
            std::fs::create_dir_all(path)
                .with_context(|| format!("cannot create {}", path.display()))?;
        }
        Ok(Self {
            address: network::host(subnet, 1),
            network_pool: network::PodNetworkPool::new(subnet, sdk_ports),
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

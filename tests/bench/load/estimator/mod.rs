//! Times the estimator's count of room on a made-up cluster. The objects go through the same code
//! as a watch's, from their text on. Only the network is left out.

mod cluster;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use roadstead_estimator::{RoomEstimator, UpdatePublisher, summarize_server};
use roadstead_platform::cluster::{Change, ObjectKey};
use roadstead_proto::estimator::{RoomRequest, room_request::Subject};
use serde_json::{Value, json};

use self::cluster::{Cluster, FLEET, NAMESPACE};

/// This many pods are replaced between two queries, so that each query pays for a refresh.
const CHURN: u32 = 100;
const QUEUED: u32 = 1000;

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Options {
    /// How many nodes the cluster has.
    nodes: u32,
    /// How many game pods run on them.
    pods: u32,
    /// How often each figure is measured.
    rounds: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            nodes: 5000,
            pods: 100_000,
            rounds: 200,
        }
    }
}

impl Options {
    fn check(&self) -> anyhow::Result<()> {
        for (name, value, most) in [
            ("nodes", self.nodes, 100_000),
            ("pods", self.pods, 1_000_000),
            ("rounds", self.rounds, 10_000),
        ] {
            ensure!(
                (1..=most).contains(&value),
                "{name}: must be from 1 to {most}"
            );
        }
        Ok(())
    }
}

struct Bench {
    options: Options,
    cluster: Cluster,
    estimator: Arc<RoomEstimator>,
    /// How many pods have been replaced.
    replaced: u32,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.check()?;
    let mut bench = Bench {
        cluster: Cluster::new(options.nodes),
        estimator: Arc::default(),
        replaced: 0,
        options,
    };
    let started = Instant::now();
    bench.list()?;
    let load = started.elapsed();
    let pod = || Some(Subject::Pod(cluster::pod_with_affinity().to_string()));
    let mut queries = vec![bench.time_query("fleet", None).await?];
    queries.push(bench.time_query("pod with affinity", pod()).await?);
    let mut refreshes = Vec::new();
    for changed in [0, 1, 10, 100, 1000] {
        refreshes.push(bench.time_refresh(changed).await?);
    }
    let memory = memory_mib("VmRSS")?;
    // Memory peaks when a lost watch lists again while the old objects are still held.
    bench.list()?;
    for number in 0..QUEUED {
        let pod = bench
            .cluster
            .pod(bench.options.pods + bench.replaced + QUEUED + number, false)?;
        bench
            .estimator
            .lock_state()
            .observe_pods(Change::Applied(pod));
    }
    let name = format!("fleet with {QUEUED} pending pods");
    queries.push(bench.time_query(&name, None).await?);
    let peak = memory_mib("VmHWM")?;
    bench.list_servers()?;
    let figures = json!({
        "nodes": bench.options.nodes,
        "pods": bench.options.pods,
        "loadSeconds": load.as_secs_f64(),
        "memoryMiB": memory,
        "peakMemoryMiB": peak,
        "peakMemoryWithServersMiB": memory_mib("VmHWM")?,
        "queries": queries,
        "refreshes": refreshes,
    });
    println!("{figures:#}");
    Ok(())
}

impl Bench {
    fn list(&self) -> anyhow::Result<()> {
        let nodes = (0..self.options.nodes).map(|it| self.cluster.node(it));
        let pods = (0..self.options.pods).map(|it| self.cluster.pod(self.replaced + it, true));
        let (nodes, pods) = (
            nodes.collect::<Result<_, _>>()?,
            pods.collect::<Result<_, _>>()?,
        );
        let mut state = self.estimator.lock_state();
        state.set_stale_reason("all", None);
        state.observe_nodes(Change::Listed(nodes));
        state.observe_pods(Change::Listed(pods));
        Ok(cluster::list_other_objects(&mut state)?)
    }

    /// Does the estimator's other job: it lists each pod's GameServer, and takes a snapshot for a
    /// hub.
    fn list_servers(&self) -> anyhow::Result<()> {
        let servers = (0..self.options.pods).map(|number| {
            cluster::server(number).map(|it| (ObjectKey::of(&it), summarize_server(&it)))
        });
        let servers = servers.collect::<Result<_, _>>()?;
        let publisher = UpdatePublisher::default();
        publisher.update(|inventory| {
            inventory.observe_fleets(Change::Listed(Vec::new()));
            inventory.observe_servers(Change::Listed(servers));
        });
        drop(publisher.subscribe());
        Ok(())
    }

    /// Deletes the oldest pods, and binds a new one to each of their nodes.
    fn replace_pods(&mut self, count: u32) -> anyhow::Result<()> {
        let mut state = self.estimator.lock_state();
        for old in self.replaced..self.replaced + count {
            state.observe_pods(Change::Deleted(self.cluster.pod(old, true)?));
            state.observe_pods(Change::Applied(
                self.cluster.pod(old + self.options.pods, true)?,
            ));
        }
        self.replaced += count;
        Ok(())
    }

    async fn time_query(&mut self, name: &str, subject: Option<Subject>) -> anyhow::Result<Value> {
        let request = RoomRequest {
            namespace: NAMESPACE.into(),
            fleet: FLEET.into(),
            subject,
        };
        let (mut times, mut fits) = (Vec::new(), 0);
        for _ in 0..self.options.rounds {
            self.replace_pods(CHURN)?;
            let started = Instant::now();
            let room = self.estimator.estimate(request.clone()).await;
            times.push(started.elapsed());
            fits = room.map_err(|why| anyhow!("{name}: {why:?}"))?.fits;
        }
        let [p50, p99] = [50, 99].map(|it| percentile(&mut times, it) * 1e3);
        Ok(json!({"name": name, "fits": fits, "p50Ms": p50, "p99Ms": p99}))
    }

    async fn time_refresh(&mut self, changed: u32) -> anyhow::Result<Value> {
        let mut snapshot = self.estimator.lock_snapshot().await;
        let (mut times, mut copied) = (Vec::new(), 0);
        for _ in 0..self.options.rounds.div_ceil(10) {
            self.replace_pods(changed)?;
            let (state, started) = (self.estimator.lock_state(), Instant::now());
            copied = state.refresh(&mut snapshot);
            times.push(started.elapsed());
        }
        let p50 = percentile(&mut times, 50) * 1e6;
        Ok(
            json!({"changedNodes": changed.min(self.options.nodes), "copiedNodes": copied, "p50Micros": p50}),
        )
    }
}

/// Returns seconds. `times` must not be empty.
fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort_unstable();
    times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64()
}

fn memory_mib(field: &str) -> anyhow::Result<u64> {
    let status =
        std::fs::read_to_string("/proc/self/status").context("cannot read the memory in use")?;
    let line = status.lines().find(|it| it.starts_with(field));
    let kib = line.and_then(|it| it.split_whitespace().nth(1)?.parse::<u64>().ok());
    Ok(kib
        .with_context(|| format!("the kernel reports no {field}"))?
        .div_ceil(1024))
}

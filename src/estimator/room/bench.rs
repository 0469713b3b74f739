//! `roadstead bench-estimator`: times the count on a made-up cluster. Its objects go through the
//! code that a watch's would, from their text on. Only the network is left out.

mod cluster;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use self::cluster::{Cluster, FLEET, NAMESPACE};
use super::Surveyor;
use crate::cluster::Change;
use crate::estimator::feed::Feed;
use crate::estimator::inventory::key_of;
use crate::estimator::roadstead::sight;
use crate::proto::estimator::{RoomRequest, room_request::Subject};

/// Pods that move between two queries, so that each query pays for a refresh.
const CHURN: u32 = 100;
const QUEUED: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes the cluster has
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// How many game pods run on them
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pods: u32,
    /// How often each figure is measured
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rounds: u32,
}

struct Bench {
    args: Args,
    cluster: Cluster,
    surveyor: Arc<Surveyor>,
    /// How many pods have been replaced.
    replaced: u32,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut bench = Bench {
        cluster: Cluster::new(args.nodes),
        surveyor: Arc::default(),
        replaced: 0,
        args,
    };
    let started = Instant::now();
    bench.list()?;
    let load = started.elapsed();
    let pod = || Some(Subject::Pod(cluster::picky_pod().to_string()));
    let mut queries = vec![bench.time_query("fleet", None).await?];
    queries.push(bench.time_query("pod with affinity", pod()).await?);
    let mut refreshes = Vec::new();
    for changed in [0, 1, 10, 100, 1000] {
        refreshes.push(bench.time_refresh(changed).await?);
    }
    let memory = memory_mib("VmRSS")?;
    // A watch that was lost lists again while the old picture is still held, which is the peak.
    bench.list()?;
    for number in 0..QUEUED {
        let pod = bench
            .cluster
            .pod(bench.args.pods + bench.replaced + QUEUED + number, false)?;
        bench
            .surveyor
            .state
            .lock()
            .member
            .cache
            .observe_pods(Change::Applied(pod));
    }
    let name = format!("fleet with {QUEUED} pending pods");
    queries.push(bench.time_query(&name, None).await?);
    let peak = memory_mib("VmHWM")?;
    bench.list_servers()?;
    let figures = json!({
        "nodes": bench.args.nodes,
        "pods": bench.args.pods,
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
        let nodes = (0..self.args.nodes).map(|it| self.cluster.node(it));
        let pods = (0..self.args.pods).map(|it| self.cluster.pod(self.replaced + it, true));
        let (nodes, pods) = (
            nodes.collect::<Result<_, _>>()?,
            pods.collect::<Result<_, _>>()?,
        );
        let mut state = self.surveyor.state.lock();
        state.doubts.insert("all".into(), None);
        state.member.cache.observe_nodes(Change::Listed(nodes));
        state.member.cache.observe_pods(Change::Listed(pods));
        Ok(cluster::list_the_rest(&mut state.member)?)
    }

    /// The estimator's other job: each pod's GameServer, listed and then sent to a hub.
    fn list_servers(&self) -> anyhow::Result<()> {
        let servers = (0..self.args.pods)
            .map(|number| cluster::server(number).map(|it| (key_of(&it), sight(&it))));
        let servers = servers.collect::<Result<_, _>>()?;
        let feed = Feed::default();
        feed.change(|inventory| {
            inventory.observe_fleets(Change::Listed(Vec::new()));
            inventory.observe_servers(Change::Listed(servers));
        });
        drop(feed.subscribe());
        Ok(())
    }

    /// Deletes the oldest pods, and binds a new one to each of their nodes.
    fn replace_pods(&mut self, count: u32) -> anyhow::Result<()> {
        let cache = &mut self.surveyor.state.lock().member.cache;
        for old in self.replaced..self.replaced + count {
            cache.observe_pods(Change::Deleted(self.cluster.pod(old, true)?));
            cache.observe_pods(Change::Applied(
                self.cluster.pod(old + self.args.pods, true)?,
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
        for _ in 0..self.args.rounds {
            self.replace_pods(CHURN)?;
            let started = Instant::now();
            let room = self.surveyor.ask(request.clone()).await;
            times.push(started.elapsed());
            fits = room.map_err(|why| anyhow!("{name}: {why:?}"))?.fits;
        }
        let [p50, p99] = [50, 99].map(|it| percentile(&mut times, it) * 1e3);
        Ok(json!({"name": name, "fits": fits, "p50Ms": p50, "p99Ms": p99}))
    }

    async fn time_refresh(&mut self, changed: u32) -> anyhow::Result<Value> {
        let mut snapshot = self.surveyor.snapshot.clone().lock_owned().await;
        let (mut times, mut copied) = (Vec::new(), 0);
        for _ in 0..self.args.rounds.div_ceil(10) {
            self.replace_pods(changed)?;
            let (state, started) = (self.surveyor.state.lock(), Instant::now());
            copied = state.member.cache.refresh(&mut snapshot);
            times.push(started.elapsed());
        }
        let p50 = percentile(&mut times, 50) * 1e6;
        Ok(
            json!({"changedNodes": changed.min(self.args.nodes), "copiedNodes": copied, "p50Micros": p50}),
        )
    }
}

/// In seconds. There is at least one time.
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

//! What the agent exports.

use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use super::store::Store;
use crate::allocation::Reason;
use crate::telemetry::Ops;

type Outcome = [(&'static str, &'static str); 1];

/// Clones share their values.
#[derive(Clone)]
pub struct Metrics {
    allocations: Family<Outcome, Counter>,
    retries: Counter,
    durations: Histogram,
}

impl Metrics {
    pub fn new(ops: &Ops) -> Self {
        let metrics = Self {
            allocations: Family::default(),
            retries: Counter::default(),
            durations: Histogram::new(exponential_buckets(0.001, 2.0, 15)),
        };
        // A series that begins at 1 has no rate, so a first failure would raise no alert.
        for failure in Reason::ALL.map(Some).into_iter().chain([None]) {
            drop(metrics.allocations.get_or_create(&outcome(failure)));
        }
        let help = "Attempts to allocate that this replica decided";
        ops.register("agent_allocations", help, metrics.allocations.clone());
        let help = "Times that an allocation lost its server and chose another";
        ops.register("agent_allocation_retries", help, metrics.retries.clone());
        let help = "Time taken to decide and store an allocation";
        let durations = metrics.durations.clone();
        ops.register("agent_allocation_duration_seconds", help, durations);
        metrics
    }

    pub fn count_allocation(&self, failure: Option<Reason>, retries: u32, took: Duration) {
        self.allocations.get_or_create(&outcome(failure)).inc();
        self.retries.inc_by(retries.into());
        self.durations.observe(took.as_secs_f64());
    }
}

fn outcome(failure: Option<Reason>) -> Outcome {
    [("outcome", failure.map_or("OK", Reason::as_str))]
}

/// Counts servers when scraped, so that a fleet's series end with it.
pub struct ServerCounts(pub Store);

impl std::fmt::Debug for ServerCounts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("ServerCounts")
    }
}

impl Collector for ServerCounts {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let fleets: Vec<_> = self.0.transact(|table| {
            let fleets = table.index().fleets();
            fleets
                .map(|(key, census)| (key.clone(), census.tally(|_| true)))
                .collect()
        });
        let help = "Game servers that have not ended.";
        let mut family =
            encoder.encode_descriptor("agent_servers", help, None, MetricType::Gauge)?;
        for (fleet, tally) in &fleets {
            for (state, count) in [
                ("Starting", tally.starting),
                ("Ready", tally.ready),
                ("Allocated", tally.busy),
            ] {
                let labels = [
                    ("namespace", &*fleet.namespace),
                    ("fleet", &*fleet.name),
                    ("state", state),
                ];
                ConstGauge::new(count).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

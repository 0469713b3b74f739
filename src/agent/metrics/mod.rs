//! The agent's Prometheus metrics.

mod servers;

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use roadstead_model::allocation::Reason;
use roadstead_platform::telemetry::Ops;

pub use self::servers::{FleetGauges, ServerMetrics};

type OutcomeLabel = [(&'static str, &'static str); 1];

/// Clones share their values.
#[derive(Clone)]
pub struct Metrics {
    pub servers: ServerMetrics,
    allocations: Family<OutcomeLabel, Counter>,
    retries: Counter,
    durations: Histogram,
}

impl Metrics {
    pub fn new(ops: &Ops) -> Self {
        let metrics = Self {
            servers: ServerMetrics::default(),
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
        ops.collect(metrics.servers.clone());
        metrics
    }

    pub fn count_allocation(&self, failure: Option<Reason>, retries: u32, took: Duration) {
        self.allocations.get_or_create(&outcome(failure)).inc();
        self.retries.inc_by(retries.into());
        self.durations.observe(took.as_secs_f64());
    }
}

fn outcome(failure: Option<Reason>) -> OutcomeLabel {
    [("outcome", failure.map_or("OK", Reason::as_str))]
}

#[cfg(test)]
mod tests {
    use prometheus_client::registry::Registry;

    use super::*;

    #[test]
    fn allocations_are_counted_by_outcome_with_their_retries_and_time() {
        let metrics = Metrics::new(&Ops::new());
        for (failure, retries, millis) in [
            (None, 0, 250),
            (None, 2, 500),
            (Some(Reason::NoCapacity), 1, 0),
        ] {
            metrics.count_allocation(failure, retries, Duration::from_millis(millis));
        }
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register("allocations", "", metrics.allocations);
        registry.register("retries", "", metrics.retries);
        registry.register("seconds", "", metrics.durations);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        for line in [
            r#"allocations_total{outcome="OK"} 2"#,
            r#"allocations_total{outcome="NO_CAPACITY"} 1"#,
            r#"allocations_total{outcome="DEADLINE"} 0"#,
            "retries_total 3",
            "seconds_count 3",
            "seconds_sum 0.75",
            r#"seconds_bucket{le="0.256"} 2"#,
        ] {
            assert!(text.lines().any(|it| it == line), "{line}\n{text}");
        }
    }
}

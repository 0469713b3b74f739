//! The hub's metrics. Labels come from fixed sets and from members' names.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::allocation::Reason;
use crate::telemetry::Ops;

type Labels<const N: usize> = [(&'static str, String); N];

/// The outcome of what succeeded; other outcomes are error reasons.
const OK: &str = "OK";

/// Clones share their values.
#[derive(Clone)]
pub struct Metrics {
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    in_flight: Gauge,
    waiting: Gauge,
    attempts: Family<Labels<2>, Counter>,
    member_up: Family<Labels<1>, Gauge>,
    estimate_fresh: Family<Labels<1>, Gauge>,
    pub revocations_pending: Gauge,
    pub revocations_settled: Counter,
    pub revocations_dropped: Counter,
    pub duplicates: Counter,
    pub certificate_expiry: Gauge,
}

/// Counts a call as in progress until it is dropped.
pub struct InFlight<'a>(&'a Gauge);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub fn new(ops: &Ops) -> Self {
        fn add<M>(ops: &Ops, name: &str, help: &str) -> M
        where
            M: prometheus_client::registry::Metric + Clone + Default,
        {
            let metric = M::default();
            ops.register(&format!("hub_{name}"), help, metric.clone());
            metric
        }
        let durations: Family<_, _> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 15)));
        let help = "Time taken to answer a call";
        ops.register("hub_request_duration_seconds", help, durations.clone());
        Self {
            durations,
            requests: add(ops, "requests", "Calls answered"),
            in_flight: add(ops, "requests_in_flight", "Calls in progress"),
            waiting: add(
                ops,
                "requests_waiting",
                "Calls in progress that wait for capacity if need be",
            ),
            attempts: add(ops, "attempts", "Attempts to allocate at a member"),
            member_up: add(ops, "member_up", "Whether the member's agent serves"),
            estimate_fresh: add(
                ops,
                "estimate_fresh",
                "Whether the member's estimate is current",
            ),
            revocations_pending: add(ops, "revocations_pending", "Attempts being revoked"),
            revocations_settled: add(ops, "revocations_settled", "Attempts revoked for good"),
            revocations_dropped: add(ops, "revocations_dropped", "Revocations given up"),
            duplicates: add(
                ops,
                "duplicate_requests",
                "Request ids seen holding two servers",
            ),
            certificate_expiry: add(
                ops,
                "certificate_expiry_timestamp_seconds",
                "When this replica's certificate expires",
            ),
        }
    }

    pub fn begin_request(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight(&self.in_flight)
    }

    pub fn begin_waiting(&self) -> InFlight<'_> {
        self.waiting.inc();
        InFlight(&self.waiting)
    }

    pub fn count_request(&self, call: &str, failure: Option<Reason>, took: Duration) {
        let call = ("call", call.to_owned());
        let labels = [call.clone(), outcome(failure)];
        self.requests.get_or_create(&labels).inc();
        let seconds = took.as_secs_f64();
        self.durations.get_or_create(&[call]).observe(seconds);
    }

    pub fn count_attempt(&self, member: &str, failure: Option<Reason>) {
        let labels = [named(member), outcome(failure)];
        self.attempts.get_or_create(&labels).inc();
    }

    pub fn member_up(&self, member: &str) -> Gauge {
        self.member_up.get_or_create_owned(&[named(member)])
    }

    pub fn estimate_fresh(&self, member: &str) -> Gauge {
        self.estimate_fresh.get_or_create_owned(&[named(member)])
    }

    pub fn forget(&self, member: &str) {
        self.member_up.remove(&[named(member)]);
        self.estimate_fresh.remove(&[named(member)]);
        for failure in Reason::ALL.map(Some).into_iter().chain([None]) {
            self.attempts.remove(&[named(member), outcome(failure)]);
        }
    }
}

fn named(member: &str) -> (&'static str, String) {
    ("member", member.to_owned())
}

fn outcome(failure: Option<Reason>) -> (&'static str, String) {
    ("outcome", failure.map_or(OK, Reason::as_str).to_owned())
}

//! The hub's metrics. Labels come from fixed sets and from the names of members and fleets.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use roadstead_model::allocation::{Operation, Reason};
use roadstead_platform::telemetry::Ops;
use tokio::time::Instant;

type Fixed<const N: usize> = [(&'static str, &'static str); N];
type Labels<const N: usize> = [(&'static str, String); N];

/// This is the outcome label of a success. A failure is labelled with its reason.
const OK: &str = "OK";

/// Clones share their values.
#[derive(Clone)]
pub struct Metrics {
    requests: Family<Fixed<2>, Counter>,
    durations: Family<Fixed<1>, Histogram>,
    in_flight: Gauge,
    waiting: Gauge,
    attempts: Family<Labels<2>, Counter>,
    member_up: Family<Labels<1>, Gauge>,
    estimate_fresh: Family<Labels<1>, Gauge>,
    abandoned_servers: Family<Labels<1>, Counter>,
    rolled_back: Family<Labels<2>, Gauge>,
    pub revocations_pending: Gauge,
    pub revocations_settled: Counter,
    pub revocations_dropped: Counter,
    pub revocations_unstored: Gauge,
    pub match_records_dropped: Counter,
    pub history_size: Gauge,
    pub store: StoreMetrics,
    pub certificate_expiry: Gauge,
}

#[derive(Clone)]
pub struct StoreMetrics {
    pub up: Gauge,
    pub members: Gauge,
    pub members_up: Gauge,
    pub size: Gauge,
    pub quota: Gauge,
    pub rebuilding_members: Gauge,
    pub durations: Histogram,
}

/// Counts something as in progress until it is dropped.
pub struct InFlight(Gauge);

impl InFlight {
    pub fn begin(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Counts and times a call when it is dropped, so that a call whose caller hangs up counts too.
pub struct RequestTimer<'a> {
    metrics: &'a Metrics,
    call: &'static str,
    failure: Option<Reason>,
    started: Instant,
    _in_flight: InFlight,
}

impl RequestTimer<'_> {
    pub fn end(mut self, failure: Option<Reason>) {
        self.failure = failure;
    }
}

impl Drop for RequestTimer<'_> {
    fn drop(&mut self) {
        let (metrics, call) = (self.metrics, ("call", self.call));
        let labels = [call, outcome(self.failure)];
        metrics.requests.get_or_create(&labels).inc();
        let seconds = self.started.elapsed().as_secs_f64();
        metrics.durations.get_or_create(&[call]).observe(seconds);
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
        let store = StoreMetrics {
            up: add(ops, "store_up", "Whether the store answers"),
            members: add(ops, "store_members", "Members of the store"),
            members_up: add(
                ops,
                "store_members_up",
                "Members of the store that answer and have a leader",
            ),
            size: add(
                ops,
                "store_size_bytes",
                "Size of the store's largest database",
            ),
            quota: add(
                ops,
                "store_quota_bytes",
                "Size at which the store refuses writes",
            ),
            rebuilding_members: add(
                ops,
                "store_rebuilding_members",
                "Members whose matches the store still lacks",
            ),
            durations: Histogram::new(exponential_buckets(0.00025, 2.0, 13)),
        };
        let help = "Time taken by a transaction of the store";
        ops.register(
            "hub_store_request_duration_seconds",
            help,
            store.durations.clone(),
        );
        let metrics = Self {
            durations,
            requests: add(ops, "requests", "Calls that have ended"),
            in_flight: add(ops, "requests_in_flight", "Calls in progress"),
            waiting: add(
                ops,
                "requests_waiting",
                "Calls in progress that wait for capacity if need be, or for a game to load",
            ),
            rolled_back: add(
                ops,
                "fleet_rolled_back",
                "Whether the FederatedFleet's template is rolled back",
            ),
            attempts: add(ops, "attempts", "Attempts to allocate at a member"),
            member_up: add(ops, "member_up", "Whether the member's agent serves"),
            estimate_fresh: add(
                ops,
                "estimate_fresh",
                "Whether the member's estimate is current",
            ),
            abandoned_servers: add(
                ops,
                "abandoned_servers",
                "Servers that Agones gave and no caller got",
            ),
            revocations_pending: add(ops, "revocations_pending", "Attempts being revoked"),
            revocations_settled: add(ops, "revocations_settled", "Attempts revoked for good"),
            revocations_dropped: add(ops, "revocations_dropped", "Revocations given up"),
            revocations_unstored: add(
                ops,
                "revocations_unstored",
                "Revocations that are not in the store",
            ),
            match_records_dropped: add(
                ops,
                "match_records_dropped",
                "Replies that were not recorded, as too many were waiting for the store",
            ),
            history_size: add(ops, "history_size_bytes", "Size of the records of matches"),
            store,
            certificate_expiry: add(
                ops,
                "certificate_expiry_timestamp_seconds",
                "When this replica's certificate expires",
            ),
        };
        // A series that begins at 1 has no rate, so a first failure would raise no alert.
        for call in Operation::NAMES.map(|name| ("call", name)) {
            drop(metrics.durations.get_or_create(&[call]));
            for failure in outcomes() {
                drop(metrics.requests.get_or_create(&[call, outcome(failure)]));
            }
        }
        metrics
    }

    /// A caller that hangs up has set a deadline of its own, as every gRPC client does. The call
    /// then counts as what the hub answers at a deadline, which depends on whether it `waits`.
    pub fn begin_request(&self, operation: &Operation, waits: bool) -> RequestTimer<'_> {
        RequestTimer {
            metrics: self,
            call: operation.name(),
            failure: Some(match waits {
                true => Reason::NoCapacity,
                false => Reason::Deadline,
            }),
            started: Instant::now(),
            _in_flight: InFlight::begin(&self.in_flight),
        }
    }

    pub fn begin_waiting(&self) -> InFlight {
        InFlight::begin(&self.waiting)
    }

    #[cfg(test)]
    pub fn allocations(&self, failure: Option<Reason>) -> u64 {
        let labels = [("call", "allocate"), outcome(failure)];
        self.requests.get_or_create(&labels).get()
    }

    /// An attempt that ends after its member was forgotten does not bring the series back.
    pub fn count_attempt(&self, member: &str, failure: Option<Reason>) {
        if let Some(counter) = self.attempts.get(&attempt(member, failure)) {
            counter.inc();
        }
    }

    /// Returns the member's gauge, and also starts its counters at zero.
    /// `None` means that the fleet is gone.
    pub fn set_rolled_back(&self, namespace: &str, fleet: &str, is_rolled_back: Option<bool>) {
        let labels = [("namespace", namespace.into()), ("fleet", fleet.into())];
        if let Some(it) = is_rolled_back {
            self.rolled_back.get_or_create(&labels).set(it.into());
        } else {
            self.rolled_back.remove(&labels);
        }
    }

    pub fn member_up(&self, member: &str) -> Gauge {
        self.abandoned_servers(member);
        for failure in outcomes() {
            drop(self.attempts.get_or_create(&attempt(member, failure)));
        }
        self.member_up.get_or_create_owned(&[named(member)])
    }

    pub fn estimate_fresh(&self, member: &str) -> Gauge {
        self.estimate_fresh.get_or_create_owned(&[named(member)])
    }

    pub fn abandoned_servers(&self, member: &str) -> Counter {
        self.abandoned_servers.get_or_create_owned(&[named(member)])
    }

    pub fn forget(&self, member: &str) {
        self.abandoned_servers.remove(&[named(member)]);
        self.member_up.remove(&[named(member)]);
        self.estimate_fresh.remove(&[named(member)]);
        for failure in outcomes() {
            self.attempts.remove(&attempt(member, failure));
        }
    }
}

fn named(member: &str) -> (&'static str, String) {
    ("member", member.to_owned())
}

fn attempt(member: &str, failure: Option<Reason>) -> Labels<2> {
    let (label, outcome) = outcome(failure);
    [named(member), (label, outcome.to_owned())]
}

fn outcome(failure: Option<Reason>) -> (&'static str, &'static str) {
    ("outcome", failure.map_or(OK, Reason::as_str))
}

fn outcomes() -> impl Iterator<Item = Option<Reason>> {
    Reason::ALL.map(Some).into_iter().chain([None])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_series_begin_at_zero_and_end_with_it() {
        let metrics = Metrics::new(&Ops::new());
        let count = |failure| Some(metrics.attempts.get(&attempt("eu", failure))?.get());
        metrics.member_up("eu");
        metrics.count_attempt("eu", None);
        assert_eq!(count(None), Some(1));
        assert_eq!(count(Some(Reason::Unreachable)), Some(0));

        metrics.forget("eu");
        metrics.count_attempt("eu", None);
        assert_eq!(count(None), None);
    }
}

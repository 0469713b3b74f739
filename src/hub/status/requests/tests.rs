use std::sync::atomic::{AtomicBool, Ordering};

use roadstead_platform::telemetry::Ops;
use roadstead_proto::etcd::{StatusResponse, TxnRequest, TxnResponse};

use super::series::{Point, STEP_SECONDS, STEPS, step_of};
use super::shared::SharedCounts;
use super::*;
use crate::metrics::Metrics;
use crate::store::memory::MemoryEtcd;
use crate::store::{Endpoints, Etcd, Keyspace, Unavailable, ops};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn points(now: i64, all: &[&Series]) -> Vec<Point> {
    let mut totals = Totals::until(step_of(at(now)));
    all.iter().for_each(|series| totals.add("games", series));
    totals.points()
}

#[test]
fn percentiles_span_namespaces_and_are_within_a_bucket() {
    let (mut fast, mut slow) = (Series::default(), Series::default());
    for millis in 1..=900 {
        fast.count(at(10), Outcome::Served, Duration::from_millis(millis));
    }
    for millis in 901..=1000 {
        slow.count(at(11), Outcome::Full, Duration::from_millis(millis));
    }
    assert_eq!(points(11, &[&fast, &slow]), [], "the step has not ended");
    let point = &points(12, &[&fast, &slow])[0];
    assert_eq!((point.time, point.served, point.full), (10, 900, 100));
    for (found, exact) in [(point.p50_ms, 500.0), (point.p99_ms, 990.0)] {
        assert!((found / exact - 1.0).abs() < 0.19, "{found} for {exact}");
    }
}

#[test]
fn a_series_forgets_old_steps_and_bears_any_clock_and_duration() {
    let (mut series, window) = (Series::default(), STEPS * STEP_SECONDS);
    for second in 0..3 * window {
        series.count(at(second), Outcome::Served, Duration::ZERO);
    }
    let kept = points(3 * window, &[&series]);
    assert_eq!((kept.len() as i64, kept[0].time), (STEPS, 2 * window));
    assert_eq!(points(window, &[&series]), []);

    for second in [102, 100, 103] {
        series.count(at(second), Outcome::Failed, Duration::MAX);
    }
    let kept = points(104, &[&series]);
    let failures: Vec<_> = kept.iter().map(|it| (it.time, it.failed)).collect();
    assert_eq!(failures, [(100, 1), (102, 2)]);
}

/// While `mute`, it does what it is asked, and loses the answer.
#[derive(Default)]
struct Store {
    data: MemoryEtcd,
    mute: AtomicBool,
}

#[tonic::async_trait]
impl Etcd for Store {
    async fn txn(&self, request: TxnRequest) -> Result<TxnResponse, Unavailable> {
        let answer = self.data.apply(request);
        match self.mute.load(Ordering::Relaxed) {
            true => Err(Unavailable("no answer".into())),
            false => answer,
        }
    }

    async fn status(&self) -> Result<StatusResponse, Unavailable> {
        self.data.status().await
    }
}

struct Replica(RequestCounts, SharedCounts);

impl Replica {
    fn new(store: &Arc<Store>) -> Self {
        let metrics = Metrics::new(&Ops::new()).store;
        let keyspace = Keyspace {
            endpoints: Arc::new(Endpoints::new(vec![store.clone()], metrics)),
            prefix: "hub".into(),
            guard: Arc::new(|| Some(Arc::new(ops::has_revision("absent", 0)))),
        };
        let own = RequestCounts::default();
        Self(own.clone(), SharedCounts::new(own, keyspace))
    }

    fn serve(&self, namespace: &str, step: i64, millis: u64) {
        let (took, now) = (Duration::from_millis(millis), at(step * STEP_SECONDS));
        self.0.count(namespace.into(), Outcome::Served, took, now);
    }

    /// The requests served before `end`, and whether they are those of all replicas.
    async fn served(&self, end: i64) -> (u64, bool) {
        let (totals, is_complete) = self.1.totals(end, &Scope::All).await;
        let served = totals.points().iter().map(|it| it.served).sum();
        (served, is_complete)
    }
}

#[tokio::test]
async fn every_replica_gives_the_same_totals_and_keeps_to_the_scope() {
    let store = Arc::default();
    let [a, b] = [(); 2].map(|()| Replica::new(&store));
    // These are more keys than one read takes.
    for step in 1000..1050 {
        a.serve("ours", step, 10);
        b.serve("ours", step, 900);
        b.serve("theirs", step, 10);
        for replica in [&a, &b] {
            assert_eq!(replica.1.publish(step, step + 1).await, step + 1);
        }
    }
    let ours = Scope::Only(["ours".to_owned()].into());
    for replica in [&a, &b, &Replica::new(&store)] {
        assert_eq!(replica.served(1050).await, (150, true));
        let (totals, _) = replica.1.totals(1050, &ours).await;
        assert_eq!(totals.namespaces(), ["ours"]);
        let is_merged = |it: &Point| it.served == 2 && it.p50_ms < 12.0 && it.p99_ms > 750.0;
        assert!(totals.points().iter().all(is_merged));
    }
}

#[tokio::test]
async fn an_idle_replica_writes_nothing_and_a_busy_one_deletes_what_has_expired() {
    let store = Arc::<Store>::default();
    let replica = Replica::new(&store);
    let before = store.data.revision();
    assert_eq!(replica.1.publish(1000, 1005).await, 1005);
    assert_eq!(store.data.revision(), before);

    // The first is of a clock that is far ahead.
    for step in [90_000].into_iter().chain(1005..1005 + 2 * STEPS) {
        replica.serve("games", step, 10);
        replica.1.publish(step, step + 1).await;
    }
    assert_eq!(store.data.revision(), before + 1 + 2 * STEPS);
    assert_eq!(store.data.keys().len() as i64, STEPS + 1);
}

#[tokio::test(start_paused = true)]
async fn an_outage_leaves_each_replica_its_own_counts_and_loses_and_doubles_none() {
    let store = Arc::<Store>::default();
    let [a, b] = [(); 2].map(|()| Replica::new(&store));
    a.serve("games", 1000, 10);
    b.serve("games", 1000, 10);
    b.1.publish(1000, 1001).await;
    assert_eq!(a.served(1001).await, (2, true));

    store.mute.store(true, Ordering::Relaxed);
    for namespace in 0..MAX_NAMESPACES {
        (1001..1011).for_each(|step| b.serve(&format!("games-{namespace}"), step, 10));
    }
    assert_eq!(b.1.publish(1001, 1099).await, 1001);
    assert_eq!(a.served(1099).await, (1, false));

    store.mute.store(false, Ordering::Relaxed);
    let (mut unwritten, mut current) = (1001, 1099);
    while unwritten < current {
        current += 1;
        unwritten = b.1.publish(unwritten, current).await;
    }
    assert!(current > 1100, "the backlog is too large for one write");
    let all = 2 + 10 * MAX_NAMESPACES as u64;
    assert_eq!(a.served(current).await, (all, true));
}

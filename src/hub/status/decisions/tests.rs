use futures::FutureExt;
use serde_json::{Value, json};

use super::series::{Outcome, STEP_SECONDS, STEPS};
use super::*;

fn request(namespace: &str, id: &str) -> Request {
    Request {
        namespace: namespace.into(),
        request_id: id.into(),
        ..Default::default()
    }
}

/// Asks a member once for each of `failures`, and is then served.
async fn serve(decisions: &Decisions, namespace: &str, id: &str, failures: &[Reason]) {
    let call = async {
        for (number, failure) in failures.iter().enumerate() {
            AttemptRecorder::begin(&format!("m{number}"), "allocate").end(Some(*failure));
        }
        AttemptRecorder::begin("us", "allocate").end(None);
        Ok(Allocation {
            request_id: id.into(),
            ..Allocation::default()
        })
    };
    let pending = decisions.begin(&request(namespace, id));
    pending.follow(call).await.unwrap();
}

fn seen(decisions: &Decisions, namespace: &str) -> Value {
    json!(decisions.digest(Timestamp::now(), |it| it == namespace))
}

fn column(rows: &Value, field: &str) -> Vec<String> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn a_setback_outlasts_a_flood_and_stays_in_its_namespace() {
    let decisions = Decisions::default();
    serve(&decisions, "a", "detour", &[Reason::Unreachable]).await;
    serve(&decisions, "b", "other", &[Reason::NoCapacity]).await;
    for number in 0..200 {
        serve(&decisions, "a", &number.to_string(), &[]).await;
    }
    let seen = seen(&decisions, "a");
    let newest: Vec<_> = (150..200).rev().map(|it| it.to_string()).collect();
    assert_eq!(column(&seen["latest"], "requestId"), newest);
    assert_eq!(column(&seen["troubled"], "requestId"), ["detour"]);
    let attempts = &seen["troubled"][0]["trail"]["attempts"];
    assert_eq!(column(attempts, "outcome"), ["UNREACHABLE", "OK"]);
    assert_eq!(seen["namespaces"], json!(["a"]));
}

#[tokio::test]
async fn a_long_trail_keeps_both_ends() {
    let decisions = Decisions::default();
    serve(&decisions, "a", "patient", &[Reason::NoCapacity; 99]).await;
    let trail = &seen(&decisions, "a")["latest"][0]["trail"];
    assert_eq!(
        column(&trail["attempts"], "member").join(" "),
        "m0 m1 m2 m3 m4 m5 m94 m95 m96 m97 m98 us"
    );
    assert_eq!(trail["omittedAttempts"], 88);
}

#[tokio::test]
async fn a_caller_that_hangs_up_leaves_the_attempt_that_it_was_waiting_for() {
    let decisions = Decisions::default();
    let stuck = async {
        let _try = AttemptRecorder::begin("eu", "allocate");
        std::future::pending().await
    };
    let call = decisions.begin(&request("a", "gone")).follow(stuck);
    assert_eq!(call.now_or_never(), None);
    let decision = &seen(&decisions, "a")["troubled"][0];
    assert_eq!(decision["outcome"], CANCELLED);
    assert_eq!(column(&decision["trail"]["attempts"], "member"), ["eu"]);
}

#[test]
fn the_quietest_namespace_makes_way() {
    let decisions = Decisions::default();
    let namespaces = (0..MAX_NAMESPACES).chain([0, MAX_NAMESPACES]);
    for (second, namespace) in (0..).zip(namespaces) {
        decisions.keep(Decision {
            time: at(second),
            namespace: namespace.to_string(),
            ..Default::default()
        });
    }
    let kept = decisions.digest(at(0), |_| true).namespaces;
    assert_eq!(kept.len(), MAX_NAMESPACES);
    assert!(kept.contains("0") && !kept.contains("1"));
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn points(now: i64, all: &[&Series]) -> Vec<Point> {
    let mut totals = Totals::until(at(now));
    all.iter().for_each(|series| totals.add(series));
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

//! Waiting on conditions.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

const INTERVAL: Duration = Duration::from_millis(100);

/// Only a failing test waits this long.
fn patience() -> Duration {
    let seconds = std::env::var("TEST_PATIENCE_SECONDS").map_or(90, |text| {
        text.parse().expect("TEST_PATIENCE_SECONDS is a number")
    });
    Duration::from_secs(seconds)
}

/// Repeats `check` until it gives `Ok`. Failing that, panics with `what` and the last error, so
/// say there what was seen: `anyhow::ensure!(ready == 2, "{status}")`.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
    eventually_within(patience(), what, check).await
}

pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> anyhow::Result<T>,
) -> T {
    let deadline = Instant::now() + limit;
    let mut last = "the check never returned".to_owned();
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(error)) => last = format!("{error:#}"),
            Err(_) => break,
        }
        sleep(INTERVAL).await;
    }
    panic!("waited {limit:?} for {what}: {last}");
}

/// Panics if `check` fails at any time during `period`.
pub async fn consistently(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> anyhow::Result<()>,
) {
    let end = Instant::now() + period;
    loop {
        let is_last = Instant::now() >= end;
        if let Err(error) = check().await {
            panic!("no longer true that {what}: {error:#}");
        }
        if is_last {
            return;
        }
        sleep(INTERVAL).await;
    }
}

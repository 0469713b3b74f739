//! A role that starts during an outage of its API server waits for it, and stays unready.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{sleep, timeout};

const DEADLINE: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Jitter can double it.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Repeats `load` until it succeeds. To exit instead would leave the role to the kubelet's backoff,
/// which grows to five minutes.
pub async fn wait_to_start<T, F>(what: &str, load: impl Fn() -> F) -> T
where
    F: Future<Output = anyhow::Result<T>>,
{
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(SHORTEST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .with_jitter()
        .without_max_times()
        .build();
    loop {
        let error = match timeout(DEADLINE, load()).await {
            Ok(Ok(loaded)) => return loaded,
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => format!("the API server did not answer in {DEADLINE:?}"),
        };
        tracing::warn!(error, "waiting for {what}");
        sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}

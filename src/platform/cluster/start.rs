//! A role that starts during an outage of its API server waits for it, and stays unready.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{sleep, timeout};

const LOAD_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// Jitter can double this pause.
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Repeats `load` until it succeeds. Exiting instead would leave the role to the kubelet's backoff,
/// which grows to five minutes.
pub async fn wait_to_start<T, F>(what: &str, load: impl Fn() -> F) -> T
where
    F: Future<Output = anyhow::Result<T>>,
{
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(MIN_PAUSE)
        .with_max_delay(MAX_PAUSE)
        .with_jitter()
        .without_max_times()
        .build();
    loop {
        let error = match timeout(LOAD_TIMEOUT, load()).await {
            Ok(Ok(loaded)) => return loaded,
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => format!("the API server did not answer in {LOAD_TIMEOUT:?}"),
        };
        tracing::warn!(error, "waiting for {what}");
        sleep(pauses.next().unwrap_or(MAX_PAUSE)).await;
    }
}

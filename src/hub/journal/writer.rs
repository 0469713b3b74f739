//! Turns the backlog into pages, one write at a time.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::{Instant, sleep_until};

use super::{Backlog, Journal, page};

/// Between the starts of two writes. What is given up meanwhile shares a page.
const PACE: Duration = Duration::from_millis(50);
/// The same after a failure. Retries end when their entries' revocations do.
const RETRY: Duration = Duration::from_millis(500);

impl Journal {
    /// Never returns. A write that failed may have landed, which leaves its entries on two pages.
    pub(in crate::hub) async fn write<F>(&self, create: impl Fn(ConfigMap) -> F)
    where
        F: Future<Output = Result<(), String>>,
    {
        let mut backlog = self.0.subscribe();
        let has_work = |it: &Backlog| !it.unstored.is_empty() && !it.is_full();
        while let Ok((numbers, page)) = backlog.wait_for(has_work).await.map(|it| next_page(&it)) {
            let started = Instant::now();
            let outcome = create(page).await;
            if let Err(cause) = &outcome
                && !self.0.borrow().last_write_failed
            {
                tracing::warn!(cause, "cannot store revocations, and will keep trying");
            }
            self.0.send_modify(|backlog| {
                backlog.last_write_failed = outcome.is_err() && !backlog.unstored.is_empty();
                if outcome.is_ok() {
                    // Until the reader next counts, so that the bound holds without a watch too.
                    backlog.pages += 1;
                    for number in numbers {
                        backlog.remove(number);
                    }
                }
            });
            sleep_until(started + outcome.map_or(RETRY, |()| PACE)).await;
        }
    }
}

fn next_page(backlog: &Backlog) -> (Vec<u64>, ConfigMap) {
    let oldest = backlog.unstored.iter().take(page::MAX_ENTRIES);
    let (numbers, entries): (Vec<u64>, Vec<_>) = oldest.map(|(key, it)| (*key, it)).unzip();
    (numbers, page::write(&entries))
}

//! Turns the backlog into pages, one write at a time.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;
use roadstead_platform::cluster::with_deadline;
use tokio::time::{Instant, sleep_until};

use super::{Backlog, Journal, REQUEST_DEADLINE, page};

/// Two writes start at least this far apart. The attempts that are given up meanwhile share a page.
const PACE: Duration = Duration::from_millis(50);
/// After a failure they start this far apart. Retries end when their entries' revocations do.
const RETRY: Duration = Duration::from_millis(500);

impl Journal {
    /// Never returns.
    pub async fn store_in(&self, pages: &Api<ConfigMap>) {
        self.write(|page| async move {
            let created = with_deadline(
                REQUEST_DEADLINE,
                pages.create(&PostParams::default(), &page),
            )
            .await;
            created.map(drop).map_err(|error| error.message)
        })
        .await;
    }

    /// Never returns. A write that failed may have landed, which leaves its entries on two pages.
    pub(crate) async fn write<F>(&self, create: impl Fn(ConfigMap) -> F)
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
                    // The page is counted here until the reader next counts, so that the bound
                    // holds without a watch too.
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

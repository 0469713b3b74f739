//! Tells whether the API server answers the store's requests.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// With requests open and none answered for this long, the hub is told to look elsewhere. A busy
/// API server keeps answering some, so load alone does not trip it.
const MAX_SILENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct ApiServerHealth {
    traffic: Mutex<Traffic>,
}

#[derive(Default)]
struct Traffic {
    open: usize,
    /// The time of the last answer, or of the first request after an idle period.
    waiting_since: Option<Instant>,
    failures_in_a_row: u32,
}

pub(super) struct OpenRequest<'a>(&'a ApiServerHealth);

impl ApiServerHealth {
    pub fn is_good(&self) -> bool {
        let traffic = self.traffic.lock();
        let silent = traffic
            .waiting_since
            .is_some_and(|since| since.elapsed() > MAX_SILENCE);
        traffic.open == 0 || (!silent && traffic.failures_in_a_row < 3)
    }

    pub fn open(&self) -> OpenRequest<'_> {
        let mut traffic = self.traffic.lock();
        if traffic.open == 0 {
            traffic.waiting_since = Some(Instant::now());
        }
        traffic.open += 1;
        OpenRequest(self)
    }

    pub fn answered(&self) {
        let mut traffic = self.traffic.lock();
        traffic.waiting_since = Some(Instant::now());
        traffic.failures_in_a_row = 0;
    }

    pub fn failed(&self) {
        let mut traffic = self.traffic.lock();
        traffic.failures_in_a_row = traffic.failures_in_a_row.saturating_add(1);
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        self.0.traffic.lock().open -= 1;
    }
}

//! How long a member has been taking to give a server.

use std::time::Duration;

use parking_lot::Mutex;
use roadstead_platform::baseline::Baseline;
use tokio::time::Instant;

#[derive(Default)]
pub struct AnswerTimes(Mutex<Times>);

#[derive(Default)]
struct Times {
    latest: Duration,
    quickest: Baseline,
}

impl AnswerTimes {
    pub fn note(&self, took: Duration, now: Instant) {
        let mut times = self.0.lock();
        times.latest = took;
        times.quickest.note(took, now);
    }

    pub fn latest(&self) -> Duration {
        self.0.lock().latest
    }

    /// How long requests queue at the member. Its distance does not count.
    pub fn queueing(&self) -> Duration {
        let times = self.0.lock();
        times.quickest.excess_of(times.latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_exceeds_the_quickest_recent_answer_is_queueing() {
        // Each answer is its second and its latency in milliseconds.
        for (name, answers, expected) in [
            ("new", vec![], 0),
            ("far", vec![(0, 100), (1, 100)], 0),
            ("busy", vec![(0, 5), (1, 40), (2, 100)], 95),
            ("busy earlier", vec![(0, 5), (1, 100), (2, 6)], 1),
            ("farther for good", vec![(0, 5), (60, 100), (61, 102)], 2),
        ] {
            let (times, start) = (AnswerTimes::default(), Instant::now());
            for (second, took) in answers {
                let now = start + Duration::from_secs(second);
                times.note(Duration::from_millis(took), now);
            }
            assert_eq!(times.queueing().as_millis(), expected, "{name}");
        }
    }
}

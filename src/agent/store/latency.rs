//! Measures how long the writes that make matches take, so that other work can slow down for them.

use std::time::Duration;

use roadstead_platform::baseline::Baseline;
use tokio::time::Instant;

/// This outlasts a lull between matches, in which a rollout would otherwise start its whole surge.
const ROLLOUT_MEMORY: Duration = Duration::from_secs(10);
/// A rollout pauses this long between steps when writes take twice as long as the quickest.
const PAUSE_AT_DOUBLE: Duration = Duration::from_millis(200);
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct WriteLatency {
    last_sent: Option<Instant>,
    /// The moving average of the writes' latency. Each new write has a quarter of the weight.
    usual: Duration,
    quickest: Baseline,
}

impl WriteLatency {
    pub fn note_sent(&mut self, now: Instant) {
        self.last_sent = Some(now);
    }

    pub fn note_answered(&mut self, took: Duration, now: Instant) {
        self.usual = match self.quickest.latency() {
            Some(_) => (self.usual * 3 + took) / 4,
            None => took,
        };
        self.quickest.note(took, now);
    }

    /// Says how long the latest match may still take, or `None` if none was made within `span`.
    pub fn latest_match(&self, span: Duration, now: Instant) -> Option<Duration> {
        let age = now - self.last_sent?;
        // The extra half allows for the answer to reach the caller.
        (age < span).then(|| (self.usual * 3 / 2).saturating_sub(age))
    }

    /// How much longer than the quickest the writes of matches take.
    pub fn excess(&self) -> Duration {
        self.quickest.excess_of(self.usual)
    }

    /// Gives the least time between two steps of a rollout, or `None` while no match is made.
    pub fn rollout_pause(&self, now: Instant) -> Option<Duration> {
        self.latest_match(ROLLOUT_MEMORY, now)?;
        let quickest = self.quickest.latency()?;
        let excess = self.excess().as_micros();
        let pause = PAUSE_AT_DOUBLE.as_micros() * excess / quickest.as_micros().max(1);
        let pause = u64::try_from(pause).map_or(MAX_PAUSE, Duration::from_micros);
        Some(pause.clamp(MIN_PAUSE, MAX_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rollouts_slow_as_the_writes_of_matches_do() {
        // Each write is its second and its latency in milliseconds. `rest` is the idle seconds
        // after them.
        for (name, writes, rest, pause) in [
            ("no match", vec![], 0, None),
            ("steady", vec![(0, 8), (1, 8)], 0, Some(10)),
            ("steady and distant", vec![(0, 80), (1, 80)], 0, Some(10)),
            ("slower", vec![(0, 8), (1, 24)], 0, Some(100)),
            ("in a lull", vec![(0, 8), (1, 24)], 9, Some(100)),
            ("at rest", vec![(0, 8), (1, 24)], 10, None),
            ("stuck", vec![(0, 8), (1, 9000)], 0, Some(500)),
            ("slower for good", vec![(0, 8), (60, 24)], 0, Some(10)),
            ("instant", vec![(0, 0), (1, 0)], 0, Some(10)),
        ] {
            let (mut latency, start) = (WriteLatency::default(), Instant::now());
            let mut now = start;
            for (second, took) in writes {
                now = start + Duration::from_secs(second);
                latency.note_sent(now);
                latency.note_answered(Duration::from_millis(took), now);
            }
            let found = latency.rollout_pause(now + Duration::from_secs(rest));
            assert_eq!(found, pause.map(Duration::from_millis), "{name}");
        }
    }
}

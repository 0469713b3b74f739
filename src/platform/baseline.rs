//! The latency of a peer without load, taken as its quickest recent answer.

use std::time::Duration;

use tokio::time::Instant;

/// An answer counts for this long, since a peer or the way to it may get slower for good.
const WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub struct Baseline(Option<(Duration, Instant)>);

impl Baseline {
    pub fn note(&mut self, took: Duration, now: Instant) {
        let stands = |(least, at): &(Duration, Instant)| *least < took && now < *at + WINDOW;
        self.0 = self.0.filter(stands).or(Some((took, now)));
    }

    pub fn latency(&self) -> Option<Duration> {
        self.0.map(|(least, _)| least)
    }

    pub fn excess_of(&self, took: Duration) -> Duration {
        (self.latency()).map_or(Duration::ZERO, |it| took.saturating_sub(it))
    }
}

//! The simulation's time, and how far the running process's wall clock is from it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

/// Milliseconds since the run began.
pub type Time = u64;

/// Each process runs for this long in its turn. A message takes one or two turns at least.
pub const TICK: Time = 4;

/// A run begins on 1 January 2030.
const START_MILLIS: u64 = 1_893_456_000_000;

static NOW: AtomicU64 = AtomicU64::new(0);
static SKEW: AtomicI64 = AtomicI64::new(0);
static READINGS: AtomicU64 = AtomicU64::new(0);

pub fn now() -> Time {
    NOW.load(Relaxed)
}

pub fn set(time: Time) {
    NOW.store(time, Relaxed);
    READINGS.store(0, Relaxed);
}

pub fn with_skew<T>(millis: i64, run: impl FnOnce() -> T) -> T {
    SKEW.store(millis, Relaxed);
    let outcome = run();
    SKEW.store(0, Relaxed);
    outcome
}

pub fn monotonic() -> Duration {
    Duration::from_millis(START_MILLIS + now())
}

/// No two readings are equal, as on a real machine.
pub fn wall() -> Duration {
    let millis = (START_MILLIS + now()).saturating_add_signed(SKEW.load(Relaxed));
    Duration::from_millis(millis) + Duration::from_nanos(READINGS.fetch_add(1, Relaxed))
}

pub async fn sleep(millis: Time) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// The time at which a wall clock with no skew shows this.
pub fn time_of(timestamp: jiff::Timestamp) -> Time {
    (timestamp.as_millisecond().unsigned_abs()).saturating_sub(START_MILLIS)
}

//! The pulse that tells a dead member from a busy one.

use std::time::Duration;

use anyhow::anyhow;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::api::member::Error;

pub const PING: Duration = Duration::from_millis(100);
/// Silence is counted in our own ticks, so a pause of this process is not held against a member.
const SILENCE_TICK: Duration = Duration::from_millis(50);
/// 750 ms, which leaves time to ask another member within a second.
const SILENT_TICKS: u32 = 15;
pub const LONGEST_SILENCE: Duration = SILENCE_TICK.saturating_mul(SILENT_TICKS);
/// After this, another connection may lead to a replica that does serve.
const NOT_SERVING: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("the agent ended the pulse")]
pub struct Farewell;

/// Reports each pong until the pulse fails, and returns why it did.
pub async fn listen(
    mut pongs: impl Stream<Item = Result<bool, Error>> + Unpin,
    mut report: impl FnMut(bool),
) -> anyhow::Error {
    let mut clock = ticks(SILENCE_TICK);
    let mut silent_ticks = 0;
    let mut last_served = Instant::now();
    loop {
        let pong = tokio::select! {
            biased;
            pong = pongs.next() => pong,
            _ = clock.tick() => {
                silent_ticks += 1;
                if silent_ticks == SILENT_TICKS {
                    return anyhow!("no pong for {LONGEST_SILENCE:?}");
                }
                continue;
            }
        };
        let serving = match pong {
            Some(Ok(serving)) => serving,
            Some(Err(error)) => return error.into(),
            None => return Farewell.into(),
        };
        report(serving);
        silent_ticks = 0;
        if serving {
            last_served = Instant::now();
        } else if last_served.elapsed() >= NOT_SERVING {
            return anyhow!("the agent is not serving");
        }
    }
}

/// All links tick in step, so a hub with many members wakes once for them all.
pub fn ticks(period: Duration) -> Interval {
    let into_period = Timestamp::now().as_nanosecond().unsigned_abs() % period.as_nanos();
    let first = period - Duration::from_nanos_u128(into_period);
    let mut ticks = interval_at(Instant::now() + first, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
}

#[cfg(test)]
mod tests {
    use tokio_stream::wrappers::IntervalStream;

    use super::*;

    fn pongs(count: usize, serving: bool) -> impl Stream<Item = Result<bool, Error>> + Unpin {
        let pings = IntervalStream::new(interval_at(Instant::now() + PING, PING));
        let answers = pings.map(move |_| Ok(serving));
        answers.take(count).chain(futures::stream::pending())
    }

    #[tokio::test(start_paused = true)]
    async fn a_link_dies_of_silence_only() {
        let started = Instant::now();
        let failure = listen(pongs(100, true), |serving| assert!(serving)).await;
        assert_eq!(failure.to_string(), "no pong for 750ms");
        let silence = started.elapsed() - PING * 100;
        assert!((700..=750).contains(&silence.as_millis()), "{silence:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_does_not_serve_is_left_for_another() {
        let started = Instant::now();
        let failure = listen(pongs(100, false), |serving| assert!(!serving)).await;
        assert_eq!(failure.to_string(), "the agent is not serving");
        assert_eq!(started.elapsed(), NOT_SERVING);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_of_the_hub_is_not_silence() {
        let listening = tokio::spawn(listen(pongs(0, true), drop));
        tokio::task::yield_now().await;
        tokio::time::advance(Duration::from_secs(5)).await;
        tokio::time::sleep(PING).await;
        assert!(!listening.is_finished());
    }
}

//! Pings a member, to tell a dead one from a busy one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use roadstead_api::member::Error;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

pub const PING: Duration = Duration::from_millis(100);
/// Silence is counted in our own ticks, so a pause of this process is not held against a member.
const SILENCE_TICK: Duration = Duration::from_millis(50);
/// This makes 750 ms, which leaves time to ask another member within a second.
const SILENT_TICKS: u32 = 15;
pub const MAX_SILENCE: Duration = SILENCE_TICK.saturating_mul(SILENT_TICKS);
/// This makes 300 ms, in which two pongs have been missed.
const SHORT_SILENCE_TICKS: u32 = 6;
/// After an agent has not served for this long, we reconnect in the hope of a replica that does.
const NOT_SERVING: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("the agent ended the pulse")]
pub struct PulseEnded;

/// Records that a call was answered, which is a sign of life just as a pong is. At an agent that is
/// short of processor time, pongs wait behind a burst of calls, and revoking that burst would only
/// make the queue longer.
#[derive(Default)]
pub struct AnswerFlag(AtomicBool);

impl AnswerFlag {
    pub fn note<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        if !matches!(outcome, Err(Error::Unknown(_))) {
            self.0.store(true, Ordering::Relaxed);
        }
        outcome
    }

    /// Returns whether an answer has come since this was last called.
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

/// Reports each pong until the pulse fails, and returns why it did. `report_silence` hears when a
/// silence has lasted for 300 ms, and when such a silence ends.
pub async fn listen(
    mut pongs: impl Stream<Item = Result<bool, Error>> + Unpin,
    answers: &AnswerFlag,
    mut report: impl FnMut(bool),
    mut report_silence: impl FnMut(bool),
) -> anyhow::Error {
    let mut clock = ticks(SILENCE_TICK);
    let mut silent_ticks = 0;
    let (mut last_served, mut is_silent) = (Instant::now(), false);
    loop {
        if is_silent != (silent_ticks >= SHORT_SILENCE_TICKS) {
            is_silent = !is_silent;
            report_silence(is_silent);
        }
        let pong = tokio::select! {
            biased;
            pong = pongs.next() => pong,
            _ = clock.tick() => {
                silent_ticks = if answers.take() { 1 } else { silent_ticks + 1 };
                if silent_ticks == SILENT_TICKS {
                    return anyhow!("no pong or answer for {MAX_SILENCE:?}");
                }
                continue;
            }
        };
        let serving = match pong {
            Some(Ok(serving)) => serving,
            Some(Err(error)) => return error.into(),
            None => return PulseEnded.into(),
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
    use roadstead_model::allocation::{self, Reason};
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
        let mut silences = Vec::new();
        let report_silence = |_| silences.push((started.elapsed() - PING * 100).as_millis());
        let answers = AnswerFlag::default();
        let failure = listen(pongs(100, true), &answers, |it| assert!(it), report_silence).await;
        assert!(matches!(silences[..], [250..=300]), "{silences:?}");
        assert_eq!(failure.to_string(), "no pong or answer for 750ms");
        let silence = started.elapsed() - PING * 100;
        assert!((700..=750).contains(&silence.as_millis()), "{silence:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn an_agent_that_answers_calls_lives_without_pongs() {
        let full = allocation::Error::new(Reason::NoCapacity, "full");
        for (outcome, last_sign) in [
            (Ok(()), 5000),
            (Err(full.into()), 5000),
            (Err(Error::Unknown("reset".into())), 0),
        ] {
            let (answers, started) = (AnswerFlag::default(), Instant::now());
            let calls = async {
                for _ in 0..10 {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                    assert_eq!(answers.note(outcome.clone()), outcome);
                }
            };
            let life = async {
                listen(pongs(0, true), &answers, drop, drop).await;
                started.elapsed().as_millis()
            };
            let (life, ()) = tokio::join!(life, calls);
            let expected = last_sign + 700..=last_sign + 750;
            assert!(expected.contains(&life), "{outcome:?}: {life}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_does_not_serve_is_left_for_another() {
        let started = Instant::now();
        let answers = AnswerFlag::default();
        let failure = listen(pongs(100, false), &answers, |it| assert!(!it), drop).await;
        assert_eq!(failure.to_string(), "the agent is not serving");
        assert_eq!(started.elapsed(), NOT_SERVING);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_of_the_hub_is_not_silence() {
        let listening = tokio::spawn(async {
            listen(pongs(0, true), &AnswerFlag::default(), drop, drop).await
        });
        tokio::task::yield_now().await;
        tokio::time::advance(Duration::from_secs(5)).await;
        tokio::time::sleep(PING).await;
        assert!(!listening.is_finished());
    }
}

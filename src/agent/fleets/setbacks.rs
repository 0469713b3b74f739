//! Slows a fleet whose servers keep failing, so that a bad template cannot flood the cluster.

use std::time::Duration;

use tokio::time::Instant;

use crate::agent::pods::Cause;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After this many rounds of failures, only a few servers at a time try the template.
const ROUNDS_BEFORE_PROBING: u32 = 3;
const PROBES: u32 = 2;
/// Servers that die after turning Ready are forgiven after this long without one.
const QUIET: Duration = Duration::from_secs(10);

/// One revision's run of failures.
#[derive(Clone, Debug)]
pub struct Setbacks {
    pub cause: Cause,
    rounds: u32,
    pause_ends: Instant,
    /// Then turning Ready proves nothing.
    was_ready: bool,
}

impl Setbacks {
    /// Failures during one pause count as one round, so losing a node costs one short pause.
    pub fn after(earlier: Option<&Self>, cause: Cause, was_ready: bool, now: Instant) -> Self {
        if let Some(earlier) = earlier.filter(|earlier| now < earlier.pause_ends) {
            return Self {
                cause,
                was_ready,
                ..*earlier
            };
        }
        let rounds = earlier
            .map_or(0, |earlier| earlier.rounds)
            .saturating_add(1);
        let pause = FIRST_PAUSE
            .saturating_mul(2u32.saturating_pow(rounds - 1))
            .min(LONGEST_PAUSE);
        Self {
            cause,
            rounds,
            pause_ends: now + pause,
            was_ready,
        }
    }

    pub fn is_ended_by_a_start(&self) -> bool {
        !self.was_ready
    }

    pub fn is_forgiven(&self, now: Instant) -> bool {
        self.was_ready && now >= self.pause_ends + QUIET
    }

    pub fn is_persistent(&self) -> bool {
        self.rounds >= ROUNDS_BEFORE_PROBING
    }

    pub fn end_pause(&mut self, now: Instant) {
        self.pause_ends = self.pause_ends.min(now);
    }

    pub fn may_start(&self, now: Instant) -> u32 {
        if now < self.pause_ends {
            0
        } else if self.is_persistent() {
            PROBES
        } else {
            u32::MAX
        }
    }

    /// When time alone next changes these answers.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let forgiven = self.was_ready.then(|| self.pause_ends + QUIET);
        [Some(self.pause_ends), forgiven]
            .into_iter()
            .flatten()
            .find(|at| *at > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_for_each_round_up_to_a_minute() {
        let (mut now, mut setbacks, mut pauses) = (Instant::now(), None, Vec::new());
        for _ in 0..40 {
            for _ in 0..5 {
                setbacks = Some(Setbacks::after(
                    setbacks.as_ref(),
                    Cause::new("Crashed", None),
                    false,
                    now,
                ));
            }
            let pause = setbacks.as_ref().unwrap().next_change(now).unwrap() - now;
            assert_eq!(setbacks.as_ref().unwrap().may_start(now), 0);
            pauses.push(pause.as_millis());
            now += pause;
        }
        assert_eq!(pauses[..4], [250, 500, 1000, 2000]);
        assert_eq!(pauses[39], 60_000);
        assert_eq!(setbacks.unwrap().may_start(now), PROBES);
    }
}

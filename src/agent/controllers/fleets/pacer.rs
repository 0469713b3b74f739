//! Spreads the steps of rollouts over time, so that they do not slow the making of matches.

use std::time::Duration;

use tokio::time::Instant;

use super::plan::{Plan, PlanInput, plan, plan_rolling_by};

/// A larger fleet takes larger steps, so that its rollout does not last for hours.
const MAX_STEPS: u32 = 500;

#[derive(Default)]
pub struct Pacer {
    last_step: Option<Instant>,
}

impl Pacer {
    /// Takes one small step for each `pause`. Also says when to return for what it held back.
    pub fn plan(
        &mut self,
        input: &PlanInput,
        pause: Option<Duration>,
        now: Instant,
    ) -> (Plan, Option<Duration>) {
        let (whole, needed) = (plan(input), plan_rolling_by(input, 0));
        let Some(pause) = pause.filter(|_| needed != whole) else {
            return (whole, None);
        };
        match self.last_step.map(|last| last + pause) {
            Some(next) if now < next => (needed, Some(next - now)),
            _ => {
                self.last_step = Some(now);
                let step = input.wanted().div_ceil(MAX_STEPS).max(1);
                (plan_rolling_by(input, step), Some(pause))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::resources::fleet::RollingUpdate;

    use super::*;

    #[test]
    fn a_rollout_waits_its_turn_and_a_refill_does_not() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        let millis = Duration::from_millis;
        for (name, at, pause, [old, new], created, wait) in [
            ("no matches", 0, None, [100, 0], 25, None),
            ("a first step", 0, Some(100), [100, 0], 1, Some(100)),
            ("too soon", 40, Some(100), [100, 0], 0, Some(60)),
            ("seven were taken", 50, Some(100), [93, 0], 7, Some(50)),
            ("no rollout", 60, Some(100), [0, 70], 30, None),
            ("the next step", 100, Some(100), [100, 0], 1, Some(100)),
            ("less strain", 120, Some(20), [100, 0], 1, Some(20)),
            ("a large fleet", 140, Some(20), [20_000, 0], 40, Some(20)),
        ] {
            let mut input = PlanInput {
                desired: old.max(100),
                max_replicas: 99_999,
                rolling: Some(RollingUpdate::default()),
                may_start: u32::MAX,
                ..PlanInput::default()
            };
            (input.stable.ready, input.current.ready) = (old, new);
            let (plan, again) = pacer.plan(&input, pause.map(millis), start + millis(at));
            assert_eq!((plan.create, again), (created, wait.map(millis)), "{name}");
        }
    }
}

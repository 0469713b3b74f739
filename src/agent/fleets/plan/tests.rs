use proptest::prelude::*;

use super::*;
use crate::agent::fixtures::seeded;

fn situation(buffer: u32, max_replicas: u32, current: [u32; 3], old: [u32; 3]) -> Situation {
    let tally = |[starting, ready, busy]: [u32; 3]| Tally {
        starting,
        ready,
        busy,
    };
    Situation {
        buffer,
        max_replicas,
        current: tally(current),
        old: tally(old),
        may_start: u32::MAX,
    }
}

fn carry_out(mut situation: Situation) -> Situation {
    let plan = plan(&situation);
    for (tally, count) in [
        (&mut situation.current, plan.retire_current),
        (&mut situation.old, plan.retire_old),
    ] {
        let starting = count.min(tally.starting);
        tally.starting -= starting;
        tally.ready -= count - starting;
    }
    situation.current.starting += plan.create;
    situation
}

#[test]
fn steps() {
    for (name, situation, expected) in [
        ("new", situation(4, 10, [0, 0, 0], [0, 0, 0]), [4, 0, 0]),
        ("full", situation(4, 10, [1, 3, 2], [0, 0, 0]), [0, 0, 0]),
        (
            "near the maximum",
            situation(4, 10, [0, 1, 5], [0, 0, 3]),
            [1, 0, 0],
        ),
        (
            "over the maximum",
            situation(4, 4, [0, 2, 9], [0, 0, 0]),
            [0, 2, 0],
        ),
        (
            "large",
            situation(500, 500, [0, 0, 0], [0, 0, 0]),
            [64, 0, 0],
        ),
        (
            "roll begins",
            situation(4, 10, [0, 0, 0], [0, 4, 0]),
            [1, 0, 0],
        ),
        (
            "bad build",
            situation(4, 10, [1, 0, 0], [0, 4, 0]),
            [0, 0, 0],
        ),
        (
            "roll goes on",
            situation(4, 10, [0, 1, 0], [0, 4, 0]),
            [1, 0, 1],
        ),
        (
            "no room to surge",
            situation(4, 4, [0, 0, 0], [0, 4, 0]),
            [1, 0, 1],
        ),
        ("deleted", situation(0, 0, [0, 0, 0], [1, 4, 2]), [0, 0, 5]),
    ] {
        let plan = plan(&situation);
        assert_eq!(
            [plan.create, plan.retire_current, plan.retire_old],
            expected,
            "{name}"
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_fleet_converges_within_its_limits(
        buffer in 0..200u32,
        spare in 0..60u32,
        current in prop::array::uniform3(0..90u32),
        old in prop::array::uniform3(0..90u32),
    ) {
        let mut now = situation(buffer, buffer + spare, current, old);
        let wanted = now.wanted();
        for _ in 0..400 {
            let next = carry_out(now);
            if plan(&now).create > 0 {
                prop_assert!(next.current.total() + next.old.total() <= now.max_replicas);
            }
            let ready = |it: Situation| it.current.ready + it.old.ready;
            prop_assert!(ready(next) >= ready(now).min(wanted.saturating_sub(1)));
            now = next;
            now.current.ready += std::mem::take(&mut now.current.starting);
        }
        prop_assert_eq!((now.current.ready, now.old.idle()), (wanted, 0));
        prop_assert_eq!(plan(&now), Plan::default());
    }
}

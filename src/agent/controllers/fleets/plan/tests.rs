use proptest::prelude::*;
use roadstead_model::fixtures::seeded;
use roadstead_model::resources::fleet::Amount::{Number, Percent};

use super::*;

fn replica_counts([starting, ready, busy]: [u32; 3]) -> ReplicaCounts {
    ReplicaCounts {
        starting,
        ready,
        busy,
    }
}

fn fleet(desired: u32, max_replicas: u32, current: [u32; 3], stable: [u32; 3]) -> PlanInput {
    PlanInput {
        desired,
        max_replicas,
        rolling: Some(RollingUpdate::default()),
        current: replica_counts(current),
        stable: replica_counts(stable),
        may_start: u32::MAX,
        ..PlanInput::default()
    }
}

fn paced(max_surge: Amount, max_unavailable: Amount, mut input: PlanInput) -> PlanInput {
    input.rolling = Some(RollingUpdate {
        max_surge: Some(max_surge),
        max_unavailable: Some(max_unavailable),
    });
    input
}

fn with(mut input: PlanInput, change: impl FnOnce(&mut PlanInput)) -> PlanInput {
    change(&mut input);
    input
}

/// Panics if the plan retires more than the idle servers.
fn carry_out(mut input: PlanInput, plan: Plan) -> PlanInput {
    for (replica_counts, count) in [
        (&mut input.current, plan.retire_current),
        (&mut input.stable, plan.retire_stable),
        (&mut input.old, plan.retire_old),
    ] {
        let starting = count.min(replica_counts.starting);
        replica_counts.starting -= starting;
        replica_counts.ready = replica_counts.ready.checked_sub(count - starting).unwrap();
    }
    input.leaving -= plan.retire_leaving;
    input.current.starting += plan.create;
    input.stable.starting += plan.refill;
    input
}

fn start(replica_counts: &mut ReplicaCounts) {
    replica_counts.ready += std::mem::take(&mut replica_counts.starting);
}

fn idle(input: PlanInput) -> u32 {
    input.current.idle() + input.outdated_idle()
}

#[test]
fn steps() {
    let (none, rolling) = ([0; 3], fleet(10, 99, [0; 3], [0, 10, 0]));
    let (unproven, crowded) = (
        |it: &mut PlanInput| it.may_refill = Some(9),
        fleet(4, 4, none, [0, 4, 0]),
    );
    // Created, refilled, and retired of the present and of the stable revision.
    #[rustfmt::skip]
    let cases = [
        ("new", fleet(4, 10, none, none), [4, 0, 0, 0]),
        ("full", fleet(4, 10, [1, 3, 2], none), [0, 0, 0, 0]),
        ("near the maximum", fleet(4, 10, [0, 1, 5], [0, 0, 3]), [1, 0, 0, 0]),
        ("over the maximum", fleet(4, 4, [0, 2, 9], none), [0, 0, 2, 0]),
        ("large", fleet(500, 500, none, none), [64, 0, 0, 0]),
        ("the control plane lags", with(fleet(500, 500, [90, 0, 0], none), |it| it.queued = 60), [4, 0, 0, 0]),
        ("no node has room", fleet(500, 500, [90, 0, 0], none), [64, 0, 0, 0]),
        ("failing", with(fleet(9, 9, [1, 0, 0], none), |it| it.may_start = 2), [1, 0, 0, 0]),
        ("a surplus stays", with(fleet(2, 9, [0, 6, 0], none), |it| it.tolerated = 5), [0, 0, 1, 0]),
        ("but is not refilled", with(fleet(2, 9, [0, 3, 0], none), |it| it.tolerated = 5), [0, 0, 0, 0]),
        ("cordoned at the maximum", with(fleet(4, 4, [0, 1, 0], none), |it| it.leaving = 3), [3, 0, 0, 0]),
        ("roll begins", rolling, [3, 0, 0, 0]),
        ("in numbers", paced(Number(1), Number(2), rolling), [3, 0, 0, 2]),
        ("in percentages", paced(Percent(15), Percent(15), rolling), [3, 0, 0, 1]),
        ("rounded to nothing", paced(Number(0), Percent(5), rolling), [1, 0, 0, 1]),
        ("recreated", with(rolling, |it| it.rolling = None), [10, 0, 0, 10]),
        ("bad build", fleet(4, 10, [1, 0, 0], [0, 4, 0]), [0, 0, 0, 0]),
        ("bad build in traffic", with(fleet(4, 10, [1, 0, 0], [1, 1, 2]), unproven), [0, 2, 0, 0]),
        ("roll goes on", fleet(4, 10, [0, 1, 0], [0, 4, 0]), [1, 0, 0, 1]),
        ("no room to surge", crowded, [1, 0, 0, 1]),
        ("nor leave to make room", paced(Number(1), Number(0), crowded), [0, 0, 0, 0]),
        ("until a match ends", paced(Number(1), Number(0), with(fleet(4, 4, none, [0, 3, 0]), unproven)), [1, 0, 0, 0]),
        ("deleted", fleet(0, 0, none, [1, 4, 2]), [0, 0, 0, 5]),
    ];
    for (name, input, expected) in cases {
        let it = plan(&input);
        let counts = [it.create, it.refill, it.retire_current, it.retire_stable];
        assert_eq!(counts, expected, "{name}");
    }
}

#[test]
fn the_mend_of_a_fleet_that_never_started_is_not_held_back() {
    let broken = fleet(1000, 1000, [0; 3], [1000, 0, 0]);
    assert_eq!(plan_rolling_by(&broken, 0), plan(&broken));
    assert!(plan(&broken).create > 0);
}

fn any_strategy() -> impl Strategy<Value = Option<RollingUpdate>> {
    let amount = || {
        prop::option::of(prop_oneof![
            (0..9u32).prop_map(Number),
            (0..=100u8).prop_map(Percent)
        ])
    };
    let rolling = (amount(), amount()).prop_map(|(max_surge, max_unavailable)| RollingUpdate {
        max_surge,
        max_unavailable,
    });
    prop::option::weighted(0.9, rolling)
}

prop_compose! {
    fn any_input()(
        (desired, tolerated, max_replicas) in (0..200u32, 0..200u32, 0..500u32),
        [current, stable, old] in prop::array::uniform3(prop::array::uniform3(prop_oneof![0..3u32, 0..90u32])),
        leaving in prop_oneof![Just(0), 0..200u32],
        rolling in any_strategy(),
        may_refill in prop::option::of(Just(u32::MAX)),
    ) -> PlanInput {
        let old = replica_counts(old);
        PlanInput { tolerated, rolling, old, leaving, may_refill, ..fleet(desired, max_replicas, current, stable) }
    }
}

fn checked_step(now: PlanInput) -> PlanInput {
    checked(now, plan(&now))
}

/// Carries out one step, and checks what every step must keep to.
fn checked(now: PlanInput, plan: Plan) -> PlanInput {
    let (next, rollout_limits) = (carry_out(now, plan), now.rollout_limits());
    if plan.create + plan.refill > 0 {
        let busy = next.current.busy + next.stable.busy + next.old.busy;
        let total = idle(next) + busy + next.leaving;
        assert!(total <= now.max_replicas, "{now:?}");
        assert!(
            idle(next) <= (now.wanted() + rollout_limits.surge).max(now.tolerated),
            "{now:?}"
        );
    }
    let floor = now.wanted().saturating_sub(rollout_limits.unavailable);
    assert!(next.ready() >= now.ready().min(floor), "{now:?}");
    next
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_fleet_converges_within_its_limits(
        mut now in any_input(),
        most in prop::sample::select(vec![1, LARGEST_STEP]),
    ) {
        let (wanted, rollout_limits) = (now.wanted(), now.rollout_limits());
        prop_assume!(rollout_limits.surge + rollout_limits.unavailable > 0);
        for _ in 0..800 {
            now = checked(now, plan_rolling_by(&now, most));
            start(&mut now.current);
            start(&mut now.stable);
        }
        prop_assert!((wanted..=wanted.max(now.tolerated)).contains(&now.current.ready));
        prop_assert_eq!((now.outdated_idle(), now.leaving), (0, 0));
        prop_assert_eq!(plan(&now), Plan::default());
    }

    #[test]
    fn a_rollout_that_is_held_back_still_refills(mut now in any_input()) {
        prop_assume!(now.rolling.is_some());
        for _ in 0..20 {
            now = checked(now, plan_rolling_by(&now, 0));
            start(&mut now.current);
            start(&mut now.stable);
        }
        prop_assert!(now.ready() >= now.wanted(), "{now:?}");
        prop_assert_eq!(plan_rolling_by(&now, 0), Plan::default());
    }

    #[test]
    fn replanning_changes_nothing_until_a_server_does(mut now in any_input()) {
        // Enough steps of the largest size for the numbers above.
        for _ in 0..8 {
            now = checked_step(now);
        }
        prop_assert_eq!(plan(&now), Plan::default());
    }

    #[test]
    fn a_build_that_never_starts_leaves_the_old_one_serving(
        desired in 1..50u32,
        rolling in any_strategy().prop_map(Option::unwrap_or_default),
        taken in prop::collection::vec(0..20u32, 1..20),
        most in prop::sample::select(vec![0, 1, LARGEST_STEP]),
    ) {
        let mut now = fleet(desired, 1000, [0; 3], [0, desired, 0]);
        (now.rolling, now.may_refill) = (Some(rolling), Some(u32::MAX));
        let rollout_limits = now.rollout_limits();
        prop_assume!(rollout_limits.surge + rollout_limits.unavailable > 0);
        for taken in taken {
            now = checked(now, plan_rolling_by(&now, most));
            start(&mut now.stable);
            let least = desired.saturating_sub(rollout_limits.unavailable);
            let greatest = if most < LARGEST_STEP { desired } else { least };
            prop_assert!((least..=greatest).contains(&now.stable.ready), "{now:?}");
            prop_assert!(most == 0 || now.current.starting > 0);
            let taken = taken.min(now.stable.ready);
            now.stable.ready -= taken;
            now.stable.busy += taken;
        }
    }

    #[test]
    fn a_rollout_ends_on_a_busy_fleet(
        busy in prop::sample::select(vec![70u32, 95]),
        rolling in any_strategy(),
        turnover in prop::collection::vec(1..4u32, 60),
    ) {
        let desired = 100 - busy;
        let mut now = PlanInput { rolling, ..fleet(desired, 100, [0; 3], [0, desired, busy]) };
        prop_assume!(now.rollout_limits().unavailable > 0);
        for (round, turnover) in turnover.into_iter().enumerate() {
            if round == 3 {
                // A third version comes before the second is done.
                now.old = std::mem::take(&mut now.current);
            }
            now.may_refill = (now.current.ready + now.current.busy == 0).then_some(u32::MAX);
            now = checked_step(now);
            start(&mut now.current);
            start(&mut now.stable);
            now = checked_step(now);
            for _ in 0..turnover {
                // At worst requests take the new servers and leave the old.
                let mut all_counts = [&mut now.current, &mut now.old, &mut now.stable];
                if let Some(taken) = all_counts.iter_mut().find(|it| it.ready > 0) {
                    taken.ready -= 1;
                    taken.busy += 1;
                    all_counts.iter_mut().rfind(|it| it.busy > 0).unwrap().busy -= 1;
                }
            }
        }
        prop_assert_eq!(now.outdated_idle(), 0);
    }
}

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use roadstead_model::resources::federated_fleet::Canary;

use super::*;

/// A fleet whose stable revision is `old`, with the canary of the manual.
struct Bench {
    spec: FederatedFleetSpec,
    revision: &'static str,
    command: Option<Command>,
    evidence: Evidence,
    status: RolloutStatus,
}

impl Bench {
    fn new() -> Self {
        let steps = [(5, 50), (25, 200)].map(|(percent, matches)| CanaryStep { percent, matches });
        let canary = Canary {
            steps: steps.into(),
            max_failure_percent: None,
        };
        let mut bench = Self {
            spec: FederatedFleetSpec {
                canary: Some(canary),
                ..FederatedFleetSpec::default()
            },
            revision: "old",
            command: None,
            evidence: Evidence::default(),
            status: RolloutStatus::default(),
        };
        bench.evidence.is_everywhere = true;
        assert_eq!(bench.pass(), (Phase::Stable, None));
        (bench.revision, bench.evidence.is_everywhere) = ("new", false);
        bench
    }

    /// Returns the phase, and the percentage that members get. Each pass is a new leader's.
    fn pass(&mut self) -> (Phase, Option<u32>) {
        let present = StoredRevision {
            name: self.revision.into(),
            ..StoredRevision::default()
        };
        let mut rollout = Rollout::resume(&self.spec, present, self.command, &self.status);
        rollout.advance(self.evidence.clone());
        let stable = rollout.stable().map(|it| &it.fleet);
        let percent = rollout.wanted(FleetSpec::default(), stable).canary_percent;
        self.status = rollout.status;
        (self.status.phase, percent)
    }

    fn after(&mut self, failed: u32, ended: u32) -> (Phase, Option<u32>) {
        (self.evidence.present.failed, self.evidence.present.ended) = (failed, ended);
        self.pass()
    }

    fn stable(&self) -> &str {
        &self.status.stable.as_ref().unwrap().name
    }
}

#[test]
fn a_canary_takes_its_steps_and_waits_while_it_is_in_doubt() {
    let mut bench = Bench::new();
    assert_eq!(bench.after(1, 1), (Phase::Canary, Some(5)));
    assert_eq!(bench.after(1, 50), (Phase::Canary, Some(5)));
    assert_eq!(bench.after(4, 55), (Phase::Canary, Some(5)));
    assert_eq!(bench.after(4, 104), (Phase::Canary, Some(25)));
    bench.command = Some(Command::Pause);
    assert_eq!(bench.after(4, 400), (Phase::Paused, Some(25)));
    bench.command = None;
    assert_eq!(bench.pass(), (Phase::Updating, None));
    bench.evidence.is_everywhere = true;
    assert_eq!((bench.pass().0, bench.stable()), (Phase::Stable, "new"));

    bench.command = Some(Command::Undo);
    for _ in 0..2 {
        assert_eq!((bench.pass().0, bench.stable()), (Phase::RolledBack, "old"));
    }
}

#[test]
fn a_rollback_holds_until_the_template_changes_or_it_is_promoted() {
    let rolled_back = || {
        let mut bench = Bench::new();
        assert_eq!(bench.after(3, 3).0, Phase::RolledBack);
        assert_eq!(bench.after(0, 0), (Phase::RolledBack, None));
        let message = "matches failed: 3 of 3 on new, against 0 of 0 on old";
        assert_eq!(bench.status.message, message);
        assert_eq!(bench.status.revisions[0].failed, 3);
        bench
    };
    for (revision, command, expected) in [
        ("new", Some(Command::Pause), (Phase::RolledBack, None)),
        ("new", Some(Command::Promote), (Phase::Updating, None)),
        ("mended", None, (Phase::Canary, Some(5))),
        ("old", None, (Phase::Stable, None)),
    ] {
        let mut bench = rolled_back();
        (bench.revision, bench.command) = (revision, command);
        assert_eq!((bench.pass(), bench.stable()), (expected, "old"));
    }
}

#[test]
fn a_revision_that_became_stable_without_matches_is_rolled_back_if_its_first_ones_fail() {
    for (ended_well, command, expected) in [
        (0, None, (Phase::RolledBack, "old")),
        (0, Some(Command::Promote), (Phase::Stable, "new")),
        (20, None, (Phase::Stable, "new")),
    ] {
        let mut bench = Bench::new();
        (
            bench.spec.canary,
            bench.evidence.is_everywhere,
            bench.command,
        ) = (None, true, command);
        assert_eq!(bench.after(0, ended_well).0, Phase::Stable);
        bench.after(50, ended_well + 50);
        assert_eq!((bench.pass().0, bench.stable()), expected);
    }
}

/// Plays matches until the canary is over. Each is running for the next 40, unless it fails.
/// Returns whether the revision was promoted, and how many matches it met.
fn play(seed: u64, failure_rate: f64) -> (bool, u32) {
    let (mut bench, mut random) = (Bench::new(), StdRng::seed_from_u64(seed));
    let mut running = std::collections::VecDeque::new();
    loop {
        let met = bench.evidence.present.ended + bench.evidence.present.allocated;
        let percent = match bench.pass() {
            (Phase::Canary, Some(percent)) => percent,
            (phase, _) => return (phase == Phase::Updating, met),
        };
        let Evidence {
            present, stable, ..
        } = &mut bench.evidence;
        let (revisions, rates) = ([stable, present], [0.02, failure_rate]);
        let chosen = usize::from(random.random_ratio(percent, 100));
        if random.random_bool(rates[chosen]) {
            revisions[chosen].failed += 1;
            revisions[chosen].ended += 1;
        } else {
            revisions[chosen].allocated += 1;
            running.push_back(chosen);
        }
        if running.len() > 40
            && let Some(oldest) = running.pop_front()
        {
            revisions[oldest].allocated -= 1;
            revisions[oldest].ended += 1;
        }
    }
}

#[test]
fn a_build_as_good_as_the_stable_one_is_promoted_and_a_worse_one_is_not() {
    let promoted = |rate, runs| (0..runs).filter(|seed| play(*seed, rate).0).count();
    assert!(promoted(0.02, 20) >= 19);
    assert!(promoted(0.02, 200) >= 196);
    assert_eq!(promoted(0.15, 200), 0);
    for seed in 0..200 {
        assert!(matches!(play(seed, 1.0), (false, 3..=4)), "{seed}");
    }
}

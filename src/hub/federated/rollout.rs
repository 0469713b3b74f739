//! Which member gets a new template next.

use std::cmp::Reverse;

use crate::resources::federated_fleet::Progress;
use crate::resources::fleet::{Fleet, FleetSpec};

/// A member that has the Fleet.
#[derive(Clone, Copy, Debug)]
pub struct Runner {
    pub progress: Progress,
    /// `None` while it takes no matches. It then holds up nobody.
    pub priority: Option<u32>,
    pub share: u32,
    pub is_reachable: bool,
    /// The template that it has works there.
    pub is_settled: bool,
}

pub fn has_template(spec: &FleetSpec, wanted: &FleetSpec) -> bool {
    spec.template == wanted.template && spec.build_id == wanted.build_id
}

pub fn progress(fleet: &Fleet, wanted: &FleetSpec) -> Progress {
    if !has_template(&fleet.spec, wanted) {
        Progress::Outdated
    } else if is_settled(fleet) {
        Progress::Updated
    } else {
        Progress::Updating
    }
}

/// Its agent has replaced every idle server with one of its template, or it has none to replace.
/// A status of an earlier generation does not count: that may be an earlier template's.
pub fn is_settled(fleet: &Fleet) -> bool {
    fleet.status.as_ref().is_some_and(|status| {
        let is_empty = [status.desired, status.ready, status.starting] == [0; 3];
        Some(status.observed_generation) == fleet.metadata.generation
            && (status.stable_revision == status.revision || is_empty)
    })
}

/// Nobody's turn comes while a member is updating, so a template that does not work stays there.
///
/// A member where the last template failed goes first, to be mended. Then come the least preferred,
/// which serve the fewest matches. Those without a share can prove nothing, and come last.
pub fn next_turn(runners: &[Runner]) -> Option<usize> {
    if runners
        .iter()
        .any(|it| it.progress == Progress::Updating && it.priority.is_some())
    {
        return None;
    }
    let waiting = (runners.iter().enumerate())
        .filter(|(_, it)| it.progress == Progress::Outdated && it.is_reachable);
    let first = waiting.min_by_key(|(_, it)| (it.share == 0, it.is_settled, Reverse(it.priority)));
    first.map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use Progress::{Outdated, Updated, Updating};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::resources::fleet::FleetStatus;

    fn runner(progress: Progress, priority: u32, share: u32) -> Runner {
        let is_settled = progress != Updating;
        Runner {
            progress,
            priority: Some(priority),
            share,
            is_reachable: true,
            is_settled,
        }
    }

    #[test]
    fn the_turn_goes_where_it_proves_most_and_risks_least() {
        let (metal, cloud) = (runner(Outdated, 1, 5), runner(Outdated, 2, 1));
        let stalled = runner(Updating, 2, 1);
        for (runners, expected) in [
            ([metal, cloud], Some(1)),
            ([metal, Runner { share: 0, ..cloud }], Some(0)),
            (
                [
                    Runner {
                        is_settled: false,
                        ..metal
                    },
                    cloud,
                ],
                Some(0),
            ),
            (
                [
                    metal,
                    Runner {
                        is_reachable: false,
                        ..cloud
                    },
                ],
                Some(0),
            ),
            ([metal, runner(Updated, 2, 1)], Some(0)),
            ([metal, stalled], None),
            (
                [
                    metal,
                    Runner {
                        is_reachable: false,
                        ..stalled
                    },
                ],
                None,
            ),
            (
                [
                    metal,
                    Runner {
                        priority: None,
                        ..stalled
                    },
                ],
                Some(0),
            ),
        ] {
            assert_eq!(next_turn(&runners), expected, "{runners:?}");
        }
    }

    #[test]
    fn only_a_current_status_shows_that_a_template_works() {
        for (observed_generation, stable, desired, expected) in [
            (2, "new", 1, Updated),
            (1, "new", 1, Updating),
            (2, "old", 1, Updating),
            (2, "", 1, Updating),
            (2, "", 0, Updated),
        ] {
            let mut fleet = Fleet::new("arena", FleetSpec::default());
            fleet.metadata.generation = Some(2);
            let (revision, stable_revision) = ("new".into(), stable.into());
            fleet.status = Some(FleetStatus {
                observed_generation,
                revision,
                stable_revision,
                desired,
                ..FleetStatus::default()
            });
            assert_eq!(
                progress(&fleet, &fleet.spec),
                expected,
                "{:?}",
                fleet.status
            );
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_good_template_reaches_all_and_a_bad_one_at_most_one_with_servers(
            members in proptest::collection::vec((1..4u32, 0..3u32), 1..8),
            works in any::<bool>(),
        ) {
            let mut runners = Vec::from_iter(members.iter().map(|(priority, share)| runner(Outdated, *priority, *share)));
            while let Some(turn) = next_turn(&runners) {
                runners[turn].progress = Updating;
                prop_assert_eq!(next_turn(&runners), None);
                if works || runners[turn].share == 0 {
                    runners[turn].progress = Updated;
                }
            }
            let reached = runners.iter().filter(|it| it.progress != Outdated).count();
            let is_tried = runners.iter().any(|it| it.share > 0);
            prop_assert_eq!(reached, if works || !is_tried { runners.len() } else { 1 });
        }
    }
}

//! Decides which member gets a new template next.

use std::cmp::Reverse;

use roadstead_model::resources::federated_fleet::Progress;
use roadstead_model::resources::fleet::{Fleet, FleetSpec};

/// A member that has the Fleet.
#[derive(Clone, Copy, Debug)]
pub struct RolloutMember {
    pub progress: Progress,
    /// This is `None` while the member takes no matches. It then holds up no other.
    pub priority: Option<u32>,
    pub share: u32,
    /// It can be reached, and can take the template.
    pub is_reachable: bool,
    /// It has lately had matches, which can show whether a template works.
    pub is_in_use: bool,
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
    } else if wanted.canary_percent.is_some() && has_served(fleet) {
        Progress::Canary
    } else {
        Progress::Updating
    }
}

fn has_served(fleet: &Fleet) -> bool {
    let status = fleet.status.as_ref();
    let current = status.filter(|it| Some(it.observed_generation) == fleet.metadata.generation);
    let revision = current.and_then(|it| it.of_revision(&it.revision));
    revision.is_some_and(|it| it.ready > 0 || it.allocated > 0 || it.ended > 0)
}

/// A canary needs a stable revision beside it. An agent that lists no revisions is of an earlier
/// release, and would give the canary every match.
pub fn can_run_canary(fleet: &Fleet) -> bool {
    let status = fleet.status.as_ref();
    status.is_some_and(|it| !it.stable_revision.is_empty() && !it.revisions.is_empty())
}

/// Returns whether the agent has replaced every idle server with one of the Fleet's template, or
/// has none to replace. A status of an earlier generation does not count, since it may be about an
/// earlier template.
pub fn is_settled(fleet: &Fleet) -> bool {
    fleet.status.as_ref().is_some_and(|status| {
        let is_empty = [status.desired, status.ready, status.starting] == [0; 3];
        Some(status.observed_generation) == fleet.metadata.generation
            && (status.stable_revision == status.revision || is_empty)
    })
}

/// Nobody's turn comes while a member is updating, so a template that does not work stays there.
///
/// A member where the last template failed goes first, to be mended. Then come those that have
/// matches, the least preferred first. Those without a share can prove nothing, and come last.
pub fn next_turn(rollout_members: &[RolloutMember]) -> Option<usize> {
    if rollout_members
        .iter()
        .any(|it| it.progress == Progress::Updating && it.priority.is_some())
    {
        return None;
    }
    let waiting = (rollout_members.iter().enumerate())
        .filter(|(_, it)| it.progress == Progress::Outdated && it.is_reachable);
    let first = waiting.min_by_key(|(_, it)| {
        (
            it.share == 0,
            it.is_settled,
            !it.is_in_use,
            Reverse(it.priority),
        )
    });
    first.map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use Progress::{Outdated, Updated, Updating};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use roadstead_model::resources::fleet::FleetStatus;

    use super::*;

    fn rollout_member(progress: Progress, priority: u32, share: u32) -> RolloutMember {
        let is_settled = progress != Updating;
        RolloutMember {
            progress,
            priority: Some(priority),
            share,
            is_reachable: true,
            is_in_use: false,
            is_settled,
        }
    }

    #[test]
    fn the_turn_goes_where_it_proves_most_and_risks_least() {
        let (metal, cloud) = (
            rollout_member(Outdated, 1, 5),
            rollout_member(Outdated, 2, 1),
        );
        let stalled = rollout_member(Updating, 2, 1);
        for (rollout_members, expected) in [
            ([metal, cloud], Some(1)),
            ([metal, RolloutMember { share: 0, ..cloud }], Some(0)),
            (
                [
                    RolloutMember {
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
                    RolloutMember {
                        is_reachable: false,
                        ..cloud
                    },
                ],
                Some(0),
            ),
            ([metal, rollout_member(Updated, 2, 1)], Some(0)),
            ([metal, stalled], None),
            (
                [
                    RolloutMember {
                        is_in_use: true,
                        ..metal
                    },
                    cloud,
                ],
                Some(0),
            ),
            ([metal, rollout_member(Progress::Canary, 2, 1)], Some(0)),
            (
                [
                    metal,
                    RolloutMember {
                        is_reachable: false,
                        ..stalled
                    },
                ],
                None,
            ),
            (
                [
                    metal,
                    RolloutMember {
                        priority: None,
                        ..stalled
                    },
                ],
                Some(0),
            ),
        ] {
            assert_eq!(next_turn(&rollout_members), expected, "{rollout_members:?}");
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
            let mut rollout_members = Vec::from_iter(members.iter().map(|(priority, share)| rollout_member(Outdated, *priority, *share)));
            while let Some(turn) = next_turn(&rollout_members) {
                rollout_members[turn].progress = Updating;
                prop_assert_eq!(next_turn(&rollout_members), None);
                if works || rollout_members[turn].share == 0 {
                    rollout_members[turn].progress = Updated;
                }
            }
            let reached = rollout_members.iter().filter(|it| it.progress != Outdated).count();
            let is_tried = rollout_members.iter().any(|it| it.share > 0);
            prop_assert_eq!(reached, if works || !is_tried { rollout_members.len() } else { 1 });
        }
    }
}

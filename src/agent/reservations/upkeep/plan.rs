//! Which placeholders a reservation creates and releases, and when it looks again.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::agent::reservations::slots::Slots;
use crate::agent::reservations::status::Window;

/// How often an open reservation looks at its fleet's template and its nodes.
const PACE: Duration = Duration::from_secs(2);
/// A far start is approached in steps, in case the clock is set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Placeholders that one step creates, and releases. Their pods' events bring the next step.
const LARGEST_STEP: usize = 256;

/// What is in each slot that is not empty.
pub type Places = BTreeMap<u32, Standing>;

/// In the order in which they are given up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It holds nothing that the fleet can use.
    Useless,
    Unschedulable(String),
    Pending,
    Held,
    /// A server has claimed it.
    HandingOver,
    /// The scheduler turned that server's pod away. The slot is free again when the pod goes.
    Failed(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub create: Vec<u32>,
    pub release: Vec<u32>,
}

/// The lowest free numbers are filled, so a plan from a lagging cache repeats the last one.
pub fn plan(wanted: u32, matched: &Slots, places: &Places) -> Plan {
    let open = (wanted as usize).saturating_sub(matched.len());
    let is_ours = |standing: &Standing| *standing <= Standing::Held;
    let (spent, mut live): (Vec<_>, Vec<_>) =
        places.iter().partition(|(it, _)| matched.contains(it));
    live.sort_by_key(|(number, standing)| (*standing, std::cmp::Reverse(**number)));
    let useless = live
        .iter()
        .filter(|(_, it)| **it == Standing::Useless)
        .count();
    let surplus = live.len().saturating_sub(open).max(useless);
    let going = spent
        .iter()
        .chain(&live[..surplus])
        .filter(|(_, it)| is_ours(it));
    let free = (0..).filter(|it| !matched.contains(it) && !places.contains_key(it));
    Plan {
        create: free
            .take(open.saturating_sub(live.len()).min(LARGEST_STEP))
            .collect(),
        release: going
            .map(|(number, _)| **number)
            .take(LARGEST_STEP)
            .collect(),
    }
}

/// `None` if only an event can give it more to do.
pub fn next_look(window: &Window, places: &Places, now: Timestamp) -> Option<Duration> {
    // A claim lapses without an event, and its placeholder must not outlive the reservation.
    let is_busy = window.closed.is_none() || !places.is_empty();
    let left = |at| now.duration_until(at).unsigned_abs().min(LONGEST_SLEEP);
    let delays = [window.changes.map(left), is_busy.then_some(PACE)];
    delays.into_iter().flatten().min()
}

#[cfg(test)]
mod tests {
    use Standing::{Failed, HandingOver, Held, Pending, Unschedulable, Useless};
    use proptest::collection::{btree_map, btree_set};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::agent::reservations::status::window;
    use crate::resources::capacity_reservation::CapacityReservationSpec;

    #[test]
    fn a_reservation_looks_again_until_it_has_expired_and_holds_nothing() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let spec = CapacityReservationSpec {
            from: Some(time(100).to_string()),
            until: time(200).to_string(),
            ..CapacityReservationSpec::default()
        };
        for (second, places, expected) in [
            (0, vec![], Some(60)),
            (95, vec![], Some(5)),
            (100, vec![], Some(2)),
            (199, vec![Held], Some(1)),
            (200, vec![HandingOver], Some(2)),
            (200, vec![], None),
        ] {
            let (now, places): (_, Places) = (time(second), (0..).zip(places).collect());
            let delay = next_look(&window(&spec, now), &places, now);
            assert_eq!(delay, expected.map(Duration::from_secs), "at {second} s");
        }
    }

    #[test]
    fn a_reservation_fills_what_is_not_matched_and_gives_up_the_least_useful() {
        let nowhere = || Unschedulable(String::new());
        for (wanted, matched, places, create, release) in [
            (3, vec![], vec![], vec![0, 1, 2], vec![]),
            (3, vec![0, 2], vec![], vec![1], vec![]),
            (
                2,
                vec![],
                vec![HandingOver, Failed(String::new())],
                vec![],
                vec![],
            ),
            (2, vec![0], vec![Held, Held], vec![], vec![0]),
            (2, vec![], vec![Useless, Held], vec![], vec![0]),
            (
                1,
                vec![],
                vec![nowhere(), Held, Pending],
                vec![],
                vec![0, 2],
            ),
            (0, vec![], vec![HandingOver, Held], vec![], vec![1]),
            (1, vec![5, 6], vec![Held], vec![], vec![0]),
        ] {
            let (matched, places) = (Slots::from_iter(matched), (0..).zip(places).collect());
            assert_eq!(
                plan(wanted, &matched, &places),
                Plan { create, release },
                "{places:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn plans_end_with_each_server_counted_once(
            wanted in 0..20u32,
            matched in btree_set(0..20u32, 0..10),
            kinds in btree_map(0..20u32, 0..4usize, 0..20),
        ) {
            let standings = [Useless, Pending, Held, HandingOver];
            let mut places: Places = kinds.into_iter().map(|(it, kind)| (it, standings[kind].clone())).collect();
            for _ in 0..2 {
                let Plan { create, release } = plan(wanted, &matched, &places);
                for number in release {
                    prop_assert_ne!(places.remove(&number), Some(HandingOver));
                }
                for number in create {
                    prop_assert!(!matched.contains(&number) && places.insert(number, Held).is_none());
                }
            }
            prop_assert_eq!(plan(wanted, &matched, &places), Plan::default());
            places.retain(|number, _| !matched.contains(number));
            let claimed = places.values().filter(|it| **it == HandingOver).count();
            prop_assert_eq!(matched.len() + places.len(), (wanted as usize).max(matched.len() + claimed));
        }
    }
}

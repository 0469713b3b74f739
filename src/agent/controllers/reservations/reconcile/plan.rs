//! Which placeholders a reservation creates and releases, and when it looks again.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::window::Window;
use crate::controllers::reservations::slots::Slots;

/// How often an open reservation looks at its fleet's template and its nodes.
const PACE: Duration = Duration::from_secs(2);
/// A far start is approached in steps, in case the clock is set meanwhile.
const MAX_SLEEP: Duration = Duration::from_secs(60);
/// One step creates, and releases, at most this many placeholders. Their events bring the next
/// step.
const LARGEST_STEP: usize = 256;

/// What is in each slot that is not empty.
pub type SlotStates = BTreeMap<u32, SlotState>;

/// When there are too many placeholders, those in the earlier states are released first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlotState {
    /// It holds nothing that the fleet can use.
    Useless,
    Unschedulable(String),
    Pending,
    Held,
    /// The placeholder is assigned to a server.
    HandingOver,
    /// The scheduler turned that server's pod away. The slot is free again when the pod goes.
    Failed(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct SlotPlan {
    pub create: Vec<u32>,
    pub release: Vec<u32>,
}

/// The lowest free numbers are filled, so a plan from a lagging cache repeats the last one.
pub fn plan(wanted: u32, matched: &Slots, slot_states: &SlotStates) -> SlotPlan {
    let open = (wanted as usize).saturating_sub(matched.len());
    let is_ours = |slot_state: &SlotState| *slot_state <= SlotState::Held;
    let (spent, mut live): (Vec<_>, Vec<_>) =
        slot_states.iter().partition(|(it, _)| matched.contains(it));
    live.sort_by_key(|(number, slot_state)| (*slot_state, std::cmp::Reverse(**number)));
    let useless = live
        .iter()
        .filter(|(_, it)| **it == SlotState::Useless)
        .count();
    let surplus = live.len().saturating_sub(open).max(useless);
    let going = spent
        .iter()
        .chain(&live[..surplus])
        .filter(|(_, it)| is_ours(it));
    let free = (0..).filter(|it| !matched.contains(it) && !slot_states.contains_key(it));
    SlotPlan {
        create: free
            .take(open.saturating_sub(live.len()).min(LARGEST_STEP))
            .collect(),
        release: going
            .map(|(number, _)| **number)
            .take(LARGEST_STEP)
            .collect(),
    }
}

/// Gives `None` if only an event can give the reservation more to do.
pub fn next_recheck(window: &Window, slot_states: &SlotStates, now: Timestamp) -> Option<Duration> {
    // An assignment lapses without an event, and its placeholder must not outlive the reservation.
    let is_busy = window.closed.is_none() || !slot_states.is_empty();
    let left = |at| now.duration_until(at).unsigned_abs().min(MAX_SLEEP);
    let delays = [window.changes.map(left), is_busy.then_some(PACE)];
    delays.into_iter().flatten().min()
}

#[cfg(test)]
mod tests {
    use SlotState::{Failed, HandingOver, Held, Pending, Unschedulable, Useless};
    use proptest::collection::{btree_map, btree_set};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use roadstead_model::resources::capacity_reservation::CapacityReservationSpec;

    use super::*;
    use crate::controllers::reservations::reconcile::window::window;

    #[test]
    fn a_reservation_looks_again_until_it_has_expired_and_holds_nothing() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let spec = CapacityReservationSpec {
            from: Some(time(100).to_string()),
            until: time(200).to_string(),
            ..CapacityReservationSpec::default()
        };
        for (second, slot_states, expected) in [
            (0, vec![], Some(60)),
            (95, vec![], Some(5)),
            (100, vec![], Some(2)),
            (199, vec![Held], Some(1)),
            (200, vec![HandingOver], Some(2)),
            (200, vec![], None),
        ] {
            let (now, slot_states): (_, SlotStates) =
                (time(second), (0..).zip(slot_states).collect());
            let delay = next_recheck(&window(&spec, now), &slot_states, now);
            assert_eq!(delay, expected.map(Duration::from_secs), "at {second} s");
        }
    }

    #[test]
    fn a_reservation_fills_what_is_not_matched_and_gives_up_the_least_useful() {
        let nowhere = || Unschedulable(String::new());
        for (wanted, matched, slot_states, create, release) in [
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
            let (matched, slot_states) =
                (Slots::from_iter(matched), (0..).zip(slot_states).collect());
            assert_eq!(
                plan(wanted, &matched, &slot_states),
                SlotPlan { create, release },
                "{slot_states:?}"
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
            let states = [Useless, Pending, Held, HandingOver];
            let mut slot_states: SlotStates = kinds.into_iter().map(|(it, kind)| (it, states[kind].clone())).collect();
            for _ in 0..2 {
                let SlotPlan { create, release } = plan(wanted, &matched, &slot_states);
                for number in release {
                    prop_assert_ne!(slot_states.remove(&number), Some(HandingOver));
                }
                for number in create {
                    prop_assert!(!matched.contains(&number) && slot_states.insert(number, Held).is_none());
                }
            }
            prop_assert_eq!(plan(wanted, &matched, &slot_states), SlotPlan::default());
            slot_states.retain(|number, _| !matched.contains(number));
            let claimed = slot_states.values().filter(|it| **it == HandingOver).count();
            prop_assert_eq!(matched.len() + slot_states.len(), (wanted as usize).max(matched.len() + claimed));
        }
    }
}

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Health::{Down, Stalled, Up};
use super::*;
use crate::hub::estimate::Outlook::{Empty, NoSuchFleet, Ready, Unknown};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn key(request_id: impl ToString) -> Key {
    Key {
        namespace: "games".into(),
        request_id: request_id.to_string(),
    }
}

/// Names them a, b, c and so on.
fn candidates(rows: &[(u32, u32, Outlook, Health)]) -> Vec<Candidate<'static>> {
    let candidate = |(&(priority, weight, outlook, health), member)| Candidate {
        member,
        share: Share { priority, weight },
        outlook,
        health,
    };
    rows.iter().zip(NAMES).map(candidate).collect()
}

fn spelled(key: &Key, candidates: Vec<Candidate<'_>>) -> String {
    order(key, candidates).iter().map(|it| it.member).collect()
}

#[test]
fn priority_decides_unless_a_member_looks_worse() {
    for (a, b, expected) in [
        ((Ready, Up), (Ready, Up), "ab"),
        ((Unknown, Up), (Ready, Up), "ab"),
        ((Empty, Up), (Ready, Up), "ba"),
        ((Empty, Up), (Unknown, Up), "ba"),
        ((Empty, Up), (Empty, Up), "ab"),
        ((NoSuchFleet, Up), (Empty, Up), "ba"),
        ((Ready, Stalled), (Empty, Up), "ba"),
        ((Ready, Down), (Ready, Stalled), "ba"),
    ] {
        let both = candidates(&[(1, 1, a.0, a.1), (2, 1_000_000, b.0, b.1)]);
        assert_eq!(spelled(&key("m"), both), expected, "{a:?} {b:?}");
    }
}

#[test]
fn overflow_splits_by_weight() {
    let members = candidates(&[(1, 100, Empty, Up), (2, 3, Ready, Up), (2, 1, Ready, Up)]);
    let orders = (0..4000).map(|id| spelled(&key(id), members.clone()));
    let (to_b, to_c): (Vec<_>, Vec<_>) = orders.partition(|order| order == "bca");
    assert!((2900..=3100).contains(&to_b.len()), "{}", to_b.len());
    assert!(to_c.iter().all(|order| order == "cba"));
}

fn any_candidates() -> impl Strategy<Value = Vec<Candidate<'static>>> {
    let outlook = prop::sample::select(vec![Ready, Unknown, Empty, NoSuchFleet]);
    let health = prop::sample::select(vec![Up, Up, Up, Stalled, Down]);
    let row = (0..3u32, 1..=1_000_000u32, outlook, health);
    prop::collection::vec(row, 1..=NAMES.len()).prop_map(|rows| candidates(&rows))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn replicas_agree_and_nobody_is_left_out(
        id: u64,
        (members, shuffled) in any_candidates()
            .prop_flat_map(|all| (Just(all.clone()), Just(all).prop_shuffle())),
    ) {
        let route = order(&key(id), members.clone());
        prop_assert!(members.iter().all(|member| route.contains(member)));
        prop_assert_eq!(route.len(), members.len());
        prop_assert_eq!(route, order(&key(id), shuffled));
    }

    #[test]
    fn removing_a_member_moves_no_other(id: u64, members in any_candidates()) {
        let with = spelled(&key(id), members.clone());
        let without = spelled(&key(id), members[1..].to_vec());
        prop_assert_eq!(with.replace('a', ""), without);
    }

    #[test]
    fn more_weight_never_means_a_later_turn(id: u64, mut members in any_candidates()) {
        let before = spelled(&key(id), members.clone()).find('a');
        members[0].share.weight *= 2;
        prop_assert!(spelled(&key(id), members).find('a') <= before);
    }

    #[test]
    fn a_ready_member_yields_only_to_as_good_a_priority(id: u64, members in any_candidates()) {
        let route = order(&key(id), members);
        for pair in route.windows(2).filter(|pair| (pair[1].outlook, pair[1].health) == (Ready, Up)) {
            prop_assert!(pair[0].share.priority <= pair[1].share.priority);
            prop_assert_eq!(pair[0].health, Up);
        }
    }
}

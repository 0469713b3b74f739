//! Divides a buffer by priority and weight, within each member's bounds.

/// A level is a share for each unit of weight, in fixed point. With weights up to a million, this
/// many bits keep any two different thresholds apart.
const FRACTION_BITS: u32 = 42;

#[derive(Clone, Copy, Debug, Default)]
pub struct Recipient {
    pub priority: u32,
    pub weight: u32,
    pub min: u32,
    /// If this is below `min`, then `min` wins.
    pub max: u32,
}

impl Recipient {
    /// The share is rounded to the nearest server, so that small weights are not passed over.
    fn share_at(&self, level: u128) -> u32 {
        let exact = level * u128::from(self.weight) + (1 << (FRACTION_BITS - 1));
        let rounded = u32::try_from(exact >> FRACTION_BITS).unwrap_or(u32::MAX);
        rounded.min(self.max).max(self.min)
    }
}

/// Every recipient gets its minimum, even beyond the buffer. The rest goes to one priority after
/// the other, and ties go to the earlier recipient. This is Sainte-Laguë's method, so a larger
/// buffer never takes a server from anyone.
pub fn divide(buffer: u32, recipients: &[Recipient]) -> Vec<u32> {
    let mut shares: Vec<u32> = recipients.iter().map(|it| it.min).collect();
    let mut order: Vec<usize> = (0..recipients.len()).collect();
    order.sort_by_key(|index| recipients[*index].priority);
    for equals in order.chunk_by(|a, b| recipients[*a].priority == recipients[*b].priority) {
        let given: u64 = shares.iter().copied().map(u64::from).sum();
        let left = u64::from(buffer).saturating_sub(given);
        let extra =
            |recipient: &Recipient, level| u64::from(recipient.share_at(level) - recipient.min);
        let needed = |level| {
            equals
                .iter()
                .map(|it| extra(&recipients[*it], level))
                .sum::<u64>()
        };
        // At the upper end, each recipient is at its maximum or has the whole buffer.
        let (mut level, mut beyond) = (0, (u128::from(buffer) + 1) << FRACTION_BITS);
        while level + 1 < beyond {
            let middle = level.midpoint(beyond);
            match needed(middle) <= left {
                true => level = middle,
                false => beyond = middle,
            }
        }
        let mut tied = left - needed(level);
        for index in equals {
            let (sure, next) = (
                recipients[*index].share_at(level),
                recipients[*index].share_at(level + 1),
            );
            let wins = tied > 0 && next > sure;
            tied -= u64::from(wins);
            shares[*index] = sure + u32::from(wins);
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const ANY: u32 = u32::MAX;

    fn recipient((priority, weight, min, max): (u32, u32, u32, u32)) -> Recipient {
        Recipient {
            priority,
            weight,
            min,
            max,
        }
    }

    #[test]
    fn shares_follow_priority_weight_floor_and_room() {
        for (buffer, recipients, expected) in [
            (10, vec![(1, 100, 0, ANY), (2, 100, 0, ANY)], vec![10, 0]),
            (10, vec![(2, 100, 0, ANY), (1, 100, 0, 6)], vec![4, 6]),
            (10, vec![(1, 100, 2, ANY), (2, 100, 2, ANY)], vec![8, 2]),
            (8, vec![(1, 3, 0, ANY), (1, 1, 0, ANY)], vec![6, 2]),
            (8, vec![(1, 3, 1, ANY), (1, 1, 1, ANY)], vec![6, 2]),
            (
                8,
                vec![(1, 3, 0, 2), (1, 1, 0, ANY), (2, 1, 0, ANY)],
                vec![2, 6, 0],
            ),
            (4, vec![(1, 1, 0, ANY); 3], vec![2, 1, 1]),
            (9, vec![(1, 1, 0, 2), (2, 1, 0, 3)], vec![2, 3]),
            (1, vec![(1, 1, 2, ANY), (2, 1, 2, ANY)], vec![2, 2]),
            (
                1_000_000,
                vec![(1, 999_999, 0, ANY), (1, 1, 0, ANY)],
                vec![999_999, 1],
            ),
            (5, vec![], vec![]),
        ] {
            let recipients = Vec::from_iter(recipients.into_iter().map(recipient));
            assert_eq!(
                divide(buffer, &recipients),
                expected,
                "{buffer} among {recipients:?}"
            );
        }
    }

    fn recipients() -> impl Strategy<Value = Vec<Recipient>> {
        let weight = prop_oneof![1..4u32, 1..=1_000_000u32];
        let one = (1..4u32, weight, 0..4u32, 0..60u32);
        let one = one.prop_map(|(priority, weight, min, more)| {
            recipient((priority, weight, min, min + more))
        });
        proptest::collection::vec(one, 1..7)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn all_that_fits_is_placed_within_bounds(buffer in 0..200u32, recipients in recipients()) {
            let shares = divide(buffer, &recipients);
            let (min, max) = recipients.iter().fold((0, 0), |sum, it| (sum.0 + it.min, sum.1 + it.max));
            prop_assert_eq!(shares.iter().sum::<u32>(), buffer.clamp(min, max));
            for (share, it) in shares.iter().zip(&recipients) {
                prop_assert!((it.min..=it.max).contains(share));
            }
        }

        #[test]
        fn no_server_would_be_better_placed_elsewhere(buffer in 0..200u32, recipients in recipients()) {
            let all = Vec::from_iter(divide(buffer, &recipients).into_iter().zip(recipients));
            for (has, giver) in all.iter().filter(|(share, it)| *share > it.min) {
                for (gets, taker) in all.iter().filter(|(share, it)| *share < it.max) {
                    prop_assert!(giver.priority <= taker.priority);
                    let last = u64::from(2 * has - 1) * u64::from(taker.weight);
                    let next = u64::from(2 * gets + 1) * u64::from(giver.weight);
                    prop_assert!(giver.priority < taker.priority || last <= next);
                }
            }
        }

        #[test]
        fn a_larger_buffer_or_a_lost_member_takes_from_nobody_else(buffer in 0..200u32, recipients in recipients()) {
            let before = divide(buffer, &recipients);
            let larger = divide(buffer + 1, &recipients);
            prop_assert!(before.iter().zip(&larger).all(|(was, is)| was <= is));
            let fewer = divide(buffer, &recipients[1..]);
            prop_assert!(before[1..].iter().zip(&fewer).all(|(was, is)| was <= is));
        }
    }
}

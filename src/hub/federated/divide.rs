//! Divides a buffer by priority and weight, within each member's bounds.

/// A level is a share for each unit of weight, in fixed point. With weights up to a million, no two
/// different turns fall on the same level.
const FRACTION_BITS: u32 = 42;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bidder {
    pub priority: u32,
    pub weight: u32,
    pub least: u32,
    /// Where this is below `least`, `least` stands.
    pub most: u32,
}

impl Bidder {
    /// Rounded to the nearest, so that small weights are not passed over.
    fn share_at(&self, level: u128) -> u32 {
        let exact = level * u128::from(self.weight) + (1 << (FRACTION_BITS - 1));
        let rounded = u32::try_from(exact >> FRACTION_BITS).unwrap_or(u32::MAX);
        rounded.min(self.most).max(self.least)
    }
}

/// Everybody gets their least, even beyond the buffer. The rest goes to one priority after the
/// other, and ties to the earlier bidder. This is Sainte-Laguë's method, so a larger buffer never
/// takes a server from anyone.
pub fn divide(buffer: u32, bidders: &[Bidder]) -> Vec<u32> {
    let mut shares: Vec<u32> = bidders.iter().map(|it| it.least).collect();
    let mut order: Vec<usize> = (0..bidders.len()).collect();
    order.sort_by_key(|index| bidders[*index].priority);
    for equals in order.chunk_by(|a, b| bidders[*a].priority == bidders[*b].priority) {
        let given: u64 = shares.iter().copied().map(u64::from).sum();
        let left = u64::from(buffer).saturating_sub(given);
        let extra = |bidder: &Bidder, level| u64::from(bidder.share_at(level) - bidder.least);
        let needed = |level| {
            equals
                .iter()
                .map(|it| extra(&bidders[*it], level))
                .sum::<u64>()
        };
        // At the upper end, each bidder is at its most or has the whole buffer.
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
                bidders[*index].share_at(level),
                bidders[*index].share_at(level + 1),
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

    fn bidder((priority, weight, least, most): (u32, u32, u32, u32)) -> Bidder {
        Bidder {
            priority,
            weight,
            least,
            most,
        }
    }

    #[test]
    fn shares_follow_priority_weight_floor_and_room() {
        for (buffer, bidders, expected) in [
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
            let bidders = Vec::from_iter(bidders.into_iter().map(bidder));
            assert_eq!(
                divide(buffer, &bidders),
                expected,
                "{buffer} among {bidders:?}"
            );
        }
    }

    fn bidders() -> impl Strategy<Value = Vec<Bidder>> {
        let weight = prop_oneof![1..4u32, 1..=1_000_000u32];
        let one = (1..4u32, weight, 0..4u32, 0..60u32);
        let one = one.prop_map(|(priority, weight, least, more)| {
            bidder((priority, weight, least, least + more))
        });
        proptest::collection::vec(one, 1..7)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn all_that_fits_is_placed_within_bounds(buffer in 0..200u32, bidders in bidders()) {
            let shares = divide(buffer, &bidders);
            let (least, most) = bidders.iter().fold((0, 0), |sum, it| (sum.0 + it.least, sum.1 + it.most));
            prop_assert_eq!(shares.iter().sum::<u32>(), buffer.clamp(least, most));
            for (share, it) in shares.iter().zip(&bidders) {
                prop_assert!((it.least..=it.most).contains(share));
            }
        }

        #[test]
        fn no_server_would_be_better_placed_elsewhere(buffer in 0..200u32, bidders in bidders()) {
            let all = Vec::from_iter(divide(buffer, &bidders).into_iter().zip(bidders));
            for (has, giver) in all.iter().filter(|(share, it)| *share > it.least) {
                for (gets, taker) in all.iter().filter(|(share, it)| *share < it.most) {
                    prop_assert!(giver.priority <= taker.priority);
                    let last = u64::from(2 * has - 1) * u64::from(taker.weight);
                    let next = u64::from(2 * gets + 1) * u64::from(giver.weight);
                    prop_assert!(giver.priority < taker.priority || last <= next);
                }
            }
        }

        #[test]
        fn a_larger_buffer_or_a_lost_member_takes_from_nobody_else(buffer in 0..200u32, bidders in bidders()) {
            let before = divide(buffer, &bidders);
            let larger = divide(buffer + 1, &bidders);
            prop_assert!(before.iter().zip(&larger).all(|(was, is)| was <= is));
            let fewer = divide(buffer, &bidders[1..]);
            prop_assert!(before[1..].iter().zip(&fewer).all(|(was, is)| was <= is));
        }
    }
}

//! Keeps numbers over a sliding window of time. Each says when it will next change by itself.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Counts events. Those within a second share an entry, so the window's length bounds its size.
#[derive(Debug, Default)]
pub struct RecentCount {
    seconds: VecDeque<(Instant, u32)>,
    total: u32,
}

impl RecentCount {
    pub fn add(&mut self, now: Instant) {
        self.total += 1;
        match self.seconds.back_mut() {
            Some((since, count)) if now < *since + Duration::from_secs(1) => *count += 1,
            _ => self.seconds.push_back((now, 1)),
        }
    }

    pub fn within(&mut self, window: Duration, now: Instant) -> (u32, Option<Instant>) {
        while let Some((_, count)) = self.seconds.pop_front_if(|it| it.0 + window <= now) {
            self.total -= count;
        }
        (self.total, self.seconds.front().map(|it| it.0 + window))
    }
}

/// Tracks the highest recent value of a level. The values that it keeps are distinct, so the
/// highest one bounds its size.
#[derive(Debug, Default)]
pub struct RecentPeak {
    level: u32,
    /// Falling levels, each with the time at which it is forgotten.
    earlier: VecDeque<(u32, Instant)>,
}

impl RecentPeak {
    pub fn starting_at(level: u32) -> Self {
        Self {
            level,
            earlier: VecDeque::new(),
        }
    }

    pub fn set(&mut self, level: u32, window: Duration, now: Instant) -> (u32, Option<Instant>) {
        let before = std::mem::replace(&mut self.level, level);
        if level < before {
            self.earlier.push_back((before, now + window));
        }
        while self.earlier.pop_back_if(|it| it.0 <= level).is_some() {}
        while self.earlier.pop_front_if(|it| it.1 <= now).is_some() {}
        (self.earlier.front()).map_or((level, None), |&(peak, until)| (peak, Some(until)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use roadstead_model::fixtures::seeded;

    use super::*;

    const WINDOW: Duration = Duration::from_secs(10);

    #[test]
    fn events_leave_the_count_a_window_later() {
        let (mut count, start) = (RecentCount::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        [0, 900, 4000].into_iter().for_each(|it| count.add(at(it)));
        assert_eq!(count.within(WINDOW, at(9999)), (3, Some(at(10_000))));
        assert_eq!(count.within(WINDOW, at(10_000)), (1, Some(at(14_000))));
        assert_eq!(count.within(WINDOW, at(14_000)), (0, None));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_peak_is_the_highest_level_that_held_within_the_window(
            steps in prop::collection::vec((0..9u32, 0..6u64), 1..60),
        ) {
            let (mut peak, mut now) = (RecentPeak::default(), Instant::now());
            let (mut ended, mut before) = (Vec::new(), 0);
            for (level, seconds) in steps {
                now += Duration::from_secs(seconds);
                ended.push((std::mem::replace(&mut before, level), now + WINDOW));
                let highest = ended.iter().filter(|it| it.1 > now && it.0 > level).max();
                let expected = highest.map_or((level, None), |it| (it.0, Some(it.1)));
                prop_assert_eq!(peak.set(level, WINDOW, now), expected);
            }
        }
    }
}

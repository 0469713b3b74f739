//! A set of placeholders' numbers, as a reservation's status spells it: `0-17,20`.

use std::collections::BTreeSet;

pub type Slots = BTreeSet<u32>;

/// This is above any slot number that a reservation uses. It bounds what an edited status can cost.
const LIMIT: u32 = 20_000;

/// What does not parse is left out.
pub fn parse(text: &str) -> Slots {
    let (mut slots, mut next) = (Slots::new(), 0);
    for run in text.split(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        if let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse::<u32>()) {
            let last = last.min(LIMIT);
            slots.extend(first.max(next)..=last);
            next = next.max(last + 1);
        }
    }
    slots
}

pub fn format_ranges(slots: &Slots) -> String {
    let numbers: Vec<u32> = slots.iter().copied().collect();
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_spelt_short_and_read_back() {
        for (text, numbers) in [
            ("", vec![]),
            ("4", vec![4]),
            ("0-2,4,6-7", vec![0, 1, 2, 4, 6, 7]),
        ] {
            let slots = Slots::from_iter(numbers);
            assert_eq!((format_ranges(&slots).as_str(), parse(text)), (text, slots));
        }
        assert_eq!(parse("x,1,-,9-3"), Slots::from([1]));
        assert_eq!(parse("0-4000000000").len(), 20_001);
    }
}

//! A range of host ports, and the search for free ones in it.

use std::sync::atomic::{AtomicU16, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl std::str::FromStr for PortRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('-').and_then(|(first, last)| {
            Some(Self {
                first: first.parse().ok()?,
                last: last.parse().ok()?,
            })
        });
        parsed
            .filter(|range| range.first > 0 && range.first <= range.last)
            .ok_or("expected FIRST-LAST, such as 7000-8000")
    }
}

impl std::fmt::Display for PortRange {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.first, self.last)
    }
}

/// Each search starts where the last one ended, so a port whose pod is still stopping is reused
/// last.
pub struct PortCursor {
    pub range: PortRange,
    previous: AtomicU16,
}

impl PortCursor {
    pub fn new(range: PortRange) -> Self {
        let previous = AtomicU16::new(range.first - 1);
        Self { range, previous }
    }

    /// Finds the first of `length` consecutive ports whose highest cost is as low as possible. A
    /// port without a cost cannot be used. The search ends at the first run that costs nothing.
    pub fn pick(&self, length: usize, cost: impl Fn(u16) -> Option<u64>) -> Option<u16> {
        let reach = u16::try_from(length.checked_sub(1)?).ok()?;
        let last_start = self.range.last.checked_sub(reach)?;
        let previous = self.previous.load(Ordering::Relaxed).min(last_start);
        let after = (previous..last_start).map(|port| port + 1);
        let mut best: Option<(u64, u16)> = None;
        for start in after.chain(self.range.first..=previous) {
            let dearest = (start..=start + reach).try_fold(0, |most, it| Some(cost(it)?.max(most)));
            let Some(dearest) = dearest else { continue };
            if best.is_none_or(|(least, _)| dearest < least) {
                best = Some((dearest, start));
            }
            if dearest == 0 {
                break;
            }
        }
        let (_, start) = best?;
        self.previous.store(start + reach, Ordering::Relaxed);
        Some(start)
    }
}

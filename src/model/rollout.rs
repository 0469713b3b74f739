//! Judges a revision by its matches. An agent does so for its own, and the hub for all members'.

use crate::resources::fleet::RevisionStatus;

/// Fewer failures than this never decide, however unlikely they are.
pub const MIN_FAILURES: u32 = 3;
/// Failures are put down to chance unless its odds are below e to the minus this, or 1 in 400.
const EVIDENCE: f64 = 6.0;
/// The stable revision is taken to have had one failure in this many further matches. Otherwise a
/// lucky few would make it look perfect.
const ASSUMED_MATCHES: f64 = 50.0;

/// The share of a new revision's matches that may fail.
#[derive(Clone, Copy, Debug)]
pub struct FailureLimit(f64);

impl FailureLimit {
    pub fn above(stable: &RevisionStatus, max_failure_percent: u32) -> Self {
        let rate = (f64::from(stable.failed) + 1.0) / (f64::from(stable.ended) + ASSUMED_MATCHES);
        Self(rate + f64::from(max_failure_percent) / 100.0)
    }

    /// Whether `failed` of `matches` is within the limit, chance aside.
    pub fn allows(self, failed: u32, matches: u32) -> bool {
        f64::from(failed) <= self.0 * f64::from(matches)
    }

    /// Whether so many have failed that the true rate must be above the limit.
    ///
    /// Running matches count as good ones. Failures end first, so any revision would look bad by
    /// those that have ended.
    pub fn is_exceeded_by(self, revision: &RevisionStatus) -> bool {
        let matches = revision.ended.saturating_add(revision.allocated);
        if revision.failed < MIN_FAILURES || self.allows(revision.failed, matches) {
            return false;
        }
        // This is Chernoff's bound on the binomial distribution's tail.
        let part = |count: u32, expected_share: f64| match f64::from(count) {
            0.0 => 0.0,
            count => count * (count / (expected_share * f64::from(matches))).ln(),
        };
        let good = matches.saturating_sub(revision.failed);
        part(revision.failed, self.0) + part(good, 1.0 - self.0) >= EVIDENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision([failed, ended, allocated]: [u32; 3]) -> RevisionStatus {
        RevisionStatus {
            failed,
            ended,
            allocated,
            ..RevisionStatus::default()
        }
    }

    #[test]
    fn only_failures_beyond_chance_exceed_the_limit() {
        for (stable, percent, new, expected) in [
            ([0, 900, 0], 0, [2, 2, 0], false),
            ([20, 1000, 0], 2, [3, 3, 0], true),
            ([0, 0, 0], 10, [3, 4, 0], false),
            ([0, 0, 0], 10, [3, 3, 0], true),
            ([20, 1000, 0], 2, [3, 3, 100], false),
            ([20, 1000, 0], 2, [5, 50, 0], false),
            ([20, 1000, 0], 2, [25, 250, 0], true),
            ([500, 1000, 0], 2, [25, 50, 0], false),
            ([0, 0, 0], 100, [99, 99, 0], false),
            ([0, 0, 0], 10, [u32::MAX; 3], true),
        ] {
            let limit = FailureLimit::above(&revision(stable), percent);
            let is_exceeded = limit.is_exceeded_by(&revision(new));
            assert_eq!(is_exceeded, expected, "{stable:?} {percent} {new:?}");
        }
    }
}

//! Counts how each revision's matches end, and says whether a new one has proved itself.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_model::resources::fleet::{FleetSpec, FleetStatus, RevisionStatus};
use roadstead_model::rollout::{FailureLimit, MIN_FAILURES};

use super::event::MatchEndings;
use crate::store::{FleetCounts, ServerStage};

/// A new revision need not soak any longer once this many of its matches have ended well.
const PROVING_MATCHES: u32 = 5;
/// The stable revision's counts are halved here, so that they follow a change in its luck.
const MAX_STABLE_MATCHES: u32 = 1000;

#[derive(Default)]
pub struct Rollout {
    endings: BTreeMap<String, MatchEndings>,
    /// The present revision failed while an earlier one was stable, which has taken over again.
    pub is_rejected: bool,
    /// This is the revision that `keepPrevious` keeps, or empty.
    pub previous: String,
    pub previous_since: Option<Timestamp>,
    pub last_match: Option<Timestamp>,
    serving_since: Option<Timestamp>,
}

impl Rollout {
    pub fn from_status(status: &FleetStatus) -> Self {
        let endings = status.revisions.iter().map(|it| {
            let (ended, failed) = (it.ended, it.failed);
            (it.name.clone(), MatchEndings { ended, failed })
        });
        let present = status.of_revision(&status.revision);
        Self {
            endings: endings.collect(),
            is_rejected: present.is_some_and(|it| it.failing),
            previous: status.previous_revision.clone(),
            previous_since: status.previous_since,
            last_match: status.last_match_time,
            serving_since: None,
        }
    }

    pub fn note(&mut self, revision: &str, more: MatchEndings) {
        if let Some(all) = self.endings.get_mut(revision) {
            // The status holds 31 bits.
            let add = |sum: u32, more| sum.saturating_add(more).min(i32::MAX.unsigned_abs());
            (all.ended, all.failed) = (add(all.ended, more.ended), add(all.failed, more.failed));
        }
    }

    /// The template has changed to `revision`.
    pub fn begin(&mut self, revision: &str) {
        (self.is_rejected, self.serving_since) = (false, None);
        if self.previous == revision {
            self.previous.clear();
        }
    }

    /// The present revision has taken the place of `stable`.
    pub fn finish(&mut self, spec: &FleetSpec, stable: &str, now: Timestamp) {
        if spec.keep_previous.is_some() && !stable.is_empty() {
            (self.previous, self.previous_since) = (stable.into(), Some(now));
        }
    }

    /// Forgets the previous revision if its time is over, and otherwise says when that will be.
    pub fn expire_previous(&mut self, spec: &FleetSpec, now: Timestamp) -> Option<Timestamp> {
        let until = spec.keep_previous.zip(self.previous_since);
        let until = until.and_then(|(keep, since)| after(since, keep.seconds));
        if until.is_none_or(|it| it <= now) {
            self.previous.clear();
        }
        until.filter(|_| !self.previous.is_empty())
    }

    /// Describes the present revision, and then the stable and the previous one if they are others.
    pub fn judge(
        &mut self,
        spec: &FleetSpec,
        [present, stable]: [&str; 2],
        fleet_counts: &FleetCounts,
    ) -> Vec<RevisionStatus> {
        let mut names = vec![present, stable, &self.previous];
        names.dedup();
        names.retain(|it| !it.is_empty());
        self.endings.retain(|it, _| names.contains(&it.as_str()));
        let mut revisions = Vec::from_iter(names.into_iter().map(|name| {
            let endings = self.endings.entry(name.into()).or_default();
            if name == stable && endings.ended >= MAX_STABLE_MATCHES {
                (endings.ended, endings.failed) = (endings.ended / 2, endings.failed / 2);
            }
            let count = |stage| fleet_counts.count(|it| it == name, |it| it == stage);
            RevisionStatus {
                name: name.into(),
                ready: count(ServerStage::Ready),
                allocated: count(ServerStage::Allocated),
                ended: endings.ended,
                failed: endings.failed,
                ..RevisionStatus::default()
            }
        }));
        let fails = limit(spec, &revisions, stable).is_exceeded_by(&revisions[0]);
        // The matches that outlast a rejection must not bring it back by ending well.
        let may_reject = !stable.is_empty() && stable != present;
        self.is_rejected =
            may_reject && spec.max_failure_percent() < 100 && (self.is_rejected || fails);
        revisions[0].failing = fails || self.is_rejected;
        revisions
    }

    /// Call this while the present revision serves. Says from when it may replace `stable`, if its
    /// matches allow that at all.
    pub fn soaked_at(
        &mut self,
        spec: &FleetSpec,
        revisions: &[RevisionStatus],
        stable: &str,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let (present, since) = (&revisions[0], *self.serving_since.get_or_insert(now));
        if stable.is_empty() || spec.soak_seconds() == 0 {
            return Some(now);
        }
        let matches = present.ended.saturating_add(present.allocated);
        if !limit(spec, revisions, stable).allows(present.failed, matches) {
            // No further match may ever come, and so few failures must not decide.
            let deadline = after(
                since,
                spec.progress_deadline_seconds().max(spec.soak_seconds()),
            );
            return deadline.filter(|_| present.failed < MIN_FAILURES);
        }
        match self.last_match {
            Some(last) if present.ended.saturating_sub(present.failed) < PROVING_MATCHES => {
                after(since.min(last), spec.soak_seconds())
            }
            _ => Some(now),
        }
    }
}

/// `revisions` begins with the present one.
fn limit(spec: &FleetSpec, revisions: &[RevisionStatus], stable: &str) -> FailureLimit {
    let (stable, none) = (
        revisions[1..].iter().find(|it| it.name == stable),
        RevisionStatus::default(),
    );
    FailureLimit::above(stable.unwrap_or(&none), spec.max_failure_percent())
}

fn after(time: Timestamp, seconds: u32) -> Option<Timestamp> {
    (time.checked_add(SignedDuration::from_secs(seconds.into()))).ok()
}

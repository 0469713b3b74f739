//! Decides whether a new revision goes on, waits or is rolled back.

#[cfg(test)]
mod tests;

use roadstead_model::resources::federated_fleet::{
    CanaryStep, Command, FederatedFleetSpec, Phase, RolloutStatus, StoredRevision,
};
use roadstead_model::resources::fleet::{Amount, FleetSpec, RevisionStatus, RollingUpdate};
use roadstead_model::rollout::FailureLimit;

/// Failures after this many good matches are more likely an outage's than the build's.
const PROVING_MATCHES: u32 = 20;
/// This many of the stable revision's matches give its rate of failure well enough.
const BASELINE_MATCHES: u32 = 200;

/// What the members show of the present revision.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// These two are summed over the members whose template the revision changes.
    pub present: RevisionStatus,
    pub stable: RevisionStatus,
    /// A member has given the revision up by itself.
    pub is_rejected: bool,
    /// No member whose template it changes can try it beside a stable one, as when it mends the
    /// override of a new member.
    pub cannot_be_tried: bool,
    pub has_bad_override: bool,
    /// It is stable in every member that can be reached.
    pub is_everywhere: bool,
}

/// One pass's view of a rollout.
pub struct Rollout<'a> {
    pub spec: &'a FederatedFleetSpec,
    pub present: StoredRevision,
    pub command: Option<Command>,
    pub status: RolloutStatus,
}

impl<'a> Rollout<'a> {
    /// `last` is the status of the last pass.
    pub fn resume(
        spec: &'a FederatedFleetSpec,
        present: StoredRevision,
        command: Option<Command>,
        last: &RolloutStatus,
    ) -> Self {
        let mut status = match last.revisions.first() {
            Some(it) if it.name == present.name => last.clone(),
            _ => RolloutStatus {
                stable: last.stable.clone(),
                previous: last.previous.clone(),
                ..RolloutStatus::default()
            },
        };
        let is_stable = (status.stable.as_ref()).is_some_and(|it| it.name == present.name);
        // A rollout in a quiet hour ends before any match can show that it should not have.
        let fails_unproven = !status.proven && status.revisions.iter().take(1).any(|it| it.failing);
        let goes_back = match command {
            Some(Command::Undo) => true,
            Some(Command::Promote) => false,
            Some(Command::Pause) | None => fails_unproven,
        };
        if is_stable && goes_back && status.previous.is_some() {
            status.stable = status.previous.take();
        }
        Self {
            spec,
            present,
            command,
            status,
        }
    }

    /// Gives the stable revision, if that is an earlier one.
    pub fn stable(&self) -> Option<&StoredRevision> {
        (self.status.stable.as_ref()).filter(|it| it.name != self.present.name)
    }

    pub fn advance(&mut self, evidence: Evidence) {
        let [present, stable] = self.count(&evidence);
        let max_percent = match &self.spec.canary {
            Some(canary) if self.stable().is_some() => canary.max_failure_percent(),
            _ => self.spec.fleet.max_failure_percent(),
        };
        let limit = FailureLimit::above(&stable, max_percent);
        let failing = limit.is_exceeded_by(&present) || evidence.is_rejected;

        // 1. Take the next step, once enough matches have ended well and few enough have not.
        let ended_well = present.ended.saturating_sub(present.failed);
        self.status.proven |= ended_well >= PROVING_MATCHES && !failing;
        let is_promoted = self.command == Some(Command::Promote);
        if is_promoted || evidence.cannot_be_tried {
            self.status.step = self.steps().len() as u32;
        } else if let Some(step) = self.step()
            && self.command.is_none()
            && self.status.phase != Phase::RolledBack
            && ended_well.saturating_sub(self.status.step_start) >= step.matches
            && limit.allows(present.failed, present.ended)
        {
            (self.status.step, self.status.step_start) = (self.status.step + 1, ended_well);
        }

        // 2. Find the phase. A rollback holds until the template changes, or it is overruled.
        let earlier = self.stable().map(|it| it.name.clone());
        let is_stable = self.status.stable.is_some() && earlier.is_none();
        let is_done = evidence.is_everywhere && self.step().is_none();
        (self.status.phase, self.status.message) = match earlier.filter(|_| !is_promoted) {
            Some(_) if self.status.phase == Phase::RolledBack => {
                (Phase::RolledBack, self.status.message.clone())
            }
            Some(earlier) if self.command == Some(Command::Undo) => (
                Phase::RolledBack,
                format!("an operator went back to {earlier}"),
            ),
            Some(_) if failing || present.failing => {
                (Phase::RolledBack, describe_failures(&present, &stable))
            }
            _ if is_stable || is_done => (Phase::Stable, String::new()),
            _ if self.command == Some(Command::Pause) => {
                (Phase::Paused, "an operator paused the rollout".into())
            }
            _ => match self.step() {
                Some(step) => (Phase::Canary, self.describe_step(step, &present)),
                None => (Phase::Updating, String::new()),
            },
        };

        // 3. A stable revision is stored with the latest of the spec's other fields.
        if self.status.phase == Phase::Stable && !(is_stable && evidence.has_bad_override) {
            let replaced = self.status.stable.replace(self.present.clone());
            if !is_stable {
                self.status.previous = replaced;
            }
        }
        self.status.revisions = vec![RevisionStatus {
            failing: failing || (present.failing && self.status.phase == Phase::RolledBack),
            ..present
        }];
        (self.status.revisions).extend(self.stable().is_some().then_some(stable));
    }

    /// A member forgets a revision that it no longer runs, or may be out of reach. So during a
    /// rollout, its counts never fall, and the stable one's never below a usable baseline.
    fn count(&self, evidence: &Evidence) -> [RevisionStatus; 2] {
        let stable_name = self.stable().map_or("", |it| &it.name);
        let seen = [
            (&evidence.present, &*self.present.name),
            (&evidence.stable, stable_name),
        ];
        seen.map(|(seen, name)| {
            let last = self.status.revisions.iter().find(|it| it.name == name);
            let is_enough = name == stable_name && seen.ended >= BASELINE_MATCHES;
            let fuller =
                last.filter(|it| it.ended > seen.ended && !is_enough && self.stable().is_some());
            RevisionStatus {
                name: name.into(),
                ended: fuller.unwrap_or(seen).ended,
                failed: fuller.unwrap_or(seen).failed,
                failing: last.is_some_and(|it| it.failing),
                ..seen.clone()
            }
        })
    }

    fn steps(&self) -> &'a [CanaryStep] {
        self.spec.canary.as_ref().map_or(&[], |it| &it.steps)
    }

    /// The first revision has nothing to be compared with, and so takes no steps.
    fn step(&self) -> Option<CanaryStep> {
        self.stable()?;
        self.steps().get(self.status.step as usize).copied()
    }

    fn describe_step(&self, step: CanaryStep, present: &RevisionStatus) -> String {
        let CanaryStep { percent, matches } = step;
        let (number, count) = (self.status.step + 1, self.steps().len());
        let well = (present.ended).saturating_sub(present.failed + self.status.step_start);
        let state = match well < matches {
            true => format!("{well} of {matches} have ended well"),
            false => "too many have failed to go on, and too few to roll back".into(),
        };
        format!("step {number} of {count} gets {percent}% of new matches; {state}")
    }

    /// Gives the spec that a member should have in its turn, from its forms of the two revisions.
    pub fn wanted(&self, mut present: FleetSpec, stable: Option<&FleetSpec>) -> FleetSpec {
        let unjudged = |spec: FleetSpec| FleetSpec {
            max_failure_percent: Some(100),
            soak_seconds: Some(0),
            ..spec
        };
        match (self.status.phase, stable) {
            _ if self.stable().is_none() => present,
            (Phase::RolledBack, Some(stable)) => {
                let mut spec = unjudged(stable.clone());
                let strategy = spec.strategy.get_or_insert_default();
                // Each server that is left may cost a match.
                strategy.rolling_update = strategy.rolling().map(|rolling| RollingUpdate {
                    max_surge: Some(Amount::Percent(100)),
                    ..rolling
                });
                spec
            }
            _ if self.command == Some(Command::Promote) => unjudged(present),
            _ => {
                present.canary_percent = self.step().map(|it| it.percent);
                // A member must not be stricter than the canary allows.
                let of_canary = self.spec.canary.as_ref().map(|it| it.max_failure_percent());
                if of_canary > Some(present.max_failure_percent()) {
                    present.max_failure_percent = of_canary;
                }
                present
            }
        }
    }
}

fn describe_failures(present: &RevisionStatus, stable: &RevisionStatus) -> String {
    let count = |it: &RevisionStatus| format!("{} of {} on {}", it.failed, it.ended, it.name);
    format!(
        "matches failed: {}, against {}",
        count(present),
        count(stable)
    )
}

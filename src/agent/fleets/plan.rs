//! How many servers a fleet creates and retires.

use crate::agent::index::Tally;
use crate::resources::fleet::{Amount, RollingUpdate};

/// Servers of one kind that one step creates or retires. The next follows when these are stored.
const LARGEST_STEP: u32 = 64;
/// Servers that may wait for a strained control plane to give them a pod and an address. With more,
/// it would spend its time on beginning servers instead of finishing them. Those that the
/// scheduler has refused do not count, so a cluster autoscaler sees all that is wanted.
const MOST_QUEUED: u32 = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Situation {
    /// Idle servers are created up to this number.
    pub desired: u32,
    /// Idle servers are retired above this one, which was desired a short while ago.
    pub tolerated: u32,
    pub max_replicas: u32,
    /// `None` retires the old idle servers at once.
    pub rolling: Option<RollingUpdate>,
    /// Servers of the present revision.
    pub current: Tally,
    /// Those of them that only wait for the control plane, if that is strained.
    pub queued: u32,
    /// Those of the last revision that was rolled out completely, if that is an earlier one.
    pub stable: Tally,
    /// Those of all other revisions.
    pub old: Tally,
    /// Idle servers on cordoned nodes, of any revision.
    pub leaving: u32,
    /// How many may be starting at once. It is low while servers keep failing.
    pub may_start: u32,
    /// The same for the stable revision, while it stands in for one that is not known to work.
    pub may_refill: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub create: u32,
    /// Servers to create from the stable revision.
    pub refill: u32,
    pub retire_current: u32,
    pub retire_stable: u32,
    pub retire_old: u32,
    pub retire_leaving: u32,
}

/// A strategy in servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub surge: u32,
    pub unavailable: u32,
}

impl Situation {
    /// What is desired, as far as running matches leave room for it.
    pub fn wanted(&self) -> u32 {
        self.desired.min(self.room())
    }

    pub fn ready(&self) -> u32 {
        self.current.ready + self.stable.ready + self.old.ready
    }

    pub fn outdated_idle(&self) -> u32 {
        self.stable.idle() + self.old.idle()
    }

    pub fn pace(&self) -> Pace {
        let wanted = self.wanted();
        let Some(rolling) = self.rolling else {
            return Pace {
                surge: 0,
                unavailable: wanted,
            };
        };
        let surge = (rolling.max_surge.unwrap_or(Amount::Percent(25)))
            .rounded_up(wanted)
            .min(self.room() - wanted);
        let allowed = rolling.max_unavailable;
        // With no surge an old server must go first, unless that is forbidden in so many words.
        let least = u32::from(surge == 0 && !allowed.is_some_and(Amount::is_zero));
        let unavailable = allowed.map_or(0, |it| it.rounded_down(wanted)).max(least);
        Pace { surge, unavailable }
    }

    fn room(&self) -> u32 {
        let busy = self.current.busy + self.stable.busy + self.old.busy;
        self.max_replicas.saturating_sub(busy)
    }
}

pub fn plan(situation: &Situation) -> Plan {
    plan_rolling_by(situation, LARGEST_STEP)
}

/// As [`plan`], but a rolling update replaces at most `most` servers. Refills are not held back.
pub fn plan_rolling_by(situation: &Situation, most: u32) -> Plan {
    let Situation {
        current,
        stable,
        old,
        ..
    } = *situation;
    let (wanted, pace) = (situation.wanted(), situation.pace());
    let tolerated = situation.tolerated.min(situation.room());
    let slots = wanted + pace.surge;

    // Earlier revisions keep the capacity that the present one does not have yet.
    let shortfall = wanted.saturating_sub(pace.unavailable + current.ready);
    let stable_ready = stable.ready.min(shortfall);
    let old_ready = old.ready.min(shortfall - stable_ready);
    // Servers on their way may stand in too, but never in the present revision's last slot.
    let gaps = (shortfall.min(slots.saturating_sub(current.ready + 1)))
        .saturating_sub(stable_ready + old_ready);
    let stable_starting = stable.starting.min(gaps);
    let stand_ins = situation.may_refill.map_or(stable_starting, |_| gaps);
    let outdated = stable_ready + old_ready + stand_ins;
    let aim = wanted.min(slots - outdated);
    let most_current = aim.max(tolerated.saturating_sub(outdated));

    let step = |count: u32| count.min(LARGEST_STEP);
    let mut plan = Plan {
        retire_current: step(current.idle().saturating_sub(most_current)),
        retire_stable: step(stable.idle() - stable_ready - stable_starting),
        retire_old: step(old.idle() - old_ready),
        retire_leaving: step(situation.leaving),
        ..Plan::default()
    };
    let outdated_ready = stable.ready + old.ready;
    let mut may_create = LARGEST_STEP;
    if most < LARGEST_STEP && situation.rolling.is_some() && outdated_ready > 0 {
        // Outdated servers that are still starting may never serve, so they hold nothing back.
        let stock = current.idle() + outdated_ready;
        let mut may_retire = stock.saturating_sub(wanted) + most;
        plan.retire_old = plan.retire_old.min(old.starting + may_retire);
        may_retire -= plan.retire_old.saturating_sub(old.starting);
        plan.retire_stable = plan.retire_stable.min(stable.starting + may_retire);
        may_create = wanted.saturating_sub(stock) + most;
    }
    let outdated_left = situation.outdated_idle() - plan.retire_stable - plan.retire_old;
    if situation.rolling.is_none() && outdated_left > 0 {
        return plan;
    }
    let idle = current.idle() - plan.retire_current + outdated_left;
    let still_leaving = situation.leaving - plan.retire_leaving;
    let free = (slots.max(tolerated))
        .min(situation.room().saturating_sub(still_leaving))
        .saturating_sub(idle);
    plan.create = step(aim.saturating_sub(current.idle()))
        .min(situation.may_start.saturating_sub(current.starting))
        .min(MOST_QUEUED.saturating_sub(situation.queued))
        .min(may_create)
        .min(free);
    plan.refill = step(stand_ins - stable_starting)
        .min((situation.may_refill.unwrap_or(0)).saturating_sub(stable_starting))
        .min(free - plan.create);
    plan
}

#[cfg(test)]
mod tests;

//! How many servers a fleet creates and retires.

use crate::agent::index::Tally;

/// Creations or retirements in one step. The next step follows when these are stored.
const LARGEST_STEP: u32 = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Situation {
    pub buffer: u32,
    pub max_replicas: u32,
    /// Servers of the template's present revision, and of all earlier ones.
    pub current: Tally,
    pub old: Tally,
    /// How many may be starting at once. It is low while servers keep failing.
    pub may_start: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub create: u32,
    pub retire_current: u32,
    pub retire_old: u32,
}

impl Situation {
    /// The buffer, as far as running matches leave room for it.
    pub fn wanted(&self) -> u32 {
        self.buffer.min(self.room())
    }

    fn room(&self) -> u32 {
        self.max_replicas
            .saturating_sub(self.current.busy + self.old.busy)
    }
}

pub fn plan(situation: &Situation) -> Plan {
    let Situation { current, old, .. } = *situation;
    let wanted = situation.wanted();
    let surge = wanted.div_ceil(4).min(situation.room() - wanted);
    // An old server gives way once a new one is Ready, unless there is no room to start that one.
    let unavailable = u32::from(surge == 0);

    let keep_old = wanted
        .saturating_sub(unavailable)
        .saturating_sub(current.ready)
        .min(old.ready);
    let retire_old = (old.idle() - keep_old).min(LARGEST_STEP);
    let keep_current = wanted.min(wanted + surge - keep_old);
    let retire_current = current
        .idle()
        .saturating_sub(keep_current)
        .min(LARGEST_STEP);
    let idle = current.idle() - retire_current + old.idle() - retire_old;
    let create = (keep_current.saturating_sub(current.idle()))
        .min((wanted + surge).saturating_sub(idle))
        .min(situation.may_start.saturating_sub(current.starting))
        .min(LARGEST_STEP);
    Plan {
        create,
        retire_current,
        retire_old,
    }
}

#[cfg(test)]
mod tests;

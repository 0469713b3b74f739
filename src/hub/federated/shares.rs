//! Each member's share over time. Shares leave a member at once, or after the grace period if it
//! is only silent, and come back only when it has been well for a whole grace period.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::divide::{Bidder, divide};
use super::status::{RETURNING, UNREACHABLE};
use crate::hub::admission::Share;
use crate::resources::federated_fleet::MemberStatus;

/// Servers that find no node for this long prove an estimate wrong. The scheduler backs off for 10 s.
const REFUTATION: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub buffer: u32,
    pub grace: Duration,
    /// How long servers may wait for nodes before declared room is doubted. Any doubt lasts as long.
    pub patience: Duration,
}

/// One member at one moment. All counts but `busy` are of idle servers.
#[derive(Clone, Debug)]
pub struct Reading {
    pub name: String,
    /// `None` if it is to have nothing.
    pub terms: Option<Share>,
    pub floor: u32,
    pub ready: u32,
    /// Those that the scheduler has not turned away.
    pub seated: u32,
    pub busy: u32,
    /// Its Fleet is replacing one template with another.
    pub is_rolling: bool,
    /// The rollout waits for it, whether or not its Fleet reports an update.
    pub has_turn: bool,
    /// The buffer of a Fleet that the hub has just found, and did not set.
    pub inherited: Option<u32>,
    pub room: Room,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Room {
    Unreachable,
    /// There is no estimate. `maxReplicas` allows this many.
    Unknown {
        most: u32,
    },
    Known {
        present: u32,
        /// With the nodes that it has said it can add.
        declared: u32,
        /// Some of the fleet's servers find no node.
        is_stuck: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Portion {
    pub share: u32,
    /// What its Fleet is to have now.
    pub buffer: u32,
    /// Its share has moved away, and it has not been back for long enough.
    pub is_returning: bool,
    /// It has no room for more than its share.
    pub is_full: bool,
    /// It has less room than its estimate says.
    pub is_refuted: bool,
}

#[derive(Default)]
pub struct Shares(BTreeMap<String, Past>);

#[derive(Default)]
struct Past {
    /// `None` before its first.
    portion: Option<Portion>,
    lost_since: Option<Instant>,
    has_moved: bool,
    back_since: Option<Instant>,
    /// Readings of room within the grace period that no later one undercuts, so the least is first.
    lows: VecDeque<(Instant, u32)>,
    stuck_since: Option<Instant>,
    doubted_until: Option<Instant>,
    contradicted_since: Option<Instant>,
    /// How many servers it held, busy ones included, when the scheduler took no more, and until when
    /// that overrules its estimate.
    proven_limit: Option<(u32, Instant)>,
    lowering_since: Option<Instant>,
    /// For the rest of an update that found the member full.
    ceiling: Option<u32>,
}

/// What a member may get in each round of the division.
#[derive(Clone, Copy, Default)]
struct Bounds {
    least: u32,
    /// It keeps its last share, which `steady` is.
    is_pinned: bool,
    steady: u32,
    /// If the buffer fits nowhere else: room that it has only lately had.
    recent: u32,
    /// If not even there: room that nobody can vouch for.
    unknown: u32,
}

impl Shares {
    /// A new leader begins where the last one stopped.
    pub fn recorded(members: &[MemberStatus]) -> Self {
        let past = |it: &MemberStatus| Past {
            portion: Some(Portion {
                share: it.share,
                buffer: it.buffer,
                ..Portion::default()
            }),
            has_moved: it.reason == RETURNING
                || (it.reason == UNREACHABLE && it.share == 0 && it.buffer > 0),
            ..Past::default()
        };
        Self(
            members
                .iter()
                .map(|it| (it.name.clone(), past(it)))
                .collect(),
        )
    }

    /// Whoever edits a fleet expects to see the effect, and may have changed what fits.
    pub fn forget_room(&mut self) {
        for past in self.0.values_mut() {
            (past.lows, past.doubted_until, past.proven_limit) = (VecDeque::new(), None, None);
        }
    }

    pub fn decide(&mut self, rules: Rules, readings: &[Reading], now: Instant) -> Vec<Portion> {
        self.0
            .retain(|name, _| readings.iter().any(|it| it.name == *name));
        for reading in readings {
            if let Some(buffer) = reading.inherited {
                self.past(reading).portion = Some(Portion {
                    share: buffer,
                    buffer,
                    ..Portion::default()
                });
            }
        }
        let bounds = readings
            .iter()
            .map(|it| self.past(it).bounds(it, rules, now));
        let bounds = Vec::from_iter(bounds);
        let shares = share_out(rules.buffer, readings, &bounds);
        let is_filling =
            |(it, share): (&Reading, &u32)| it.room != Room::Unreachable && it.ready < *share;
        let mut portions = Vec::new();
        for (index, reading) in readings.iter().enumerate() {
            let mut all = readings.iter().zip(&shares).enumerate();
            let others_fill = all.any(|(other, it)| other != index && is_filling(it));
            let (past, share) = (self.past(reading), shares[index]);
            let is_known = matches!(reading.room, Room::Known { .. }) && reading.terms.is_some();
            let room = is_known.then_some(bounds[index].recent);
            let is_frozen = reading.room == Room::Unreachable || past.has_moved;
            let last = past.portion.map_or(0, |it| it.buffer);
            let is_lowering = share < last && !is_frozen;
            let waited = elapsed(&mut past.lowering_since, is_lowering, now);
            let buffer = if reading.room == Room::Unreachable {
                share.max(last)
            } else if past.has_moved {
                share.max(last.min(rules.buffer.max(reading.floor)))
            } else if is_lowering && others_fill && waited < rules.grace {
                share.max(last.min(room.unwrap_or(last)))
            } else {
                share
            };
            // An empty Fleet counts as updated, so a template that fits nowhere would go on to empty
            // one member after the other.
            let is_on_trial = (reading.is_rolling || reading.has_turn)
                && reading.terms.is_some()
                && rules.buffer > 0;
            let portion = Portion {
                share,
                buffer: buffer.max(u32::from(is_on_trial && last > 0)),
                is_returning: past.has_moved,
                is_full: room.is_some_and(|room| room <= share),
                is_refuted: past.proven_limit.is_some(),
            };
            past.portion = Some(portion);
            portions.push(portion);
        }
        portions
    }

    fn past(&mut self, reading: &Reading) -> &mut Past {
        self.0.entry(reading.name.clone()).or_default()
    }
}

fn share_out(buffer: u32, readings: &[Reading], bounds: &[Bounds]) -> Vec<u32> {
    let round = |limits: &dyn Fn(usize, &Bounds) -> (u32, u32)| {
        let bidders = readings
            .iter()
            .zip(bounds)
            .enumerate()
            .map(|(index, (reading, bounds))| {
                let ((least, most), terms) = (limits(index, bounds), reading.terms);
                let (priority, weight) = terms.map_or((0, 0), |it| (it.priority, it.weight));
                Bidder {
                    priority,
                    weight,
                    least,
                    most,
                }
            });
        divide(buffer, &Vec::from_iter(bidders))
    };
    // Only a buffer that is smaller than they are together lowers pinned shares.
    let pins = round(&|_, it| {
        if it.is_pinned {
            (it.least, it.steady)
        } else {
            (0, 0)
        }
    });
    let shares = round(&|index, it| {
        if it.is_pinned {
            (pins[index], 0)
        } else {
            (it.least, it.steady)
        }
    });
    let shares = round(&|index, it| (shares[index], it.recent));
    round(&|index, it| (shares[index], it.unknown))
}

impl Past {
    fn bounds(&mut self, reading: &Reading, rules: Rules, now: Instant) -> Bounds {
        let is_lost = reading.room == Room::Unreachable;
        let lost_for = elapsed(&mut self.lost_since, is_lost, now);
        let back_for = elapsed(&mut self.back_since, !is_lost, now);
        // Without an estimate it could not win its share back, and would lose its servers.
        let is_blind = reading.terms.is_some() && matches!(reading.room, Room::Unknown { .. });
        if is_lost && lost_for >= rules.grace {
            self.has_moved = true;
        } else if !is_lost && !is_blind && back_for >= rules.grace {
            self.has_moved = false;
        }
        let pinned = |share: u32, unknown| Bounds {
            least: reading.floor.min(share),
            is_pinned: true,
            steady: share,
            recent: 0,
            unknown,
        };
        let last = self.portion.map(|it| it.share);
        match reading.room {
            _ if reading.terms.is_none() => Bounds::default(),
            Room::Unreachable if self.has_moved => Bounds::default(),
            Room::Unreachable => pinned(last.unwrap_or(0), 0),
            Room::Unknown { most } => pinned(last.unwrap_or(reading.floor.min(most)), most),
            Room::Known {
                present,
                declared,
                is_stuck,
            } => {
                let ceiling = self.leave_a_gap(present, reading, is_stuck);
                let believed = self.believe(present, reading, is_stuck, rules.patience, now);
                let (estimated, present) = (present.min(ceiling), believed.min(ceiling));
                let trusted =
                    self.trusts_declared(is_stuck && declared > present, rules.patience, now);
                let recent = if trusted {
                    present.max(declared)
                } else {
                    present
                };
                let steady = self.lowest(recent, rules.grace, now);
                let steady = if self.has_moved { 0 } else { steady };
                Bounds {
                    least: reading.floor.min(steady),
                    steady,
                    recent,
                    unknown: estimated,
                    is_pinned: false,
                }
            }
        }
    }

    /// A rolling update needs one free place in which to start a new server. It is given once, or
    /// a template that fits nowhere would empty the member. Returns the most that it may have.
    fn leave_a_gap(&mut self, room: u32, reading: &Reading, is_stuck: bool) -> u32 {
        let room = room.min(reading.seated);
        let needed = (is_stuck && room > 1).then(|| room - 1);
        self.ceiling = self.ceiling.or(needed).filter(|_| reading.is_rolling);
        self.ceiling.unwrap_or(u32::MAX)
    }

    /// An estimate leaves out such rules as anti-affinity, so the scheduler has the last word.
    fn believe(
        &mut self,
        estimated: u32,
        reading: &Reading,
        is_stuck: bool,
        patience: Duration,
        now: Instant,
    ) -> u32 {
        self.proven_limit.take_if(|(_, until)| *until <= now);
        let limit = self.proven_limit.map_or(u32::MAX, |(all, _)| all);
        let room = estimated.min(limit.saturating_sub(reading.busy).max(reading.seated));
        let is_contradicted = is_stuck && room > reading.seated;
        if elapsed(&mut self.contradicted_since, is_contradicted, now) < REFUTATION {
            return room;
        }
        self.proven_limit = Some((reading.seated.saturating_add(reading.busy), now + patience));
        reading.seated
    }

    fn trusts_declared(&mut self, is_waiting: bool, patience: Duration, now: Instant) -> bool {
        self.doubted_until.take_if(|until| *until <= now);
        let is_waiting = is_waiting && self.doubted_until.is_none();
        if elapsed(&mut self.stuck_since, is_waiting, now) >= patience && is_waiting {
            self.doubted_until = Some(now + patience);
        }
        self.doubted_until.is_none()
    }

    fn lowest(&mut self, room: u32, window: Duration, now: Instant) -> u32 {
        self.lows
            .retain(|(at, low)| now - *at < window && *low < room);
        self.lows.push_back((now, room));
        self.lows.front().map_or(room, |(_, low)| *low)
    }
}

/// For how long something has been true without a break.
fn elapsed(since: &mut Option<Instant>, holds: bool, now: Instant) -> Duration {
    *since = holds.then(|| since.unwrap_or(now));
    since.map_or(Duration::ZERO, |since| now - since)
}

#[cfg(test)]
mod tests;

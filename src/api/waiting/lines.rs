//! Who is waiting for what, and whose turn it is.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tower::retry::budget::{Budget, TpsBudget};

use super::kind::Kind;

/// A line serves one request at a time, which keeps its order exact. Each time that this many in
/// a row have been served, one more may try at once, so a long line drains quickly.
const STREAK: usize = 8;
const WIDEST_FRONT: usize = 256;
/// A front that is this near to being late shows that its line is not keeping up.
const NEARLY_LATE: Duration = Duration::from_millis(250);
/// A line this long that does not keep up lets in only about as many newcomers as it can serve.
/// Every one costs the member a call, and the member needs its time to start servers.
const LONG_LINE: usize = 128;
/// That lasts until the line has kept up for this long.
const RATIONING: Duration = Duration::from_secs(1);
const NEWCOMERS_PER_SECOND: u32 = 10;
const NEWCOMERS_PER_SERVED: f32 = 2.0;

/// A line exists while somebody stands in it.
#[derive(Default)]
pub struct Lines(Mutex<HashMap<Arc<Kind>, Line>>);

#[derive(Default)]
struct Line {
    /// By ticket, so in order of arrival.
    entries: BTreeMap<u64, Entry>,
    /// How many were served since the front was last refused.
    served: usize,
    blocked: bool,
    rationed_until: Option<Instant>,
    newcomers: Option<TpsBudget>,
}

struct Entry {
    call: Arc<Notify>,
    patient: bool,
    late_at: Instant,
    /// Its try is taking long, and must not hold up the others.
    aside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Front,
    /// Those ahead are being served.
    Moving,
    /// Those ahead were refused.
    Blocked,
}

/// What a line does with a new waiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Welcome {
    GoesToTheBack,
    /// It has more time than the front, and a busy member is slow to store a claim.
    TriesFirst,
    Refused,
}

/// Leaves its line when dropped.
pub struct Place<'a> {
    lines: &'a Lines,
    kind: Arc<Kind>,
    ticket: u64,
    call: Arc<Notify>,
}

impl Lines {
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn has(&self, kind: &Kind) -> bool {
        self.0.lock().contains_key(kind)
    }

    pub fn welcome(&self, kind: &Kind) -> Welcome {
        let (mut lines, now) = (self.0.lock(), Instant::now());
        let Some(line) = lines.get_mut(kind) else {
            return Welcome::GoesToTheBack;
        };
        let is_behind = (line.front().next())
            .is_some_and(|(_, front)| front.patient && front.late_at <= now + NEARLY_LATE);
        let is_rationed = line.rationed_until > Some(now);
        if is_behind && (is_rationed || line.entries.len() >= LONG_LINE) {
            line.rationed_until = Some(now + RATIONING);
        }
        let budget = || TpsBudget::new(RATIONING, NEWCOMERS_PER_SECOND, NEWCOMERS_PER_SERVED);
        if is_rationed && !line.newcomers.get_or_insert_with(budget).withdraw() {
            return Welcome::Refused;
        }
        match is_behind {
            true => Welcome::TriesFirst,
            false => Welcome::GoesToTheBack,
        }
    }

    /// One that is not `patient` is called when the line blocks, so that it can leave.
    pub fn join(&self, kind: Kind, ticket: u64, patient: bool, late_at: Instant) -> Place<'_> {
        let (kind, call) = (Arc::new(kind), Arc::new(Notify::new()));
        let entry = Entry {
            call: call.clone(),
            patient,
            late_at,
            aside: false,
        };
        let mut lines = self.0.lock();
        let line = lines.entry(kind.clone()).or_default();
        line.entries.insert(ticket, entry);
        Place {
            lines: self,
            kind,
            ticket,
            call,
        }
    }
}

impl Line {
    fn front(&self) -> impl Iterator<Item = (&u64, &Entry)> {
        let width = (1 + self.served / STREAK).min(WIDEST_FRONT);
        let present = self.entries.iter().filter(|(_, entry)| !entry.aside);
        present.take(width)
    }

    fn call_front(&self) {
        self.front().for_each(|(_, entry)| entry.call.notify_one());
    }
}

impl Place<'_> {
    pub fn standing(&self) -> Standing {
        self.with_line(|line| {
            if line.front().any(|(ticket, _)| *ticket == self.ticket) {
                Standing::Front
            } else if line.blocked {
                Standing::Blocked
            } else {
                Standing::Moving
            }
        })
    }

    /// Returns when the standing may have changed.
    pub async fn called(&self) {
        self.call.notified().await;
    }

    pub fn note_served(&self) {
        self.with_line(|line| {
            (line.served, line.blocked) = (line.served + 1, false);
            line.newcomers.iter().for_each(Budget::deposit);
        });
    }

    pub fn note_refused(&self) {
        self.with_line(|line| {
            line.served = 0;
            if !std::mem::replace(&mut line.blocked, true) {
                let hurried = line.entries.values().filter(|entry| !entry.patient);
                hurried.for_each(|entry| entry.call.notify_one());
            }
        });
    }

    pub fn move_to(&mut self, ticket: u64) {
        self.with_line(|line| {
            if let Some(entry) = line.entries.remove(&self.ticket) {
                line.entries.insert(ticket, entry);
            }
            line.call_front();
        });
        self.ticket = ticket;
    }

    pub fn stand_aside(&self, aside: bool) {
        self.with_line(|line| {
            if let Some(entry) = line.entries.get_mut(&self.ticket) {
                entry.aside = aside;
            }
            line.call_front();
        });
    }

    fn with_line<T>(&self, act: impl FnOnce(&mut Line) -> T) -> T {
        act(self.lines.0.lock().entry(self.kind.clone()).or_default())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let Some(line) = lines.get_mut(&self.kind) else {
            return;
        };
        line.entries.remove(&self.ticket);
        line.call_front();
        if line.entries.is_empty() {
            lines.remove(&self.kind);
        }
    }
}

//! Who is waiting for what, and whose turn it is.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::kind::Kind;

/// A line serves one request at a time, which keeps its order exact. Each time that this many in
/// a row have been served, one more may try at once, so a long line drains quickly.
const STREAK: usize = 8;
const WIDEST_FRONT: usize = 256;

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

    /// Whether the front is a waiter that will have turned late by then.
    pub fn front_is_late_by(&self, time: Instant) -> bool {
        self.with_line(|line| {
            (line.front().next()).is_some_and(|(_, it)| it.patient && it.late_at <= time)
        })
    }

    /// Returns when the standing may have changed.
    pub async fn called(&self) {
        self.call.notified().await;
    }

    pub fn note_served(&self) {
        self.with_line(|line| (line.served, line.blocked) = (line.served + 1, false));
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

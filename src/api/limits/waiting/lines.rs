//! The waiting lines, and which requests in each may try for a server.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tower::retry::budget::{Budget, TpsBudget};

use super::key::LineKey;

/// A line serves one request at a time, which keeps its order exact. Each time that this many in
/// a row have been served, one more may try at once, so a long line drains quickly.
const SERVED_PER_WIDENING: usize = 8;
const MAX_CONCURRENT_TRIES: usize = 256;
/// A line is not keeping up if the request at its front is this close to being late.
const NEARLY_LATE: Duration = Duration::from_millis(250);
/// A line this long that does not keep up lets in only about as many newcomers as it can serve.
/// Every one costs the member a call, and the member needs its time to start servers.
const LONG_LINE: usize = 128;
/// The limit on newcomers lasts until the line has kept up for this long.
const NEWCOMER_LIMIT_DURATION: Duration = Duration::from_secs(1);
const NEWCOMERS_PER_SECOND: u32 = 10;
const NEWCOMERS_PER_SERVED: f32 = 2.0;

/// A line exists only while a request waits in it.
#[derive(Default)]
pub struct Lines(Mutex<HashMap<Arc<LineKey>, Line>>);

#[derive(Default)]
struct Line {
    /// The key is the request's ticket, so the entries are in order of arrival.
    entries: BTreeMap<u64, Entry>,
    /// How many were served since the front was last refused.
    served: usize,
    blocked: bool,
    rationed_until: Option<Instant>,
    newcomers: Option<TpsBudget>,
}

struct Entry {
    wake: Arc<Notify>,
    waits_for_capacity: bool,
    late_at: Instant,
    /// Its current try is slow, so the line skips it and lets the others go on.
    is_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Front,
    /// Those ahead are being served.
    Moving,
    /// Those ahead were refused.
    Blocked,
}

/// What a line does with a request that has just arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewcomerRule {
    GoesToTheBack,
    /// The newcomer tries at once, because it has more time left than the front and a busy member
    /// is slow to store a claim.
    TriesFirst,
    Refused,
}

/// Keeps a request in its line until it is dropped.
pub struct LineGuard<'a> {
    lines: &'a Lines,
    key: Arc<LineKey>,
    ticket: u64,
    wake: Arc<Notify>,
}

impl Lines {
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn has(&self, key: &LineKey) -> bool {
        self.0.lock().contains_key(key)
    }

    pub fn newcomer_rule(&self, key: &LineKey) -> NewcomerRule {
        let (mut lines, now) = (self.0.lock(), Instant::now());
        let Some(line) = lines.get_mut(key) else {
            return NewcomerRule::GoesToTheBack;
        };
        let is_behind = (line.front().next()).is_some_and(|(_, front)| {
            front.waits_for_capacity && front.late_at <= now + NEARLY_LATE
        });
        let is_rationed = line.rationed_until > Some(now);
        if is_behind && (is_rationed || line.entries.len() >= LONG_LINE) {
            line.rationed_until = Some(now + NEWCOMER_LIMIT_DURATION);
        }
        let budget = || {
            TpsBudget::new(
                NEWCOMER_LIMIT_DURATION,
                NEWCOMERS_PER_SECOND,
                NEWCOMERS_PER_SERVED,
            )
        };
        if is_rationed && !line.newcomers.get_or_insert_with(budget).withdraw() {
            return NewcomerRule::Refused;
        }
        match is_behind {
            true => NewcomerRule::TriesFirst,
            false => NewcomerRule::GoesToTheBack,
        }
    }

    /// A request that does not wait for capacity is woken when the line blocks, so that it can
    /// leave.
    pub fn join(
        &self,
        key: LineKey,
        ticket: u64,
        waits_for_capacity: bool,
        late_at: Instant,
    ) -> LineGuard<'_> {
        let (key, wake) = (Arc::new(key), Arc::new(Notify::new()));
        let entry = Entry {
            wake: wake.clone(),
            waits_for_capacity,
            late_at,
            is_slow: false,
        };
        let mut lines = self.0.lock();
        let line = lines.entry(key.clone()).or_default();
        line.entries.insert(ticket, entry);
        LineGuard {
            lines: self,
            key,
            ticket,
            wake,
        }
    }
}

impl Line {
    fn front(&self) -> impl Iterator<Item = (&u64, &Entry)> {
        let width = (1 + self.served / SERVED_PER_WIDENING).min(MAX_CONCURRENT_TRIES);
        let present = self.entries.iter().filter(|(_, entry)| !entry.is_slow);
        present.take(width)
    }

    fn wake_front(&self) {
        self.front().for_each(|(_, entry)| entry.wake.notify_one());
    }
}

impl LineGuard<'_> {
    pub fn position(&self) -> Position {
        self.with_line(|line| {
            if line.front().any(|(ticket, _)| *ticket == self.ticket) {
                Position::Front
            } else if line.blocked {
                Position::Blocked
            } else {
                Position::Moving
            }
        })
    }

    /// Returns whether the front's latest try found no server.
    pub fn is_blocked(&self) -> bool {
        self.with_line(|line| line.blocked)
    }

    /// Returns when the request's position may have changed.
    pub async fn woken(&self) {
        self.wake.notified().await;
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
                let not_waiting = line
                    .entries
                    .values()
                    .filter(|entry| !entry.waits_for_capacity);
                not_waiting.for_each(|entry| entry.wake.notify_one());
            }
        });
    }

    pub fn move_to(&mut self, ticket: u64) {
        self.with_line(|line| {
            if let Some(entry) = line.entries.remove(&self.ticket) {
                line.entries.insert(ticket, entry);
            }
            line.wake_front();
        });
        self.ticket = ticket;
    }

    /// The request keeps its ticket, so it comes before all that arrived later.
    pub fn change_line(&mut self, key: LineKey) {
        let entry = self.with_line(|line| {
            let entry = line.entries.get(&self.ticket)?;
            Some((entry.waits_for_capacity, entry.late_at))
        });
        if let Some((waits_for_capacity, late_at)) = entry.filter(|_| *self.key != key) {
            *self = (self.lines).join(key, self.ticket, waits_for_capacity, late_at);
        }
    }

    pub fn set_slow(&self, is_slow: bool) {
        self.with_line(|line| {
            if let Some(entry) = line.entries.get_mut(&self.ticket) {
                entry.is_slow = is_slow;
            }
            line.wake_front();
        });
    }

    fn with_line<T>(&self, act: impl FnOnce(&mut Line) -> T) -> T {
        act(self.lines.0.lock().entry(self.key.clone()).or_default())
    }
}

impl Drop for LineGuard<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let Some(line) = lines.get_mut(&self.key) else {
            return;
        };
        line.entries.remove(&self.ticket);
        line.wake_front();
        if line.entries.is_empty() {
            lines.remove(&self.key);
        }
    }
}

//! Where waiting requests raise demand: at one member that can grow, or every member would start
//! a server for each of them.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::allocation::{Key, Request};

/// As long as a member counts a waiting request.
const LIFE: Duration = Duration::from_secs(3);
const PURGE_INTERVAL: Duration = Duration::from_millis(500);
/// A line's front tries far more often than its member needs reminding.
const MIN_REMINDER: Duration = Duration::from_millis(750);
/// Without a current estimate, a member may be unable to grow and nobody would know. So each time
/// that this passes, one more member is asked.
const WIDEN_AFTER: Duration = Duration::from_secs(5);

/// A member that is full, in the request's order.
#[derive(Clone, Copy, Debug)]
pub struct Grower<'a> {
    pub member: &'a str,
    /// How many more requests it could serve, if that was ever known.
    pub room: Option<u32>,
    pub fresh: bool,
}

#[derive(Default)]
pub struct Demand(Mutex<Ledger>);

/// A member, the hub's namespace and a fleet.
type Tab = (String, String, Option<String>);

#[derive(Default)]
struct Ledger {
    raised: HashMap<Key, Raised>,
    counts: HashMap<Tab, u32>,
    purged: Option<Instant>,
}

struct Raised {
    tab: Tab,
    /// False if no member had room for it, so it moves to the first that gains some.
    counted: bool,
    since: Instant,
    reminded: Instant,
}

impl Demand {
    /// How long ago a member was told of the request, if it still counts there.
    fn age(&self, key: &Key) -> Option<Duration> {
        let age = self.0.lock().raised.get(key)?.reminded.elapsed();
        (age < LIFE).then_some(age)
    }

    pub fn is_raised(&self, key: &Key) -> bool {
        self.age(key).is_some()
    }

    pub fn is_due(&self, key: &Key) -> bool {
        self.age(key).is_none_or(|age| age >= MIN_REMINDER)
    }

    pub fn settle(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    /// The members to tell of the request now. It stays with one that is starting its server.
    pub fn raise<'a>(&self, request: &Request, growers: &[Grower<'a>]) -> Vec<&'a str> {
        let (mut ledger, key, now) = (self.0.lock(), request.key(), Instant::now());
        ledger.purge();
        let earlier = ledger.remove(&key);
        let tab = |it: &Grower| {
            (
                it.member.into(),
                key.namespace.clone(),
                request.fleet.clone(),
            )
        };
        let is_earlier = |it: &Grower| earlier.as_ref().is_some_and(|was| was.tab.0 == it.member);
        let was_counted = earlier.as_ref().is_some_and(|was| was.counted);
        let keeps = |it: &&Grower| was_counted && is_earlier(it) && it.room != Some(0);
        let has_room = |it: &&Grower| {
            let waiting = ledger.counts.get(&tab(it)).copied().unwrap_or(0);
            it.room.is_none_or(|room| room > waiting)
        };
        let able = (growers.iter().find(keeps)).or_else(|| growers.iter().find(has_room));
        // An estimate never forbids, so with no room anywhere the first member still hears of it.
        let Some(chosen) = able.or(growers.first()) else {
            return Vec::new();
        };
        let since = earlier.as_ref().filter(|_| is_earlier(chosen));
        let since = since.map_or(now, |was| was.since);
        let raised = Raised {
            tab: tab(chosen),
            counted: able.is_some(),
            since,
            reminded: now,
        };
        ledger.insert(key.clone(), raised);

        let more = match chosen.fresh {
            true => 0,
            false => (now - since).div_duration_f32(WIDEN_AFTER) as usize,
        };
        let others = growers.iter().filter(|it| it.member != chosen.member);
        let told = [chosen].into_iter().chain(others.take(more));
        told.map(|it| it.member).collect()
    }
}

impl Ledger {
    fn insert(&mut self, key: Key, raised: Raised) {
        if raised.counted {
            *self.counts.entry(raised.tab.clone()).or_default() += 1;
        }
        self.raised.insert(key, raised);
    }

    fn remove(&mut self, key: &Key) -> Option<Raised> {
        let raised = self.raised.remove(key)?;
        if raised.counted {
            match self.counts.get_mut(&raised.tab) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.counts.remove(&raised.tab)),
            }
        }
        Some(raised)
    }

    fn purge(&mut self) {
        if self.purged.is_some_and(|at| at.elapsed() < PURGE_INTERVAL) {
            return;
        }
        self.purged = Some(Instant::now());
        let lapsed = (self.raised.iter()).filter(|(_, it)| it.reminded.elapsed() >= LIFE);
        for key in Vec::from_iter(lapsed.map(|(key, _)| key.clone())) {
            self.remove(&key);
        }
    }
}

//! Chooses the member at which a waiting request raises demand. It is one member that can grow,
//! since otherwise every member would start a server for the same request.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_model::allocation::{Key, Request};
use tokio::time::Instant;

/// A member counts a waiting request for this long.
const DEMAND_LIFE: Duration = Duration::from_secs(3);
const PURGE_INTERVAL: Duration = Duration::from_millis(500);
/// The front of a waiting line tries far more often than its member needs reminding.
const MIN_REMINDER: Duration = Duration::from_millis(750);
/// Without a current estimate, a member may be unable to grow and nobody would know. So each time
/// that this passes, one more member is asked.
const WIDEN_AFTER: Duration = Duration::from_secs(5);

/// A member that is full. Candidates come in the order of the request's route.
#[derive(Clone, Copy, Debug)]
pub struct DemandCandidate<'a> {
    pub member: &'a str,
    /// This is how many more requests it could serve, if that was ever known.
    pub room: Option<u32>,
    pub fresh: bool,
}

#[derive(Default)]
pub struct Demand(Mutex<DemandTable>);

/// Demand is counted for each member, hub namespace and fleet.
type DemandKey = (String, String, Option<String>);

#[derive(Default)]
struct DemandTable {
    raised: HashMap<Key, RaisedDemand>,
    counts: HashMap<DemandKey, u32>,
    purged: Option<Instant>,
}

struct RaisedDemand {
    demand_key: DemandKey,
    /// This is false if no member had room for it, so it moves to the first that gains some.
    counted: bool,
    since: Instant,
    reminded: Instant,
}

impl Demand {
    /// Returns how long ago a member was told of the request, if it still counts there.
    fn age(&self, key: &Key) -> Option<Duration> {
        let age = self.0.lock().raised.get(key)?.reminded.elapsed();
        (age < DEMAND_LIFE).then_some(age)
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

    /// Returns the members to tell of the request now. It stays with a member that is already
    /// starting its server.
    pub fn raise<'a>(&self, request: &Request, candidates: &[DemandCandidate<'a>]) -> Vec<&'a str> {
        let (mut table, key, now) = (self.0.lock(), request.key(), Instant::now());
        table.purge();
        let earlier = table.remove(&key);
        let demand_key = |it: &DemandCandidate| {
            (
                it.member.into(),
                key.namespace.clone(),
                request.fleet.clone(),
            )
        };
        let is_earlier = |it: &DemandCandidate| {
            earlier
                .as_ref()
                .is_some_and(|was| was.demand_key.0 == it.member)
        };
        let was_counted = earlier.as_ref().is_some_and(|was| was.counted);
        let keeps = |it: &&DemandCandidate| was_counted && is_earlier(it) && it.room != Some(0);
        let has_room = |it: &&DemandCandidate| {
            let waiting = table.counts.get(&demand_key(it)).copied().unwrap_or(0);
            it.room.is_none_or(|room| room > waiting)
        };
        let able = (candidates.iter().find(keeps)).or_else(|| candidates.iter().find(has_room));
        // An estimate never rules a member out, so the first member is told even if none has room.
        let Some(chosen) = able.or(candidates.first()) else {
            return Vec::new();
        };
        let since = earlier.as_ref().filter(|_| is_earlier(chosen));
        let since = since.map_or(now, |was| was.since);
        let raised = RaisedDemand {
            demand_key: demand_key(chosen),
            counted: able.is_some(),
            since,
            reminded: now,
        };
        table.insert(key.clone(), raised);

        let more = match chosen.fresh {
            true => 0,
            false => (now - since).div_duration_f32(WIDEN_AFTER) as usize,
        };
        let others = candidates.iter().filter(|it| it.member != chosen.member);
        let notified = [chosen].into_iter().chain(others.take(more));
        notified.map(|it| it.member).collect()
    }
}

impl DemandTable {
    fn insert(&mut self, key: Key, raised: RaisedDemand) {
        if raised.counted {
            *self.counts.entry(raised.demand_key.clone()).or_default() += 1;
        }
        self.raised.insert(key, raised);
    }

    fn remove(&mut self, key: &Key) -> Option<RaisedDemand> {
        let raised = self.raised.remove(key)?;
        if raised.counted {
            match self.counts.get_mut(&raised.demand_key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.counts.remove(&raised.demand_key)),
            }
        }
        Some(raised)
    }

    fn purge(&mut self) {
        if self.purged.is_some_and(|at| at.elapsed() < PURGE_INTERVAL) {
            return;
        }
        self.purged = Some(Instant::now());
        let lapsed = (self.raised.iter()).filter(|(_, it)| it.reminded.elapsed() >= DEMAND_LIFE);
        for key in Vec::from_iter(lapsed.map(|(key, _)| key.clone())) {
            self.remove(&key);
        }
    }
}

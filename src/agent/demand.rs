//! The requests that wait for each fleet.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_platform::cluster::WorkQueue;
use tokio::time::Instant;

use crate::keys::FleetKey;

/// A request that still waits asks again within this time, so one that was cancelled needs no
/// message.
const DEMAND_TTL: Duration = Duration::from_secs(3);
/// At most this many requests count for each fleet. Later ones still wait, and count as others
/// leave.
const MAX_WAITING: usize = 10_000;

/// Its lock is the innermost, so it may be called under the store's.
pub struct Demand {
    fleets: Mutex<HashMap<FleetKey, Waiters>>,
    queue: WorkQueue<FleetKey>,
}

#[derive(Default)]
struct Waiters {
    until: HashMap<Arc<str>, Instant>,
    in_order: BTreeSet<(Instant, Arc<str>)>,
}

impl Demand {
    /// A fleet is put on `queue` whenever its count changes.
    pub fn new(queue: WorkQueue<FleetKey>) -> Self {
        Self {
            fleets: Mutex::default(),
            queue,
        }
    }

    /// The request counts for three seconds from now, or until it is served.
    pub fn note_waiting(&self, fleet: &FleetKey, request_id: &str) {
        let mut fleets = self.fleets.lock();
        let waiters = fleets.entry(fleet.clone()).or_default();
        let is_known = waiters.remove(request_id);
        if waiters.until.len() < MAX_WAITING {
            let (id, until) = (Arc::<str>::from(request_id), Instant::now() + DEMAND_TTL);
            waiters.until.insert(id.clone(), until);
            waiters.in_order.insert((until, id));
            if !is_known {
                self.queue.add(fleet.clone());
            }
        }
    }

    pub fn served(&self, fleet: &FleetKey, request_id: &str) {
        if (self.fleets.lock().get_mut(fleet)).is_some_and(|it| it.remove(request_id)) {
            self.queue.add(fleet.clone());
        }
    }

    /// Counts the requests that wait now, and queues the fleet again for when the first of them
    /// lapses.
    pub fn waiting(&self, fleet: &FleetKey) -> u32 {
        let (mut fleets, now) = (self.fleets.lock(), Instant::now());
        let Some(waiters) = fleets.get_mut(fleet) else {
            return 0;
        };
        while let Some((until, id)) = waiters.in_order.first().cloned() {
            if until > now {
                self.queue.add_after(fleet.clone(), until - now);
                return u32::try_from(waiters.until.len()).unwrap_or(u32::MAX);
            }
            waiters.remove(&id);
        }
        fleets.remove(fleet);
        0
    }
}

impl Waiters {
    fn remove(&mut self, request_id: &str) -> bool {
        let entry = self.until.remove_entry(request_id);
        entry.is_some_and(|(id, until)| self.in_order.remove(&(until, id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_counts_once_until_it_is_served_or_stops_asking() {
        let (queue, fleet) = (WorkQueue::new(), FleetKey::new("default", "arena"));
        let (demand, start) = (Demand::new(queue.clone()), Instant::now());
        for id in ["served", "cancelled", "patient", "patient"] {
            demand.note_waiting(&fleet, id);
        }
        demand.served(&fleet, "served");
        assert_eq!(demand.waiting(&queue.next().await), 2);

        tokio::time::advance(Duration::from_secs(1)).await;
        demand.note_waiting(&fleet, "patient");
        for (waiting, seconds) in [(1, 3), (0, 4)] {
            assert_eq!(demand.waiting(&queue.next().await), waiting);
            assert_eq!(start.elapsed(), Duration::from_secs(seconds));
        }
        assert!(demand.fleets.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn the_count_is_bounded() {
        let (demand, fleet) = (Demand::new(WorkQueue::new()), FleetKey::new("a", "b"));
        (0..MAX_WAITING + 5).for_each(|id| demand.note_waiting(&fleet, &id.to_string()));
        assert_eq!(demand.waiting(&fleet) as usize, MAX_WAITING);
    }
}

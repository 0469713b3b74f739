//! When each sidecar was last heard. It is kept in memory, and costs the API server nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_model::resources::game_server::GameServer;
use tokio::sync::watch;
use tokio::time::Instant;

/// A server is given out for this long after its sidecar was heard.
pub const DURATION: Duration = Duration::from_secs(3);
/// A sidecar that comes back sends its waiting calls at once, and they are stored within this time.
const CATCH_UP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SidecarLease {
    /// The sidecar was alive then or later.
    pub heard: Instant,
    /// The last generation of the server whose sold seats the sidecar has confirmed.
    pub confirmed: i64,
    /// How long before `heard` the oldest call had come that was not yet stored.
    pub backlog: Duration,
}

impl SidecarLease {
    #[cfg(test)]
    pub fn new(heard: Instant, confirmed: i64) -> Self {
        Self {
            heard,
            confirmed,
            backlog: Duration::ZERO,
        }
    }

    pub fn is_current(self) -> bool {
        self.heard.elapsed() < DURATION
    }
}

/// The leases, by the uid of the server. Clones share their contents.
#[derive(Clone, Default)]
pub struct SidecarLeases {
    leases: Arc<Mutex<Leases>>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct Leases {
    /// Beside each lease is the time since which it has not lapsed.
    by_server: HashMap<Arc<str>, (SidecarLease, Instant)>,
    /// The renewals that may still be current, oldest first, for the other replicas.
    recent: VecDeque<(Arc<str>, SidecarLease)>,
    /// How many renewals there have been.
    cursor: u64,
}

impl SidecarLeases {
    /// A lease that has lapsed is still returned, for as long as its server exists.
    pub fn of(&self, server: &GameServer) -> Option<SidecarLease> {
        let uid = server.metadata.uid.as_deref()?;
        self.leases.lock().by_server.get(uid).map(|it| it.0)
    }

    /// Gives the time up to which the stored server has all that the game has said, unless the
    /// sidecar is silent or has only just come back.
    pub fn steadily_heard(&self, server: &GameServer) -> Option<Instant> {
        let uid = server.metadata.uid.as_deref()?;
        let (lease, since) = *self.leases.lock().by_server.get(uid)?;
        let is_steady = lease.is_current() && lease.heard >= since + CATCH_UP;
        lease.heard.checked_sub(lease.backlog).filter(|_| is_steady)
    }

    /// A lease never moves backwards, so renewals may come in any order and more than once.
    pub fn renew(&self, uid: &str, renewal: SidecarLease) {
        let mut leases = self.leases.lock();
        let known = leases.by_server.get_key_value(uid);
        let uid = known.map_or_else(|| uid.into(), |(uid, _)| uid.clone());
        let before = known.map(|(_, (lease, _))| *lease);
        let unbroken = known.filter(|(_, (lease, _))| lease.is_current());
        let since = unbroken.map_or_else(Instant::now, |(_, (_, since))| *since);
        let after = before.map_or(renewal, |before| SidecarLease {
            confirmed: before.confirmed.max(renewal.confirmed),
            ..std::cmp::max_by_key(before, renewal, |it| (it.heard, it.backlog))
        });
        if before == Some(after) {
            return;
        }
        leases.by_server.insert(uid.clone(), (after, since));
        while (leases.recent.pop_front_if(|(_, lease)| !lease.is_current())).is_some() {}
        leases.recent.push_back((uid, after));
        leases.cursor += 1;
        drop(leases);
        if !before.is_some_and(|it| it.is_current() && it.confirmed == after.confirmed) {
            self.changes.send_replace(());
        }
    }

    /// Changes when a sidecar arrives, comes back or confirms seats. A request may be waiting for
    /// that.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Gives the renewals after a cursor, and the next cursor. From 0, they cover every current
    /// lease.
    pub fn since(&self, cursor: u64) -> (Vec<(Arc<str>, SidecarLease)>, u64) {
        let leases = self.leases.lock();
        let count = usize::try_from(leases.cursor.saturating_sub(cursor)).unwrap_or(usize::MAX);
        let renewals = leases.recent.iter().rev().take(count).rev();
        (renewals.cloned().collect(), leases.cursor)
    }

    /// Forgets the lapsed leases of servers that no longer exist.
    pub fn retain(&self, exists: impl Fn(&str) -> bool) {
        let mut leases = self.leases.lock();
        (leases.by_server).retain(|uid, (lease, _)| lease.is_current() || exists(uid));
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::fixtures::server;
    use roadstead_model::resources::game_server::State;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lease_lapses_and_a_renewal_that_was_held_up_does_not_revive_it() {
        let (leases, server) = (SidecarLeases::default(), server("a", State::Ready));
        let is_current = || leases.of(&server).is_some_and(SidecarLease::is_current);
        let lease = SidecarLease::new;
        let (first, second) = (Instant::now(), Instant::now() + DURATION);
        assert!(!is_current());
        leases.renew("uid-a", lease(first, 7));
        sleep(DURATION - Duration::from_millis(1)).await;
        assert!(is_current());
        sleep(Duration::from_millis(1)).await;
        leases.renew("uid-a", lease(first, 7));
        assert!(!is_current());

        leases.renew("uid-a", lease(second, 0));
        assert_eq!(
            leases.since(0),
            (vec![("uid-a".into(), lease(second, 7))], 2)
        );
        assert_eq!(leases.since(2), (vec![], 2));
        sleep(DURATION).await;
        leases.retain(|_| true);
        assert_eq!(leases.of(&server), Some(lease(second, 7)));
        leases.retain(|_| false);
        assert_eq!(leases.of(&server), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_sidecar_that_comes_back_gets_time_to_send_its_calls() {
        let (leases, server) = (SidecarLeases::default(), server("a", State::Allocated));
        let mut steady = String::new();
        for second in "hhhh....hhh".chars() {
            let (heard, confirmed) = (Instant::now(), 0);
            if second == 'h' {
                leases.renew("uid-a", SidecarLease::new(heard, confirmed));
            }
            steady.push(leases.steadily_heard(&server).map_or('.', |_| 's'));
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(steady, "..ssss....s");

        let (heard, backlog) = (Instant::now(), Duration::from_secs(5));
        let lease = SidecarLease::new(heard, 0);
        leases.renew("uid-a", SidecarLease { backlog, ..lease });
        assert_eq!(leases.steadily_heard(&server), Some(heard - backlog));
    }
}

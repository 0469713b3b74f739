//! Sends each transaction to the best member of etcd, and tells a store that is down from one that
//! is only slow.

#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use roadstead_proto::etcd::{StatusResponse, TxnRequest, TxnResponse};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::etcd::{Etcd, Unavailable};
use super::ops;
use crate::metrics::StoreMetrics;

/// A transaction gets at least the first of these, and the second while its member seems well.
const MIN_WAIT: Duration = Duration::from_millis(750);
const MAX_WAIT: Duration = Duration::from_secs(5);
/// The store is down after this many ticks in which no member has shown that it has a leader. They
/// are counted, so that a replica that was paused does not take its own absence for an outage.
const TICK: Duration = Duration::from_millis(100);
const TICKS_UNTIL_DOWN: u32 = 20;
/// Each member is asked for its status this often, and is avoided if it takes longer to answer.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);
/// Early releases of etcd 3.4 can lose a read in an election, and then hold up all reads for 7 s.
/// So for this long, reads go through its log as writes do.
const AFTER_ELECTION: Duration = Duration::from_secs(8);

pub struct Endpoints {
    members: watch::Sender<Arc<[Arc<Endpoint>]>>,
    /// This rotates the choice among members that look equally bad.
    failures: AtomicUsize,
    silent_ticks: AtomicU32,
    last_error: Mutex<Option<Unavailable>>,
    metrics: StoreMetrics,
}

struct Endpoint {
    etcd: Arc<dyn Etcd>,
    status: Mutex<Option<StatusResponse>>,
    /// The last term in which it had a leader, and when that was first seen.
    term: Mutex<Option<(u64, Instant)>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoreHealth {
    /// Why the store is down, if it is.
    pub outage: Option<Unavailable>,
    pub members: usize,
    pub members_up: usize,
    /// The size of the largest member's database.
    pub size_bytes: u64,
}

/// The variants are ordered from the worst to the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Down,
    Follower,
    /// Asking the leader saves a hop.
    Leader,
}

impl Endpoint {
    fn role(&self) -> Role {
        match &*self.status.lock() {
            Some(status) if status.leader == 0 || status.is_learner => Role::Down,
            Some(status)
                if status
                    .header
                    .is_some_and(|it| it.member_id == status.leader) =>
            {
                Role::Leader
            }
            Some(_) => Role::Follower,
            None => Role::Down,
        }
    }

    fn leader(&self) -> Option<u64> {
        Some(self.status.lock().as_ref()?.leader).filter(|it| *it != 0)
    }
}

impl Endpoints {
    pub fn new(members: Vec<Arc<dyn Etcd>>, metrics: StoreMetrics) -> Self {
        let endpoints = Self {
            members: watch::Sender::default(),
            failures: AtomicUsize::new(0),
            silent_ticks: AtomicU32::new(0),
            last_error: Mutex::default(),
            metrics,
        };
        endpoints.set_members(members);
        endpoints
    }

    /// What is known of the members that stay is kept.
    pub fn set_members(&self, members: Vec<Arc<dyn Etcd>>) {
        let before = self.members();
        let endpoint = |etcd: Arc<dyn Etcd>| {
            let known = before.iter().find(|it| Arc::ptr_eq(&it.etcd, &etcd));
            known.cloned().unwrap_or_else(|| {
                Arc::new(Endpoint {
                    etcd,
                    status: Mutex::default(),
                    term: Mutex::default(),
                })
            })
        };
        (self.members).send_replace(members.into_iter().map(endpoint).collect());
    }

    fn members(&self) -> Arc<[Arc<Endpoint>]> {
        self.members.borrow().clone()
    }

    /// Tries one member, once.
    pub async fn txn(&self, mut request: TxnRequest) -> Result<TxnResponse, Unavailable> {
        let members = self.members();
        let (count, turn) = (members.len(), self.failures.load(Ordering::Relaxed));
        let rotated = members.iter().cycle().skip(turn % count.max(1));
        let best = rotated.take(count).max_by_key(|it| it.role());
        let endpoint = best.ok_or_else(|| Unavailable("it has no member".into()))?;
        let failure_count = request.failure.len();
        if (endpoint.term.lock()).is_some_and(|(_, since)| since.elapsed() < AFTER_ELECTION) {
            ops::send_through_log(&mut request);
        }
        let (sent, leader) = (Instant::now(), endpoint.leader());
        let mut answer = tokio::select! {
            biased;
            answer = endpoint.etcd.txn(request) => answer,
            () = self.give_up(endpoint, leader) => Err(Unavailable("it gave no answer".into())),
        };
        match &mut answer {
            Ok(reply) => {
                if !reply.succeeded {
                    reply.responses.truncate(failure_count);
                }
                self.silent_ticks.store(0, Ordering::Relaxed);
                self.metrics.durations.observe(sent.elapsed().as_secs_f64());
            }
            Err(_) => {
                *endpoint.status.lock() = None;
                self.failures.fetch_add(1, Ordering::Relaxed);
            }
        }
        answer
    }

    /// Returns when a transaction would do better to be sent again. One that etcd has forwarded to
    /// a leader that then died is never answered.
    async fn give_up(&self, endpoint: &Endpoint, leader: Option<u64>) {
        let sent = Instant::now();
        let is_deposed = || {
            leader
                .zip(endpoint.leader())
                .is_some_and(|(then, now)| then != now)
        };
        while sent.elapsed() < MIN_WAIT && !is_deposed() {
            sleep(TICK.min(MIN_WAIT.saturating_sub(sent.elapsed()))).await;
        }
        while sent.elapsed() < MAX_WAIT && self.check().is_ok() {
            let is_better = |other: &Arc<Endpoint>| match endpoint.leader() {
                Some(now) => Some(now) != leader,
                None => other.role() != Role::Down,
            };
            if self.members().iter().any(is_better) {
                return;
            }
            sleep(TICK).await;
        }
    }

    /// Fails while the store is down.
    pub fn check(&self) -> Result<(), Unavailable> {
        if self.silent_ticks.load(Ordering::Relaxed) < TICKS_UNTIL_DOWN {
            return Ok(());
        }
        let cause = self.last_error.lock().clone();
        Err(cause.unwrap_or_else(|| Unavailable("no member answers and has a leader".into())))
    }

    pub fn health(&self) -> StoreHealth {
        let size = |it: &Arc<Endpoint>| Some(it.status.lock().as_ref()?.db_size.unsigned_abs());
        let all = self.members();
        let members = || all.iter();
        StoreHealth {
            outage: self.check().err(),
            members: all.len(),
            members_up: members().filter(|it| it.role() != Role::Down).count(),
            size_bytes: members().filter_map(size).max().unwrap_or(0),
        }
    }

    /// Returns the latest revision that a member of this store has shown. It needs no leader.
    pub fn latest_revision(&self, cluster_id: u64) -> i64 {
        let members = self.members();
        let headers = members
            .iter()
            .filter_map(|it| it.status.lock().as_ref()?.header);
        let ours = headers.filter(|it| it.cluster_id == cluster_id);
        ours.map(|it| it.revision).max().unwrap_or(0)
    }

    /// Unlike the size of the database, this leaves out its free pages.
    pub fn bytes_in_use(&self) -> u64 {
        let used =
            |it: &Arc<Endpoint>| Some(it.status.lock().as_ref()?.db_size_in_use.unsigned_abs());
        self.members().iter().filter_map(used).max().unwrap_or(0)
    }

    /// Never returns.
    pub async fn monitor(&self) {
        let polls = async {
            let mut changes = self.members.subscribe();
            loop {
                let members = changes.borrow_and_update().clone();
                self.metrics.members.set(members.len() as i64);
                self.report();
                let polls = join_all(Vec::from_iter(
                    members.iter().map(|it| self.keep_polling(it)),
                ));
                tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    _ = polls, if !members.is_empty() => {}
                }
            }
        };
        let ticks = async {
            loop {
                sleep(TICK).await;
                let tick = |count: u32| count.checked_add(1);
                let _ =
                    (self.silent_ticks).fetch_update(Ordering::Relaxed, Ordering::Relaxed, tick);
            }
        };
        tokio::join!(polls, ticks);
    }

    fn report(&self) {
        let health = self.health();
        self.metrics.members_up.set(health.members_up as i64);
        self.metrics.size.set(health.size_bytes as i64);
    }

    async fn keep_polling(&self, member: &Endpoint) {
        loop {
            self.poll_status(member).await;
            self.report();
            let (members, asked) = (self.members(), Instant::now());
            let has = |role: Role| members.iter().any(|it| it.role() == role);
            // Calls are waiting for the outcome of an election, so the others are asked more often.
            let answers = member.status.lock().is_some();
            let awaits_leader = || answers && has(Role::Down) && !has(Role::Leader);
            sleep(TICK).await;
            while asked.elapsed() < STATUS_INTERVAL && !awaits_leader() {
                sleep(TICK).await;
            }
        }
    }

    async fn poll_status(&self, member: &Endpoint) {
        let mut asked = pin!(member.etcd.status());
        let status = match timeout(STATUS_INTERVAL, &mut asked).await {
            Ok(status) => status,
            Err(_) => {
                *member.status.lock() = None;
                asked.await
            }
        };
        *self.last_error.lock() = status.as_ref().err().cloned();
        if let Some(status) = status.as_ref().ok().filter(|it| it.leader != 0) {
            let mut term = member.term.lock();
            term.take_if(|(known, _)| *known != status.raft_term);
            term.get_or_insert((status.raft_term, Instant::now()));
        }
        *member.status.lock() = status.ok();
        if member.role() != Role::Down {
            self.silent_ticks.store(0, Ordering::Relaxed);
        }
    }
}

//! Sends each transaction to the best member of etcd, and tells a store that is down from one that
//! is only slow.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use roadstead_proto::etcd::{StatusResponse, TxnRequest, TxnResponse};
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
    members: Vec<Endpoint>,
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
            Some(status) if status.leader == 0 => Role::Down,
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
        let endpoint = |etcd| Endpoint {
            etcd,
            status: Mutex::default(),
            term: Mutex::default(),
        };
        Self {
            members: members.into_iter().map(endpoint).collect(),
            failures: AtomicUsize::new(0),
            silent_ticks: AtomicU32::new(0),
            last_error: Mutex::default(),
            metrics,
        }
    }

    /// Tries one member, once.
    pub async fn txn(&self, mut request: TxnRequest) -> Result<TxnResponse, Unavailable> {
        let (count, turn) = (self.members.len(), self.failures.load(Ordering::Relaxed));
        let rotated = self.members.iter().cycle().skip(turn % count.max(1));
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
        let end = Instant::now() + MAX_WAIT;
        sleep(MIN_WAIT).await;
        while Instant::now() < end && self.check().is_ok() {
            let is_better = |other: &Endpoint| match endpoint.leader() {
                Some(now) => Some(now) != leader,
                None => other.role() != Role::Down,
            };
            if self.members.iter().any(is_better) {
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
        let size = |it: &Endpoint| Some(it.status.lock().as_ref()?.db_size.unsigned_abs());
        let members = || self.members.iter();
        StoreHealth {
            outage: self.check().err(),
            members: self.members.len(),
            members_up: members().filter(|it| it.role() != Role::Down).count(),
            size_bytes: members().filter_map(size).max().unwrap_or(0),
        }
    }

    /// Unlike the size of the database, this leaves out its free pages.
    pub fn bytes_in_use(&self) -> u64 {
        let used = |it: &Endpoint| Some(it.status.lock().as_ref()?.db_size_in_use.unsigned_abs());
        self.members.iter().filter_map(used).max().unwrap_or(0)
    }

    /// Never returns.
    pub async fn monitor(&self) {
        self.metrics.members.set(self.members.len() as i64);
        let polls = self.members.iter().map(|member| async {
            loop {
                self.poll_status(member).await;
                let health = self.health();
                self.metrics.members_up.set(health.members_up as i64);
                self.metrics.size.set(health.size_bytes as i64);
                sleep(STATUS_INTERVAL).await;
            }
        });
        let ticks = async {
            loop {
                sleep(TICK).await;
                let tick = |count: u32| count.checked_add(1);
                let _ =
                    (self.silent_ticks).fetch_update(Ordering::Relaxed, Ordering::Relaxed, tick);
            }
        };
        tokio::join!(join_all(Vec::from_iter(polls)), ticks);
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

#[cfg(test)]
mod tests {
    use roadstead_platform::telemetry::Ops;
    use roadstead_proto::etcd::ResponseHeader;

    use super::*;
    use crate::metrics::Metrics;

    const SECOND: Duration = Duration::from_secs(1);
    const FROZEN: Duration = Duration::from_secs(3600);

    /// The members of one store share who leads, and how long each takes to answer.
    struct Member(u64, Arc<Mutex<(u64, [Duration; 3])>>);

    #[tonic::async_trait]
    impl Etcd for Member {
        async fn txn(&self, _: TxnRequest) -> Result<TxnResponse, Unavailable> {
            let (leader, delays) = *self.1.lock();
            sleep(delays[self.0 as usize - 1].max(delays[leader as usize - 1])).await;
            Ok(TxnResponse::default())
        }

        async fn status(&self) -> Result<StatusResponse, Unavailable> {
            let (leader, delays) = *self.1.lock();
            if delays[self.0 as usize - 1] == FROZEN {
                sleep(SECOND * 3).await;
                return Err(Unavailable("frozen".into()));
            }
            let header = ResponseHeader {
                member_id: self.0,
                ..Default::default()
            };
            Ok(StatusResponse {
                header: Some(header),
                leader,
                ..Default::default()
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_store_is_waited_for_and_a_dead_leader_or_store_is_not() {
        let quick = Duration::ZERO;
        for (delays, next_leader, is_served, longest) in [
            ([SECOND * 4; 3], 1, true, SECOND * 4),
            ([FROZEN, quick, quick], 2, true, SECOND * 5 / 2),
            ([quick, FROZEN, quick], 1, true, quick),
            ([FROZEN; 3], 1, false, SECOND * 5 / 2),
        ] {
            let state = Arc::new(Mutex::new((1, [quick; 3])));
            let members = (1..=3).map(|id| Arc::new(Member(id, state.clone())) as _);
            let endpoints = Endpoints::new(members.collect(), Metrics::new(&Ops::new()).store);
            let call = async {
                sleep(SECOND).await;
                state.lock().1 = delays;
                let began = Instant::now();
                while endpoints.check().is_ok() {
                    if endpoints.txn(TxnRequest::default()).await.is_ok() {
                        break;
                    }
                }
                (endpoints.check().is_ok(), began.elapsed())
            };
            let elect = async {
                sleep(SECOND * 5 / 2).await;
                state.lock().0 = next_leader;
            };
            let (served, took) = tokio::select! {
                outcome = call => outcome,
                _ = async { tokio::join!(elect, endpoints.monitor()) } => unreachable!(),
            };
            assert!(
                served == is_served && took <= longest,
                "{delays:?} {took:?}"
            );
        }
    }

    /// A member that is elected again at this time, and then answers no read for 7 s.
    struct LosesRead(Instant);

    #[tonic::async_trait]
    impl Etcd for LosesRead {
        async fn txn(&self, request: TxnRequest) -> Result<TxnResponse, Unavailable> {
            if request.failure.is_empty() {
                tokio::time::sleep_until(self.0 + SECOND * 7).await;
            }
            Ok(TxnResponse {
                succeeded: request.failure.is_empty(),
                ..Default::default()
            })
        }

        async fn status(&self) -> Result<StatusResponse, Unavailable> {
            Ok(StatusResponse {
                leader: 1,
                raft_term: 1 + u64::from(Instant::now() >= self.0),
                ..Default::default()
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn reads_go_through_the_log_only_just_after_an_election() {
        let member = Arc::new(LosesRead(Instant::now() + SECOND * 20));
        let endpoints = Endpoints::new(vec![member], Metrics::new(&Ops::new()).store);
        let reads = async {
            for (pause, is_plain_read) in [(21, false), (10, true)] {
                sleep(SECOND * pause).await;
                let read = timeout(TICK, endpoints.txn(TxnRequest::default())).await;
                assert_eq!(read.unwrap().unwrap().succeeded, is_plain_read);
            }
        };
        tokio::select! {
            () = reads => {}
            () = endpoints.monitor() => unreachable!(),
        }
    }
}

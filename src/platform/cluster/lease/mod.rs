//! Leader election on a Lease.
//!
//! Every write is conditional, and no clocks are compared across machines: a leader counts its
//! term from before it sent the renewal, a follower from after it saw it.
//!
//! Somebody may delete the Lease, so nothing relies on its history. An epoch is the resourceVersion
//! of the write that began the term, and we assume that a missing Lease still has a holder.

mod handover;

use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, future};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Change, describe, status_code};

/// How long a follower lets a Lease go unrenewed before taking it.
const LEASE: Duration = Duration::from_secs(6);
/// A leader stops after this time, which is shorter than `LEASE` in case its clock runs slow.
const RENEW_DEADLINE: Duration = Duration::from_millis(5500);
const RENEWAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(250);
/// A renewal that has had no answer for this long is joined by another.
const HEDGE: Duration = Duration::from_secs(1);
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Leadership {
    /// The epoch grows with every acquisition, even if the Lease was deleted in between.
    Leading {
        epoch: u64,
    },
    Following {
        holder: String,
    },
    Unknown,
}

#[derive(Clone)]
pub struct Election {
    leadership: watch::Sender<Leadership>,
    term: Arc<Mutex<Option<Term>>>,
    handover: Arc<Mutex<Option<Handover>>>,
    finished: CancellationToken,
}

/// Gives the version to leave for the successor of the term with that epoch.
type Handover = (u64, Box<dyn Fn() -> u64 + Send>);

#[derive(Clone, Copy)]
struct Term {
    epoch: u64,
    ends: Instant,
    inherited: Option<u64>,
}

impl Election {
    /// Campaigns until `stop`, and then gives the Lease up so that a follower takes it at once.
    /// It goes on saying who leads for some seconds, so that calls under way can be passed on.
    pub fn start(
        client: Client,
        namespace: &str,
        name: &str,
        holder: String,
        stop: CancellationToken,
    ) -> Self {
        let election = Self {
            leadership: watch::Sender::new(Leadership::Unknown),
            term: Arc::default(),
            handover: Arc::default(),
            finished: CancellationToken::new(),
        };
        let mut candidate = Candidate {
            api: Api::namespaced(client, namespace),
            name: name.to_owned(),
            holder,
            election: election.clone(),
            acquired: None,
            epoch: None,
        };
        tokio::spawn(async move {
            let finished = candidate.election.finished.clone().drop_guard();
            stop.run_until_cancelled(candidate.run()).await;
            candidate.step_down();
            if !matches!(
                timeout(RELEASE_DEADLINE, candidate.release()).await,
                Ok(Ok(()))
            ) {
                tracing::warn!(lease = candidate.name, "left the lease to expire");
            }
            drop(finished);
            let _ = timeout(LEASE, candidate.follow()).await;
        });
        election
    }

    pub fn subscribe(&self) -> watch::Receiver<Leadership> {
        self.leadership.subscribe()
    }

    /// This reads the clock, so it is right even when the process has just woken from a pause.
    pub fn is_leader(&self, epoch: u64) -> bool {
        let term = *self.term.lock();
        term.is_some_and(|term| term.epoch == epoch && Instant::now() < term.ends)
    }

    /// Has a release of this term leave a resourceVersion for the successor. `version` is called
    /// when [`Self::is_leader`] has turned false for good.
    pub fn hand_over(&self, epoch: u64, version: impl Fn() -> u64 + Send + 'static) {
        *self.handover.lock() = Some((epoch, Box::new(version)));
    }

    /// The resourceVersion that the term just before this one left.
    pub fn inherited(&self, epoch: u64) -> Option<u64> {
        self.term.lock().filter(|it| it.epoch == epoch)?.inherited
    }

    /// Returns after `stop`, once the Lease is given up or 2 s have passed.
    pub async fn released(&self) {
        self.finished.cancelled().await;
    }

    fn announce(&self, new: Leadership) {
        self.leadership
            .send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
    }
}

struct Candidate {
    api: Api<Lease>,
    name: String,
    holder: String,
    election: Election,
    /// Tells this process's Lease from that of another with the same name.
    acquired: Option<MicroTime>,
    /// The epoch of that acquisition, if it is known to have succeeded.
    epoch: Option<u64>,
}

impl Candidate {
    async fn run(&mut self) {
        loop {
            if let Some((lease, sent, inherited)) = self.campaign().await {
                self.lead(lease, sent, inherited).await;
                self.step_down();
            }
        }
    }

    async fn follow(&mut self) {
        let mut versions = self.versions();
        while let Some(lease) = versions.next().await {
            self.observe(lease.as_ref());
        }
    }

    fn versions(&self) -> impl Stream<Item = Option<Lease>> + Unpin + use<> {
        let config = Config::default().fields(&format!("metadata.name={}", self.name));
        super::watch(self.api.clone(), config).filter_map(|change| {
            future::ready(match change {
                Change::Listed(mut all) => Some(all.pop()),
                Change::Applied(lease) => Some(Some(lease)),
                Change::Deleted(_) => Some(None),
                Change::Lost(_) | Change::Resumed => None,
            })
        })
    }

    fn step_down(&self) {
        if self.election.term.lock().take().is_some() {
            tracing::info!(lease = self.name, "stopped leading");
        }
        self.election.announce(Leadership::Unknown);
    }

    fn is_mine(&self, lease: &Lease) -> bool {
        let acquired = lease.spec.iter().flat_map(|spec| &spec.acquire_time).next();
        holder_of(lease) == Some(&self.holder)
            && acquired.is_some_and(|time| Some(time) == self.acquired.as_ref())
    }

    /// Returns the Lease, when it was asked for and the version that was left on it. Returns nothing
    /// if it must be looked at again.
    async fn campaign(&mut self) -> Option<(Lease, Instant, Option<u64>)> {
        let mut versions = self.versions();
        let mut seen: Option<Lease> = None;
        let mut free_at: Option<Instant> = None;
        loop {
            let current = tokio::select! {
                biased;
                current = versions.next() => current?,
                () = sleep_until(free_at.unwrap_or_else(Instant::now)), if free_at.is_some() => {
                    self.election.announce(Leadership::Unknown);
                    let (sent, mut free) = (Instant::now(), seen.clone());
                    let inherited = free.as_mut().and_then(handover::take);
                    match timeout(RENEW_DEADLINE, self.acquire(free)).await {
                        Ok(Ok(lease)) => return self.is_mine(&lease).then_some((lease, sent, inherited)),
                        Ok(Err(error)) if status_code(&error) == Some(409) => return None,
                        Ok(Err(error)) => self.warn("cannot take the lease", &error),
                        Err(_) => {}
                    }
                    free_at = Some(Instant::now() + RENEWAL);
                    continue;
                }
            };
            if free_at.is_none() || current != seen {
                free_at = Some(Instant::now() + self.observe(current.as_ref()));
                seen = current;
            }
        }
    }

    /// Returns how long this version of the Lease must stand before it may be taken.
    fn observe(&mut self, lease: Option<&Lease>) -> Duration {
        let held = lease.filter(|lease| !self.is_mine(lease));
        let Some(holder) = held.and_then(holder_of) else {
            return Duration::ZERO;
        };
        self.election.announce(if *holder == self.holder {
            // The holder is an earlier process with our name, or we have only just created the
            // Lease.
            Leadership::Unknown
        } else {
            let holder = holder.clone();
            Leadership::Following { holder }
        });
        LEASE
    }

    /// The holder of a deleted Lease leads on until it notices. So a Lease that has to be created
    /// does not count as this process's own, and must run out like any other before it is taken.
    async fn acquire(&mut self, seen: Option<Lease>) -> kube::Result<Lease> {
        let (exists, acquired) = (seen.is_some(), Some(now()));
        let mut lease = seen.unwrap_or_default();
        let transitions = lease.spec.and_then(|spec| spec.lease_transitions);
        lease.metadata.name = Some(self.name.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: Some(LEASE.as_secs() as i32),
            lease_transitions: Some(transitions.unwrap_or(0).saturating_add(1)),
            acquire_time: acquired.clone().filter(|_| exists),
            renew_time: acquired.clone(),
            ..Default::default()
        });
        (self.acquired, self.epoch) = (acquired, None);
        if exists {
            self.replace(&lease).await
        } else {
            self.api.create(&PostParams::default(), &lease).await
        }
    }

    async fn lead(&mut self, mut lease: Lease, mut sent: Instant, inherited: Option<u64>) {
        let epoch = super::version(&lease.metadata);
        self.epoch = Some(epoch);
        tracing::info!(lease = self.name, epoch, "leading");
        loop {
            let ends = sent + RENEW_DEADLINE;
            *self.election.term.lock() = Some(Term {
                epoch,
                ends,
                inherited,
            });
            self.election.announce(Leadership::Leading { epoch });
            sleep_until(sent + RENEWAL).await;
            match timeout_at(ends, self.renew(lease)).await {
                // A term that has lapsed is never resumed: `holds` may have said no already.
                Ok(Some(renewed)) if Instant::now() < ends => (lease, sent) = renewed,
                _ => return,
            }
        }
    }

    /// Tries until it succeeds or the Lease is another's; the caller bounds it by the term. One
    /// frozen connection must not cost the term, nor may a slow answer be thrown away, so tries
    /// overlap.
    async fn renew(&self, lease: Lease) -> Option<(Lease, Instant)> {
        let mut tries = FuturesUnordered::new();
        tries.push(self.try_to_renew(Some(lease)));
        let mut pause = HEDGE;
        loop {
            tokio::select! {
                Some(outcome) = tries.next() => match outcome {
                    Ok(renewed) => return renewed,
                    Err(error) => {
                        self.warn("cannot renew the lease", &error);
                        pause = if tries.is_empty() { RETRY } else { HEDGE };
                    }
                },
                () = sleep(pause) => {
                    // An earlier write may have landed although its answer was lost.
                    tries.push(self.try_to_renew(None));
                    pause = HEDGE;
                }
            }
        }
    }

    /// Reads the Lease first, unless it is `known`. Gives nothing if it is another's.
    async fn try_to_renew(&self, known: Option<Lease>) -> kube::Result<Option<(Lease, Instant)>> {
        let current = match known {
            None => self.api.get_opt(&self.name).await?,
            known => known,
        };
        let Some(mut lease) = current.filter(|lease| self.is_mine(lease)) else {
            return Ok(None);
        };
        let sent = Instant::now();
        lease.spec.get_or_insert_default().renew_time = Some(now());
        Ok(Some((self.replace(&lease).await?, sent)))
    }

    async fn release(&self) -> kube::Result<()> {
        while self.acquired.is_some() {
            let current = self.api.get_opt(&self.name).await?;
            let Some(mut lease) = current.filter(|lease| self.is_mine(lease)) else {
                break;
            };
            lease.spec.get_or_insert_default().holder_identity = None;
            if let Some((epoch, version)) = &*self.election.handover.lock()
                && self.epoch == Some(*epoch)
            {
                handover::leave(&mut lease, version());
            }
            match self.replace(&lease).await {
                // A renewal was still on its way.
                Err(error) if status_code(&error) == Some(409) => {}
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }

    async fn replace(&self, lease: &Lease) -> kube::Result<Lease> {
        let params = PostParams::default();
        self.api.replace(&self.name, &params, lease).await
    }

    fn warn(&self, what: &str, error: &kube::Error) {
        tracing::warn!(lease = self.name, cause = describe(error), "{what}");
    }
}

fn holder_of(lease: &Lease) -> Option<&String> {
    let holder = lease.spec.as_ref()?.holder_identity.as_ref();
    holder.filter(|holder| !holder.is_empty())
}

/// The time is cut to the precision that is stored, so that it compares equal when read back.
fn now() -> MicroTime {
    let now = Timestamp::now();
    MicroTime(Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now))
}

#[cfg(test)]
mod tests;

//! Takes one call's attempts through its id's record.
//!
//! An attempt is [opened](Tracker::open), [kept alive](Tracker::keep_alive) while its member is
//! asked, and then refused, abandoned or [disclosed](Tracker::disclose). A tracker that is dropped
//! abandons its attempt, which covers every way to lose an answer, a caller who hangs up among them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use roadstead_api::fair_limit::FairPermit;
use roadstead_api::loading;
use roadstead_model::allocation::Key;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::denial::check_deniable;
use super::record::{ANSWER_LEASE, Binding, Fact, Record, State, StoredAttempt};
use super::records::{Context, Records, Versioned};
use super::revocations::{Revocation, Revocations};
use super::view::View;
use crate::members::connection::MemberConnection;
use crate::members::directory::{Directory, Federation};
use crate::store::{Unavailable, Urgency};

/// An answer that takes longer costs a second write before the reply. In return, its server is
/// reclaimed if this replica dies while it waits. At a member whose last answer took longer, an
/// attempt is overdue from the start.
const OVERDUE_AFTER: Duration = Duration::from_millis(50);
/// This is well within a lease, so that no other call takes the attempt over.
const RENEWAL: Duration = Duration::from_millis(500);
/// The pause between two looks at a record that another call is using doubles from the first of
/// these to the second.
const MIN_POLL: Duration = Duration::from_millis(2);
const MAX_POLL: Duration = Duration::from_millis(100);
/// This fits into the 250 ms by which an answer may be late, and into the second that a dead member
/// may cost.
const MAX_STORE_WAIT: Duration = Duration::from_millis(200);

/// What the trackers of one replica share.
pub struct Shared {
    pub records: Arc<Records>,
    pub revocations: Revocations,
    pub directory: Directory,
    pub unfinished: TaskTracker,
}

/// Why a call may not go on as it meant to.
#[derive(Debug)]
pub enum Blocked {
    /// The id has a server, or another call is getting one.
    IdInUse,
    /// The same is true in one of the request's other namespaces.
    IdInOtherNamespace,
    TooManyAttempts,
    /// The store has yet to be filled from this member, and has been new for that long.
    Rebuilding(String, Duration),
    Store(Unavailable),
}

impl From<Unavailable> for Blocked {
    fn from(error: Unavailable) -> Self {
        Self::Store(error)
    }
}

pub struct Tracker {
    shared: Arc<Shared>,
    key: Key,
    /// Nobody else knows a generated id before the reply, so its call need not wait for the store.
    id_is_generated: bool,
    seen: Versioned,
    /// These go to the store with the next update, or else in the background.
    unstored: Vec<Fact>,
    current: Option<Current>,
    /// While calls queue at their member, they may as well spend some of that time on sharing the
    /// store's transactions.
    slack: Duration,
}

struct Current {
    attempt: StoredAttempt,
    connection: Arc<MemberConnection>,
    permit: FairPermit,
    is_sent: bool,
    lease: Lease,
}

/// Says whether an answer may go to the caller without another write.
#[derive(Clone, Copy)]
enum Lease {
    Until(Instant),
    Lost,
    /// The id is generated, and the store has heard nothing that would let another replica revoke
    /// the attempt.
    NotNeeded,
}

impl Tracker {
    pub fn new(shared: Arc<Shared>, key: Key, id_is_generated: bool) -> Self {
        Self {
            shared,
            key,
            id_is_generated,
            seen: Versioned::default(),
            unstored: Vec::new(),
            current: None,
            slack: Duration::ZERO,
        }
    }

    pub fn note(&mut self, fact: Fact) {
        self.unstored.push(fact);
    }

    async fn update<T>(
        &mut self,
        urgency: Urgency,
        mut edit: impl FnMut(&mut Record, &mut Context<'_>) -> T,
    ) -> Result<T, Unavailable> {
        let (records, facts) = (&self.shared.records, &self.unstored);
        let urgency = urgency.with_slack(self.slack);
        let update = records.update(&self.key, &mut self.seen, urgency, |record, context| {
            facts.iter().for_each(|fact| record.apply(fact));
            edit(record, context)
        });
        let outcome = update.await?;
        self.unstored.clear();
        Ok(outcome)
    }

    /// Returns where the id is bound, once no other call is asking a member about it.
    pub async fn binding(&mut self) -> Result<Binding, Blocked> {
        let mut pause = MIN_POLL;
        loop {
            let federation = self.shared.directory.borrow().clone();
            let namespace = self.key.namespace.clone();
            let look = self.update(Urgency::CALLER_WAITS, |record, context| {
                if context.age >= ANSWER_LEASE {
                    record.take_over();
                }
                match record.binding() {
                    bound @ Binding::Bound(_) => Ok(bound),
                    other => is_rebuilt(context.view, &federation, &namespace).map(|()| other),
                }
            });
            let binding = look.await;
            // The store may be wiped before the clean-up gets to an attempt that was just taken over.
            for attempt in self.seen.record.in_state(State::Abandoned) {
                if let Some(member) = federation.members.get(&attempt.member) {
                    self.revoke(attempt, &member.connection);
                }
            }
            match binding?? {
                Binding::Busy => sleep(pause).await,
                Binding::Free => {
                    check_deniable(&self.shared.records.hubs, &federation, &self.key)?;
                    return Ok(Binding::Free);
                }
                binding => return Ok(binding),
            }
            pause = (pause * 2).min(MAX_POLL);
        }
    }

    /// Whether a member that the record names has been removed from the federation.
    pub fn has_left(&self, member: &str) -> bool {
        self.shared.records.has_left(member, &self.seen)
    }

    /// Binds the id to an attempt, which may then be sent. It `resolves` the record's `Unsure`
    /// attempt, if there is one. The permit is kept for the attempt's revocation.
    pub async fn open(
        &mut self,
        mut attempt: StoredAttempt,
        connection: Arc<MemberConnection>,
        permit: FairPermit,
        resolves: Option<&str>,
        other_namespaces: &[String],
    ) -> Result<(), Blocked> {
        let lease = match self.id_is_generated {
            true => Lease::NotNeeded,
            false => Lease::Lost,
        };
        if !self.id_is_generated && connection.answer_times.latest() > OVERDUE_AFTER {
            attempt.state = State::Overdue;
        }
        self.slack = connection.answer_times.queueing() / 2;
        self.current = Some(Current {
            permit,
            attempt,
            connection,
            is_sent: false,
            lease,
        });
        if !self.id_is_generated {
            let opened = async {
                self.store_open(Urgency::CALLER_WAITS, resolves).await?;
                self.check_free_in(other_namespaces).await
            };
            opened.await.inspect_err(|_| self.refused())?;
        }
        self.current.iter_mut().for_each(|it| it.is_sent = true);
        Ok(())
    }

    async fn store_open(
        &mut self,
        urgency: Urgency,
        resolves: Option<&str>,
    ) -> Result<(), Blocked> {
        let current = self.current.as_ref().ok_or(Blocked::IdInUse)?;
        let mut attempt = current.attempt.clone();
        attempt.expires.take_if(|_| self.id_is_generated);
        let federation = self.shared.directory.borrow().clone();
        let (namespace, is_new) = (self.key.namespace.clone(), self.id_is_generated);
        let opened = self.update(urgency, |record, context| {
            if !is_new && !matches!(record.binding(), Binding::Bound(_)) {
                is_rebuilt(context.view, &federation, &namespace)?;
            }
            context.always_writes = record.open(&attempt, resolves);
            match context.always_writes {
                true => Ok(Instant::now() + ANSWER_LEASE),
                false if record.is_full() && record.binding() == Binding::Free => {
                    Err(Blocked::TooManyAttempts)
                }
                false => Err(Blocked::IdInUse),
            }
        });
        let lease_end = opened.await??;
        let has_lease = !is_new && attempt.state == State::Open;
        if let Some(current) = self.current.as_mut().filter(|_| has_lease) {
            current.lease = Lease::Until(lease_end);
        }
        Ok(())
    }

    /// Each of two racing calls stores its attempt before it looks, so at least one sees the other.
    async fn check_free_in(&self, namespaces: &[String]) -> Result<(), Blocked> {
        let (records, federation) = (&self.shared.records, self.shared.directory.borrow().clone());
        let federation = &federation;
        let check = |namespace: &String| {
            let key = Key {
                namespace: namespace.clone(),
                request_id: self.key.request_id.clone(),
            };
            async move {
                let mut seen = Versioned::default();
                let look =
                    records.update(&key, &mut seen, Urgency::CALLER_WAITS, |record, context| {
                        match record.binding() {
                            Binding::Free => is_rebuilt(context.view, federation, &key.namespace),
                            _ => Err(Blocked::IdInOtherNamespace),
                        }
                    });
                look.await?
            }
        };
        let checks = Vec::from_iter(namespaces.iter().map(check));
        try_join_all(checks).await.map(drop)
    }

    /// Runs beside the call to the member, and tells the store that the attempt is overdue.
    pub async fn keep_alive(&mut self) -> Infallible {
        let overdue = sleep(match &self.current {
            Some(current) if current.attempt.state == State::Overdue => RENEWAL,
            _ => OVERDUE_AFTER,
        });
        let is_stored = match &self.current {
            None => false,
            _ if self.id_is_generated => self.store_open(Urgency::BACKGROUND, None).await.is_ok(),
            _ => true,
        };
        if is_stored {
            overdue.await;
            while !matches!(self.set_state(State::Overdue).await, Ok(false)) {
                sleep(RENEWAL).await;
            }
        }
        std::future::pending().await
    }

    /// Returns false if another replica has taken the attempt over.
    async fn set_state(&mut self, state: State) -> Result<bool, Unavailable> {
        let Some(current) = &mut self.current else {
            return Ok(false);
        };
        // Even a write that fails may land, and let another replica revoke the attempt.
        current.lease = Lease::Lost;
        let attempt = StoredAttempt {
            load_seconds: loading::load_timeout().map(|it| it.as_secs()),
            ..current.attempt.clone()
        };
        let urgency = match state {
            State::Overdue => Urgency::BACKGROUND,
            _ => Urgency::CALLER_WAITS,
        };
        let update = self.update(urgency, |record, context| {
            context.always_writes = record.set_in_flight(&attempt, state);
            context.always_writes
        });
        update.await
    }

    /// Call this when the member has given a server. Only if it succeeds may a reply carry that
    /// server, and otherwise the attempt is to be abandoned.
    pub async fn disclose(&mut self, game_server: &str) -> Result<(), Blocked> {
        let has_lease = self.current.as_ref().is_some_and(|it| match it.lease {
            Lease::Until(end) => Instant::now() < end,
            Lease::Lost => false,
            Lease::NotNeeded => true,
        });
        if !has_lease && !self.set_state(State::Open).await? {
            return Err(Blocked::IdInUse);
        }
        let current = self.current.take().ok_or(Blocked::IdInUse)?;
        self.note(Fact::Closed(StoredAttempt {
            state: State::Disclosed,
            game_server: Some(game_server.to_owned()),
            ..current.attempt
        }));
        Ok(())
    }

    /// Ends an attempt that has taken nothing.
    pub fn refused(&mut self) {
        let gone = self.current.take().map(|it| Fact::Gone(it.attempt.id));
        self.unstored.extend(gone);
    }

    /// Ends an attempt that may have taken a server, or may yet.
    pub fn abandon(&mut self) {
        let Some(mut current) = self.current.take_if(|it| it.is_sent) else {
            return self.refused();
        };
        current.attempt.state = State::Abandoned;
        self.note(Fact::Closed(current.attempt.clone()));
        let revocation = Revocation {
            key: self.key.clone(),
            attempt: current.attempt,
            connection: current.connection,
            _permit: current.permit,
        };
        (self.shared.revocations).start(revocation, Some(self.seen.clone()));
    }

    /// Takes back an attempt that this tracker did not open.
    pub fn revoke(&self, attempt: &StoredAttempt, connection: &Arc<MemberConnection>) {
        (self.shared.revocations).resume(&self.key, attempt, connection);
    }

    /// Waits a short while for what was abandoned to be safe from this replica's death.
    pub async fn store_abandoned(&mut self) {
        let abandons =
            |fact: &Fact| matches!(fact, Fact::Closed(it) if it.state == State::Abandoned);
        if self.unstored.iter().any(abandons) {
            let _ = timeout(
                MAX_STORE_WAIT,
                self.update(Urgency::CALLER_WAITS, |_, _| ()),
            )
            .await;
        }
    }

    /// Stores in the background what the call has learnt. If that fails, the next call with the id
    /// learns it from the member.
    pub fn flush(&mut self) {
        if self.unstored.is_empty() || !self.shared.records.is_up() {
            return;
        }
        let (records, key) = (self.shared.records.clone(), self.key.clone());
        let (mut seen, facts) = (self.seen.clone(), std::mem::take(&mut self.unstored));
        let urgency = Urgency::BACKGROUND.with_slack(self.slack);
        let store = async move { records.apply(&key, &mut seen, urgency, &facts).await };
        self.shared.unfinished.spawn(store);
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        // There is no runtime when calls are dropped as the process ends.
        if Handle::try_current().is_ok() {
            self.abandon();
            self.flush();
        }
    }
}

/// Until every member of the namespace has been listed, a record may lack the id's match.
fn is_rebuilt(view: &View, federation: &Federation, namespace: &str) -> Result<(), Blocked> {
    let mut awaited = view.awaited(federation).map(|it| &it.profile);
    let own = awaited.find(|it| it.spec.member_namespace(namespace).is_some());
    let elsewhere = view.awaited_elsewhere.first().or(view.awaited_hubs.first());
    match own.map(|it| &it.name).or(elsewhere) {
        Some(name) => Err(Blocked::Rebuilding(
            name.clone(),
            view.age(view.identity_revision),
        )),
        None => Ok(()),
    }
}

//! Finishes the attempts that dead replicas left, and forgets the matches that have ended.
//!
//! Every replica does all of it. Doing it twice does no harm, so nobody has to decide whether a
//! replica is dead or only paused.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::member;
use roadstead_model::allocation::{Attempt, Earlier, Key, Operation, Reason};
use roadstead_model::routing::Health;
use tokio::time::{Instant, sleep, timeout};

use super::record::{Fact, State, StoredAttempt, new_attempt_id};
use super::records::{IDS, Records, UNSETTLED, Versioned};
use super::revocations::Revocations;
use crate::members::directory::{Directory, RegisteredMember};
use crate::members::throttle::MAX_ATTEMPT_LIFE;
use crate::store::Urgency;

const INTERVAL: Duration = Duration::from_millis(500);
/// An attempt is taken from a replica that has not renewed it for this long. If that replica lives
/// after all, its server is wasted.
const MAX_SILENCE: Duration = Duration::from_secs(3);
const CONCURRENT_CHECKS: usize = 16;
/// Every match ends with a check, so these are enough to fill a transaction.
const CONCURRENT_ENDED: usize = 100;
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// Checking a record costs its member a read. So the records of a member are checked this soon only
/// if the end of a match there may have been missed, and otherwise just in case.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);
const FULL_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
/// The pause after a pass is at least this many times as long as the pass.
const REST_FACTOR: u32 = 10;

pub struct Cleanup {
    pub records: Arc<Records>,
    pub revocations: Revocations,
    pub directory: Directory,
}

/// The member gave no answer, so it is asked no more in this pass.
struct Silent;

impl Cleanup {
    /// Never returns.
    pub async fn run(self) {
        let unsettled = async {
            loop {
                sleep(INTERVAL).await;
                let finish = |(key, seen)| self.finish_attempts(key, seen);
                let records = self.records.list(UNSETTLED);
                records.for_each_concurrent(CONCURRENT_CHECKS, finish).await;
            }
        };
        let ended = async {
            loop {
                sleep(INTERVAL).await;
                let federation = self.directory.borrow().clone();
                let members = federation.members.values();
                join_all(Vec::from_iter(members.map(|it| self.check_ended(it)))).await;
            }
        };
        let all = async {
            let (mut rest, mut last_full) = (CHECK_INTERVAL, Instant::now());
            loop {
                sleep(rest).await;
                let (began, federation) = (Instant::now(), self.directory.borrow().clone());
                let is_full = last_full.elapsed() >= FULL_CHECK_INTERVAL;
                let due = federation
                    .members
                    .iter()
                    .filter(|(_, member)| member.connection.estimate.write().take_gap() || is_full);
                let due = HashSet::from_iter(due.map(|(name, _)| name.clone()));
                if is_full || !due.is_empty() {
                    self.check_all(due).await;
                }
                if is_full {
                    last_full = began;
                }
                rest = CHECK_INTERVAL.max(began.elapsed() * REST_FACTOR);
            }
        };
        tokio::join!(unsettled, ended, all);
    }

    async fn finish_attempts(&self, key: Key, mut seen: Versioned) {
        let federation = self.directory.borrow().clone();
        self.take_over_if_silent(&key, &mut seen).await;
        for attempt in seen.record.in_state(State::Abandoned) {
            if let Some(member) = federation.members.get(&attempt.member) {
                self.revocations.resume(&key, attempt, &member.connection);
            } else if self.records.has_left(&attempt.member, &seen) {
                self.revocations.give_up(&key, attempt).await;
            }
        }
    }

    async fn take_over_if_silent(&self, key: &Key, seen: &mut Versioned) {
        let mut taken = seen.record.clone();
        taken.take_over();
        let age = self.records.view().map(|it| it.age(seen.revision));
        if taken != seen.record && age >= Some(MAX_SILENCE) {
            let update =
                (self.records).update(key, seen, Urgency::BACKGROUND, |record, context| {
                    if context.age >= MAX_SILENCE {
                        record.take_over();
                    }
                });
            // The next pass tries again.
            let _ = update.await;
        }
    }

    /// Checks the ids whose matches the member's estimator has seen end.
    async fn check_ended(&self, member: &RegisteredMember) {
        let ended = member.connection.estimate.write().take_ended();
        let keys = ended.iter().filter_map(|it| member.profile.hub_key(it));
        let check = |key: Key| async move {
            let seen = self.records.read(&key, Urgency::BACKGROUND).await;
            self.check(member, &key, seen.map_err(|_| Silent)?).await
        };
        let keys = stream::iter(Vec::from_iter(keys)).map(Ok);
        if (keys.try_for_each_concurrent(CONCURRENT_ENDED, check).await).is_err() {
            member.connection.estimate.write().note_gap();
        }
    }

    /// Checks the records of the members that are `due`, and drops those of members that have left.
    async fn check_all(&self, due: HashSet<String>) {
        let due = &Mutex::new(due);
        let check = |(key, mut seen): (Key, Versioned)| async move {
            self.take_over_if_silent(&key, &mut seen).await;
            let federation = self.directory.borrow().clone();
            for attempt in seen.record.attempts.iter().filter(|it| binds(it)) {
                let name = &attempt.member;
                let Some(member) = federation.members.get(name) else {
                    // The first question only has the API server asked.
                    if !self.records.has_left(name, &seen) {
                        sleep(INTERVAL).await;
                    }
                    if self.records.has_left(name, &seen) {
                        let gone = [Fact::Gone(attempt.id.clone())];
                        let _ = self
                            .records
                            .apply(&key, &mut seen.clone(), Urgency::BACKGROUND, &gone)
                            .await;
                    }
                    continue;
                };
                let is_due = due.lock().contains(name);
                if is_due && self.check(member, &key, seen.clone()).await.is_err() {
                    due.lock().remove(name);
                    member.connection.estimate.write().note_gap();
                }
            }
        };
        let records = self.records.list(IDS);
        records.for_each_concurrent(CONCURRENT_CHECKS, check).await;
    }

    /// Unbinds the id from the member, if the member denies it. It writes nothing at the member.
    async fn check(
        &self,
        member: &RegisteredMember,
        key: &Key,
        mut seen: Versioned,
    ) -> Result<(), Silent> {
        let mut facts = Vec::new();
        let attempts = seen.record.attempts.iter();
        for attempt in attempts.filter(|it| it.member == member.profile.name && binds(it)) {
            if !has_claim(member, key, attempt).await? {
                facts.push(match attempt.state {
                    State::Unsure => Fact::Resolved(attempt.id.clone()),
                    _ => Fact::Gone(attempt.id.clone()),
                });
            }
        }
        if !facts.is_empty() {
            let _ = self
                .records
                .apply(key, &mut seen, Urgency::BACKGROUND, &facts)
                .await;
        }
        Ok(())
    }
}

fn binds(attempt: &StoredAttempt) -> bool {
    matches!(attempt.state, State::Disclosed | State::Unsure)
}

async fn has_claim(
    member: &RegisteredMember,
    key: &Key,
    stored: &StoredAttempt,
) -> Result<bool, Silent> {
    if member.connection.health() != Health::Up {
        return Err(Silent);
    }
    let now = Timestamp::now();
    let attempt = Attempt {
        id: new_attempt_id(now),
        expires: now + MAX_ATTEMPT_LIFE,
        deadline: None,
        prefers: None,
        lapses: false,
        repeats: Some(Earlier {
            attempt: (stored.state == State::Disclosed).then(|| stored.id.clone()),
            game_server: stored.game_server.clone(),
        }),
    };
    let get = Operation::Get(stored.key_at_member(key));
    match timeout(CHECK_TIMEOUT, member.connection.agent.perform(get, attempt)).await {
        Ok(Ok(_)) => Ok(true),
        // Any other refusal may concern this id alone, and must not hold up the rest.
        Ok(Err(member::Error::Refused(it))) => Ok(it.reason != Reason::NotFound),
        _ => Err(Silent),
    }
}

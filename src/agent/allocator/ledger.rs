//! How a leader stores a decision: wait for a turn, claim in memory, write once and conditionally,
//! and check the lease.

use std::cell::Cell;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use moka::sync::Cache;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::claims::{self, Stamp};
use super::confirmation::{self, Confirmation};
use super::pins::Pins;
use crate::agent::liveness::Liveness;
use crate::agent::store::{
    ChangeError, Edit, MOST_FOR_CALLERS, Outcome, Refusal, ServerKey, Store, Table,
};
use crate::allocation::admission::{Admission, Limits};
use crate::allocation::{self, Attempt, Key, Reason, Request, Scheduling};
use crate::api::member::Error;
use crate::resources::game_server::{Claim, ClaimAttempt, GameServer};

/// A hub that sees no call succeed for half of a request's time, or 3 s, takes the member for stalled.
/// The wait must be well short of that.
const QUEUE: Limits = Limits {
    turns: MOST_FOR_CALLERS,
    wait_divisor: 4,
    longest_wait: Duration::from_millis(2500),
};
/// Servers that one call may lose to other writers before it gives up.
const MOST_TRIES: usize = 64;
/// Refused writes after which the fault is taken to lie with the request, not with its servers.
const MOST_DENIALS: usize = 4;
/// A new leader may follow an outage, after which sidecars take up to this long to come back.
const SIDECARS_RETURN: Duration = Duration::from_secs(5);
/// A server whose write was refused, or whose seats were not confirmed, is the last choice for this long.
const DENIAL_MEMORY: Duration = Duration::from_secs(30);
/// The hub repeats a revocation until its attempt has expired, so this memory only spares a server.
const REVOCATION_MEMORY: Duration = Duration::from_secs(120);
const MOST_REMEMBERED: u64 = 100_000;
/// Holds are looked at this often at least, since the clock can jump and a write can be refused.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Holds that expire this close together share a write.
const SHORTEST_SLEEP: Duration = Duration::from_millis(10);

/// What a leader knows that no server records.
pub struct Memory {
    /// Attempts whose revocation may have overtaken them.
    revoked: Cache<String, ()>,
    denied: Cache<ServerKey, ()>,
    pins: Pins,
    hold_made: Notify,
    admission: Admission,
    began: Instant,
}

impl Memory {
    /// The pins must be as old as the store, whose queued changes outlive a term.
    pub fn new(pins: Pins) -> Self {
        fn cache<K: Hash + Eq + Send + Sync + 'static>(life: Duration) -> Cache<K, ()> {
            let bounded = Cache::builder().max_capacity(MOST_REMEMBERED);
            bounded.time_to_live(life).build()
        }
        Self {
            revoked: cache(REVOCATION_MEMORY),
            denied: cache(DENIAL_MEMORY),
            pins,
            hold_made: Notify::new(),
            admission: Admission::new(QUEUE),
            began: Instant::now(),
        }
    }

    /// Takes back attempts that no leader answered.
    pub fn undo(&self, server: &GameServer, attempts: Vec<ClaimAttempt>) -> Edit {
        let place = ServerKey::of(server);
        let claims = server.live_claims().iter();
        let undone = claims.filter(|claim| claim.attempts.iter().any(|it| attempts.contains(it)));
        let keys = Vec::from_iter(undone.map(|claim| key_of(&place, claim)));
        self.pins.during(claims::undo(attempts), &place, keys)
    }

    /// For a leader's first list. Where an id has servers from two leaders, the later had not seen
    /// the earlier one's write, so that write was late and was never answered. Of two from one
    /// leader either may be the match, so both stay.
    pub fn undo_unanswered(&self, table: &mut Table) {
        let epoch_of = |attempts: &[ClaimAttempt]| attempts.iter().map(|it| it.epoch).max();
        for key in table.index().contested_ids() {
            let places = table.index().claimed_by(&key);
            let servers = places.iter().filter_map(|it| table.projected(it));
            let holders = servers.map(|it| (it.clone(), claims::attempts(it, &key.request_id)));
            let holders = Vec::from_iter(holders);
            let latest = holders.iter().filter_map(|(_, it)| epoch_of(it)).max();
            for (server, attempts) in holders {
                if epoch_of(&attempts) < latest {
                    table.change(&ServerKey::of(&*server), self.undo(&server, attempts));
                }
            }
        }
    }
}

pub struct Ledger<'a> {
    pub store: &'a Store,
    pub memory: &'a Memory,
    pub liveness: &'a Liveness,
    pub epoch: u64,
    /// Whether the lease of that epoch still holds.
    pub leads: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// The server as it was stored with the call's change.
pub type Stored = Result<Arc<GameServer>, Error>;
type Choice = Result<(ServerKey, Edit), allocation::Error>;

impl Ledger<'_> {
    /// Also says how many servers were lost to other writers on the way.
    pub async fn allocate(
        &self,
        request: &Arc<Request>,
        attempt: &Attempt,
        fleet_scheduling: impl Fn(&str) -> Option<Scheduling>,
    ) -> (Stored, u32) {
        let key = request.key();
        let choose = |table: &Table, stamp: Stamp| -> Choice {
            let request = request.clone();
            if let Some(server) = self.servers_of(table, &key).into_iter().next() {
                let fingerprint = request.fingerprint();
                let edit = move |it: &mut _| {
                    claims::disclose(it, &request.request_id, Some(&fingerprint), &stamp)
                };
                return Ok((server, Arc::new(edit)));
            }
            let server = self.free_server(table, &request, &fleet_scheduling, stamp.time)?;
            if request.hold_for.is_some() {
                self.memory.hold_made.notify_one();
            }
            let edit: Edit = Arc::new(move |it| claims::take(it, &request, &stamp));
            let edit = self.memory.pins.during(edit, &server, [key.clone()]);
            Ok((server, edit))
        };
        // A retry, a refusal and a seat that joins a write already on its way need no turn.
        let needs_turn = |table: &mut Table| {
            self.servers_of(table, &key).is_empty()
                && (self.free_server(table, request, &fleet_scheduling, Timestamp::now()))
                    .is_ok_and(|server| table.settled(&server).is_some())
        };
        let (admission, mut retries) = (&self.memory.admission, 0);
        let store = async |retries: &mut u32| {
            let mut turn = admission.try_enter(&key.namespace, attempt.deadline);
            if turn.is_none() && self.store.transact(needs_turn) {
                turn = Some(admission.enter(&key.namespace, attempt.deadline).await?);
            }
            let server = self.claim(&key, attempt, &choose, retries).await?;
            turn.into_iter().for_each(|turn| turn.complete());
            self.confirmed(&key, attempt, server).await
        };
        // The attempt's expiry ends this.
        loop {
            if let Some(stored) = store(&mut retries).await.transpose() {
                return (stored, retries);
            }
            retries += 1;
        }
    }

    /// The best server that is alive and has room.
    fn free_server(
        &self,
        table: &Table,
        request: &Request,
        fleet_scheduling: impl Fn(&str) -> Option<Scheduling>,
        now: Timestamp,
    ) -> Result<ServerKey, allocation::Error> {
        let full = |why| allocation::Error::new(Reason::NoCapacity, why);
        if request.behind_others {
            return Err(full("other requests wait in front of this one"));
        }
        let (passed_silent, passed_denied) = (Cell::new(false), Cell::new(false));
        let choose = |takes_denied: bool| {
            table.choose(request, &fleet_scheduling, |key, server| {
                if !self.liveness.is_alive(key, server) {
                    passed_silent.set(true);
                    return false;
                }
                if !takes_denied && self.memory.denied.contains_key(key) {
                    passed_denied.set(true);
                    return false;
                }
                claims::has_room(server, request, now)
            })
        };
        let chosen = choose(false).or_else(|| passed_denied.get().then(|| choose(true))?);
        let is_unsure = self.memory.began.elapsed() < SIDECARS_RETURN && !request.wait_for_capacity;
        chosen.ok_or_else(|| match (passed_silent.get(), is_unsure) {
            (false, _) => full("no server that matches is free, or has room"),
            (true, false) => full("no server that matches is free and known to be alive"),
            (true, true) => {
                let message = "the agent's new leader has yet to hear from the servers that match";
                allocation::Error::new(Reason::Unreachable, message)
            }
        })
    }

    /// The server, once the request's seats there stand. `None` if they are gone.
    async fn confirmed(
        &self,
        key: &Key,
        attempt: &Attempt,
        server: Arc<GameServer>,
    ) -> Result<Option<Arc<GameServer>>, Error> {
        let leases = &self.liveness.sidecars;
        match confirmation::wait(
            self.store,
            leases,
            &server,
            &key.request_id,
            attempt.deadline,
        )
        .await
        {
            Confirmation::Given => Ok(Some(server)),
            Confirmation::SeatsGone => Ok(None),
            Confirmation::Missing => {
                self.memory.denied.insert(ServerKey::of(&*server), ());
                let message = "the server's sidecar did not confirm the seats";
                // A refusal promises that the attempt holds nothing.
                Err(match self.revoke(key, attempt.id.clone()).await {
                    Ok(()) => allocation::Error::new(Reason::Unreachable, message).into(),
                    Err(_) => Error::Unknown(message.into()),
                })
            }
        }
    }

    pub async fn get(&self, key: &Key, attempt: &Attempt) -> Stored {
        let choose = |table: &Table, stamp: Stamp| -> Choice {
            let server = self.servers_of(table, key).into_iter().next();
            let id = key.request_id.clone();
            let edit = move |it: &mut _| claims::disclose(it, &id, None, &stamp);
            Ok((server.ok_or_else(|| unknown_id(key))?, Arc::new(edit)))
        };
        let server = self.claim(key, attempt, choose, &mut 0).await?;
        Ok((self.confirmed(key, attempt, server).await?).ok_or_else(|| unknown_id(key))?)
    }

    /// Asks the server and not the index, so the answer waits for an expiry that is on its way.
    pub async fn commit(&self, key: &Key, game_server: &str, attempt: &Attempt) -> Stored {
        let choose = |_: &Table, stamp: Stamp| -> Choice {
            let id = key.request_id.clone();
            let edit = move |it: &mut _| claims::commit(it, &id, &stamp);
            Ok((ServerKey::new(&key.namespace, game_server), Arc::new(edit)))
        };
        match self.store_attempt(attempt, choose).await?.0 {
            Ok(server) if claims::covers(&server, &key.request_id, &attempt.id) => Ok(server),
            Ok(_) | Err(ChangeError::Refused(Refusal::Unavailable) | ChangeError::Gone) => {
                let message = format!(
                    "{game_server} is not held for {}: the hold has expired or ended, or was never made",
                    key.request_id
                );
                Err(allocation::Error::new(Reason::NotFound, message).into())
            }
            Err(error) => Err(failure(&error).into()),
        }
    }

    pub async fn release(&self, key: &Key, sent: Timestamp) -> Stored {
        let id = key.request_id.clone();
        let edit = Arc::new(move |it: &mut _| claims::release(it, &id, sent));
        let released = self.change_claimed(key, edit).await?;
        Ok(released.ok_or_else(|| unknown_id(key))?)
    }

    pub async fn revoke(&self, key: &Key, attempt_id: String) -> Result<(), Error> {
        self.memory.revoked.insert(attempt_id.clone(), ());
        let edit = move |server: &mut GameServer| {
            claims::revoke(server, |attempt| attempt.id == attempt_id);
            Ok(())
        };
        self.change_claimed(key, Arc::new(edit)).await.map(drop)
    }

    /// Runs until dropped. The times are on the servers, so a new leader needs nothing else.
    pub async fn expire_holds(&self) {
        loop {
            let now = Timestamp::now();
            let edit: Edit = Arc::new(move |server| {
                claims::expire(server, now);
                Ok(())
            });
            let next = self.store.transact(|table| {
                let due = table.index().holds().take_while(|(at, _)| *at <= now);
                for server in due.map(|(_, server)| server.clone()).collect::<Vec<_>>() {
                    // A former leader's commit may yet land first, and keep these ids here.
                    let claims = table
                        .projected(&server)
                        .map_or(&[][..], |it| it.live_claims());
                    let due = claims.iter().filter(|it| claims::has_expired(it, now));
                    let keys = due.map(|claim| key_of(&server, claim));
                    let edit = self.memory.pins.during(edit.clone(), &server, keys);
                    table.change(&server, edit);
                }
                table.index().holds().next().map(|(at, _)| *at)
            });
            let pause = next.map_or(LONGEST_SLEEP, |at| at.duration_since(now).unsigned_abs());
            let pause = pause.clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
            let _ = tokio::time::timeout(pause, self.memory.hold_made.notified()).await;
        }
    }

    /// Those that have the id, or may turn out to.
    fn servers_of(&self, table: &Table, key: &Key) -> Vec<ServerKey> {
        let mut servers = table.index().claimed_by(key);
        for server in self.memory.pins.servers(key) {
            if !servers.contains(&server) {
                servers.push(server);
            }
        }
        servers
    }

    /// Changes every server that has the id, and gives the first.
    async fn change_claimed(
        &self,
        key: &Key,
        edit: Edit,
    ) -> Result<Option<Arc<GameServer>>, Error> {
        let receipts: Vec<_> = self.store.transact(|table| {
            (self.servers_of(table, key).iter())
                .map(|server| {
                    let edit = self.memory.pins.during(edit.clone(), server, [key.clone()]);
                    table.change(server, edit).outcome()
                })
                .collect()
        });
        let outcomes = join_all(receipts).await;
        self.still_leading()?;
        let mut first = None;
        for outcome in outcomes {
            match outcome {
                Ok(server) => first = first.or(Some(server)),
                Err(ChangeError::Gone) => {}
                Err(error) => return Err(failure(&error).into()),
            }
        }
        Ok(first)
    }

    /// Stores the attempt on the server that `choose` names, and chooses again if that one is lost.
    async fn claim(
        &self,
        key: &Key,
        attempt: &Attempt,
        choose: impl Fn(&Table, Stamp) -> Choice,
        retries: &mut u32,
    ) -> Stored {
        let mut denials = 0;
        for _ in 0..MOST_TRIES {
            let (outcome, chosen) = self.store_attempt(attempt, &choose).await?;
            if let Err(ChangeError::Denied(_)) = outcome {
                self.memory.denied.insert(chosen, ());
                denials += 1;
            }
            match outcome {
                Ok(server) if claims::covers(&server, &key.request_id, &attempt.id) => {
                    return Ok(server);
                }
                Ok(_) | Err(ChangeError::Refused(Refusal::Unavailable) | ChangeError::Gone) => {}
                Err(ChangeError::Denied(_)) if denials < MOST_DENIALS => {}
                Err(error) => return Err(failure(&error).into()),
            }
            *retries += 1;
        }
        Err(failure(&ChangeError::Crowded).into())
    }

    async fn store_attempt(
        &self,
        attempt: &Attempt,
        choose: impl Fn(&Table, Stamp) -> Choice,
    ) -> Result<(Outcome, ServerKey), Error> {
        let queued = self.store.transact(|table| {
            // Checked under the lock: a revocation either finds the claim or is seen here.
            let time = Timestamp::now();
            if time >= attempt.expires || self.memory.revoked.contains_key(&attempt.id) {
                let message = "the attempt came too late";
                return Err(allocation::Error::new(Reason::Deadline, message));
            }
            let stamp = Stamp {
                attempt: attempt.clone(),
                epoch: self.epoch,
                time,
            };
            let (server, edit) = choose(table, stamp)?;
            // After a conflict the edit is applied again, perhaps long after this term.
            let leads = self.leads.clone();
            let edit = move |server: &mut GameServer| match leads() {
                true => edit(server),
                false => Err(Refusal::Unavailable),
            };
            Ok((table.change(&server, Arc::new(edit)), server))
        });
        let outcome = match queued {
            Ok((receipt, server)) => Ok((receipt.outcome().await, server)),
            Err(refusal) => Err(refusal),
        };
        self.still_leading()?;
        Ok(outcome?)
    }

    /// A successor may have given the id another server, and will reclaim what this term wrote late.
    fn still_leading(&self) -> Result<(), Error> {
        match (self.leads)() {
            true => Ok(()),
            false => Err(Error::Unknown("the agent's leader changed".into())),
        }
    }
}

fn key_of(server: &ServerKey, claim: &Claim) -> Key {
    Key {
        namespace: server.namespace.clone(),
        request_id: claim.request_id.clone(),
    }
}

fn unknown_id(key: &Key) -> allocation::Error {
    allocation::Error::new(
        Reason::NotFound,
        format!("no live match has the request id {}", key.request_id),
    )
}

fn failure(error: &ChangeError) -> allocation::Error {
    let reason = match error {
        ChangeError::Refused(Refusal::IdReused) => Reason::RequestIdReused,
        ChangeError::Crowded => Reason::Overloaded,
        _ => Reason::Unreachable,
    };
    allocation::Error::new(reason, error.to_string())
}

#[cfg(test)]
mod tests;

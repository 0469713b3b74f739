//! The leader's answers: claim in memory, store with one conditional write, check the lease, reply.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use kube::ResourceExt;
use moka::sync::Cache;

use super::claims::{self, Stamp};
use crate::agent::index::FleetKey;
use crate::agent::store::{ChangeError, Edit, Outcome, Refusal, ServerKey, Table};
use crate::agent::term::Term;
use crate::allocation::{self, Allocation, Attempt, Key, Reason, Request, State};
use crate::api::member::Error;
use crate::resources::game_server::GameServer;

/// Servers that one call may lose to other writers before it gives up.
const MOST_TRIES: usize = 64;
/// Refused writes after which the fault is taken to lie with the request, not with its servers.
const MOST_DENIALS: usize = 4;
/// A server whose write was refused is the last choice for this long.
const DENIAL_MEMORY: Duration = Duration::from_secs(30);
/// The hub repeats a revocation until its attempt has expired, so this memory only spares a server.
const REVOCATION_MEMORY: Duration = Duration::from_secs(120);
const MOST_REMEMBERED: u64 = 100_000;

/// What a leader knows that no server records.
pub struct Memory {
    /// Attempts whose revocation may have overtaken them.
    revoked: Cache<String, ()>,
    denied: Cache<ServerKey, ()>,
}

impl Default for Memory {
    fn default() -> Self {
        fn cache<K: Hash + Eq + Send + Sync + 'static>(life: Duration) -> Cache<K, ()> {
            let bounded = Cache::builder().max_capacity(MOST_REMEMBERED);
            bounded.time_to_live(life).build()
        }
        Self {
            revoked: cache(REVOCATION_MEMORY),
            denied: cache(DENIAL_MEMORY),
        }
    }
}

pub async fn allocate(
    term: &Term,
    request: Request,
    attempt: Attempt,
) -> Result<Allocation, Error> {
    let (key, request) = (request.key(), Arc::new(request));
    claim(term, &key, attempt, |table, stamp| {
        let request = request.clone();
        if let Some(server) = table.index().claimed_by(&key).into_iter().next() {
            let fingerprint = request.fingerprint();
            let edit = move |it: &mut _| {
                claims::disclose(it, &request.request_id, Some(&fingerprint), &stamp)
            };
            return Ok((server, Arc::new(edit)));
        }
        let writable = |name: &str| {
            let server = ServerKey::new(&request.namespace, name);
            !term.memory.denied.contains_key(&server)
        };
        let server = (table.index().choose(&request, writable))
            .or_else(|| table.index().choose(&request, |_| true))
            .ok_or_else(|| nothing_for(term, &request))?;
        Ok((
            server,
            Arc::new(move |it| claims::take(it, &request, &stamp)),
        ))
    })
    .await
}

pub async fn get(term: &Term, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
    claim(term, &key, attempt, |table, stamp| {
        let server =
            (table.index().claimed_by(&key).into_iter().next()).ok_or_else(|| unknown_id(&key))?;
        let id = key.request_id.clone();
        Ok((
            server,
            Arc::new(move |it| claims::disclose(it, &id, None, &stamp)),
        ))
    })
    .await
}

pub async fn release(term: &Term, key: Key, sent: Timestamp) -> Result<Allocation, Error> {
    let id = key.request_id.clone();
    let edit = Arc::new(move |it: &mut _| claims::release(it, &id, sent));
    let outcomes = change_claimed(term, &key, edit).await;
    still_leading(term)?;
    let mut released = None;
    for outcome in outcomes {
        match outcome {
            Ok(server) => released = released.or(Some(server)),
            Err(ChangeError::Refused(Refusal::Unavailable) | ChangeError::Gone) => {}
            Err(error) => return Err(failure(&error).into()),
        }
    }
    let server = released.ok_or_else(|| unknown_id(&key))?;
    Ok(describe(term, &key, &server, State::Released))
}

pub async fn revoke(term: &Term, key: Key, attempt_id: String) -> Result<(), Error> {
    term.memory.revoked.insert(attempt_id.clone(), ());
    let edit = move |server: &mut GameServer| {
        claims::revoke(server, |attempt| attempt.id == attempt_id);
        Ok(())
    };
    for outcome in change_claimed(term, &key, Arc::new(edit)).await {
        match outcome {
            Ok(_) | Err(ChangeError::Gone) => {}
            Err(error) => return Err(failure(&error).into()),
        }
    }
    still_leading(term)
}

async fn change_claimed(term: &Term, key: &Key, edit: Edit) -> Vec<Outcome> {
    let receipts: Vec<_> = term.store.transact(|table| {
        (table.index().claimed_by(key).iter())
            .map(|server| table.change(server, edit.clone()).outcome())
            .collect()
    });
    join_all(receipts).await
}

/// For a leader's first list. Where an id has two servers, the later leader had not seen the
/// earlier one's write, so that write was late and was never answered.
pub fn undo_unanswered(table: &mut Table) {
    for key in table.index().contested_ids() {
        let mut holders = table.index().claimed_by(&key);
        let attempts_on = |table: &Table, server: &ServerKey| {
            (table.projected(server)).map_or(Vec::new(), |it| claims::attempts(it, &key.request_id))
        };
        holders.sort_by_key(|it| attempts_on(table, it).iter().map(|it| it.epoch).max());
        holders.pop();
        for server in holders {
            let late = attempts_on(table, &server);
            table.change(&server, claims::undo(late));
        }
    }
}

/// Stores the attempt on the server that `choose` names, and chooses again if that one is lost.
async fn claim(
    term: &Term,
    key: &Key,
    attempt: Attempt,
    choose: impl Fn(&Table, Stamp) -> Result<(ServerKey, Edit), allocation::Error>,
) -> Result<Allocation, Error> {
    let mut denials = 0;
    for _ in 0..MOST_TRIES {
        let queued = term.store.transact(|table| {
            // Checked under the lock: a revocation either finds the claim or is seen here.
            let time = Timestamp::now();
            if time >= attempt.expires || term.memory.revoked.contains_key(&attempt.id) {
                return Err(allocation::Error::new(
                    Reason::Deadline,
                    "the attempt came too late",
                ));
            }
            let (server, edit) = choose(
                table,
                Stamp {
                    attempt: attempt.clone(),
                    epoch: term.epoch,
                    time,
                },
            )?;
            // After a conflict the edit is applied again, perhaps long after this term.
            let (election, epoch) = (term.election.clone(), term.epoch);
            let edit = move |server: &mut GameServer| match election.holds(epoch) {
                true => edit(server),
                false => Err(Refusal::Unavailable),
            };
            Ok((table.change(&server, Arc::new(edit)), server))
        });
        let outcome = match queued {
            Ok((receipt, server)) => Ok((receipt.outcome().await, server)),
            Err(refusal) => Err(refusal),
        };
        still_leading(term)?;
        let (outcome, chosen) = outcome?;
        if let Err(ChangeError::Denied(_)) = outcome {
            term.memory.denied.insert(chosen, ());
            denials += 1;
        }
        match outcome {
            Ok(server) if claims::covers(&server, &key.request_id, &attempt.id) => {
                return Ok(describe(term, key, &server, State::Allocated));
            }
            Ok(_) | Err(ChangeError::Refused(Refusal::Unavailable) | ChangeError::Gone) => {}
            Err(ChangeError::Denied(_)) if denials < MOST_DENIALS => {}
            Err(error) => return Err(failure(&error).into()),
        }
    }
    Err(failure(&ChangeError::Crowded).into())
}

/// A successor may have given the id another server, and will reclaim what this term wrote late.
fn still_leading(term: &Term) -> Result<(), Error> {
    match term.is_current() {
        true => Ok(()),
        false => Err(Error::Unknown("the agent's leader changed".into())),
    }
}

fn describe(term: &Term, key: &Key, server: &GameServer, state: State) -> Allocation {
    let (status, membership) = (server.status(), term.membership.borrow());
    Allocation {
        request_id: key.request_id.clone(),
        state,
        cluster: membership.name.clone(),
        region: membership.region.clone(),
        game_server: server.name_any(),
        address: status.address.clone(),
        ports: (status.ports.iter())
            .map(|it| allocation::Port {
                name: it.name.clone(),
                port: it.port,
                container_port: it.container_port,
            })
            .collect(),
        addresses: status.addresses.clone(),
        node_name: status.node_name.clone(),
        ..Allocation::default()
    }
}

fn nothing_for(term: &Term, request: &Request) -> allocation::Error {
    match &request.fleet {
        Some(fleet)
            if term
                .fleet(&FleetKey::new(&request.namespace, fleet))
                .is_none() =>
        {
            let message = format!("namespace {} has no fleet {fleet}", request.namespace);
            allocation::Error::new(Reason::NotFound, message)
        }
        _ => allocation::Error::new(Reason::NoCapacity, "no Ready server matches"),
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
mod tests {
    use super::*;
    use crate::agent::fixtures::{attempt, request, server};
    use crate::resources::game_server::State::{Allocated, Ready, Shutdown};

    #[test]
    fn of_two_servers_with_one_id_the_later_leaders_stays() {
        let mut table = Table::default();
        for (name, epoch) in [("a", 1), ("b", 2), ("c", 1)] {
            let stamp = Stamp {
                attempt: attempt(name),
                epoch,
                time: Timestamp::UNIX_EPOCH,
            };
            let mut server = server(name, Ready);
            claims::take(&mut server, &request("match"), &stamp).unwrap();
            table.create(server);
        }
        undo_unanswered(&mut table);
        let state = |name| {
            table
                .projected(&ServerKey::new("default", name))
                .unwrap()
                .state()
        };
        assert_eq!(["a", "b", "c"].map(state), [Shutdown, Allocated, Shutdown]);
    }
}

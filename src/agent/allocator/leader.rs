//! The leader's answers: claim in memory, store with one conditional write, check the lease, reply.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use super::claims::{self, Stamp};
use crate::agent::index::FleetKey;
use crate::agent::store::{ChangeError, Edit, Receipt, Refusal, ServerKey, Table};
use crate::agent::term::Term;
use crate::allocation::{self, Allocation, Attempt, Key, Port, Reason, Request, State};
use crate::api::member::Error;
use crate::resources::game_server::GameServer;

/// Servers that one call may lose to other writers before it gives up.
const MOST_TRIES: usize = 64;
/// The hub repeats a revocation until its attempt has expired, so this memory only spares a server.
const REVOCATION_MEMORY: Duration = Duration::from_secs(120);
const MOST_REVOCATIONS: u64 = 100_000;

/// Attempts whose revocation may have overtaken them.
pub struct Revoked(moka::sync::Cache<String, ()>);

impl Default for Revoked {
    fn default() -> Self {
        let cache = moka::sync::Cache::builder().max_capacity(MOST_REVOCATIONS);
        Self(cache.time_to_live(REVOCATION_MEMORY).build())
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
        if let Some(server) = table.index().claimed_by(&key) {
            let fingerprint = request.fingerprint();
            let edit = move |it: &mut _| {
                claims::disclose(it, &request.request_id, Some(&fingerprint), &stamp)
            };
            return Ok((server, Arc::new(edit)));
        }
        let server = table
            .index()
            .choose(&request)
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
        let server = table
            .index()
            .claimed_by(&key)
            .ok_or_else(|| unknown_id(&key))?;
        let id = key.request_id.clone();
        Ok((
            server,
            Arc::new(move |it| claims::disclose(it, &id, None, &stamp)),
        ))
    })
    .await
}

pub async fn release(term: &Term, key: Key) -> Result<Allocation, Error> {
    let id = key.request_id.clone();
    let outcome = match change_claimed(term, &key, Arc::new(move |it| claims::release(it, &id))) {
        Some(receipt) => receipt.outcome().await,
        None => Err(ChangeError::Gone),
    };
    still_leading(term)?;
    match outcome {
        Ok(server) => Ok(describe(term, &key, &server, State::Released)),
        Err(ChangeError::Refused(_) | ChangeError::Gone) => Err(unknown_id(&key).into()),
        Err(error) => Err(failure(&error).into()),
    }
}

pub async fn revoke(term: &Term, key: Key, attempt_id: String) -> Result<(), Error> {
    term.revoked.0.insert(attempt_id.clone(), ());
    let edit = move |server: &mut GameServer| {
        claims::revoke(server, |attempt| attempt.id == attempt_id);
        Ok(())
    };
    if let Some(receipt) = change_claimed(term, &key, Arc::new(edit)) {
        match receipt.outcome().await {
            Ok(_) | Err(ChangeError::Gone) => {}
            Err(error) => return Err(failure(&error).into()),
        }
    }
    still_leading(term)
}

fn change_claimed(term: &Term, key: &Key, edit: Edit) -> Option<Receipt> {
    term.store.transact(|table| {
        let server = table.index().claimed_by(key)?;
        Some(table.change(&server, edit))
    })
}

/// Stores the attempt on the server that `choose` names, and chooses again if that one is lost.
async fn claim(
    term: &Term,
    key: &Key,
    attempt: Attempt,
    choose: impl Fn(&Table, Stamp) -> Result<(ServerKey, Edit), allocation::Error>,
) -> Result<Allocation, Error> {
    for _ in 0..MOST_TRIES {
        let queued = term.store.transact(|table| {
            // Checked under the lock: a revocation either finds the claim or is seen here.
            let time = Timestamp::now();
            if time >= attempt.expires || term.revoked.0.contains_key(&attempt.id) {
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
            Ok(table.change(&server, edit))
        });
        let outcome = match queued {
            Ok(receipt) => Ok(receipt.outcome().await),
            Err(refusal) => Err(refusal),
        };
        still_leading(term)?;
        match outcome? {
            Ok(server) if claims::covers(&server, &key.request_id, &attempt.id) => {
                return Ok(describe(term, key, &server, State::Allocated));
            }
            Ok(_) | Err(ChangeError::Refused(Refusal::Unavailable) | ChangeError::Gone) => {}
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
        ports: status
            .ports
            .iter()
            .map(|it| Port {
                name: it.name.clone(),
                port: it.port,
            })
            .collect(),
        node_name: status.node_name.clone(),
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

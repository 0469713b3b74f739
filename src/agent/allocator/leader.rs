//! The leader's answers: the ledger's decisions, with what the term knows of fleets.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::ledger::Ledger;
use super::{claims, demand};
use crate::agent::index::FleetKey;
use crate::agent::term::Term;
use crate::allocation::{self, Allocation, Attempt, Key, Port, Reason, Request, State};
use crate::api::member::Error;
use crate::resources::game_server::{self, GameServer};

/// It repeats a standalone server's whole spec, the game's environment included.
const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub async fn allocate(
    term: &Term,
    request: Request,
    attempt: Attempt,
) -> Result<Allocation, Error> {
    let (began, request) = (Instant::now(), Arc::new(request));
    let fleet = |name: &str| term.fleet(&FleetKey::new(&request.namespace, name));
    let scheduling = |name: &str| Some(fleet(name)?.server_spec().scheduling());
    let (mut stored, retries) = ledger(term).allocate(&request, &attempt, scheduling).await;
    match &mut stored {
        Ok(_) => demand::served(term, &request),
        Err(Error::Refused(full)) if full.reason == Reason::NoCapacity => {
            if let Some(name) = request.fleet.as_deref().filter(|it| fleet(it).is_none()) {
                let message = format!("namespace {} has no fleet {name}", request.namespace);
                *full = allocation::Error::new(Reason::NotFound, message);
            } else if request.wait_for_capacity {
                demand::waiting(term, &request);
            }
        }
        Err(_) => {}
    }
    // A waiter's reminder is no try at a server.
    if !request.behind_others {
        let failure = stored.as_ref().err().map(|error| match error {
            Error::Refused(refusal) => refusal.reason,
            Error::Unknown(_) => Reason::Unreachable,
        });
        (term.metrics).count_allocation(failure, retries, began.elapsed());
    }
    Ok(describe(term, &request.request_id, &*stored?))
}

pub async fn get(term: &Term, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
    let server = ledger(term).get(&key, &attempt).await?;
    Ok(describe(term, &key.request_id, &server))
}

pub async fn commit(
    term: &Term,
    key: Key,
    game_server: &str,
    attempt: Attempt,
) -> Result<Allocation, Error> {
    let server = ledger(term).commit(&key, game_server, &attempt).await?;
    Ok(describe(term, &key.request_id, &server))
}

pub async fn release(term: &Term, key: Key, sent: Timestamp) -> Result<Allocation, Error> {
    let server = ledger(term).release(&key, sent).await?;
    Ok(Allocation {
        state: State::Released,
        expire_time: None,
        ..describe(term, &key.request_id, &server)
    })
}

pub async fn revoke(term: &Term, key: Key, attempt_id: String) -> Result<(), Error> {
    ledger(term).revoke(&key, attempt_id).await
}

/// Runs until dropped.
pub async fn expire_holds(term: &Term) {
    ledger(term).expire_holds().await;
}

fn ledger(term: &Term) -> Ledger<'_> {
    let (election, epoch) = (term.election.clone(), term.epoch);
    Ledger {
        store: &term.store,
        memory: &term.memory,
        liveness: &term.liveness,
        epoch,
        leads: Arc::new(move || election.holds(epoch)),
    }
}

fn describe(term: &Term, request_id: &str, server: &GameServer) -> Allocation {
    let (status, membership) = (server.status(), term.membership.borrow());
    let hold = claims::of_request(server, request_id).and_then(|claim| claim.hold.as_ref());
    let (mut labels, mut annotations) = (server.labels().clone(), server.annotations().clone());
    annotations.remove(LAST_APPLIED_ANNOTATION);
    if let Some(hold) = hold {
        labels.extend(hold.labels.clone());
        annotations.extend(hold.annotations.clone());
    }
    let port = |it: &game_server::Port| Port {
        name: it.name.clone(),
        port: it.port,
        container_port: it.container_port,
    };
    Allocation {
        request_id: request_id.to_owned(),
        state: hold.map_or(State::Allocated, |_| State::Held),
        cluster: membership.name.clone(),
        region: membership.region.clone(),
        game_server: server.name_any(),
        address: status.address.clone(),
        ports: status.ports.iter().map(port).collect(),
        node_name: status.node_name.clone(),
        expire_time: hold.map(|hold| hold.expires),
        addresses: status.addresses.clone(),
        url: status.url.clone(),
        labels,
        annotations,
        counters: status.counters.clone(),
        lists: status.lists.clone(),
    }
}

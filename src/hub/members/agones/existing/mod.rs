//! Finds, releases and revokes the claims that are on an Agones cluster's servers.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kube::ResourceExt;
use prometheus_client::metrics::counter::Counter;
use roadstead_api::member::Error;
use roadstead_model::allocation::{Allocation, Attempt, Earlier, Key, Reason, Request, State};
use roadstead_model::resources::agones::{Claim, Server};
use tokio::sync::Semaphore;

use super::claims::{self, Edit};
use super::servers::{Servers, refuse};
use super::wire;

/// A lookup without a server's name makes the API server search a whole namespace.
const CONCURRENT_LOOKUPS: usize = 16;
const CONCURRENT_REVOCATIONS: usize = 4;
/// A call tries this many times when the server changes between our read and our write.
const MAX_TRIES: usize = 8;

pub struct ExistingClaims {
    member: String,
    servers: Servers,
    reclaim: Arc<AtomicBool>,
    abandoned: Counter,
    lookups: Semaphore,
    revocations: Semaphore,
}

impl ExistingClaims {
    pub fn new(
        member: &str,
        servers: Servers,
        reclaim: Arc<AtomicBool>,
        abandoned: Counter,
    ) -> Self {
        Self {
            member: member.to_owned(),
            servers,
            reclaim,
            abandoned,
            lookups: Semaphore::new(CONCURRENT_LOOKUPS),
            revocations: Semaphore::new(CONCURRENT_REVOCATIONS),
        }
    }

    /// Returns the server that the earlier attempt got, if its match lives.
    pub async fn retry(
        &self,
        request: &Request,
        earlier: &Earlier,
    ) -> Result<Option<Allocation>, Error> {
        // The waiting line's reminder repeats an attempt that never existed.
        if request.behind_others && earlier.attempt.is_some() && earlier.game_server.is_none() {
            return Ok(None);
        }
        let _permit = self.lookups.acquire().await;
        match self.find(&request.key(), earlier).await? {
            Some((_, claim)) if claim.fingerprint != request.fingerprint() => {
                let message = "this request id has a server that was asked for in another way";
                Err(refuse(Reason::RequestIdReused, message))
            }
            found => Ok(found.map(|(server, claim)| wire::read_server(&claim, &server))),
        }
    }

    /// An attempt that repeats no other is recorded first, so that revoking an earlier one spares
    /// the server.
    pub async fn get(&self, key: &Key, attempt: &Attempt) -> Result<Allocation, Error> {
        let _permit = self.lookups.acquire().await;
        let any = attempt.repeats.clone().unwrap_or_default();
        let preferred = attempt.prefers.clone().map(|id| Earlier {
            attempt: Some(id),
            game_server: None,
        });
        for _ in 0..MAX_TRIES {
            let mut found = None;
            for earlier in preferred.iter().chain([&any]) {
                if found.is_none() {
                    found = self.find(key, earlier).await?;
                }
            }
            let (server, claim) = found.ok_or_else(not_found)?;
            if attempt.repeats.is_some() || claim.kept || {
                let edit = Edit::Store(claims::with_attempt(claim.clone(), attempt));
                self.servers.edit(&server, &edit).await?
            } {
                return Ok(wire::read_server(&claim, &server));
            }
        }
        Err(contended())
    }

    /// Agones has no holds. As at an agent, committing a live match changes nothing and succeeds.
    pub async fn commit(
        &self,
        key: &Key,
        game_server: &str,
        attempt: &Attempt,
    ) -> Result<Allocation, Error> {
        // A refusal must leave nothing recorded, so only a repeat is looked up.
        if attempt.repeats.is_none() {
            return Err(refuse(Reason::NotFound, "Agones has no holds"));
        }
        let allocation = self.get(key, attempt).await?;
        (allocation.game_server == game_server)
            .then_some(allocation)
            .ok_or_else(|| refuse(Reason::NotFound, "the request id has another server"))
    }

    pub async fn release(&self, key: &Key, earlier: &Earlier) -> Result<Allocation, Error> {
        let _permit = self.lookups.acquire().await;
        for _ in 0..MAX_TRIES {
            let (server, claim) = self.find(key, earlier).await?.ok_or_else(not_found)?;
            if self
                .servers
                .edit(&server, &claims::release(&claim)?)
                .await?
            {
                return Ok(Allocation {
                    state: State::Released,
                    ..wire::read_server(&claim, &server)
                });
            }
        }
        Err(contended())
    }

    pub async fn revoke(&self, key: &Key, attempt_id: &str) -> Result<(), Error> {
        let _permit = self.revocations.acquire().await;
        let reclaim = self.reclaim.load(Ordering::Relaxed);
        for _ in 0..MAX_TRIES {
            let mut settled = true;
            for server in self.servers.find(key, None).await? {
                let Some(edit) = claims::revoke(&server, attempt_id, reclaim) else {
                    continue;
                };
                match self.servers.edit(&server, &edit).await? {
                    true => self.report(key, &server, &edit),
                    false => settled = false,
                }
            }
            if settled {
                return Ok(());
            }
        }
        Err(contended())
    }

    async fn find(&self, key: &Key, earlier: &Earlier) -> Result<Option<(Server, Claim)>, Error> {
        let servers = self.servers.find(key, earlier.game_server.as_deref());
        Ok(claims::holder(servers.await?, &key.request_id, earlier))
    }

    fn report(&self, key: &Key, server: &Server, edit: &Edit) {
        let outcome = match edit {
            Edit::Store(_) => return,
            Edit::Disown(_) => "left alone, since others may be playing on it",
            Edit::Abandon(_) => "labelled",
            Edit::Delete(_) => "deleted",
        };
        self.abandoned.inc();
        let (member, server) = (&self.member, server.name_any());
        tracing::warn!(member, request = %key, server, outcome, "Agones gave a server that no caller got");
    }
}

fn not_found() -> Error {
    refuse(Reason::NotFound, "no server has this request id")
}

fn contended() -> Error {
    Error::Unknown("the server keeps changing".into())
}

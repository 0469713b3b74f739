//! What the leader's allocator is handed, and the steps that its operations share.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use roadstead_api::member::Error;
use roadstead_model::allocation::{self, Attempt, Key, Reason};
use roadstead_model::claims::{self, Edit, FencedAttempt, Refusal};
use roadstead_model::resources::game_server::GameServer;
use tokio::sync::watch;

use super::errors::failure;
use super::state::AllocatorState;
use crate::demand::Demand;
use crate::keys::ServerKey;
use crate::liveness::Liveness;
use crate::metrics::Metrics;
use crate::store::{ChangeError, Outcome, Store, Table};
use crate::trust::Membership;
use crate::watched::fleets::Fleets;

/// A call gives up after it has lost this many servers to other writers.
const MAX_TRIES: usize = 64;

/// After this many refused writes, we assume that the fault is in the request and not its servers.
const MAX_DENIALS: usize = 4;

/// Decides every operation during one term.
pub struct LeaderAllocator {
    pub store: Store,
    pub liveness: Liveness,
    pub fleets: Arc<Fleets>,
    pub demand: Arc<Demand>,
    pub metrics: Metrics,
    pub membership: watch::Receiver<Membership>,
    pub state: Arc<AllocatorState>,
    pub epoch: u64,
    /// Says whether the lease of that epoch still holds.
    pub leads: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// The server as it was stored with the call's change.
pub type Stored = Result<Arc<GameServer>, Error>;

/// A server, and the edit that records an attempt on it.
pub type Choice = Result<(ServerKey, Edit), allocation::Error>;

/// Counts the chosen servers that did not take a call's claim.
#[derive(Default)]
pub struct FailedTries {
    lost: usize,
    denied: usize,
}

impl LeaderAllocator {
    /// Says whether this replica still leads, and the API server answers its writes.
    pub fn is_serving(&self) -> bool {
        (self.leads)() && self.store.is_writable()
    }

    /// Ties the attempt to this term, unless it has expired or been revoked. This must run under
    /// the store's lock, so that a revocation either finds the claim or is seen here.
    pub(super) fn fence(&self, attempt: &Attempt) -> Result<FencedAttempt, allocation::Error> {
        let time = Timestamp::now();
        if time >= attempt.expires || self.state.revoked.contains_key(&attempt.id) {
            let message = "the attempt came too late";
            return Err(allocation::Error::new(Reason::Deadline, message));
        }
        Ok(FencedAttempt {
            attempt: attempt.clone(),
            epoch: self.epoch,
            time,
        })
    }

    /// Makes the edit refuse once this term is over. After a conflict the store applies an edit
    /// again, and that may be much later.
    pub(super) fn while_leading(&self, edit: Edit) -> Edit {
        let leads = self.leads.clone();
        Arc::new(move |server| match leads() {
            true => edit(server),
            false => Err(Refusal::Unavailable),
        })
    }

    /// Fails once the lease is lost. A successor may have given the id another server, and will
    /// undo what this term wrote late.
    pub(super) fn still_leading(&self) -> Result<(), Error> {
        match (self.leads)() {
            true => Ok(()),
            false => Err(Error::Unknown("the agent's leader changed".into())),
        }
    }

    /// Gives the server if the write stored the attempt on it, and `None` if the call should choose
    /// again. It fails when choosing again is of no use.
    pub(super) fn accept_write(
        &self,
        (outcome, chosen): (Outcome, ServerKey),
        key: &Key,
        attempt: &Attempt,
        failed: &mut FailedTries,
        retries: &mut u32,
    ) -> Result<Option<Arc<GameServer>>, Error> {
        if let Err(ChangeError::Denied(_)) = outcome {
            self.state.denied.insert(chosen, ());
            failed.denied += 1;
        }
        match outcome {
            Ok(server) if claims::covers(&server, &key.request_id, &attempt.id) => {
                return Ok(Some(server));
            }
            Ok(_) | Err(ChangeError::Refused(Refusal::Unavailable) | ChangeError::Gone) => {}
            Err(ChangeError::Denied(_)) if failed.denied < MAX_DENIALS => {}
            Err(error) => return Err(failure(&error).into()),
        }
        *retries += 1;
        failed.lost += 1;
        match failed.lost < MAX_TRIES {
            true => Ok(None),
            false => Err(failure(&ChangeError::TooManyPending).into()),
        }
    }

    pub async fn revoke(&self, key: &Key, attempt_id: String) -> Result<(), Error> {
        self.state.revoked.insert(attempt_id.clone(), ());
        let edit = move |server: &mut GameServer| {
            claims::revoke(server, |attempt| attempt.id == attempt_id);
            Ok(())
        };
        self.change_claimed(key, |_| true, Arc::new(edit))
            .await
            .map(drop)
    }

    /// Lists the servers that have the id, or will have it if a pending write lands.
    pub(super) fn servers_of(&self, table: &Table, key: &Key) -> Vec<ServerKey> {
        let mut servers = table.index().claimed_by(key);
        for server in self.state.pending_claims.servers(key) {
            if !servers.contains(&server) {
                servers.push(server);
            }
        }
        servers
    }

    /// Changes every server that has the id and is `wanted`, with or without its pending changes.
    /// Gives the first.
    pub(super) async fn change_claimed(
        &self,
        key: &Key,
        wanted: impl Fn(&GameServer) -> bool,
        edit: Edit,
    ) -> Result<Option<Arc<GameServer>>, Error> {
        let receipts: Vec<_> = self.store.transact(|table| {
            let mut servers = self.servers_of(table, key);
            servers.retain(|server| {
                let versions = [table.stored(server), table.projected(server)];
                versions.into_iter().flatten().any(|it| wanted(it))
            });
            let change = |server: &ServerKey| {
                let edit = (self.state.pending_claims).track(edit.clone(), server, [key.clone()]);
                table.change(server, edit).outcome()
            };
            servers.iter().map(change).collect()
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
}

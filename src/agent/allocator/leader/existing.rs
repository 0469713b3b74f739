//! Gets, commits and releases what a request id already has.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::member::Error;
use roadstead_model::allocation::{self, Attempt, Key, Reason};
use roadstead_model::claims::{self, FencedAttempt, Refusal};
use roadstead_model::resources::game_server::GameServer;

use super::errors::{failure, unknown_id};
use super::steps::{Choice, FailedTries, LeaderAllocator, Stored};
use crate::keys::ServerKey;
use crate::store::{ChangeError, Outcome, Table};

impl LeaderAllocator {
    pub(super) async fn get(&self, key: &Key, attempt: &Attempt) -> Stored {
        let choose = |table: &Table, fenced: FencedAttempt| -> Choice {
            let server = self.servers_of(table, key).into_iter().next();
            let id = key.request_id.clone();
            let edit = move |it: &mut _| claims::disclose(it, &id, None, &fenced);
            Ok((server.ok_or_else(|| unknown_id(key))?, Arc::new(edit)))
        };
        let mut failed = FailedTries::default();
        let server = loop {
            let written = self.store_attempt(attempt, &choose).await?;
            if let Some(server) = self.accept_write(written, key, attempt, &mut failed, &mut 0)? {
                break server;
            }
        };
        Ok((self.confirm_seats(key, attempt, server).await?).ok_or_else(|| unknown_id(key))?)
    }

    /// This asks the server and not the index, so that the answer waits for an expiry that is still
    /// being written.
    pub(super) async fn commit(&self, key: &Key, game_server: &str, attempt: &Attempt) -> Stored {
        // Repeating a commit writes nothing, so only a read shows that the match has ended since.
        let is_committed = self.store.transact(|table| {
            let server = table.projected(&ServerKey::new(&key.namespace, game_server));
            let claim = server.and_then(|it| claims::of_request(it, &key.request_id));
            claim.is_some_and(|it| it.hold.is_none())
        });
        if is_committed {
            self.read_claimed(key).await?;
        }
        let choose = |table: &Table, fenced: FencedAttempt| -> Choice {
            let id = key.request_id.clone();
            let server = ServerKey::new(&key.namespace, game_server);
            let edit = Arc::new(move |it: &mut _| claims::commit(it, &id, &fenced));
            // A commit that comes too late ends the hold, and the id stays until that is stored.
            let own = self.servers_of(table, key).contains(&server);
            let edit = (self.state.pending_claims).track(edit, &server, own.then(|| key.clone()));
            Ok((server, edit))
        };
        let has_claim = |server: &GameServer| match &attempt.repeats {
            Some(earlier) => claims::repeated(server, &key.request_id, earlier).is_some(),
            None => claims::covers(server, &key.request_id, &attempt.id),
        };
        match self.store_attempt(attempt, choose).await?.0 {
            Ok(server) if has_claim(&server) => Ok(server),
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

    pub(super) async fn release(&self, key: &Key, sent: Timestamp) -> Stored {
        let id = key.request_id.clone();
        let edit = Arc::new(move |it: &mut _| claims::release(it, &id, sent));
        let released = self.change_claimed(key, |_| true, edit).await?;
        Ok(released.ok_or_else(|| unknown_id(key))?)
    }

    /// Records the attempt on the server that `choose` names, as phases 2 to 5 of `allocate` do.
    async fn store_attempt(
        &self,
        attempt: &Attempt,
        choose: impl Fn(&Table, FencedAttempt) -> Choice,
    ) -> Result<(Outcome, ServerKey), Error> {
        let queued: Result<_, allocation::Error> = self.store.transact(|table| {
            let (server, edit) = choose(table, self.fence(attempt)?)?;
            Ok((table.change(&server, self.while_leading(edit)), server))
        });
        let written = match queued {
            Ok((receipt, server)) => Ok((receipt.outcome().await, server)),
            Err(refusal) => Err(refusal),
        };
        self.still_leading()?;
        Ok(written?)
    }
}

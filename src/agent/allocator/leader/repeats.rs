//! Answers calls about a claim that a caller has already been told of.
//!
//! The attempt that told the caller is never revoked, and its seats were confirmed. So these calls
//! record nothing, and do not wait for the sidecar.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use roadstead_api::member::Error;
use roadstead_model::allocation::{Allocation, Earlier, Key, Request};
use roadstead_model::claims::{self, Refusal};
use roadstead_model::resources::game_server::{Claim, GameServer};
use tokio::time::Instant;

use super::errors::{behind_others, failure, unknown_id};
use super::steps::{LeaderAllocator, Stored};
use crate::keys::ServerKey;
use crate::store::{ChangeError, Table};

impl LeaderAllocator {
    pub(super) async fn repeat_allocate(
        &self,
        request: &Request,
        earlier: &Earlier,
    ) -> Result<Allocation, Error> {
        let began = Instant::now();
        let stored = async {
            let server = self.find_repeated(&request.key(), earlier).await?;
            let server = server.ok_or_else(behind_others)?;
            let claim = claims::of_request(&server, &request.request_id);
            match claim.filter(|claim| !is_reminder(earlier, claim)) {
                None => Err(behind_others().into()),
                Some(claim) if claim.fingerprint == request.fingerprint() => Ok(server),
                Some(_) => Err(failure(&Refusal::IdReused.into()).into()),
            }
        };
        let server = self.note_outcome(request, stored.await, 0, began)?;
        Ok(self.describe(&request.request_id, &server))
    }

    pub(super) async fn repeat_get(&self, key: &Key, earlier: &Earlier) -> Stored {
        if let Some(server) = self.still_loading(key, earlier).await? {
            return Ok(server);
        }
        Ok((self.find_repeated(key, earlier).await?).ok_or_else(|| unknown_id(key))?)
    }

    pub(super) async fn repeat_release(&self, key: &Key, earlier: &Earlier) -> Stored {
        let (id, earlier) = (key.request_id.clone(), earlier.clone());
        let has_claim = move |it: &GameServer| claims::repeated(it, &id, &earlier).is_some();
        let (id, applies) = (key.request_id.clone(), has_claim.clone());
        let edit = move |it: &mut GameServer| match applies(it) {
            true => claims::release(it, &id, Timestamp::MAX),
            false => Ok(()),
        };
        let released = self.change_claimed(key, has_claim, Arc::new(edit)).await?;
        Ok(released.ok_or_else(|| unknown_id(key))?)
    }

    /// Gives the stored server that has the claim. It writes only to end a hold that has expired.
    async fn find_repeated(
        &self,
        key: &Key,
        earlier: &Earlier,
    ) -> Result<Option<Arc<GameServer>>, Error> {
        let id = &key.request_id;
        let has_claim = |it: &GameServer| claims::repeated(it, id, earlier).is_some();
        loop {
            let servers = self.read_claimed(key).await?;
            let found = self.store.transact(|table| {
                servers.iter().find_map(|server| {
                    let stored = table.stored(server).filter(|it| has_claim(it))?;
                    let stays = table.projected(server).is_some_and(|it| has_claim(it));
                    Some((stored.clone(), stays))
                })
            });
            self.still_leading()?;
            let Some((server, stays)) = found else {
                return Ok(None);
            };
            let now = Timestamp::now();
            if claims::of_request(&server, id).is_some_and(|it| claims::has_expired(it, now)) {
                // Only this write rules out a former leader's commit that is still on its way.
                let expire = move |it: &mut GameServer| {
                    claims::expire(it, now);
                    Ok(())
                };
                self.change_claimed(key, has_claim, Arc::new(expire))
                    .await?;
            } else if stays {
                return Ok(Some(server));
            }
        }
    }

    /// Lists the id's servers, once their pending changes are decided and the store has read them
    /// again. A game can end its match through another replica, before our watch shows it.
    pub(super) async fn read_claimed(&self, key: &Key) -> Result<Vec<ServerKey>, Error> {
        let (servers, receipts): (Vec<_>, Vec<_>) = self.store.transact(|table: &mut Table| {
            let servers = self.servers_of(table, key).into_iter();
            let read = |server| {
                // An edit that refuses writes nothing, and the store reads the server before it says so.
                let receipt = table.change(&server, Arc::new(|_| Err(Refusal::Unavailable)));
                (server, receipt.outcome())
            };
            servers.map(read).unzip()
        });
        for outcome in join_all(receipts).await {
            if let Err(error @ (ChangeError::TooManyPending | ChangeError::Denied(_))) = outcome {
                return Err(failure(&error).into());
            }
        }
        Ok(servers)
    }
}

/// A hub reminds us of a waiting request by repeating an attempt that never existed, and names no
/// server. A claim that is kept would cover that attempt like any other that it does not list.
fn is_reminder(earlier: &Earlier, claim: &Claim) -> bool {
    let is_unlisted = |id: &String| claim.attempts.iter().all(|it| it.id != *id);
    earlier.game_server.is_none() && earlier.attempt.as_ref().is_some_and(is_unlisted)
}

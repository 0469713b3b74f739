//! Tells a caller's side when the game has loaded its match. `roadstead_api::loading` is that side.

use std::sync::Arc;
use std::time::Duration;

use roadstead_api::loading::POLL;
use roadstead_api::member::Error;
use roadstead_model::allocation::{Earlier, Key};
use roadstead_model::claims;
use roadstead_model::resources::game_server::{Claim, GameServer};
use tokio::time::timeout;

use super::steps::LeaderAllocator;

/// Gives the server's load timeout, if a reply with this claim must wait for the game. A hold need
/// not, since no player is sent to it.
pub fn pending_load(server: &GameServer, claim: Option<&Claim>) -> Option<Duration> {
    let is_pending = claim.is_some_and(|it| it.hold.is_none() && server.is_loading());
    is_pending.then(|| load_timeout(server))
}

pub fn load_timeout(server: &GameServer) -> Duration {
    let seconds = (server.spec.own.match_limits.as_ref()).and_then(|it| it.load_timeout_seconds);
    Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into())
}

impl LeaderAllocator {
    /// Gives the claim's server if its game is still loading after a short wait. That costs the API
    /// server nothing.
    pub(super) async fn still_loading(
        &self,
        key: &Key,
        earlier: &Earlier,
    ) -> Result<Option<Arc<GameServer>>, Error> {
        earlier
            .attempt
            .iter()
            .for_each(|it| self.state.pollers.heard(it));
        let is_loading = |server: &GameServer| {
            pending_load(server, claims::repeated(server, &key.request_id, earlier)).is_some()
        };
        let found = self.store.transact(|table| {
            self.servers_of(table, key).into_iter().find_map(|server| {
                let stored = table.stored(&server).filter(|it| is_loading(it))?.clone();
                Some((server, stored))
            })
        });
        let Some((server, stored)) = found else {
            return Ok(None);
        };
        let Some(mut versions) = self.store.subscribe(&server) else {
            return Ok(None);
        };
        let changes = versions.wait_for(|it| !is_loading(it));
        let has_changed = timeout(POLL, changes).await.is_ok();
        self.still_leading()?;
        Ok((!has_changed).then_some(stored))
    }
}

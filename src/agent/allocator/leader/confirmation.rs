//! Makes a caller wait for its seats until the sidecar has confirmed them.
//!
//! A sidecar that is cut off lets its game fill any seat that it does not know to be sold. Its
//! lease does not make that safe, because it would miss a sale in the lease's last seconds.

use std::sync::Arc;
use std::time::Duration;

use roadstead_api::member::Error;
use roadstead_model::allocation::{self, Attempt, Key, Reason};
use roadstead_model::claims;
use roadstead_model::resources::game_server::GameServer;
use tokio::time::{Instant, timeout};

use super::steps::LeaderAllocator;
use crate::keys::ServerKey;
use crate::liveness::SidecarLeases;
use crate::store::Store;

/// A confirmation usually takes only milliseconds.
const MAX_WAIT: Duration = Duration::from_secs(2);
const SAFE_WAIT: Duration = Duration::from_millis(750);

#[derive(Debug, PartialEq, Eq)]
enum Confirmation {
    /// The sidecar has confirmed, or the request has no seats, or the server has no sidecar.
    Given,
    /// The game filled those seats first, or the match is over.
    SeatsGone,
    Missing,
}

impl LeaderAllocator {
    /// Gives the server once the request's seats are confirmed, or `None` if they are gone.
    pub(super) async fn confirm_seats(
        &self,
        key: &Key,
        attempt: &Attempt,
        server: Arc<GameServer>,
    ) -> Result<Option<Arc<GameServer>>, Error> {
        let leases = &self.liveness.sidecars;
        match wait_for_sidecar(
            &self.store,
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
                self.state.denied.insert(ServerKey::of(&*server), ());
                let message = "the server's sidecar did not confirm the seats";
                // A refusal promises that the attempt holds nothing, so we may refuse only after
                // revoking it.
                Err(match self.revoke(key, attempt.id.clone()).await {
                    Ok(()) => allocation::Error::new(Reason::Unreachable, message).into(),
                    Err(_) => Error::Unknown(message.into()),
                })
            }
        }
    }
}

/// `stored` is the server with the request's claim.
async fn wait_for_sidecar(
    store: &Store,
    leases: &SidecarLeases,
    stored: &Arc<GameServer>,
    request_id: &str,
    deadline: Option<Instant>,
) -> Confirmation {
    let generation_of = |it: &GameServer| claims::of_request(it, request_id)?.generation;
    let Some(sold_at) = generation_of(stored) else {
        return Confirmation::Given;
    };
    let Some(mut versions) = store.subscribe(&ServerKey::of(&**stored)) else {
        return Confirmation::SeatsGone;
    };
    let (mut changes, mut confirmed) = (leases.subscribe(), None);
    let verdict = async {
        loop {
            let latest = leases.of(stored).map(|lease| lease.confirmed);
            confirmed = confirmed.or(latest.filter(|it| *it >= sold_at));
            let server = versions.borrow_and_update().clone();
            if generation_of(&server) != Some(sold_at) {
                return Confirmation::SeatsGone;
            }
            // What the sidecar confirmed may have been written by another replica, without this
            // claim.
            if confirmed.is_some() && server.metadata.generation >= confirmed {
                return Confirmation::Given;
            }
            tokio::select! {
                _ = changes.changed() => {}
                changed = versions.changed() => if changed.is_err() {
                    return Confirmation::SeatsGone;
                },
            }
        }
    };
    let left = deadline.map_or(Duration::MAX, |it| {
        it.saturating_duration_since(Instant::now())
    });
    // The wait must be short, because a hub takes the whole member for stalled after half of the
    // time left, or after 1 s if that is longer.
    let wait = (left / 3).clamp((left / 4 * 3).min(SAFE_WAIT), MAX_WAIT);
    (timeout(wait, verdict).await).unwrap_or(Confirmation::Missing)
}

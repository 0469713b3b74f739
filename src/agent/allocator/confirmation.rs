//! A caller hears of its seats only once the sidecar has confirmed them.
//!
//! A sidecar that is cut off lets its game take room where it knows of no sold seat. Its lease does
//! not make that safe: it would know nothing of a sale in the lease's last seconds.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::claims;
use crate::agent::liveness::SidecarLeases;
use crate::agent::store::{ServerKey, Store};
use crate::resources::game_server::GameServer;

/// It takes milliseconds as a rule.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const SAFE_WAIT: Duration = Duration::from_millis(750);

#[derive(Debug, PartialEq, Eq)]
pub enum Confirmation {
    /// Or the request has no seats, or the server no sidecar.
    Given,
    /// The game had taken that room first, or the match is over.
    SeatsGone,
    Missing,
}

/// `stored` is the server with the request's claim.
pub async fn wait(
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
    let (mut news, mut confirmed) = (leases.news(), None);
    let verdict = async {
        loop {
            let latest = leases.of(stored).map(|lease| lease.confirmed);
            confirmed = confirmed.or(latest.filter(|it| *it >= sold_at));
            let server = versions.borrow_and_update().clone();
            if generation_of(&server) != Some(sold_at) {
                return Confirmation::SeatsGone;
            }
            // What the sidecar confirmed may have been written by another replica, without this claim.
            if confirmed.is_some() && server.metadata.generation >= confirmed {
                return Confirmation::Given;
            }
            tokio::select! {
                _ = news.changed() => {}
                changed = versions.changed() => if changed.is_err() {
                    return Confirmation::SeatsGone;
                },
            }
        }
    };
    let left = deadline.map_or(Duration::MAX, |it| {
        it.saturating_duration_since(Instant::now())
    });
    // After half of the time left, but no sooner than 1 s, a hub takes the whole member for stalled.
    let patience = (left / 3).clamp((left / 4 * 3).min(SAFE_WAIT), LONGEST_WAIT);
    (timeout(patience, verdict).await).unwrap_or(Confirmation::Missing)
}

//! Bounds what a long-lived shared server remembers of its requests.

use jiff::Timestamp;

use super::departures::departed;
use super::replay::is_recent;
use crate::resources::game_server::{Claim, GameServer};

/// This is more than a list can hold, so that a full server can keep a claim for every seat.
pub const MAX_CLAIMS: usize = 1024;
/// This is a third of what etcd stores in one object.
const MAX_BYTES: usize = 512 << 10;
/// Recent claims keep the labels and annotations that they overwrote. A server that has more of
/// those than this is passed over.
const MAX_REPLACED_BYTES: usize = 256 << 10;

/// Such a server may take no request until its players have left, so its free seats do not count.
pub fn has_most_claims(server: &GameServer) -> bool {
    let claims = server.live_claims();
    !fits(claims.len(), claims.iter().map(size).sum())
}

pub fn has_room(server: &GameServer, now: Timestamp) -> bool {
    let claims = server.live_claims();
    let has_claims_left = !has_most_claims(server) || to_forget(server, now).is_some();
    let recent = claims
        .iter()
        .filter(|it| it.replaced.is_some() && is_recent(it, now));
    has_claims_left && recent.map(replaced_size).sum::<usize>() <= MAX_REPLACED_BYTES
}

/// Returns the positions of the claims to forget before one more is added, in order. Returns `None`
/// if too many may still have their seats.
///
/// Forgetting starts at half of the limits. A counter shows that players have left only while the
/// server is empty, and it may not be empty again by the time that it reaches them.
pub fn to_forget(server: &GameServer, now: Timestamp) -> Option<Vec<usize>> {
    let claims = server.live_claims();
    let bytes: usize = claims.iter().map(size).sum();
    if fits(claims.len() * 2, bytes * 2) {
        return Some(Vec::new());
    }
    let forgotten = departed(server.status(), now);
    let freed: usize = forgotten.iter().map(|&at| size(&claims[at])).sum();
    fits(claims.len() - forgotten.len(), bytes - freed).then_some(forgotten)
}

fn fits(claims: usize, bytes: usize) -> bool {
    claims < MAX_CLAIMS && bytes <= MAX_BYTES
}

/// Estimates the size of the claim's JSON. Each new claim runs this for all the others, so it must
/// be quick.
fn size(claim: &Claim) -> usize {
    let text = |text: &String| text.len() + 4;
    let mut bytes = 150 + claim.request_id.len();
    bytes += 60 * claim.attempts.len();
    bytes += 100 * claim.seats.counters.len();
    if let Some(hold) = &claim.hold {
        for (key, value) in hold.labels.iter().chain(&hold.annotations) {
            bytes += text(key) + text(value);
        }
    }
    if let Some(session) = &claim.session {
        bytes += session.cookie.len() + session.initial_players.iter().map(text).sum::<usize>();
    }
    for (name, list) in &claim.seats.lists {
        bytes += text(name)
            + list
                .added
                .iter()
                .chain(&list.deleted)
                .map(text)
                .sum::<usize>();
    }
    bytes
}

fn replaced_size(claim: &Claim) -> usize {
    let replaced = (claim.replaced.iter()).flat_map(|it| it.labels.iter().chain(&it.annotations));
    (replaced.map(|(key, value)| key.len() + value.as_ref().map_or(0, String::len) + 8)).sum()
}

//! Bounds what a long-lived shared server remembers of its requests.

use jiff::{SignedDuration, Timestamp};

use crate::resources::game_server::Claim;

/// More than a list can hold, so that a full server can know every seat.
pub const MOST_CLAIMS: usize = 1024;
/// A third of what etcd stores in one object.
const MOST_BYTES: usize = 512 << 10;
/// Retries and revocations come within this, as a rule, and must find their claim.
const SHORTEST_MEMORY: SignedDuration = SignedDuration::from_secs(60);

/// The positions of the claims to forget before one more is added, in order. `None` if too many are
/// held or recent.
pub fn to_forget(claims: &[Claim], now: Timestamp) -> Option<Vec<usize>> {
    let mut old = claims.iter().enumerate().filter(|(_, claim)| {
        let is_old = |since| now.duration_since(since) >= SHORTEST_MEMORY;
        claim.hold.is_none() && claim.since.is_none_or(is_old)
    });
    let mut bytes: usize = claims.iter().map(size).sum();
    let mut forgotten = Vec::new();
    while claims.len() - forgotten.len() >= MOST_CLAIMS || bytes > MOST_BYTES {
        let (position, claim) = old.next()?;
        bytes -= size(claim);
        forgotten.push(position);
    }
    Some(forgotten)
}

/// About that of its JSON.
fn size(claim: &Claim) -> usize {
    let maps = (claim.hold.iter()).flat_map(|hold| hold.labels.iter().chain(&hold.annotations));
    let metadata = maps.flat_map(|(key, value)| [key, value]);
    let session =
        (claim.session.iter()).flat_map(|it| it.initial_players.iter().chain([&it.cookie]));
    let (counters, lists) = (&claim.seats.counters, &claim.seats.lists);
    let values = lists
        .values()
        .flat_map(|it| it.added.iter().chain(&it.deleted));
    let names = counters.keys().chain(lists.keys());
    let texts = metadata.chain(session).chain(values).chain(names);
    150 + claim.request_id.len()
        + 60 * claim.attempts.len()
        + 120 * claim.supersedes.len()
        + texts.map(|text| text.len() + 4).sum::<usize>()
}

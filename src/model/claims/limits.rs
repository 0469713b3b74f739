//! Bounds what a long-lived shared server remembers of its requests.

use jiff::{SignedDuration, Timestamp};

use crate::resources::game_server::Claim;

/// This is more than a list can hold, so that a full server can keep a claim for every seat.
pub const MAX_CLAIMS: usize = 1024;
/// This is a third of what etcd stores in one object.
const MAX_BYTES: usize = 512 << 10;
/// Retries and revocations usually come within this time, and must still find their claim.
const MIN_RETENTION: SignedDuration = SignedDuration::from_secs(60);

/// Returns the positions of the claims to forget before one more is added, in order. Returns `None`
/// if too many claims are held or recent.
pub fn to_forget(claims: &[Claim], now: Timestamp) -> Option<Vec<usize>> {
    let mut old = claims.iter().enumerate().filter(|(_, claim)| {
        let is_old = |since| now.duration_since(since) >= MIN_RETENTION;
        claim.hold.is_none() && claim.since.is_none_or(is_old)
    });
    let mut bytes: usize = claims.iter().map(size).sum();
    let mut forgotten = Vec::new();
    while claims.len() - forgotten.len() >= MAX_CLAIMS || bytes > MAX_BYTES {
        let (position, claim) = old.next()?;
        bytes -= size(claim);
        forgotten.push(position);
    }
    Some(forgotten)
}

/// Estimates the size of the claim's JSON. Each new claim runs this for all the others, so it must
/// be quick.
fn size(claim: &Claim) -> usize {
    let text = |text: &String| text.len() + 4;
    let mut bytes = 150 + claim.request_id.len();
    bytes += 60 * claim.attempts.len() + 120 * claim.supersedes.len();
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

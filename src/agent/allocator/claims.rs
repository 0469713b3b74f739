//! What a request does to a server. Each function is idempotent, and changes nothing when it refuses.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::agent::store::{Edit, Refusal};
use crate::allocation::{Attempt, Request};
use crate::resources::game_server::{
    Claim, ClaimAttempt, GameServer, LAST_ALLOCATED_ANNOTATION, State, SupersededAttempt,
};

/// Attempts, and superseded attempts, that one claim lists. They keep the object small.
const MOST_ATTEMPTS: usize = 32;

/// An attempt, as one leader writes it.
#[derive(Clone)]
pub struct Stamp {
    pub attempt: Attempt,
    pub epoch: u64,
    pub time: Timestamp,
}

/// Gives the request an available server.
pub fn take(server: &mut GameServer, request: &Request, stamp: &Stamp) -> Result<(), Refusal> {
    let fingerprint = request.fingerprint();
    if find(server, &request.request_id).is_some() {
        return disclose(server, &request.request_id, Some(&fingerprint), stamp);
    }
    let fits = request
        .fleet
        .as_deref()
        .is_none_or(|fleet| server.fleet() == Some(fleet))
        && request
            .selectors_or_any()
            .iter()
            .any(|it| it.matches_labels(server.labels()));
    if !server.is_available() || !fits {
        return Err(Refusal::Unavailable);
    }
    server.enter(State::Allocated);
    if !request.metadata.labels.is_empty() {
        server.labels_mut().extend(request.metadata.labels.clone());
    }
    let annotations = server.annotations_mut();
    annotations.extend(request.metadata.annotations.clone());
    annotations.insert(LAST_ALLOCATED_ANNOTATION.into(), stamp.time.to_string());
    let mut claim = Claim {
        request_id: request.request_id.clone(),
        fingerprint,
        since: Some(stamp.time),
        ..Claim::default()
    };
    record(&mut claim, stamp);
    server.status_mut().claims.push(claim);
    Ok(())
}

/// Notes that one more reply may carry the address, so that revoking the others keeps the server.
pub fn disclose(
    server: &mut GameServer,
    request_id: &str,
    fingerprint: Option<&str>,
    stamp: &Stamp,
) -> Result<(), Refusal> {
    let position = find(server, request_id).ok_or(Refusal::Unavailable)?;
    let claim = &mut server.status_mut().claims[position];
    if fingerprint.is_some_and(|fingerprint| fingerprint != claim.fingerprint) {
        return Err(Refusal::IdReused);
    }
    record(claim, stamp);
    Ok(())
}

/// A release that was held up on its way must spare a later match with the same id.
pub fn release(server: &mut GameServer, request_id: &str, sent: Timestamp) -> Result<(), Refusal> {
    if let Some(position) = find(server, request_id) {
        if server.live_claims()[position].since > Some(sent) {
            return Err(Refusal::NewerMatch);
        }
        server.end(State::Shutdown, RELEASED, None);
    } else if server.status().reason.as_deref() != Some(RELEASED) {
        return Err(Refusal::Unavailable);
    }
    Ok(())
}

const RELEASED: &str = "Released";

/// Forgets attempts whose replies reached nobody. A server that nobody knows of is shut down: its
/// game has seen Allocated, and cannot be made Ready again.
pub fn revoke(server: &mut GameServer, revoked: impl Fn(&ClaimAttempt) -> bool) {
    if !server
        .live_claims()
        .iter()
        .flat_map(|claim| &claim.attempts)
        .any(&revoked)
    {
        return;
    }
    let claims = &mut server.status_mut().claims;
    claims.retain_mut(|claim| {
        claim.attempts.retain(|attempt| !revoked(attempt));
        claim.kept || !claim.attempts.is_empty()
    });
    if claims.is_empty() {
        server.end(State::Shutdown, "Reclaimed", None);
    }
}

/// Revokes these very attempts, and not one that a later leader has since repeated.
pub fn undo(attempts: Vec<ClaimAttempt>) -> Edit {
    Arc::new(move |server| {
        revoke(server, |attempt| attempts.contains(attempt));
        Ok(())
    })
}

pub fn attempts(server: &GameServer, request_id: &str) -> Vec<ClaimAttempt> {
    find(server, request_id).map_or(Vec::new(), |it| server.live_claims()[it].attempts.clone())
}

/// Attempts of an earlier epoch that are new to the leader of `epoch`. It began with a consistent
/// list, so these landed after their writer's lease had ended, and that writer gave no answer.
pub fn late_attempts(
    before: Option<&GameServer>,
    after: &GameServer,
    epoch: u64,
) -> Vec<ClaimAttempt> {
    let known = || {
        before
            .into_iter()
            .flat_map(|it| it.live_claims())
            .flat_map(|it| &it.attempts)
    };
    (after.live_claims().iter().flat_map(|claim| &claim.attempts))
        .filter(|attempt| attempt.epoch < epoch && !known().any(|it| it == *attempt))
        .cloned()
        .collect()
}

/// Whether the request has this server, and the attempt may say so.
pub fn covers(server: &GameServer, request_id: &str, attempt_id: &str) -> bool {
    server.live_claims().iter().any(|claim| {
        claim.request_id == request_id
            && (claim.kept || claim.attempts.iter().any(|it| it.id == attempt_id))
    })
}

fn find(server: &GameServer, request_id: &str) -> Option<usize> {
    server
        .live_claims()
        .iter()
        .position(|claim| claim.request_id == request_id)
}

fn record(claim: &mut Claim, Stamp { attempt, epoch, .. }: &Stamp) {
    let room = claim.attempts.len() < MOST_ATTEMPTS;
    match claim
        .attempts
        .iter_mut()
        .find(|known| known.id == attempt.id)
    {
        // Sent again to a new leader, whose answer counts even if the first write was late.
        Some(known) => known.epoch = known.epoch.max(*epoch),
        None if room => claim.attempts.push(ClaimAttempt {
            id: attempt.id.clone(),
            epoch: *epoch,
        }),
        None => claim.kept = true,
    }
    for earlier in &attempt.supersedes {
        let known = claim
            .supersedes
            .iter()
            .any(|it| it.attempt == earlier.attempt);
        if !known && claim.supersedes.len() < MOST_ATTEMPTS {
            claim.supersedes.push(SupersededAttempt {
                member: earlier.member.clone(),
                attempt: earlier.attempt.clone(),
                expires: earlier.expires,
            });
        }
    }
}

#[cfg(test)]
mod tests;

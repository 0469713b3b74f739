//! Decides what each call does to the claim on an Agones server, without any I/O.

use aws_lc_rs::digest::{SHA256, digest};
use kube::ResourceExt;
use roadstead_model::allocation::{Attempt, Earlier, Error, Request};
use roadstead_model::resources::agones::{Claim, Deletion, Server};

/// A claim lists at most this many attempts.
const MAX_ATTEMPTS: usize = 8;
const LABEL_BYTES: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Edit {
    Store(Claim),
    /// No caller knows of this claim. The server may be in use by others.
    Disown(Claim),
    /// No caller knows of this server.
    Abandon(Claim),
    /// The claim says why, and is stored first.
    Delete(Claim),
}

pub fn label(request_id: &str) -> String {
    let hash = digest(&SHA256, request_id.as_bytes());
    let bytes = hash.as_ref().iter().take(LABEL_BYTES);
    bytes.map(|byte| format!("{byte:02x}")).collect()
}

pub fn new(request: &Request, attempt: &Attempt) -> Claim {
    let blank = Claim {
        request_id: request.request_id.clone(),
        fingerprint: request.fingerprint(),
        since: None,
        expires: attempt.expires,
        attempts: Vec::new(),
        kept: false,
        shared: request.may_share(),
        deletion: None,
    };
    with_attempt(blank, attempt)
}

/// Returns the live claim that covers the earlier attempt. An id can have several, while those of
/// abandoned attempts wait to be revoked, and the latest is then the one that a caller may have.
pub fn holder(
    servers: Vec<Server>,
    request_id: &str,
    earlier: &Earlier,
) -> Option<(Server, Claim)> {
    let covers = |claim: &Claim| {
        let is_listed = (earlier.attempt.as_ref()).is_none_or(|it| claim.attempts.contains(it));
        claim.request_id == request_id && (is_listed || claim.kept)
    };
    let claims = (servers.into_iter()).filter_map(|it| it.live_claim().map(|claim| (it, claim)));
    (claims.filter(|(_, claim)| covers(claim)))
        .max_by_key(|(server, claim)| (claim.expires, server.name_any()))
}

pub fn with_attempt(mut claim: Claim, attempt: &Attempt) -> Claim {
    // A deletion that was announced, but did not happen, is overtaken.
    claim.deletion = None;
    match claim.attempts.len() < MAX_ATTEMPTS {
        _ if claim.attempts.contains(&attempt.id) => {}
        true => claim.attempts.push(attempt.id.clone()),
        false => claim.kept = true,
    }
    claim
}

/// Returns `None` if the attempt holds nothing on this server.
pub fn revoke(server: &Server, attempt: &str, reclaim: bool) -> Option<Edit> {
    let stored = Claim::read(server.annotations()).filter(|_| server.is_allocated())?;
    let mut claim = stored.clone();
    let index = claim.attempts.iter().position(|it| it == attempt)?;
    claim.attempts.remove(index);
    Some(if claim.is_disclosed() {
        Edit::Store(claim)
    } else if claim.shared || !claim.is_latest_allocation(server.annotations()) {
        Edit::Disown(claim)
    } else if reclaim {
        // The attempt stays listed, so that a deletion that fails is tried again.
        delete(stored, Deletion::Reclaimed)
    } else {
        Edit::Abandon(claim)
    })
}

pub fn release(claim: &Claim) -> Result<Edit, Error> {
    match claim.shared {
        true => Err(Error::invalid(
            "requestId",
            "may have joined a match in an Agones cluster, where only the game can free its seats",
        )),
        false => Ok(delete(claim.clone(), Deletion::Released)),
    }
}

fn delete(claim: Claim, why: Deletion) -> Edit {
    Edit::Delete(Claim {
        deletion: Some(why),
        ..claim
    })
}

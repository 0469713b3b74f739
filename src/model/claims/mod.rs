//! What a request does to a server. Each function is idempotent, and changes nothing when it
//! refuses.

mod departures;
pub mod lapsing;
mod limits;
pub mod replay;
pub mod seats;

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

pub use self::limits::has_most_claims;
use crate::allocation::{Attempt, Earlier, Request, Selector, ServerState};
use crate::resources::game_server::{
    Claim, ClaimAttempt, EndedClaim, GameServer, Hold, LAST_ALLOCATED_ANNOTATION, State,
};
use crate::resources::server_spec::Sdk;

/// One claim lists at most this many attempts, so that the object stays small.
const MAX_ATTEMPTS: usize = 32;

/// Why a change does not apply to the server as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the server is no longer in a state that allows it")]
    Unavailable,
    #[error("the request id is in use for something else")]
    IdReused,
    #[error("the match began after this release was sent")]
    NewerMatch,
}

/// An edit is applied again after a conflict, and perhaps to its own result, so it must be pure and
/// idempotent. One that refuses must leave the server as it was.
pub type Edit = Arc<dyn Fn(&mut GameServer) -> Result<(), Refusal> + Send + Sync>;

/// An attempt, with the epoch of the leader that writes it and the time of the write.
#[derive(Clone)]
pub struct FencedAttempt {
    pub attempt: Attempt,
    pub epoch: u64,
    pub time: Timestamp,
}

/// Whether the request's seats fit, and the server can store one more claim.
pub fn can_take(server: &GameServer, request: &Request, now: Timestamp) -> bool {
    let status = server.status();
    seats::take(request, &status.counters, &status.lists).is_some() && limits::has_room(server, now)
}

/// Gives the request a server that one of its selectors matches, or seats on it.
pub fn take(
    server: &mut GameServer,
    request: &Request,
    fenced: &FencedAttempt,
) -> Result<(), Refusal> {
    let fingerprint = request.fingerprint();
    if find(server, &request.request_id).is_some() {
        return disclose(server, &request.request_id, Some(&fingerprint), fenced);
    }
    let in_fleet = (request.fleet.as_deref()).is_none_or(|fleet| server.fleet() == Some(fleet));
    if !in_fleet || !(request.selectors_or_any().iter()).any(|it| matches(server, it)) {
        return Err(Refusal::Unavailable);
    }
    let status = server.status();
    let taken =
        seats::take(request, &status.counters, &status.lists).ok_or(Refusal::Unavailable)?;
    let forgotten = limits::to_forget(server, fenced.time).ok_or(Refusal::Unavailable)?;

    // Every claim begins as a hold. One that was not asked to wait is committed at once.
    let needs_confirmation = !taken.seats.is_empty() && server.spec.own.sdk() != Sdk::None;
    let held_for = request.hold_for.unwrap_or_default();
    let mut claim = Claim {
        request_id: request.request_id.clone(),
        fingerprint,
        since: Some(fenced.time),
        hold: Some(Hold {
            expires: fenced.time.checked_add(held_for).unwrap_or(Timestamp::MAX),
            labels: request.metadata.labels.clone(),
            annotations: request.metadata.annotations.clone(),
        }),
        generation: needs_confirmation.then(|| server.metadata.generation.unwrap_or(0) + 1),
        seats: taken.seats,
        session: (request.session.clone()).filter(|_| server.spec.own.sdk() == Sdk::PlayFab),
        ..Claim::default()
    };
    record(&mut claim, fenced);
    let begun_by_game = server.state() == State::Allocated && server.live_claims().is_empty();
    if server.state() == State::Ready {
        // Someone who set the state by hand may have left claims behind.
        server.enter(State::Ready);
        server.enter(State::Held);
        server.status_mut().before_match = seats::before_match(server, &claim.seats);
    }
    let status = server.status_mut();
    status.shared |= begun_by_game || !forgotten.is_empty();
    for position in forgotten.into_iter().rev() {
        let departed = status.claims.remove(position);
        (status.ended_claims).push(EndedClaim::of(&departed, Some(EndedClaim::DEPARTED)));
    }
    status.counters.extend(taken.counters);
    status.lists.extend(taken.lists);
    let position = status.claims.len();
    status.claims.push(claim);
    if request.hold_for.is_none() {
        show_to_game(server, position, fenced.time);
    }
    lapsing::mark(server, position, &fenced.attempt);
    Ok(())
}

fn matches(server: &GameServer, selector: &Selector) -> bool {
    let in_state = match selector.state {
        ServerState::Ready => server.is_available(),
        ServerState::Allocated => server.is_joinable(),
    };
    in_state
        && selector.matches_labels(&server.promised_labels())
        && selector.matches_seats(&server.status().counters, &server.status().lists)
}

fn show_to_game(server: &mut GameServer, position: usize, time: Timestamp) {
    let status = server.status_mut();
    let Some(hold) = status.claims[position].hold.take() else {
        return;
    };
    // We do not call `enter` here, because it would end the other holds.
    let begins_match = status.state.replace(State::Allocated) != Some(State::Allocated);
    let claim = &mut status.claims[position];
    claim.committed = Some(time).filter(|it| claim.since != Some(*it));
    if !begins_match {
        replay::record(server, position, &hold, time);
    }
    if !hold.labels.is_empty() {
        server.labels_mut().extend(hold.labels);
    }
    let annotations = server.annotations_mut();
    annotations.extend(hold.annotations);
    annotations.insert(LAST_ALLOCATED_ANNOTATION.into(), time.to_string());
    if begins_match {
        server.begin_match(time, true);
    }
}

/// Notes that one more reply may carry the address, so that revoking the others keeps the server.
///
/// A hold that has expired is ended instead, and not merely refused: that write rules out a former
/// leader's commit that is still on its way.
pub fn disclose(
    server: &mut GameServer,
    request_id: &str,
    fingerprint: Option<&str>,
    fenced: &FencedAttempt,
) -> Result<(), Refusal> {
    let position = find(server, request_id).ok_or(Refusal::Unavailable)?;
    let claim = &mut server.status_mut().claims[position];
    if has_expired(claim, fenced.time) {
        expire(server, fenced.time);
    } else if fingerprint.is_some_and(|fingerprint| fingerprint != claim.fingerprint) {
        return Err(Refusal::IdReused);
    } else {
        // A late copy of an attempt must not make it lapse, since a reply may rely on it by now.
        let is_new = !lapsing::is_firm(claim, &fenced.attempt.id);
        record(claim, fenced);
        if is_new {
            lapsing::mark(server, position, &fenced.attempt);
        }
    }
    Ok(())
}

/// An attempt that repeats another is not recorded. Nothing is lost by that if the write lands
/// late, since a commit is never taken back.
pub fn commit(
    server: &mut GameServer,
    request_id: &str,
    fenced: &FencedAttempt,
) -> Result<(), Refusal> {
    if let Some(earlier) = &fenced.attempt.repeats {
        let claim = repeated(server, request_id, earlier).ok_or(Refusal::Unavailable)?;
        if has_expired(claim, fenced.time) {
            expire(server, fenced.time);
        }
    } else {
        disclose(server, request_id, None, fenced)?;
    }
    if let Some(position) = find(server, request_id) {
        show_to_game(server, position, fenced.time);
    }
    Ok(())
}

pub fn expire(server: &mut GameServer, now: Timestamp) {
    let is_due = |claim: &Claim| has_expired(claim, now);
    give_back(server, is_due, EndedClaim::HOLD_EXPIRED);
}

pub fn has_expired(claim: &Claim, now: Timestamp) -> bool {
    claim.hold.as_ref().is_some_and(|hold| hold.expires <= now)
}

/// A release that was held up on its way must spare a later match with the same id.
pub fn release(server: &mut GameServer, request_id: &str, sent: Timestamp) -> Result<(), Refusal> {
    let Some(claim) = of_request(server, request_id) else {
        return Ok(());
    };
    if claim.since > Some(sent) {
        return Err(Refusal::NewerMatch);
    }
    let playing = server.live_claims().iter().filter(|it| it.hold.is_none());
    let played_with_others = claim.hold.is_none() && playing.count() > 1;
    server.status_mut().shared |= played_with_others;
    let is_released = |claim: &Claim| claim.request_id == request_id;
    give_back(server, is_released, EndedClaim::RELEASED);
    Ok(())
}

/// Forgets attempts whose replies reached nobody, and gives back the claims that nobody knows of.
pub fn revoke(server: &mut GameServer, revoked: impl Fn(&ClaimAttempt) -> bool) {
    let mut attempts = server.live_claims().iter().flat_map(|it| &it.attempts);
    if !attempts.any(&revoked) {
        return;
    }
    for claim in &mut server.status_mut().claims {
        claim.attempts.retain(|attempt| !revoked(attempt));
    }
    let is_unknown = |claim: &Claim| !claim.kept && claim.attempts.is_empty();
    // A game can tell players its address itself, and those must not lose their match.
    let has_players = server.state() == State::Allocated && !server.status().players.is_empty();
    if has_players && server.live_claims().iter().all(is_unknown) {
        for claim in &mut server.status_mut().claims {
            claim.kept = claim.hold.is_none();
        }
    }
    give_back(server, is_unknown, EndedClaim::RECLAIMED);
}

/// Ends the claims for which `ended` is true. If others are in the match, only the seats are
/// undone. Otherwise the server is Ready again if its game has seen nothing, and is shut down if it
/// has seen Allocated.
fn give_back(server: &mut GameServer, ended: impl Fn(&Claim) -> bool, reason: &str) {
    if !server.live_claims().iter().any(&ended) {
        return;
    }
    server.note_ended(&ended, Some(reason));
    let claims = server.live_claims();
    if server.status().shared || !claims.iter().all(&ended) {
        // Only the claims that are about to be dropped record that the game has recounted its
        // players.
        let changes =
            (claims.iter().filter(|it| ended(it))).flat_map(|it| it.seats.counters.values());
        let was_recounted = changes.into_iter().any(|it| it.recounted);
        server.status_mut().shared |= was_recounted && seats::others_are_playing(server);
        server.status_mut().drop_claims(ended);
    } else if server.state() == State::Held {
        server.enter(State::Ready);
    } else if seats::others_are_playing(server) {
        server.status_mut().drop_claims(ended);
        server.status_mut().shared = true;
    } else {
        server.end(State::Shutdown, reason, None);
    }
}

/// Revokes exactly these attempts, and not one that a later leader has since repeated.
pub fn undo(attempts: Vec<ClaimAttempt>) -> Edit {
    Arc::new(move |server| {
        revoke(server, |attempt| attempts.contains(attempt));
        Ok(())
    })
}

pub fn attempts(server: &GameServer, request_id: &str) -> Vec<ClaimAttempt> {
    of_request(server, request_id).map_or(Vec::new(), |claim| claim.attempts.clone())
}

/// Returns the attempts of an earlier epoch that are new to the leader of `epoch`. It began with
/// every write that an earlier leader had answered for, so these got no answer.
pub fn late_attempts(
    before: Option<&GameServer>,
    after: &GameServer,
    epoch: u64,
) -> Vec<ClaimAttempt> {
    fn earlier(server: &GameServer, epoch: u64) -> impl Iterator<Item = &ClaimAttempt> {
        let attempts = server.live_claims().iter().flat_map(|it| &it.attempts);
        attempts.filter(move |attempt| attempt.epoch < epoch)
    }
    let known: HashSet<_> = before.iter().flat_map(|it| earlier(it, epoch)).collect();
    let late = earlier(after, epoch).filter(|attempt| !known.contains(attempt));
    late.cloned().collect()
}

/// Whether the request has this server, and this attempt's reply may carry its address.
pub fn covers(server: &GameServer, request_id: &str, attempt_id: &str) -> bool {
    server.live_claims().iter().any(|claim| {
        claim.request_id == request_id
            && (claim.kept || claim.attempts.iter().any(|it| it.id == attempt_id))
    })
}

/// Returns the claim that a caller was told of, if this server still has it.
pub fn repeated<'a>(
    server: &'a GameServer,
    request_id: &str,
    earlier: &Earlier,
) -> Option<&'a Claim> {
    let is_elsewhere = earlier.game_server.is_some() && earlier.game_server != server.metadata.name;
    let is_covered = (earlier.attempt.as_ref()).is_none_or(|it| covers(server, request_id, it));
    of_request(server, request_id).filter(|_| is_covered && !is_elsewhere)
}

pub fn of_request<'a>(server: &'a GameServer, request_id: &str) -> Option<&'a Claim> {
    (server.live_claims().iter()).find(|claim| claim.request_id == request_id)
}

fn find(server: &GameServer, request_id: &str) -> Option<usize> {
    server
        .live_claims()
        .iter()
        .position(|claim| claim.request_id == request_id)
}

fn record(claim: &mut Claim, FencedAttempt { attempt, epoch, .. }: &FencedAttempt) {
    let can_list_more = claim.attempts.len() < MAX_ATTEMPTS;
    match claim
        .attempts
        .iter_mut()
        .find(|known| known.id == attempt.id)
    {
        // The attempt was sent again to a new leader, whose answer counts even if the first write
        // was late.
        Some(known) => known.epoch = known.epoch.max(*epoch),
        None if can_list_more => claim.attempts.push(ClaimAttempt {
            id: attempt.id.clone(),
            epoch: *epoch,
            lapses: false,
        }),
        None => claim.kept = true,
    }
}

#[cfg(test)]
mod tests;

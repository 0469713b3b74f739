//! Finds the claims that ended between two versions of a server, and describes matches to a hub.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use roadstead_api::member::Ending;
use roadstead_model::allocation::wire::write_time;
use roadstead_model::resources::game_server::{Claim, EndedClaim, GameServer, State};
use roadstead_proto::v1::{Match, r#match};

use super::outcome::{SERVER_DELETED, Verdict};

/// A replica that has just started reports again what has ended within this time, in case every
/// replica died before saving it.
const REPORTED_AGAIN_FOR: SignedDuration = SignedDuration::from_hours(1);
const SDK_PREFIX: &str = "agones.dev/sdk-";
const MAX_ANNOTATION_BYTES: usize = 4096;

/// The claims that the server had when it ended.
pub fn claims_ended_with(server: &GameServer) -> impl Iterator<Item = &EndedClaim> {
    (server.status().ended_claims.iter()).filter(|it| it.reason.is_none())
}

/// `before` is `None` if this is the first version that the replica has seen.
pub fn ended_between(
    before: Option<&GameServer>,
    after: &GameServer,
    now: Timestamp,
) -> Vec<EndedClaim> {
    let noted = &after.status().ended_claims;
    let Some(before) = before else {
        let is_recent = |at| now.duration_since(at) < REPORTED_AGAIN_FOR;
        let recent = noted.iter().filter(|it| it.until.is_some_and(is_recent));
        return recent.cloned().collect();
    };
    let known = before.status().ended_claims.iter().map(EndedClaim::key);
    let known: HashSet<_> = known.collect();
    let new = noted.iter().filter(|it| !known.contains(&it.key()));
    let mut ended = Vec::from_iter(new.cloned());

    // A deletion notes nothing, and neither does an older agent or someone who sets the state.
    let reason = match after.state() {
        _ if after.status().state.is_some_and(State::is_final) => None,
        State::Shutdown => Some(SERVER_DELETED),
        State::Ready | State::Reserved if before.state() == State::Allocated => {
            Some(EndedClaim::GAME_MOVED_ON)
        }
        _ => return ended,
    };
    let noted: HashSet<_> = noted.iter().map(EndedClaim::key).collect();
    let unnoted = (before.live_claims().iter()).filter(|it| !noted.contains(&it.key()));
    ended.extend(unnoted.map(|claim| EndedClaim {
        until: Some(now),
        ..EndedClaim::of(claim, reason)
    }));
    ended
}

/// Every replica gives one claim's ending the same id.
pub fn ending_id(server: &GameServer, claim: &EndedClaim) -> String {
    let uid = server.metadata.uid.as_deref().unwrap_or_default();
    let since = claim.since.unwrap_or_default().as_nanosecond();
    format!("{uid}/{since:x}/{}", claim.request_id)
}

pub fn ending(server: &GameServer, claim: &EndedClaim, verdict: &Verdict) -> Ending {
    let mut ended = Match {
        state: r#match::State::Ended.into(),
        outcome: verdict.outcome.to_owned(),
        message: verdict.message.clone(),
        exit_code: verdict.exit_code,
        end_time: claim.until.map(write_time),
        log_tail: verdict.log_tail.clone(),
        ..before_ending(server, claim)
    };
    // The game has not heard of a hold, so what it says is about other matches.
    if !claim.held {
        ended.annotations.extend(sdk_annotations(server));
    }
    Ending {
        id: ending_id(server, claim),
        r#match: Some(ended),
    }
}

pub fn live(server: &GameServer, claim: &Claim) -> Match {
    before_ending(server, &EndedClaim::of(claim, None))
}

pub fn before_ending(server: &GameServer, claim: &EndedClaim) -> Match {
    let state = match claim.held {
        true => r#match::State::Held,
        false => r#match::State::Allocated,
    };
    Match {
        request_id: claim.request_id.clone(),
        namespace: server.namespace().unwrap_or_default(),
        state: state.into(),
        fleet: server.fleet().unwrap_or_default().to_owned(),
        revision: server.spec.revision.clone().unwrap_or_default(),
        game_server: server.name_any(),
        node_name: server.status().node_name.clone(),
        start_time: claim.since.map(write_time),
        ..Match::default()
    }
}

/// The smallest come first, so that one large value does not crowd out the rest.
fn sdk_annotations(server: &GameServer) -> impl Iterator<Item = (String, String)> {
    let size = |(key, value): &(&String, &String)| key.len() + value.len();
    let own = (server.annotations().iter()).filter(|(key, _)| key.starts_with(SDK_PREFIX));
    let (mut own, mut used) = (Vec::from_iter(own), 0);
    own.sort_by_key(size);
    let fitting = own.into_iter().take_while(move |it| {
        used += size(it);
        used <= MAX_ANNOTATION_BYTES
    });
    fitting.map(|(key, value)| (key.clone(), value.clone()))
}

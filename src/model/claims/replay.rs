//! Lets a game see each allocation by itself, with that request's metadata.
//!
//! Requests that join a match together share one write, and a watch may skip versions. A game that
//! hosts several sessions opens one for each event, so the versions in between are made afterwards.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use crate::resources::game_server::{
    Claim, GameServer, Hold, LAST_ALLOCATED_ANNOTATION, ReplacedMetadata,
};

/// A server is given out only if its sidecar was heard within 3 s, so it has what is older than this.
const KEPT_FOR: SignedDuration = SignedDuration::from_secs(5);

type Metadata = BTreeMap<String, String>;

/// Records what the hold's metadata is about to replace.
pub(super) fn record(server: &mut GameServer, position: usize, hold: &Hold, now: Timestamp) {
    let replaced = ReplacedMetadata {
        labels: replaced_by(&hold.labels, server.labels()),
        annotations: replaced_by(&hold.annotations, server.annotations()),
    };
    let claims = &mut server.status_mut().claims;
    for claim in claims
        .iter_mut()
        .filter(|it| it.replaced.is_some() && !is_recent(it, now))
    {
        claim.replaced = None;
    }
    claims[position].replaced = (replaced != ReplacedMetadata::default()).then(|| replaced.into());
}

pub(super) fn is_recent(claim: &Claim, now: Timestamp) -> bool {
    (claim.shown()).is_some_and(|it| now.duration_since(it) < KEPT_FOR)
}

/// Returns the server as it was after each allocation that `seen` lacks, except for the last one,
/// which `server` itself shows. Both must be as the game sees them.
pub fn skipped_versions(seen: &GameServer, server: &GameServer) -> Vec<GameServer> {
    let known: HashSet<_> = seen.live_claims().iter().map(Claim::key).collect();
    let claims = server.live_claims().iter();
    let mut new = Vec::from_iter(claims.filter(|it| !known.contains(&it.key())));
    if new.len() < 2 {
        return Vec::new();
    }
    new.sort_by_key(|it| it.shown());
    let mut version = server.clone();
    version.status_mut().claims.clear();
    let step_back = |pair: &[&Claim]| {
        let (earlier, later, status) = (pair[0], pair[1], version.status_mut());
        later.seats.undo(&mut status.counters, &mut status.lists);
        if let Some(replaced) = &later.replaced {
            restore(version.labels_mut(), &replaced.labels);
            restore(version.annotations_mut(), &replaced.annotations);
        }
        let time = earlier.shown().unwrap_or_default().to_string();
        (version.annotations_mut()).insert(LAST_ALLOCATED_ANNOTATION.into(), time);
        version.clone()
    };
    let mut versions = Vec::from_iter(new.windows(2).rev().map(step_back));
    versions.reverse();
    versions
}

fn replaced_by(patch: &Metadata, present: &Metadata) -> BTreeMap<String, Option<String>> {
    let changes = (patch.iter()).filter(|(key, value)| present.get(*key) != Some(value));
    (changes.map(|(key, _)| (key.clone(), present.get(key).cloned()))).collect()
}

fn restore(metadata: &mut Metadata, replaced: &BTreeMap<String, Option<String>>) {
    for (key, value) in replaced {
        match value {
            Some(value) => metadata.insert(key.clone(), value.clone()),
            None => metadata.remove(key),
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::claims::{FencedAttempt, commit, take};
    use crate::fixtures::{attempt, seat, seeded, shared_server};

    fn at(millisecond: usize) -> FencedAttempt {
        FencedAttempt {
            attempt: attempt(&millisecond.to_string()),
            epoch: 1,
            time: Timestamp::from_millisecond(millisecond as i64).unwrap(),
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_game_that_skips_versions_sees_what_one_that_skips_none_sees(
            requests in prop::collection::vec((0..3, 0..3, any::<bool>()), 1..8),
        ) {
            let seen = shared_server("a", 9);
            let (mut server, mut versions, mut holds) = (seen.clone(), Vec::new(), Vec::new());
            for (number, (key, value, is_held)) in requests.into_iter().enumerate() {
                let mut request = seat(&number.to_string());
                request.metadata.labels = [(format!("l{value}"), format!("{key}"))].into();
                request.metadata.annotations = [(format!("a{key}"), format!("{value}"))].into();
                request.hold_for = is_held.then(|| std::time::Duration::from_secs(30));
                take(&mut server, &request, &at(number)).unwrap();
                match is_held {
                    true => holds.push(request.request_id),
                    false => versions.push(server.as_game_sees_it()),
                }
            }
            for (number, id) in holds.iter().rev().enumerate() {
                commit(&mut server, id, &at(100 + number)).unwrap();
                versions.push(server.as_game_sees_it());
            }
            let shown = |it: &GameServer| (it.metadata.clone(), it.status().counters.clone());
            let last = versions.pop().unwrap();
            let replayed = Vec::from_iter(skipped_versions(&seen, &last).iter().map(shown));
            prop_assert_eq!(replayed, Vec::from_iter(versions.iter().map(shown)));
        }
    }

    #[test]
    fn replaced_metadata_does_not_pile_up() {
        let mut server = shared_server("a", 99);
        for second in 0..40 {
            let mut request = seat(&second.to_string());
            let map = second.to_string().repeat(20_000);
            request.metadata.annotations = [("map".into(), map)].into();
            take(&mut server, &request, &at(second * 1000)).unwrap();
        }
        let kept = (server.live_claims().iter()).filter(|it| it.replaced.is_some());
        assert_eq!(kept.count(), 5);
    }
}

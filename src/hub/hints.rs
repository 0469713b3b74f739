//! Which members seem to hold a request id. Only an agent can confirm it.

use std::collections::HashSet;
use std::time::Duration;

use moka::sync::Cache;

use super::directory::Place;
use super::estimate::Claim;
use super::revocations::Revocations;
use crate::allocation::Key;

/// An answer is forgotten once the estimator shows it, so these bounds matter only without one.
const MAX_ANSWERS: u64 = 200_000;
const ANSWER_MEMORY: Duration = Duration::from_secs(3600);

/// The strongest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    Match,
    /// A hold that is not known to be committed. It expires by itself.
    Hold,
    /// It has a server for the id, but from an attempt that is being taken back.
    Abandoned,
    Nothing,
}

/// Clones share their memory.
#[derive(Clone)]
pub struct Hints {
    /// The member that this replica answered from, by the hub's key.
    answers: Cache<Key, (String, Hint)>,
    revocations: Revocations,
}

impl Hints {
    pub fn new(revocations: Revocations) -> Self {
        let answers = Cache::builder()
            .max_capacity(MAX_ANSWERS)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .time_to_live(ANSWER_MEMORY);
        Self {
            answers: answers.build(),
            revocations,
        }
    }

    /// `hint` is `Match` or `Hold`.
    pub fn remember(&self, key: &Key, place: &Place<'_>, attempt: &str, hint: Hint) {
        (self.answers).insert(key.clone(), (place.member().to_owned(), hint));
        // The stream can be quicker than the reply, and will not bring this news again.
        if place.contact().estimate.read().shows(&place.key, attempt) {
            self.leave_to_stream(key, place);
        }
    }

    /// From the moment that a commit is sent, the hold may be a match.
    pub fn expect_commit(&self, key: &Key, place: &Place<'_>) {
        (self.answers).insert(key.clone(), (place.member().to_owned(), Hint::Match));
        let estimate = place.contact().estimate.read();
        if estimate.claims(&place.key).any(|claim| !claim.held) {
            self.answers.invalidate(key);
        }
    }

    /// Forgets an answer that the stream has shown, unless that has yet to show its commit.
    pub fn leave_to_stream(&self, key: &Key, place: &Place<'_>) {
        let committed = matches!(self.answers.get(key), Some((_, Hint::Match)));
        let estimate = place.contact().estimate.read();
        if !(committed && estimate.claims(&place.key).any(|claim| claim.held)) {
            self.forget(key, place.member());
        }
    }

    pub fn forget(&self, key: &Key, member: &str) {
        if self
            .answers
            .get(key)
            .is_some_and(|(from, _)| from == member)
        {
            self.answers.invalidate(key);
        }
    }

    /// One hint for each of `places`, which are all those of `key`.
    pub fn of(&self, key: &Key, places: &[Place<'_>]) -> Vec<Hint> {
        let answered = self.answers.get(key);
        let mut superseded = HashSet::new();
        for place in places {
            let estimate = place.contact().estimate.read();
            let attempts = estimate.superseded_by(&place.key);
            superseded.extend(attempts.map(|earlier| earlier.attempt.clone()));
        }
        let abandoned = |id: &String| superseded.contains(id) || self.revocations.is_pending(id);
        let of_claim = |claim: &Claim| {
            if !claim.attempts.is_empty() && claim.attempts.iter().all(abandoned) {
                Hint::Abandoned
            } else if claim.held {
                Hint::Hold
            } else {
                Hint::Match
            }
        };
        let hint = |place: &Place<'_>| {
            let estimate = place.contact().estimate.read();
            let own = answered.iter().filter(|(from, _)| from == place.member());
            let streamed = estimate.claims(&place.key).map(of_claim);
            let hints = streamed.chain(own.map(|(_, hint)| *hint));
            hints.min().unwrap_or(Hint::Nothing)
        };
        places.iter().map(hint).collect()
    }
}

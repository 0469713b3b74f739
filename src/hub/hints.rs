//! Which members seem to hold a request id. Only an agent can confirm it.

use std::collections::HashSet;
use std::time::Duration;

use moka::sync::Cache;

use super::directory::Place;
use super::revocations::Revocations;
use crate::allocation::Key;

/// An answer is forgotten once the estimator shows it, so these bounds matter only without one.
const MAX_ANSWERS: u64 = 200_000;
const ANSWER_MEMORY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    Holds,
    /// It has a server for the id, but from an attempt that is being taken back.
    Abandoned,
    Nothing,
}

/// Clones share their memory.
#[derive(Clone)]
pub struct Hints {
    /// The member that this replica answered from, by the hub's key.
    answers: Cache<Key, String>,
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

    pub fn remember(&self, key: &Key, place: &Place<'_>, attempt: &str) {
        self.answers.insert(key.clone(), place.member().to_owned());
        // The stream can be quicker than the reply, and will not bring this news again.
        if place.contact().estimate.read().shows(&place.key, attempt) {
            self.answers.invalidate(key);
        }
    }

    pub fn forget(&self, key: &Key, member: &str) {
        if self.answers.get(key).is_some_and(|from| from == member) {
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
        let lives = |attempts: &[String]| attempts.is_empty() || !attempts.iter().all(abandoned);
        let hint = |place: &Place<'_>| {
            let estimate = place.contact().estimate.read();
            let mut claims = estimate.claims(&place.key).peekable();
            let claimed = claims.peek().is_some();
            if answered.as_deref() == Some(place.member()) || claims.any(lives) {
                Hint::Holds
            } else if claimed {
                Hint::Abandoned
            } else {
                Hint::Nothing
            }
        };
        places.iter().map(hint).collect()
    }
}

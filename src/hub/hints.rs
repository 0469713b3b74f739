//! Which members seem to hold a request id. Only an agent can confirm it.

use std::collections::HashSet;
use std::time::Duration;

use moka::sync::Cache;

use super::directory::Place;
use super::estimate::Claim;
use super::revocations::Revocations;
use crate::allocation::Key;

/// An answer is forgotten once the stream shows it. These bound those that it never does, as in an
/// outage, or when the server has no room to record the attempt.
const MAX_ANSWERS: u64 = 200_000;
const ANSWER_MEMORY: Duration = Duration::from_secs(3600);

/// The strongest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    Match,
    /// A second match, beside the one that this replica gave its caller.
    OtherMatch,
    /// A hold that is not known to be committed. It expires by itself.
    Hold,
    /// It has a server for the id, but from an attempt that is being taken back.
    Abandoned,
    Nothing,
}

impl Hint {
    pub fn is_match(self) -> bool {
        matches!(self, Self::Match | Self::OtherMatch)
    }
}

/// What this replica told a caller.
#[derive(Clone)]
struct Told {
    member: String,
    hint: Hint,
    attempt: String,
}

impl Told {
    fn is_shown_by(&self, claim: &Claim) -> bool {
        let awaits_commit = self.hint == Hint::Match && claim.held;
        !awaits_commit && claim.attempts.contains(&self.attempt)
    }
}

/// Clones share their memory, which goes by the hub's key.
#[derive(Clone)]
pub struct Hints {
    answers: Cache<Key, Told>,
    /// The member that gave a server while another could not be asked. That other may turn out to
    /// have one too, from an attempt that only another replica knows to be abandoned.
    chosen: Cache<Key, String>,
    revocations: Revocations,
}

fn memory<V: Clone + Send + Sync + 'static>() -> Cache<Key, V> {
    Cache::builder()
        .max_capacity(MAX_ANSWERS)
        .eviction_policy(moka::policy::EvictionPolicy::lru())
        .time_to_live(ANSWER_MEMORY)
        .build()
}

impl Hints {
    pub fn new(revocations: Revocations) -> Self {
        Self {
            answers: memory(),
            chosen: memory(),
            revocations,
        }
    }

    /// `hint` is `Match` or `Hold`.
    pub fn remember(&self, key: &Key, place: &Place<'_>, attempt: &str, hint: Hint) {
        let told = Told {
            member: place.member().to_owned(),
            hint,
            attempt: attempt.to_owned(),
        };
        // The stream can be quicker than the reply, and will not bring this news again.
        let estimate = place.contact().estimate.read();
        match estimate.claims(&place.key).any(|it| told.is_shown_by(it)) {
            true => self.answers.invalidate(key),
            false => self.answers.insert(key.clone(), told),
        }
    }

    pub fn choose(&self, key: &Key, member: &str) {
        self.chosen.insert(key.clone(), member.to_owned());
    }

    /// Forgets an answer once the stream has shown it. News of an earlier attempt is not enough.
    pub fn leave_to_stream(&self, key: &Key, place: &Place<'_>) {
        let Some(told) = self.answer_from(key, place.member()) else {
            return;
        };
        let estimate = place.contact().estimate.read();
        if estimate.claims(&place.key).any(|it| told.is_shown_by(it)) {
            self.answers.invalidate(key);
        }
    }

    /// The same for a claim that has ended, perhaps too soon for a sweep to see it live.
    pub fn note_end(&self, key: &Key, member: &str, ended: &Claim) {
        if (self.answer_from(key, member)).is_some_and(|told| told.is_shown_by(ended)) {
            self.answers.invalidate(key);
        }
    }

    pub fn forget(&self, key: &Key, member: &str) {
        if self.answer_from(key, member).is_some() {
            self.answers.invalidate(key);
        }
        if self.chosen.get(key).is_some_and(|it| it == member) {
            self.chosen.invalidate(key);
        }
    }

    fn answer_from(&self, key: &Key, member: &str) -> Option<Told> {
        self.answers.get(key).filter(|told| told.member == member)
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
            let own = answered.iter().filter(|told| told.member == place.member());
            let streamed = estimate.claims(&place.key).map(of_claim);
            let hints = streamed.chain(own.map(|told| told.hint));
            hints.min().unwrap_or(Hint::Nothing)
        };
        let mut hints: Vec<_> = places.iter().map(hint).collect();
        if hints.iter().filter(|hint| hint.is_match()).count() > 1 {
            let given = (answered.map(|told| told.member)).or_else(|| self.chosen.get(key));
            let given = (places.iter()).position(|it| Some(it.member()) == given.as_deref());
            if let Some(given) = given.filter(|it| hints[*it].is_match()) {
                for hint in hints.iter_mut().filter(|hint| hint.is_match()) {
                    *hint = Hint::OtherMatch;
                }
                hints[given] = Hint::Match;
            }
        }
        hints
    }
}

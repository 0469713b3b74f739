//! Tracks which members seem to hold a request id. Only an agent can confirm it.

use std::collections::HashSet;
use std::time::Duration;

use moka::sync::Cache;
use roadstead_model::allocation::Key;

use super::revocations::Revocations;
use crate::members::directory::MemberTarget;
use crate::members::estimate::Claim;

/// An answer is forgotten once the stream shows it. These bound those that it never does, as in an
/// outage, or when the server has no room to record the attempt.
const MAX_ANSWERS: u64 = 200_000;
const ANSWER_MEMORY: Duration = Duration::from_secs(3600);

/// The variants are ordered from the strongest to the weakest.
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
struct RememberedAnswer {
    member: String,
    hint: Hint,
    attempt: String,
}

impl RememberedAnswer {
    fn is_shown_by(&self, claim: &Claim) -> bool {
        let awaits_commit = self.hint == Hint::Match && claim.held;
        !awaits_commit && claim.attempts.contains(&self.attempt)
    }
}

/// Clones share their memory, which goes by the hub's key.
#[derive(Clone)]
pub struct Hints {
    answers: Cache<Key, RememberedAnswer>,
    /// This holds the member that gave a server while another could not be asked. That other may
    /// turn out to have one too, from an attempt that only another replica knows to be abandoned.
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
    pub fn remember(&self, key: &Key, target: &MemberTarget<'_>, attempt: &str, hint: Hint) {
        let answer = RememberedAnswer {
            member: target.member().to_owned(),
            hint,
            attempt: attempt.to_owned(),
        };
        // The stream can be quicker than the reply, and will not show this claim again.
        let estimate = target.connection().estimate.read();
        match estimate
            .claims(&target.key)
            .any(|it| answer.is_shown_by(it))
        {
            true => self.answers.invalidate(key),
            false => self.answers.insert(key.clone(), answer),
        }
    }

    pub fn choose(&self, key: &Key, member: &str) {
        self.chosen.insert(key.clone(), member.to_owned());
    }

    /// Forgets an answer once the stream has shown it. Showing an earlier attempt is not enough.
    pub fn leave_to_stream(&self, key: &Key, target: &MemberTarget<'_>) {
        let Some(answer) = self.answer_from(key, target.member()) else {
            return;
        };
        let estimate = target.connection().estimate.read();
        if estimate
            .claims(&target.key)
            .any(|it| answer.is_shown_by(it))
        {
            self.answers.invalidate(key);
        }
    }

    /// Does the same for a claim that has ended, perhaps too soon for a sweep to see it live.
    pub fn note_end(&self, key: &Key, member: &str, ended: &Claim) {
        if (self.answer_from(key, member)).is_some_and(|answer| answer.is_shown_by(ended)) {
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

    fn answer_from(&self, key: &Key, member: &str) -> Option<RememberedAnswer> {
        self.answers
            .get(key)
            .filter(|answer| answer.member == member)
    }

    /// Returns a hint for each of `targets`, which must be all the targets of `key`.
    pub fn of(&self, key: &Key, targets: &[MemberTarget<'_>]) -> Vec<Hint> {
        let answered = self.answers.get(key);
        let mut superseded = HashSet::new();
        for target in targets {
            let estimate = target.connection().estimate.read();
            let attempts = estimate.superseded_by(&target.key);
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
        let hint = |target: &MemberTarget<'_>| {
            let estimate = target.connection().estimate.read();
            let own = answered
                .iter()
                .filter(|answer| answer.member == target.member());
            let streamed = estimate.claims(&target.key).map(of_claim);
            let hints = streamed.chain(own.map(|answer| answer.hint));
            hints.min().unwrap_or(Hint::Nothing)
        };
        let mut hints: Vec<_> = targets.iter().map(hint).collect();
        if hints.iter().filter(|hint| hint.is_match()).count() > 1 {
            let given = (answered.map(|answer| answer.member)).or_else(|| self.chosen.get(key));
            let given = (targets.iter()).position(|it| Some(it.member()) == given.as_deref());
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

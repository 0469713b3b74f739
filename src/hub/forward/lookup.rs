//! One round of a get or a release. These ignore policies: a match may be on any member.

use futures::future::{join, join_all};

use super::call::{Answer, Call, Patience, Question};
use super::verdict::{self, LastSeen, Miss, Tally, Verdict};
use crate::allocation::{Allocation, State};
use crate::hub::directory::{Federation, Place};
use crate::hub::estimate::Knowledge;
use crate::hub::hints::Hint;

pub async fn round(
    call: &Call<'_>,
    federation: &Federation,
    question: Question<'_>,
) -> Result<Allocation, Verdict> {
    let places: Vec<_> = federation.places(call.key).collect();
    let (mut matches, mut holds, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for (place, hint) in places.iter().zip(call.hints(&places)) {
        match (hint, question) {
            (Hint::Match, _) | (Hint::OtherMatch, Question::Release) => matches.push(place),
            (Hint::Hold, _) => holds.push(place),
            // Disclosing that server would save it from being reclaimed. But on a stale
            // estimate, another replica may have disclosed it since.
            (Hint::Abandoned, Question::Get) if knowledge(place) == Knowledge::Fresh => {}
            _ => others.push(place),
        }
    }
    let mut search = Search {
        call,
        is_release: matches!(question, Question::Release),
        found: Vec::new(),
        tally: Tally::default(),
    };

    // A hold that is the id's only claim is waited for. Beside another, it may be left to expire.
    let patience = match matches.len() + holds.len() {
        1 => Patience::UntilDeadline,
        _ => Patience::UntilStalled,
    };
    let (at_matches, at_holds) = join(
        ask_all(call, &matches, question, Patience::UntilDeadline),
        ask_all(call, &holds, question, patience),
    )
    .await;
    let silent_match = search.hear_holders(&matches, at_matches);
    // With no match in sight, a silent hold may be the one that was committed.
    let may_miss_match = search.is_release && search.found.is_empty();
    // The answer to a release does not say whether it was a match.
    let ended_match = search.is_release && !search.found.is_empty();
    let silent_hold = search.hear_holders(&holds, at_holds);
    let has_match = search.found.iter().any(|it| it.state() == State::Allocated);
    let silent = silent_match.or(silent_hold.filter(|_| search.found.is_empty() || may_miss_match));
    if let Some(verdict) = silent.filter(|_| !has_match) {
        return Err(verdict);
    }

    let ended = call.ended.lock().take();
    if ended.is_some() || !search.found.is_empty() {
        // A hold, or a match that is gone, may have been replaced by one that no stream has shown.
        let lacks_match = !has_match && !ended_match;
        others.retain(|place| lacks_match && knowledge(place) != Knowledge::Fresh);
    }
    let outcomes = ask_all(call, &others, question, Patience::UntilStalled).await;
    for (place, outcome) in others.iter().zip(outcomes) {
        match outcome {
            Ok(answer) => search.found.push(answer),
            Err(miss) => {
                let last_seen = without_it(place, knowledge(place));
                search.tally.record(place.member(), miss, last_seen);
            }
        }
    }
    // The rest are revoked, or a get would save a server of which its caller hears nothing.
    let best = search.found.into_iter().min_by_key(Answer::hint);
    let wanted = || format!("the request id {}", call.key.request_id);
    (best.map(|answer| call.disclose(answer)).or(ended))
        .ok_or_else(|| search.tally.verdict(&wanted()))
}

struct Search<'a> {
    call: &'a Call<'a>,
    is_release: bool,
    found: Vec<Answer<'a>>,
    tally: Tally<'a>,
}

impl<'a> Search<'a> {
    /// Returns the error for the first of them that neither answered nor denied.
    fn hear_holders(
        &mut self,
        holders: &[&Place<'a>],
        outcomes: Vec<Result<Answer<'a>, Miss>>,
    ) -> Option<Verdict> {
        let mut silent = None;
        for (place, outcome) in holders.iter().zip(outcomes) {
            match outcome {
                Ok(answer) => {
                    if self.is_release {
                        self.call.note_released(&answer);
                    }
                    self.found.push(answer);
                }
                Err(miss) if miss.is_denial() => {
                    self.tally.record(place.member(), miss, LastSeen::WithIt);
                }
                Err(miss) => {
                    if self.is_release {
                        let mut ended = self.call.ended.lock();
                        ended.get_or_insert_with(|| released_unseen(place));
                    }
                    silent.get_or_insert(verdict::of_holder(place.member(), miss));
                }
            }
        }
        silent
    }
}

fn knowledge(place: &Place<'_>) -> Knowledge {
    place.contact().estimate.read().knowledge()
}

/// All that is known of a match whose release took effect and lost its reply.
fn released_unseen(place: &Place<'_>) -> Allocation {
    Allocation {
        request_id: place.key.request_id.clone(),
        state: State::Released,
        cluster: place.member().to_owned(),
        region: place.site.profile.spec.region.clone(),
        ..Allocation::default()
    }
}

/// Asks all at once. The outcomes are in the order of `places`, which every replica shares.
async fn ask_all<'p>(
    call: &Call<'_>,
    places: &[&Place<'p>],
    question: Question<'_>,
    patience: Patience,
) -> Vec<Result<Answer<'p>, Miss>> {
    let asks: Vec<_> = (places
        .iter()
        .map(|place| call.ask(place, question, patience)))
    .collect();
    join_all(asks).await
}

/// What it means that a member's estimate lacks something. A member that has never had an
/// endpoint has been given nothing.
pub fn without_it(place: &Place<'_>, knowledge: Knowledge) -> LastSeen {
    match knowledge == Knowledge::None && !place.site.profile.endpoints.is_empty() {
        true => LastSeen::Never,
        false => LastSeen::WithoutIt,
    }
}

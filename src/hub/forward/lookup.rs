//! One round of a get or a release. These ignore policies: a match may be on any member.

use futures::future::{join, join_all};

use super::call::{Answer, Call, Patience, Question};
use super::verdict::{self, LastSeen, Miss, Tally, Verdict};
use crate::allocation::{Allocation, State};
use crate::hub::directory::{Federation, Place};
use crate::hub::estimate::Knowledge;
use crate::hub::hints::Hint;
use crate::hub::route::Health;

pub async fn round(
    call: &Call<'_>,
    federation: &Federation,
    question: Question<'_>,
) -> Result<Allocation, Verdict> {
    let places: Vec<_> = federation.places(call.key).collect();
    let is_release = matches!(question, Question::Release);
    let mut leads = Leads::sort(call, &places, is_release);
    let mut search = Search {
        call,
        is_release,
        found: Vec::new(),
        tally: Tally::default(),
    };

    // A hold that is the id's only claim is waited for. Beside another, it may be left to expire.
    let patience = match leads.matches.len() + leads.holds.len() {
        1 => Patience::UntilDeadline,
        _ => Patience::UntilStalled,
    };
    let (at_matches, at_holds) = join(
        ask_all(call, &leads.matches, question, Patience::UntilDeadline),
        ask_all(call, &leads.holds, question, patience),
    )
    .await;
    let mut silent_match = search.hear_holders(&leads.matches, at_matches);
    let committed = at_holds.iter().flatten().any(is_match);
    if silent_match.is_none() && !search.has_match() && !committed {
        let outcomes = ask_all(call, &leads.fallbacks, question, Patience::UntilDeadline).await;
        silent_match = search.hear_holders(&leads.fallbacks, outcomes);
    }
    // With no match in sight, a silent hold may be the one that was committed.
    let may_miss_match = is_release && search.found.is_empty();
    // The answer to a release does not say whether it was a match.
    let ended_match = is_release && !search.found.is_empty();
    let silent_hold = search.hear_holders(&leads.holds, at_holds);
    let has_match = search.has_match();
    let silent = silent_match.or(silent_hold.filter(|_| search.found.is_empty() || may_miss_match));
    if let Some(verdict) = silent.filter(|_| !has_match) {
        return Err(verdict);
    }

    let ended = call.ended.lock().clone();
    if ended.is_some() || !search.found.is_empty() {
        // A hold, or a match that is gone, may have been replaced by one that no stream has shown.
        let lacks_match = !has_match && !ended_match;
        let watched = |place, known| [known, knowledge(place)] == [Knowledge::Fresh; 2];
        (leads.others).retain(|(place, known)| lacks_match && !watched(place, *known));
    }
    let others: Vec<_> = leads.others.iter().map(|(place, _)| *place).collect();
    let is_repeat = others.iter().any(|place| call.has_failed(place.member()));
    let outcomes = ask_all(call, &others, question, Patience::UntilStalled).await;
    let may_yet_answer = search.hear_others(&leads.others, outcomes);
    let wanted = || format!("the request id {}", call.key.request_id);
    // The caller of a release that succeeds does not come back for a match that it missed. But
    // one more try must do, or a member that keeps refusing would fail every release of a hold.
    if is_release && may_yet_answer && !is_repeat {
        return Err(search.tally.verdict(&wanted()));
    }
    // The rest are revoked, or a get would save a server of which its caller hears nothing.
    let best = search.found.into_iter().min_by_key(Answer::hint);
    (best.map(|answer| call.disclose(answer)).or(ended))
        .ok_or_else(|| search.tally.verdict(&wanted()))
}

/// The members, by what they seem to hold of the id.
#[derive(Default)]
struct Leads<'a> {
    matches: Vec<&'a Place<'a>>,
    /// Second matches, which a get discloses only if the first is none.
    fallbacks: Vec<&'a Place<'a>>,
    holds: Vec<&'a Place<'a>>,
    others: Vec<(&'a Place<'a>, Knowledge)>,
}

impl<'a> Leads<'a> {
    fn sort(call: &Call<'_>, places: &'a [Place<'a>], is_release: bool) -> Self {
        // Read first: a stream that returns later must not vouch for hints that it did not give.
        let known: Vec<_> = places.iter().map(knowledge).collect();
        let mut leads = Self::default();
        for ((place, known), hint) in places.iter().zip(known).zip(call.hints(places)) {
            match hint {
                Hint::OtherMatch if !is_release => leads.fallbacks.push(place),
                Hint::Match | Hint::OtherMatch => leads.matches.push(place),
                Hint::Hold => leads.holds.push(place),
                // Disclosing that server would save it from being reclaimed. But on a stale
                // estimate, another replica may have disclosed it since.
                Hint::Abandoned if !is_release && known == Knowledge::Fresh => {}
                Hint::Abandoned | Hint::Nothing => leads.others.push((place, known)),
            }
        }
        leads
    }
}

struct Search<'a> {
    call: &'a Call<'a>,
    is_release: bool,
    found: Vec<Answer<'a>>,
    tally: Tally<'a>,
}

impl<'a> Search<'a> {
    fn has_match(&self) -> bool {
        self.found.iter().any(is_match)
    }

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

    /// Returns whether none of them had the id, and one that is neither down nor stalled failed.
    fn hear_others(
        &mut self,
        others: &[(&Place<'a>, Knowledge)],
        outcomes: Vec<Result<Answer<'a>, Miss>>,
    ) -> bool {
        let none_had_it = outcomes.iter().all(Result::is_err);
        let mut may_yet_answer = false;
        for ((place, known), outcome) in others.iter().zip(outcomes) {
            match outcome {
                Ok(answer) => self.found.push(answer),
                Err(miss) => {
                    let failed = matches!(miss, Miss::Failed | Miss::Overloaded);
                    may_yet_answer |= failed && place.contact().health() == Health::Up;
                    (self.tally).record(place.member(), miss, without_it(place, *known));
                }
            }
        }
        none_had_it && may_yet_answer
    }
}

fn is_match(answer: &Answer<'_>) -> bool {
    answer.state() == State::Allocated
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

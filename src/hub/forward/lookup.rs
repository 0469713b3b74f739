//! One round of a get or a release. These ignore policies: a match may be on any member.

use futures::future::join_all;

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
    let (mut holders, mut others) = (Vec::new(), Vec::new());
    for (place, hint) in places.iter().zip(call.hints(&places)) {
        match (hint, question) {
            (Hint::Holds, _) => holders.push(place),
            // Disclosing that server would save it from being reclaimed.
            (Hint::Abandoned, Question::Get) => {}
            _ => others.push(place),
        }
    }

    let (mut tally, mut silent) = (Tally::default(), None);
    let is_release = matches!(question, Question::Release);
    let outcomes = ask_all(call, &holders, question, Patience::UntilDeadline).await;
    for (place, outcome) in holders.iter().zip(outcomes) {
        match outcome {
            Ok(answer) if is_release => *call.ended.lock() = Some(call.disclose(answer)),
            Ok(answer) => return Ok(call.disclose(answer)),
            Err(miss) if miss.is_denial() => tally.record(place.member(), miss, LastSeen::WithIt),
            Err(miss) => {
                if is_release {
                    call.ended
                        .lock()
                        .get_or_insert_with(|| released_unseen(place));
                }
                silent.get_or_insert(verdict::of_holder(place.member(), miss));
            }
        }
    }
    if let Some(verdict) = silent {
        return Err(verdict);
    }
    if let Some(ended) = call.ended.lock().take() {
        return Ok(ended);
    }
    let outcomes = ask_all(call, &others, question, Patience::UntilStalled).await;
    for (place, outcome) in others.iter().zip(outcomes) {
        let miss = match outcome {
            Ok(answer) => return Ok(call.disclose(answer)),
            Err(miss) => miss,
        };
        let knowledge = place.contact().estimate.read().knowledge();
        tally.record(place.member(), miss, without_it(place, knowledge));
    }
    Err(tally.verdict(&format!("the request id {}", call.key.request_id)))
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

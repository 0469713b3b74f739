//! One round of a get or a release. These ignore policies: a match may be on any member.

use futures::future::join_all;

use super::call::{Answer, Call, Patience, Question};
use super::verdict::{self, LastSeen, Miss, Tally, Verdict};
use crate::allocation::Allocation;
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

    let mut tally = Tally::default();
    match ask_all(call, &holders, question, Patience::UntilDeadline).await {
        Ok(answer) => return Ok(call.disclose(answer)),
        Err(misses) => {
            for (place, miss) in holders.iter().zip(misses) {
                if !miss.is_denial() {
                    return Err(verdict::of_holder(place.member(), miss));
                }
                tally.record(place.member(), miss, LastSeen::WithIt);
            }
        }
    }
    match ask_all(call, &others, question, Patience::UntilStalled).await {
        Ok(answer) => Ok(call.disclose(answer)),
        Err(misses) => {
            for (place, miss) in others.iter().zip(misses) {
                let knowledge = place.contact().estimate.read().knowledge();
                tally.record(place.member(), miss, without_it(place, knowledge));
            }
            Err(tally.verdict(&format!("the request id {}", call.key.request_id)))
        }
    }
}

/// Asks all at once. Returns the first answer in the order of `places`, which every replica
/// shares, or else a miss for each.
async fn ask_all<'p>(
    call: &Call<'_>,
    places: &[&Place<'p>],
    question: Question<'_>,
    patience: Patience,
) -> Result<Answer<'p>, Vec<Miss>> {
    let asks: Vec<_> = (places
        .iter()
        .map(|place| call.ask(place, question, patience)))
    .collect();
    let mut misses = Vec::new();
    for outcome in join_all(asks).await {
        match outcome {
            Ok(answer) => return Ok(answer),
            Err(miss) => misses.push(miss),
        }
    }
    Err(misses)
}

/// What it means that a member's estimate lacks something. A member that has never had an
/// endpoint has been given nothing.
pub fn without_it(place: &Place<'_>, knowledge: Knowledge) -> LastSeen {
    match knowledge == Knowledge::None && !place.site.profile.endpoints.is_empty() {
        true => LastSeen::Never,
        false => LastSeen::WithoutIt,
    }
}

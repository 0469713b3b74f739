//! One round of a commit. It goes to the member that it names and to no other, whatever the
//! policy says, and is never revoked: repeating it is always safe.

use super::call::{Call, Patience, Question};
use super::verdict::{self, LastSeen, Miss, Tally, Verdict};
use crate::allocation::{Allocation, Error, Reason, State};
use crate::hub::directory::{Federation, Place};

pub async fn round(
    call: &Call<'_>,
    federation: &Federation,
    cluster: &str,
    game_server: &str,
) -> Result<Allocation, Verdict> {
    let places: Vec<_> = federation.places(call.key).collect();
    let Some(named) = places.iter().position(|place| place.member() == cluster) else {
        let message = format!(
            "no member {cluster} serves namespace {}",
            call.key.namespace
        );
        return Err(Verdict::Final(Error::new(Reason::NotFound, message)));
    };
    let hints = call.hints(&places);
    if !hints[named].is_match() {
        for (place, hint) in places.iter().zip(hints) {
            if hint.is_match() {
                rule_out_match(call, place).await?;
            }
        }
    }

    let question = Question::Commit { game_server };
    let miss = match (call.ask(&places[named], question, Patience::UntilDeadline)).await {
        Ok(answer) => return Ok(call.disclose(answer)),
        Err(miss) => miss,
    };
    if !miss.is_denial() {
        return Err(verdict::of_holder(cluster, miss));
    }
    let mut tally = Tally::default();
    tally.record(cluster, Miss::Absent, LastSeen::WithIt);
    let message =
        format!("{game_server} is not held for this request id; the hold may have expired");
    Err(Verdict::Final(tally.error(Reason::NotFound, message)))
}

/// An id can have holds at two members. Only one of them may become a match.
async fn rule_out_match(call: &Call<'_>, place: &Place<'_>) -> Result<(), Verdict> {
    let member = place.member();
    match (call.ask(place, Question::Get, Patience::UntilDeadline)).await {
        Ok(found) if found.state() == State::Allocated => {
            let message = format!("this request id already has a match in {member}");
            let error = Error::new(Reason::RequestIdReused, message);
            Err(verdict::of_holder(member, Miss::CallersFault(error)))
        }
        Err(miss) if !miss.is_denial() => Err(verdict::of_holder(member, miss)),
        _ => Ok(()),
    }
}

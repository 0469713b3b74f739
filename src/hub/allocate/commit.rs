//! One round of a commit. It goes to the member that it names and to no other, whatever the
//! policy says, and is never revoked: repeating it is always safe.

use roadstead_model::allocation::{Allocation, Error, Reason, State};

use super::attempt::{Query, WaitLimit};
use super::call::Call;
use super::errors;
use super::errors::{AttemptFailure, LastSeen, RoundError, RoundFailures};
use crate::members::directory::MemberTarget;

pub async fn round(
    call: &Call<'_>,
    targets: &[MemberTarget<'_>],
    cluster: &str,
    game_server: &str,
) -> Result<Allocation, RoundError> {
    let Some(named) = targets.iter().position(|target| target.member() == cluster) else {
        let message = format!(
            "no member {cluster} serves namespace {}",
            call.key.namespace
        );
        return Err(RoundError::Final(Error::new(Reason::NotFound, message)));
    };
    let hints = call.hints(targets);
    if !hints[named].is_match() {
        for (target, hint) in targets.iter().zip(hints) {
            if hint.is_match() {
                rule_out_match(call, target).await?;
            }
        }
    }

    let failure = match (call.ask(&targets[named], Query::Forward, WaitLimit::UntilDeadline)).await
    {
        Ok(answer) => return Ok(call.disclose(answer)),
        Err(failure) => failure,
    };
    if !failure.is_denial() {
        return Err(errors::of_holder(cluster, failure));
    }
    let mut failures = RoundFailures::default();
    failures.record(cluster, AttemptFailure::Absent, LastSeen::WithIt);
    let message =
        format!("{game_server} is not held for this request id; the hold may have expired");
    Err(RoundError::Final(failures.error(Reason::NotFound, message)))
}

/// An id can have holds at two members, and only one of them may become a match.
async fn rule_out_match(call: &Call<'_>, target: &MemberTarget<'_>) -> Result<(), RoundError> {
    let member = target.member();
    match (call.ask(target, Query::Lookup, WaitLimit::UntilDeadline)).await {
        Ok(found) if found.state() == State::Allocated => {
            let message = format!("this request id already has a match in {member}");
            let error = Error::new(Reason::RequestIdReused, message);
            Err(errors::of_holder(
                member,
                AttemptFailure::CallersFault(error),
            ))
        }
        Err(failure) if !failure.is_denial() => Err(errors::of_holder(member, failure)),
        _ => Ok(()),
    }
}

//! Takes a call to the member that its request id is bound to, and to no other. Policies play no
//! part, so a match is found even if its policy has since been changed or deleted.

use std::borrow::Cow;

use roadstead_model::allocation::{Allocation, Error, Operation, Reason, State};

use super::attempt::{Query, WaitLimit};
use super::call::Call;
use super::errors::{self, AttemptFailure, RoundError};
use crate::matches::decision::note_retry;
use crate::members::directory::{Federation, MemberTarget};
use crate::request_ids::generated;
use crate::request_ids::record::{Binding, Fact, StoredAttempt};

/// Returns `None` if the id has no server.
pub async fn round(
    call: &mut Call<'_>,
    federation: &Federation,
) -> Result<Option<Allocation>, RoundError> {
    // An id that a hub made up may have a server without a record.
    let mut named_by_id = generated::member_of(federation, call.key);
    loop {
        let binding = match call.releasing.clone() {
            // The id may have a new match by now, which this release must spare.
            Some(attempt) => Binding::Bound(attempt),
            None => call.binding().await?,
        };
        match binding {
            Binding::Bound(disclosed) => {
                note_retry();
                let answer = match target_of(call, federation, &disclosed)? {
                    Some(target) => repeat(call, &target, &disclosed).await?,
                    None => None,
                };
                if answer.as_ref().is_none_or(|it| it.state == State::Released) {
                    call.tracker.note(Fact::Gone(disclosed.id));
                    call.releasing = None;
                }
                if answer.is_some() {
                    return Ok(answer);
                }
            }
            Binding::Unsure(unsure) => {
                let resolves = Some(unsure.id.as_str());
                if let Some(target) = target_of(call, federation, &unsure)? {
                    ask(call, &target, Query::RecordedGet { resolves }).await?;
                }
                call.tracker.note(Fact::Resolved(unsure.id));
            }
            Binding::Free | Binding::Busy => {
                let Some(target) = named_by_id.take() else {
                    return Ok(None);
                };
                if ask(call, &target, Query::Check(None)).await?.is_some() {
                    ask(call, &target, Query::RecordedGet { resolves: None }).await?;
                }
            }
        }
    }
}

/// Returns `None` if the attempt's member has left the federation.
fn target_of<'a>(
    call: &Call<'_>,
    federation: &'a Federation,
    attempt: &StoredAttempt,
) -> Result<Option<MemberTarget<'a>>, RoundError> {
    match federation.members.get(&attempt.member) {
        Some(registered) => Ok(Some(MemberTarget {
            registered,
            key: Cow::Owned(attempt.key_at_member(call.key)),
        })),
        None if call.tracker.has_left(&attempt.member) => Ok(None),
        None => Err(errors::of_holder(&attempt.member, AttemptFailure::Down)),
    }
}

/// Returns `None` if the member denies the id.
async fn ask(
    call: &mut Call<'_>,
    target: &MemberTarget<'_>,
    query: Query<'_>,
) -> Result<Option<Allocation>, RoundError> {
    match call
        .ask(target, query, WaitLimit::Deadline, &mut None)
        .await?
    {
        Ok(allocation) => Ok(Some(allocation)),
        Err(failure) if failure.is_denial() => Ok(None),
        Err(failure) => Err(errors::of_holder(target.member(), failure)),
    }
}

/// Returns `None` if the attempt's match or hold is over.
async fn repeat(
    call: &mut Call<'_>,
    target: &MemberTarget<'_>,
    disclosed: &StoredAttempt,
) -> Result<Option<Allocation>, RoundError> {
    let query = Query::Repeat(disclosed);
    match call.operation {
        Operation::Allocate(_) | Operation::Get(_) => ask(call, target, query).await,
        Operation::Commit { cluster, .. } => {
            if cluster == target.member()
                && let Some(allocation) = ask(call, target, query).await?
            {
                return Ok(Some(allocation));
            }
            // The commit may only have named the wrong server.
            match ask(call, target, Query::Check(Some(disclosed))).await? {
                Some(_) => Err(not_found(call.operation)),
                None => Ok(None),
            }
        }
        Operation::Release { .. } => {
            let was_sent = call.releasing.is_some();
            if target.connection().is_up() {
                call.releasing = Some(disclosed.clone());
            }
            let released = ask(call, target, query).await?;
            (target.connection().estimate.write().deductions).restore(&target.key);
            // This is all that is known of a match whose release took effect and lost its reply.
            let without_reply = || Allocation {
                request_id: call.key.request_id.clone(),
                cluster: disclosed.member.clone(),
                region: target.registered.profile.spec.region.clone(),
                game_server: disclosed.game_server.clone().unwrap_or_default(),
                ..Allocation::default()
            };
            let released = released.or_else(|| was_sent.then(without_reply));
            Ok(released.map(|it| Allocation {
                state: State::Released,
                ..it
            }))
        }
    }
}

pub fn not_found(operation: &Operation) -> RoundError {
    let message = match operation {
        Operation::Commit { game_server, .. } => {
            format!("{game_server} is not held for this request id; the hold may have expired")
        }
        _ => format!(
            "no member has the request id {}",
            operation.key().request_id
        ),
    };
    RoundError::Final(Error::new(Reason::NotFound, message))
}

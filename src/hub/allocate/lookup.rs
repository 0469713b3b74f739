//! One round of a get or a release. These ignore policies: a match may be on any member.

use futures::future::{join, join_all};
use roadstead_model::allocation::{Allocation, Operation, State};
use roadstead_model::routing::Health;

use super::attempt::{Answer, Query, WaitLimit};
use super::call::Call;
use super::errors;
use super::errors::{AttemptFailure, LastSeen, RoundError, RoundFailures};
use crate::members::directory::MemberTarget;
use crate::members::estimate::Freshness;
use crate::request_ids::hints::Hint;

pub async fn round(
    call: &Call<'_>,
    targets: &[MemberTarget<'_>],
) -> Result<Allocation, RoundError> {
    let is_release = matches!(call.operation, Operation::Release { .. });
    let mut hinted = HintedMembers::sort(call, targets, is_release);
    let mut search = Search {
        call,
        is_release,
        found: Vec::new(),
        failures: RoundFailures::default(),
    };

    // A hold that is the id's only claim is waited for. Beside another, it may be left to expire.
    let wait_limit = match hinted.matches.len() + hinted.holds.len() {
        1 => WaitLimit::UntilDeadline,
        _ => WaitLimit::UntilStalled,
    };
    let (at_matches, at_holds) = join(
        ask_all(call, &hinted.matches, WaitLimit::UntilDeadline),
        ask_all(call, &hinted.holds, wait_limit),
    )
    .await;
    let mut silent_match = search.record_holders(&hinted.matches, at_matches);
    let committed = at_holds.iter().flatten().any(is_match);
    if silent_match.is_none() && !search.has_match() && !committed {
        let outcomes = ask_all(call, &hinted.fallbacks, WaitLimit::UntilDeadline).await;
        silent_match = search.record_holders(&hinted.fallbacks, outcomes);
    }
    // With no match in sight, a silent hold may be the one that was committed.
    let may_miss_match = is_release && search.found.is_empty();
    // The answer to a release does not say whether it was a match.
    let ended_match = is_release && !search.found.is_empty();
    let silent_hold = search.record_holders(&hinted.holds, at_holds);
    let has_match = search.has_match();
    let silent = silent_match.or(silent_hold.filter(|_| search.found.is_empty() || may_miss_match));
    if let Some(round_error) = silent.filter(|_| !has_match) {
        return Err(round_error);
    }

    let ended = call.ended.lock().clone();
    if ended.is_some() || !search.found.is_empty() {
        // A hold, or a match that is gone, may have been replaced by one that no stream has shown.
        let lacks_match = !has_match && !ended_match;
        let watched = |target, known| [known, freshness(target)] == [Freshness::Fresh; 2];
        (hinted.others).retain(|(target, known)| lacks_match && !watched(target, *known));
    }
    let others: Vec<_> = hinted.others.iter().map(|(target, _)| *target).collect();
    let is_repeat = others.iter().any(|target| call.has_failed(target.member()));
    let outcomes = ask_all(call, &others, WaitLimit::UntilStalled).await;
    let may_yet_answer = search.record_others(&hinted.others, outcomes);
    let wanted = || format!("the request id {}", call.key.request_id);
    // The caller of a release that succeeds does not come back for a match that it missed. But
    // one more try must do, or a member that keeps refusing would fail every release of a hold.
    if is_release && may_yet_answer && !is_repeat {
        return Err(search.failures.round_error(&wanted()));
    }
    // The rest are revoked, or a get would save a server of which its caller hears nothing.
    let best = search.found.into_iter().min_by_key(Answer::hint);
    (best.map(|answer| call.disclose(answer)).or(ended))
        .ok_or_else(|| search.failures.round_error(&wanted()))
}

/// The members, grouped by what they seem to hold of the id.
#[derive(Default)]
struct HintedMembers<'a> {
    matches: Vec<&'a MemberTarget<'a>>,
    /// These have second matches, which a get discloses only if the first turns out not to exist.
    fallbacks: Vec<&'a MemberTarget<'a>>,
    holds: Vec<&'a MemberTarget<'a>>,
    others: Vec<(&'a MemberTarget<'a>, Freshness)>,
}

impl<'a> HintedMembers<'a> {
    fn sort(call: &Call<'_>, targets: &'a [MemberTarget<'a>], is_release: bool) -> Self {
        // Freshness is read before the hints, so that a stream which comes back in between does not
        // vouch for hints that it did not give.
        let known: Vec<_> = targets.iter().map(freshness).collect();
        let mut hinted = Self::default();
        for ((target, known), hint) in targets.iter().zip(known).zip(call.hints(targets)) {
            match hint {
                Hint::OtherMatch if !is_release => hinted.fallbacks.push(target),
                Hint::Match | Hint::OtherMatch => hinted.matches.push(target),
                Hint::Hold => hinted.holds.push(target),
                // Disclosing that server would save it from being reclaimed. But on a stale
                // estimate, another replica may have disclosed it since.
                Hint::Abandoned if !is_release && known == Freshness::Fresh => {}
                Hint::Abandoned | Hint::Nothing => hinted.others.push((target, known)),
            }
        }
        hinted
    }
}

struct Search<'a> {
    call: &'a Call<'a>,
    is_release: bool,
    found: Vec<Answer<'a>>,
    failures: RoundFailures<'a>,
}

impl<'a> Search<'a> {
    fn has_match(&self) -> bool {
        self.found.iter().any(is_match)
    }

    /// Returns the error for the first of them that neither answered nor denied.
    fn record_holders(
        &mut self,
        holders: &[&MemberTarget<'a>],
        outcomes: Vec<Result<Answer<'a>, AttemptFailure>>,
    ) -> Option<RoundError> {
        let mut silent = None;
        for (target, outcome) in holders.iter().zip(outcomes) {
            match outcome {
                Ok(answer) => {
                    if self.is_release {
                        self.call.note_released(&answer);
                    }
                    self.found.push(answer);
                }
                Err(failure) if failure.is_denial() => {
                    self.failures
                        .record(target.member(), failure, LastSeen::WithIt);
                }
                Err(failure) => {
                    if self.is_release {
                        let mut ended = self.call.ended.lock();
                        ended.get_or_insert_with(|| released_without_reply(target));
                    }
                    silent.get_or_insert(errors::of_holder(target.member(), failure));
                }
            }
        }
        silent
    }

    /// Returns whether none of them had the id, and one that is neither down nor stalled failed.
    fn record_others(
        &mut self,
        others: &[(&MemberTarget<'a>, Freshness)],
        outcomes: Vec<Result<Answer<'a>, AttemptFailure>>,
    ) -> bool {
        let none_had_it = outcomes.iter().all(Result::is_err);
        let mut may_yet_answer = false;
        for ((target, known), outcome) in others.iter().zip(outcomes) {
            match outcome {
                Ok(answer) => self.found.push(answer),
                Err(failure) => {
                    let failed =
                        matches!(failure, AttemptFailure::Failed | AttemptFailure::Overloaded);
                    may_yet_answer |= failed && target.connection().health() == Health::Up;
                    (self.failures).record(
                        target.member(),
                        failure,
                        last_seen_without_it(target, *known),
                    );
                }
            }
        }
        none_had_it && may_yet_answer
    }
}

fn is_match(answer: &Answer<'_>) -> bool {
    answer.state() == State::Allocated
}

fn freshness(target: &MemberTarget<'_>) -> Freshness {
    target.connection().estimate.read().freshness()
}

/// Returns all that is known of a match whose release took effect and lost its reply.
fn released_without_reply(target: &MemberTarget<'_>) -> Allocation {
    Allocation {
        request_id: target.key.request_id.clone(),
        state: State::Released,
        cluster: target.member().to_owned(),
        region: target.registered.profile.spec.region.clone(),
        ..Allocation::default()
    }
}

/// Asks all at once. The outcomes are in the order of `targets`, which every replica shares.
async fn ask_all<'p>(
    call: &Call<'_>,
    targets: &[&MemberTarget<'p>],
    wait_limit: WaitLimit,
) -> Vec<Result<Answer<'p>, AttemptFailure>> {
    let asks: Vec<_> = (targets
        .iter()
        .map(|target| call.ask(target, Query::Forward, wait_limit)))
    .collect();
    join_all(asks).await
}

/// Says what it means that a member's estimate lacks something. A member that has never had an
/// endpoint has been given nothing.
pub fn last_seen_without_it(target: &MemberTarget<'_>, freshness: Freshness) -> LastSeen {
    match freshness == Freshness::Missing && !target.registered.profile.endpoints.is_empty() {
        true => LastSeen::Never,
        false => LastSeen::WithoutIt,
    }
}

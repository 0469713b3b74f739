//! One round of an allocation: route it, look for the id's server, and then ask for a new one.

use std::time::Duration;

use futures::future::join_all;
use roadstead_model::allocation::{Allocation, Reason, Request, State};
use roadstead_model::routing::Availability;
use roadstead_model::routing::{Candidate, Health, Route, route};

use super::attempt::{Answer, Query, WaitLimit};
use super::call::{Call, skip_attempt};
use super::demand::DemandCandidate;
use super::errors;
use super::errors::{AttemptFailure, LastSeen, RoundError, RoundFailures};
use crate::members::directory::{Federation, MemberTarget};
use crate::members::estimate::Freshness;
use crate::request_ids::hints::Hint;
use crate::status::decisions::note_route;

/// A request with this much time left can try a member that stalled, and still ask another.
const TIME_FOR_A_TRIAL: Duration = Duration::from_secs(4);

fn observe(
    call: &Call<'_>,
    request: &Request,
    target: &MemberTarget<'_>,
) -> (Availability, Health) {
    let connection = target.connection();
    let may_try = !request.behind_others && call.time_left() >= TIME_FOR_A_TRIAL;
    let health = match connection.health() {
        Health::Stalled if may_try && connection.take_trial() => Health::Up,
        health => health,
    };
    let availability = (connection.estimate.read()).availability(&target.key.namespace, request);
    (availability, health)
}

/// Without a fresh estimate, only the member itself can say that it lacks a request id.
fn has_fresh_estimate(target: &MemberTarget<'_>) -> bool {
    target.connection().estimate.read().freshness() == Freshness::Fresh
}

pub struct Round<'a> {
    call: &'a Call<'a>,
    request: &'a Request,
    has_policy: bool,
    /// These are all the members that serve the namespace, sorted by name.
    targets: &'a [MemberTarget<'a>],
    /// These are the members that the policy admits, in the order in which they are asked.
    order: Vec<Candidate<'a>>,
    failures: RoundFailures<'a>,
}

/// Says whether a member that seems to hold the id is asked to confirm that before it gets the
/// request.
enum PriorLookup<'a> {
    Skipped,
    Needed,
    Found(Box<Answer<'a>>),
}

impl<'a> Round<'a> {
    pub fn route(
        call: &'a Call<'a>,
        request: &'a Request,
        federation: &'a Federation,
        targets: &'a [MemberTarget<'a>],
    ) -> Self {
        let mut ahead = targets;
        let policy = federation.policy(&request.namespace, &request.policy);
        let Route { order, excluded } = policy.map_or_else(Route::default, |policy| {
            route(request, &policy.spec, federation.profiles(), |member| {
                let unusable = (Availability::Unknown, Health::Down);
                // Members come in the order of `targets`, so each search goes on from the last.
                let passed = ahead.iter().take_while(|it| it.member() < member).count();
                ahead = &ahead[passed..];
                let target = ahead.first().filter(|it| it.member() == member);
                target.map_or(unusable, |target| observe(call, request, target))
            })
        });
        note_route(&order, &excluded);
        let mut failures = RoundFailures::default();
        failures.excluded = excluded;
        Self {
            call,
            request,
            has_policy: policy.is_some(),
            targets,
            order,
            failures,
        }
    }

    /// Each member is looked up only when it is reached, since most requests end at the first.
    fn candidate(&self, index: usize) -> Option<(&'a MemberTarget<'a>, Health)> {
        let Candidate { member, health, .. } = self.order[index];
        let found = self.targets.binary_search_by(|it| it.member().cmp(member));
        Some((&self.targets[found.ok()?], health))
    }

    fn candidates(&self) -> impl Iterator<Item = (&'a MemberTarget<'a>, Health)> {
        (0..self.order.len()).filter_map(|index| self.candidate(index))
    }

    /// Returns the server that the request id already holds, if any is found.
    pub async fn find_existing_server(&mut self) -> Result<Option<Allocation>, RoundError> {
        let (call, targets) = (self.call, self.targets);
        let mut hinted: Vec<_> = targets.iter().zip(call.hints(targets)).collect();
        hinted.sort_by_key(|(_, hint)| *hint);
        let (holders, others) = hinted.split_at(hinted.partition_point(|it| it.1 <= Hint::Hold));
        for (index, &(target, hint)) in holders.iter().enumerate() {
            // If the hint is stale, sending the request without a lookup takes a new server. That
            // is right only at the first member of the route, and only once no other member may
            // have the id.
            let is_last =
                index + 1 == holders.len() && !others.iter().any(|it| self.must_probe(it.0));
            let prior = match is_last && self.is_first(target) {
                true => PriorLookup::Skipped,
                false => PriorLookup::Needed,
            };
            if let Some(allocation) = self.ask_member_with_id(target, hint, prior).await? {
                return Ok(Some(allocation));
            }
        }
        // There is no short timeout here, because the member that is slow to answer may be the one
        // that has the id.
        let probe = |target| call.ask(target, Query::Lookup, WaitLimit::UntilStalled);
        let unwatched = others
            .iter()
            .map(|it| it.0)
            .filter(|it| self.must_probe(it));
        let probes = Vec::from_iter(unwatched.map(probe));
        let probes = join_all(probes).await;
        let answers = probes.into_iter().filter_map(Result::ok);
        let Some(found) = answers.min_by_key(|answer| answer.state() == State::Held) else {
            return Ok(None);
        };
        let target = found.target.clone();
        self.ask_member_with_id(&target, found.hint(), PriorLookup::Found(Box::new(found)))
            .await
    }

    /// The request is sent even if a lookup has found the server, since only the member can check
    /// that it is the same request.
    async fn ask_member_with_id(
        &mut self,
        target: &MemberTarget<'a>,
        hint: Hint,
        prior: PriorLookup<'a>,
    ) -> Result<Option<Allocation>, RoundError> {
        let (call, member) = (self.call, target.member());
        // A second hold cannot split a match, because the caller commits one and the other expires.
        let replaceable = hint == Hint::Hold && self.request.hold_for.is_some();
        let wait_limit = match replaceable {
            true => self.wait_limit_for(member),
            false => WaitLimit::UntilDeadline,
        };
        let (found, looked) = match prior {
            PriorLookup::Skipped => (None, Ok(())),
            PriorLookup::Found(answer) => (Some(*answer), Ok(())),
            PriorLookup::Needed => match call.ask(target, Query::Lookup, wait_limit).await {
                Ok(answer) => (Some(answer), Ok(())),
                Err(failure) if failure.is_denial() => return Ok(None),
                Err(failure) => (None, Err(failure)),
            },
        };
        let outcome = match looked {
            Ok(()) => (call.ask(target, Query::Forward, wait_limit)).await,
            Err(failure) => Err(failure),
        };
        match outcome {
            Ok(answer) => {
                found.into_iter().for_each(Answer::keep_attempt);
                Ok(Some(call.disclose(answer)))
            }
            Err(failure) if failure.is_denial() || (replaceable && failure.is_inconclusive()) => {
                self.failures.record(member, failure, LastSeen::WithIt);
                Ok(None)
            }
            Err(failure) => Err(errors::of_holder(member, failure)),
        }
    }

    /// Asks the members that the policy admits, and says why if none gives a server.
    pub async fn take_new_server(&mut self) -> Result<Allocation, RoundError> {
        if self.candidates().next().is_none() {
            let (name, namespace) = (&self.request.policy, &self.request.namespace);
            let problem = if self.has_policy {
                "admits no member"
            } else {
                "does not exist"
            };
            let message = format!("AllocationPolicy {name} in namespace {namespace} {problem}");
            return Err(RoundError::Final(
                self.failures.error(Reason::NoPolicy, message),
            ));
        }
        self.ask_or_raise_demand()
            .await?
            .ok_or_else(|| self.round_error())
    }

    async fn ask_or_raise_demand(&mut self) -> Result<Option<Allocation>, RoundError> {
        if self.is_reminder() || self.waits_for_one_member() {
            let healthy = self
                .candidates()
                .filter(|(_, health)| *health == Health::Up);
            let mut targets: Vec<_> = healthy.map(|(target, _)| target).collect();
            targets.retain(|target| self.may_have_fleet(target) && !self.is_busy(target));
            let allocation = self.raise_demand(&targets).await;
            if allocation.is_some() || self.failures.any_full() {
                return Ok(allocation);
            }
            self.call.demand().settle(self.call.key);
        }
        let allocation = self.follow_route().await?;
        let waits = self.request.wait_for_capacity && self.call.demand().is_due(self.call.key);
        if allocation.is_some() || !waits {
            return Ok(allocation);
        }
        let mut full: Vec<_> = self.candidates().map(|(target, _)| target).collect();
        full.retain(|target| self.failures.is_full(target.member()));
        Ok(self.raise_demand(&full).await)
    }

    async fn follow_route(&mut self) -> Result<Option<Allocation>, RoundError> {
        for index in 0..self.order.len() {
            let Some((target, health)) = self.candidate(index) else {
                continue;
            };
            let member = target.member();
            if self.failures.has(member) {
                continue;
            }
            // A request in the waiting line should not spend its time on a stalled member.
            let queued = self.is_queued() && self.failures.any_full();
            let wait_limit = match queued {
                true => WaitLimit::UntilStalled,
                false => self.wait_limit_for(member),
            };
            let stuck = (queued && health == Health::Stalled).then_some(AttemptFailure::Failed);
            let mut failure = match stuck.or_else(|| self.predicted_failure(target)) {
                Some(failure) => failure,
                None => match self
                    .call
                    .ask_throttled(target, Query::Forward, wait_limit)
                    .await
                {
                    Ok(answer) => return Ok(Some(self.call.disclose(answer))),
                    Err(failure) => failure,
                },
            };
            // The estimate can lag, so this member must deny having the id before another gives a
            // new server.
            if failure == AttemptFailure::NotAsked && self.has_alternative_to(member) {
                match self.call.ask(target, Query::Lookup, wait_limit).await {
                    Ok(found) => {
                        let (hint, found) = (found.hint(), PriorLookup::Found(Box::new(found)));
                        return self.ask_member_with_id(target, hint, found).await;
                    }
                    Err(looked) if looked.is_denial() => failure = AttemptFailure::Busy,
                    Err(silence @ (AttemptFailure::Down | AttemptFailure::Failed)) => {
                        failure = silence
                    }
                    Err(_) => {}
                }
            }
            let stop = matches!(
                failure,
                AttemptFailure::CallersFault(_)
                    | AttemptFailure::OutOfTime
                    | AttemptFailure::NotAsked
            );
            let last_seen = self.last_seen(target);
            self.failures.record(member, failure, last_seen);
            if stop {
                break;
            }
        }
        Ok(None)
    }

    /// Predicts what a member would say, where overload makes it too costly to ask. The caller then
    /// hears `OVERLOADED` and comes back, so a wrong guess refuses nothing for good.
    fn predicted_failure(&self, target: &MemberTarget<'_>) -> Option<AttemptFailure> {
        let is_last_option =
            || has_fresh_estimate(target) && !self.has_alternative_to(target.member());
        let failure = if self.is_busy(target) && is_last_option() {
            AttemptFailure::NotAsked
        } else if self.failures.any_busy()
            && !self.may_have_fleet(target)
            && has_fresh_estimate(target)
        {
            AttemptFailure::Absent
        } else {
            return None;
        };
        Some(skip_attempt(target, failure))
    }

    /// Returns whether another member that has yet to be asked might give a server.
    fn has_alternative_to(&self, member: &str) -> bool {
        self.candidates().any(|(it, _)| {
            let is_open = it.member() != member && !self.failures.has(it.member());
            let is_open = is_open && it.connection().is_up();
            is_open && (!has_fresh_estimate(it) || (self.may_have_fleet(it) && !self.is_busy(it)))
        })
    }

    fn is_busy(&self, target: &MemberTarget<'_>) -> bool {
        target.throttle().is_full_for(self.call.time_left())
    }

    /// Tells one of `full` that the request is waiting. It may have gained a server meanwhile.
    async fn raise_demand(&mut self, full: &[&'a MemberTarget<'a>]) -> Option<Allocation> {
        let (call, request) = (self.call, self.request);
        let candidate = |target: &&'a MemberTarget<'a>| {
            let estimate = target.connection().estimate.read();
            DemandCandidate {
                member: target.member(),
                room: estimate.room(&target.key.namespace, request),
                fresh: estimate.freshness() == Freshness::Fresh,
            }
        };
        let candidates: Vec<_> = full.iter().map(candidate).collect();
        let notified = call.demand().raise(request, &candidates);
        for target in full {
            if !notified.contains(&target.member()) {
                continue;
            }
            let wait_limit = match request.behind_others || self.failures.any_full() {
                true => WaitLimit::UntilStalled,
                false => self.wait_limit_for(target.member()),
            };
            match (call.ask_throttled(target, Query::RaiseDemand, wait_limit)).await {
                Ok(answer) => return Some(call.disclose(answer)),
                Err(_) if self.failures.is_full(target.member()) => {}
                Err(failure) => self
                    .failures
                    .record(target.member(), failure, LastSeen::WithIt),
            }
        }
        None
    }

    fn round_error(&self) -> RoundError {
        let wanted = match &self.request.fleet {
            Some(fleet) => format!("the fleet {fleet}"),
            None => "such servers".into(),
        };
        match self.failures.round_error(&wanted) {
            // The queue does the going round, in its own order.
            RoundError::Retryable(_) if self.is_queued() && self.failures.any_full() => {
                RoundError::Final(self.failures.no_capacity())
            }
            round_error => round_error,
        }
    }

    /// We give up on a stalled member only if another is up and has yet to be asked.
    fn wait_limit_for(&self, member: &str) -> WaitLimit {
        let open = |target: &MemberTarget<'_>| {
            !self.failures.has(target.member()) && target.connection().is_up()
        };
        match self
            .candidates()
            .any(|(target, _)| target.member() != member && open(target))
        {
            true => WaitLimit::UntilStalled,
            false => WaitLimit::UntilDeadline,
        }
    }

    fn is_queued(&self) -> bool {
        self.request.wait_for_capacity || self.request.behind_others
    }

    /// Returns whether the request only renews its demand. Such a request is behind others in the
    /// waiting line, and every member was asked when it began to wait.
    fn is_reminder(&self) -> bool {
        let waits_behind = self.request.behind_others && self.request.wait_for_capacity;
        waits_behind && self.call.demand().is_raised(self.call.key)
    }

    /// Where only one member has the fleet, one call there both asks and raises demand.
    fn waits_for_one_member(&self) -> bool {
        let targets = || self.candidates().map(|(target, _)| target);
        self.request.wait_for_capacity
            && targets().all(has_fresh_estimate)
            && targets().filter(|it| self.may_have_fleet(it)).count() == 1
    }

    fn is_first(&self, target: &MemberTarget<'_>) -> bool {
        let first = self.candidates().next();
        first.is_some_and(|(first, _)| first.member() == target.member())
    }

    /// Without its estimator, only the agent can say whether another replica placed the id there,
    /// or gave out a server that was last seen abandoned.
    fn must_probe(&self, target: &MemberTarget<'_>) -> bool {
        let is_up = target.connection().health() == Health::Up;
        is_up && !has_fresh_estimate(target) && !self.is_first(target) && !self.is_reminder()
    }

    fn may_have_fleet(&self, target: &MemberTarget<'_>) -> bool {
        self.last_seen(target) != LastSeen::WithoutIt
    }

    fn last_seen(&self, target: &MemberTarget<'_>) -> LastSeen {
        let estimate = target.connection().estimate.read();
        let has = |fleet: &String| estimate.has_fleet(&target.key.namespace, fleet);
        match self.request.fleet.as_ref().is_none_or(has) {
            true => LastSeen::WithIt,
            false => super::lookup::last_seen_without_it(target, estimate.freshness()),
        }
    }
}

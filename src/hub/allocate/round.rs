//! One round of a request for a new server: route it, and ask the members in order.

use std::time::Duration;

use roadstead_model::allocation::{Allocation, Error, Reason, Request};
use roadstead_model::routing::{
    Availability, Candidate, Exclusion, Health, Route, check_regions, is_near_enough, route,
};

use super::attempt::WaitLimit;
use super::call::{Call, skip_attempt};
use super::demand::DemandCandidate;
use super::errors::{AttemptFailure, LastSeen, RoundError, RoundFailures};
use super::observe::{has_fresh_estimate, observe};
use crate::matches::decision::note_route;
use crate::members::directory::{Federation, MemberTarget};
use crate::members::estimate::Freshness;

pub struct Round<'a, 'call> {
    call: &'a mut Call<'call>,
    request: &'a Request,
    federation: &'a Federation,
    /// These are all the members that serve the namespace, sorted by name.
    targets: &'a [MemberTarget<'a>],
    /// These are the members that the policy admits, in the order in which they are asked.
    order: Vec<Candidate<'a>>,
    failures: RoundFailures<'a>,
}

impl<'a, 'call> Round<'a, 'call> {
    pub fn route(
        call: &'a mut Call<'call>,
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
            federation,
            targets,
            order,
            failures,
        }
    }

    /// Each member is looked up only when it is reached, since most requests end at the first.
    fn candidate(&self, index: usize) -> Option<(&'a MemberTarget<'a>, Health)> {
        let Candidate { member, health, .. } = self.order[index];
        Some((self.target(member)?, health))
    }

    fn target(&self, member: &str) -> Option<&'a MemberTarget<'a>> {
        let found = self.targets.binary_search_by(|it| it.member().cmp(member));
        Some(&self.targets[found.ok()?])
    }

    fn candidates(&self) -> impl Iterator<Item = (&'a MemberTarget<'a>, Health)> {
        (0..self.order.len()).filter_map(|index| self.candidate(index))
    }

    /// Asks the members that the policy admits, and says why if none gives a server.
    pub async fn take_new_server(&mut self) -> Result<Allocation, RoundError> {
        if let Some(allocation) = self.join_in_cordoned_member().await? {
            return Ok(allocation);
        }
        if self.candidates().next().is_none() {
            return Err(RoundError::Final(self.without_candidates()));
        }
        let known = self.federation.regions_for(&self.request.namespace);
        check_regions(self.request, known).map_err(RoundError::Final)?;
        self.ask_or_raise_demand()
            .await?
            .ok_or_else(|| self.round_error())
    }

    fn without_candidates(&self) -> Error {
        let (name, namespace) = (&self.request.policy, &self.request.namespace);
        let Some((latency_ms, member, wait_seconds)) = self.too_far().min() else {
            let problem = match self.federation.policy(namespace, name) {
                Some(_) => "admits no member",
                None => "does not exist",
            };
            let message = format!("AllocationPolicy {name} in namespace {namespace} {problem}");
            return self.failures.error(Reason::NoPolicy, message);
        };
        if self.may_go_further() {
            return self.waits_to_go_further();
        }
        if let Some((near, why)) = self.near_but_excluded() {
            let message = format!(
                "AllocationPolicy {name} in namespace {namespace} admits no member near the \
                 players: {near} is left out as {}",
                why.as_str()
            );
            return self.failures.error(Reason::NoPolicy, message);
        }
        let until = wait_seconds.map(|it| format!(" until a request has waited {it} s"));
        let message = format!(
            "the players are too far from every region that could take them: the nearest member, \
             {member}, is {latency_ms} ms from one of them, which is more than AllocationPolicy \
             {name} allows{}",
            until.unwrap_or_default()
        );
        self.failures.error(Reason::LatencyTooHigh, message)
    }

    /// Finds an excluded member that would be near enough. One that is not registered might be.
    fn near_but_excluded(&self) -> Option<(&'a str, Exclusion)> {
        let (request, federation) = (self.request, self.federation);
        let policy = &federation.policy(&request.namespace, &request.policy)?.spec;
        self.failures.excluded.iter().copied().find(|(member, _)| {
            (federation.members.get(*member))
                .is_none_or(|it| is_near_enough(request, policy, &it.profile.spec.region))
        })
    }

    /// Gives each member that only latency rules out: that latency, its name and the wait it needs.
    fn too_far(&self) -> impl Iterator<Item = (u32, &'a str, Option<u32>)> {
        (self.failures.excluded.iter()).filter_map(|(member, why)| match *why {
            Exclusion::LatencyTooHigh {
                latency_ms,
                wait_seconds,
            } => Some((latency_ms, *member, wait_seconds)),
            _ => None,
        })
    }

    /// Returns whether a step of the policy will admit another member before the deadline.
    fn may_go_further(&self) -> bool {
        let longest_wait = self.request.waited + self.call.time_left();
        let is_in_time = |seconds: u32| Duration::from_secs(seconds.into()) < longest_wait;
        self.request.wait_for_capacity
            && self.too_far().any(|(_, member, wait_seconds)| {
                wait_seconds.is_some_and(is_in_time)
                    && self
                        .target(member)
                        .is_some_and(|it| self.may_have_fleet(it))
            })
    }

    /// Only this reason keeps a request in the waiting line, where its wait is counted.
    fn waits_to_go_further(&self) -> Error {
        let message = "no member that is near enough to the players has a server";
        self.failures.error(Reason::NoCapacity, message)
    }

    /// A cordoned member starts no match, but a player must still reach the one that they belong
    /// to. It is asked first, or a later selector would give them another elsewhere.
    async fn join_in_cordoned_member(&mut self) -> Result<Option<Allocation>, RoundError> {
        if !self.request.may_share() || self.request.behind_others {
            return Ok(None);
        }
        let targets = self.targets.iter();
        for target in targets.filter(|it| it.registered.profile.spec.cordoned) {
            let is_asked = (self.failures.excluded)
                .contains(&(target.member(), Exclusion::Cordoned))
                && !target.registered.profile.spec.is_agones()
                && target.connection().health() == Health::Up
                && (target.connection().estimate.read())
                    .may_have_picked(&target.key.namespace, self.request);
            if is_asked {
                match (self.call.ask_throttled(target, false, WaitLimit::Stall)).await? {
                    Ok(allocation) => return Ok(Some(allocation)),
                    Err(failure) if failure.is_denial() => {}
                    Err(failure) => {
                        (self.failures).record(target.member(), failure, LastSeen::WithIt)
                    }
                }
            }
        }
        Ok(None)
    }

    async fn ask_or_raise_demand(&mut self) -> Result<Option<Allocation>, RoundError> {
        if self.is_reminder() || self.waits_for_one_member() {
            let healthy = self
                .candidates()
                .filter(|(_, health)| *health == Health::Up);
            let mut targets: Vec<_> = healthy.map(|(target, _)| target).collect();
            targets.retain(|target| self.may_have_fleet(target) && !self.is_busy(target));
            let allocation = self.raise_demand(&targets).await?;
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
        self.raise_demand(&full).await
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
                true => WaitLimit::Stall,
                false => self.wait_limit_for(member),
            };
            let stuck = (queued && health == Health::Stalled).then_some(AttemptFailure::Failed);
            let failure = match stuck.or_else(|| self.predicted_failure(target)) {
                Some(failure) => failure,
                None => match self.call.ask_throttled(target, false, wait_limit).await? {
                    Ok(allocation) => return Ok(Some(allocation)),
                    Err(failure) => failure,
                },
            };
            let stop = matches!(
                failure,
                AttemptFailure::CallersFault(_) | AttemptFailure::OutOfTime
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
        let failure = if self.is_busy(target) {
            AttemptFailure::Busy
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

    fn is_busy(&self, target: &MemberTarget<'_>) -> bool {
        target.throttle().is_full_for(self.call.time_left())
    }

    /// Tells one of `full` that the request is waiting. It may have gained a server meanwhile.
    async fn raise_demand(
        &mut self,
        full: &[&'a MemberTarget<'a>],
    ) -> Result<Option<Allocation>, RoundError> {
        let request = self.request;
        let candidate = |target: &&'a MemberTarget<'a>| {
            let estimate = target.connection().estimate.read();
            DemandCandidate {
                member: target.member(),
                room: estimate.room(&target.key.namespace, request),
                fresh: estimate.freshness() == Freshness::Fresh,
            }
        };
        let candidates: Vec<_> = full.iter().map(candidate).collect();
        let notified = self.call.demand().raise(request, &candidates);
        for target in full {
            if !notified.contains(&target.member()) {
                continue;
            }
            let wait_limit = match request.behind_others || self.failures.any_full() {
                true => WaitLimit::Stall,
                false => self.wait_limit_for(target.member()),
            };
            match self.call.ask_throttled(target, true, wait_limit).await? {
                Ok(allocation) => return Ok(Some(allocation)),
                Err(_) if self.failures.is_full(target.member()) => {}
                Err(failure) => self
                    .failures
                    .record(target.member(), failure, LastSeen::WithIt),
            }
        }
        Ok(None)
    }

    fn round_error(&mut self) -> RoundError {
        self.failures.diagnose(self.request, self.targets);
        let wanted = match &self.request.fleet {
            Some(fleet) => format!("the fleet {fleet}"),
            None => "such servers".into(),
        };
        match self.failures.round_error(&wanted) {
            // The queue does the going round, in its own order.
            RoundError::Retryable(_) if self.is_queued() && self.failures.any_full() => {
                RoundError::Final(self.failures.no_capacity())
            }
            RoundError::Final(error) | RoundError::Retryable(error)
                if matches!(error.reason, Reason::NotFound | Reason::Unreachable)
                    && self.may_go_further() =>
            {
                RoundError::Final(self.waits_to_go_further())
            }
            round_error => round_error,
        }
    }

    /// We give up on a stalled member only if another has yet to be asked, now or after a wait.
    fn wait_limit_for(&self, member: &str) -> WaitLimit {
        let mut others = self.order.iter().filter(|it| {
            let is_up = || (self.target(it.member)).is_some_and(|it| it.connection().is_up());
            it.member != member && !self.failures.has(it.member) && is_up()
        });
        let has_server =
            |it: &Candidate<'_>| (it.availability, it.health) == (Availability::Ready, Health::Up);
        if others.clone().any(has_server) {
            WaitLimit::Silence
        } else if others.next().is_some() || self.may_go_further() {
            WaitLimit::Stall
        } else {
            WaitLimit::Deadline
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

    fn may_have_fleet(&self, target: &MemberTarget<'_>) -> bool {
        self.last_seen(target) != LastSeen::WithoutIt
    }

    fn last_seen(&self, target: &MemberTarget<'_>) -> LastSeen {
        let estimate = target.connection().estimate.read();
        let has = |fleet: &String| estimate.has_fleet(&target.key.namespace, fleet);
        // A member that has never had an endpoint has never had a fleet for us.
        let has_joined = !target.registered.profile.endpoints.is_empty();
        if self.request.fleet.as_ref().is_none_or(has) {
            LastSeen::WithIt
        } else if estimate.freshness() == Freshness::Missing && has_joined {
            LastSeen::Never
        } else {
            LastSeen::WithoutIt
        }
    }
}

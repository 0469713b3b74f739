//! Sends the attempts of one caller's call to members, and interprets their answers.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::member;
use roadstead_model::allocation::{
    Allocation, Attempt, Key, Operation, Reason, Request, Superseded,
};
use roadstead_model::routing::Health;
use roadstead_platform::telemetry::spans;
use tokio::time::{Instant, sleep_until};
use tower::retry::budget::{Budget, TpsBudget};
use tracing::Instrument;

use super::attempt::{Answer, Query, WaitLimit};
use super::demand::Demand;
use super::errors::AttemptFailure;
use crate::members::directory::MemberTarget;
use crate::members::throttle::MAX_ATTEMPT_LIFE;
use crate::metrics::Metrics;
use crate::request_ids::hints::{Hint, Hints};
use crate::request_ids::revocations::{LastRevocation, Revocations, RevokeOnDrop};
use crate::status::decisions::AttemptRecorder;

/// An attempt lives at least this long, so that an agent whose clock is a little ahead still
/// accepts it.
const MIN_ATTEMPT_LIFE: Duration = Duration::from_secs(2);
/// A member is stalled when it has finished no call for half the time left, within these bounds.
const MIN_STALL: Duration = Duration::from_secs(1);
const MAX_STALL: Duration = Duration::from_secs(3);
/// A member that failed a call is asked again for at most this share of all calls, plus a fixed
/// allowance, so that retries cannot finish off a member that is struggling.
const RETRY_SHARE: f32 = 0.2;
const RETRIES_PER_SECOND: u32 = 50;
const RETRY_WINDOW: Duration = Duration::from_secs(10);

/// The state that all of this replica's calls share.
pub struct CallContext {
    hints: Hints,
    pub revocations: Revocations,
    pub demand: Demand,
    metrics: Metrics,
    retries: TpsBudget,
}

impl CallContext {
    pub fn new(hints: Hints, revocations: Revocations, metrics: Metrics) -> Self {
        Self {
            hints,
            revocations,
            metrics,
            demand: Demand::default(),
            retries: TpsBudget::new(RETRY_WINDOW, RETRIES_PER_SECOND, RETRY_SHARE),
        }
    }
}

pub struct Call<'a> {
    context: &'a CallContext,
    pub operation: &'a Operation,
    /// The key has the hub's name for the namespace.
    pub key: &'a Key,
    pub deadline: Instant,
    /// These members have failed an attempt. Asking them again draws on the retry budget.
    failed: Mutex<HashSet<String>>,
    pub last_revocation: LastRevocation,
    /// This is what a release has ended, or may have. It is the answer once no member holds the id.
    pub ended: Mutex<Option<Allocation>>,
}

impl<'a> Call<'a> {
    pub fn begin(
        context: &'a CallContext,
        operation: &'a Operation,
        key: &'a Key,
        deadline: Instant,
    ) -> Self {
        context.retries.deposit();
        Self {
            context,
            operation,
            key,
            deadline,
            failed: Mutex::default(),
            last_revocation: LastRevocation::default(),
            ended: Mutex::default(),
        }
    }

    pub fn hints(&self, targets: &[MemberTarget<'_>]) -> Vec<Hint> {
        self.context.hints.of(self.key, targets)
    }

    pub fn has_failed(&self, member: &str) -> bool {
        self.failed.lock().contains(member)
    }

    pub fn demand(&self) -> &Demand {
        &self.context.demand
    }

    /// Keeps retries at this member if another turns out to have the id too.
    pub fn prefer_member(&self, member: &str) {
        self.context.hints.choose(self.key, member);
    }

    /// Records a release, which has taken effect whether or not the caller gets this answer.
    pub fn note_released(&self, answer: &Answer<'_>) {
        let ended = self.disclose(Answer {
            target: answer.target.clone(),
            allocation: answer.allocation.clone(),
            attempt: None,
        });
        *self.ended.lock() = Some(ended);
    }

    /// Turns the answer into the caller's reply. From here on, its attempt is not revoked.
    pub fn disclose(&self, answer: Answer<'_>) -> Allocation {
        let hint = answer.hint();
        let (hints, target) = (&self.context.hints, answer.target);
        if let Some((attempt, guard)) = answer.attempt {
            guard.disarm();
            hints.remember(self.key, &target, &attempt, hint);
        } else if hint == Hint::Nothing {
            hints.forget(self.key, target.member());
            target
                .connection()
                .estimate
                .write()
                .deductions
                .restore(&target.key);
        }
        Allocation {
            cluster: target.member().to_owned(),
            region: target.registered.profile.spec.region.clone(),
            ..answer.allocation
        }
    }

    /// Asks for a new server, once this hub has few enough such calls open at the member.
    pub async fn ask_throttled<'p>(
        &self,
        target: &MemberTarget<'p>,
        query: Query,
        wait_limit: WaitLimit,
    ) -> Result<Answer<'p>, AttemptFailure> {
        let (throttle, namespace) = (target.throttle(), &target.key.namespace);
        let permit = match throttle.queue.try_enter(namespace, None) {
            Some(permit) => permit,
            None => {
                let permit = throttle.queue.enter(namespace, Some(self.deadline)).await;
                // The member stalled while this request was queued, so asking it would only waste
                // as much time again.
                let has_stalled = target.connection().health() == Health::Stalled;
                if has_stalled && matches!(wait_limit, WaitLimit::UntilStalled) {
                    return Err(skip_attempt(target, AttemptFailure::Failed));
                }
                permit.map_err(|_| skip_attempt(target, AttemptFailure::NotAsked))?
            }
        };
        let outcome = self.ask(target, query, wait_limit).await;
        if outcome.is_ok() {
            throttle.note_success();
        }
        if outcome.as_ref().err().is_none_or(AttemptFailure::is_denial) {
            permit.complete();
        }
        outcome
    }

    pub async fn ask<'p>(
        &self,
        target: &MemberTarget<'p>,
        query: Query,
        wait_limit: WaitLimit,
    ) -> Result<Answer<'p>, AttemptFailure> {
        let (member, context) = (target.member(), self.context);
        if !target.connection().is_up() {
            return Err(AttemptFailure::Down);
        }
        if Instant::now() >= self.deadline {
            return Err(AttemptFailure::OutOfTime);
        }
        if self.has_failed(member) && !context.retries.withdraw() {
            return Err(AttemptFailure::Overloaded);
        }
        let estimate = &target.connection().estimate;
        let deducted =
            (self.request(query)).is_some_and(|it| estimate.write().deduct(&target.key, it));
        let (recorder, span) = (
            AttemptRecorder::begin(member, self.name(query)),
            spans::attempt(member),
        );
        let attempt = self.attempt(target, query, wait_limit);
        let outcome = attempt.instrument(span.clone()).await;
        let failure = outcome.as_ref().err().map(AttemptFailure::reason);
        recorder.end(failure);
        if let Some(reason) = failure {
            spans::fail(&span, &reason);
        }
        if deducted && outcome.is_err() {
            estimate.write().deductions.restore(&target.key);
        }
        match &outcome {
            Ok(_) => target.connection().note_success(),
            Err(AttemptFailure::Full | AttemptFailure::Absent) => {
                context.hints.forget(self.key, member)
            }
            Err(AttemptFailure::Failed | AttemptFailure::Overloaded) => {
                self.failed.lock().insert(member.to_owned());
            }
            Err(_) => {}
        }
        if self.request(query).is_some() {
            context.metrics.count_attempt(member, failure);
        }
        outcome
    }

    async fn attempt<'p>(
        &self,
        target: &MemberTarget<'p>,
        query: Query,
        wait_limit: WaitLimit,
    ) -> Result<Answer<'p>, AttemptFailure> {
        let attempt = self.new_attempt(query);
        let (id, time_left) = (attempt.id.clone(), self.time_left());
        let forwarded = (query != Query::Lookup).then_some(self.operation);
        if let Some(Operation::Commit { .. }) = forwarded {
            // From the moment that a commit is sent, the hold may be a match.
            (self.context.hints).remember(self.key, target, &id, Hint::Match);
        }
        let guard = match forwarded {
            Some(Operation::Commit { .. } | Operation::Release { .. }) => None,
            _ => {
                let record = Superseded {
                    member: target.member().to_owned(),
                    attempt: id.clone(),
                    expires: attempt.expires,
                };
                let hub_key = self.request(query).map(Request::key);
                let guard =
                    self.context
                        .revocations
                        .guard(target, record, hub_key, &self.last_revocation);
                Some(guard.ok_or(AttemptFailure::Overloaded)?)
            }
        };
        let operation = self.member_operation(target, query);
        let (failure, cause) = tokio::select! {
            biased;
            reply = target.connection().agent.perform(operation, attempt) => match reply {
                Ok(allocation) => return Ok(Answer {
                    target: target.clone(),
                    allocation,
                    attempt: guard.map(|guard| (id, guard)),
                }),
                Err(member::Error::Refused(refusal)) => {
                    guard.into_iter().for_each(RevokeOnDrop::disarm);
                    if refusal.reason == Reason::Overloaded && refusal.retry_after.is_some() {
                        target.throttle().note_refusal(time_left);
                        return Err(AttemptFailure::Busy);
                    }
                    return Err(read_refusal(refusal));
                }
                Err(member::Error::Unknown(cause)) => (AttemptFailure::Failed, cause),
            },
            (failure, cause) = self.give_up(target, wait_limit) => (failure, cause.to_owned()),
        };
        drop(guard);
        let (member, call) = (target.member(), self.name(query));
        tracing::warn!(member, call, request = %self.key, cause, "gave up on an attempt");
        Err(failure)
    }

    /// Translates the call into the member's namespace.
    fn member_operation(&self, target: &MemberTarget<'_>, query: Query) -> Operation {
        let key = Key::clone(&target.key);
        match self.operation {
            _ if query == Query::Lookup => Operation::Get(key),
            Operation::Allocate(request) => {
                let mut request = request.clone();
                request.wait_for_capacity = query == Query::RaiseDemand;
                request.namespace = key.namespace;
                Operation::Allocate(request)
            }
            Operation::Get(_) => Operation::Get(key),
            Operation::Commit { game_server, .. } => Operation::Commit {
                key,
                cluster: String::new(),
                game_server: game_server.clone(),
            },
            // Each attempt carries the time at which it is sent, not that of the caller's call.
            Operation::Release { .. } => Operation::release(key),
        }
    }

    /// Returns the caller's request, if the query asks for a server.
    fn request(&self, query: Query) -> Option<&'a Request> {
        match self.operation {
            Operation::Allocate(request) if query != Query::Lookup => Some(request),
            _ => None,
        }
    }

    fn name(&self, query: Query) -> &'static str {
        match query {
            Query::Lookup => "get",
            _ => self.operation.name(),
        }
    }

    fn new_attempt(&self, query: Query) -> Attempt {
        let life = self.time_left().clamp(MIN_ATTEMPT_LIFE, MAX_ATTEMPT_LIFE);
        let unsettled = |_| self.context.revocations.unsettled(self.key);
        Attempt {
            id: format!("{:024x}", rand::random::<u128>() >> 32),
            expires: Timestamp::now() + life,
            deadline: Some(self.deadline.min(Instant::now() + life)),
            supersedes: self.request(query).map(unsettled).unwrap_or_default(),
        }
    }

    /// Returns when an attempt is no longer worth waiting for.
    async fn give_up(
        &self,
        target: &MemberTarget<'_>,
        wait_limit: WaitLimit,
    ) -> (AttemptFailure, &'static str) {
        let connection = target.connection();
        let link_dies = async {
            let mut serving = connection.agent.serving();
            // Any change means that the link went down, even if it is back by the time that we
            // look.
            if *serving.borrow_and_update() {
                let _ = serving.changed().await;
            }
        };
        let stalls = async {
            match wait_limit {
                WaitLimit::UntilDeadline => std::future::pending().await,
                WaitLimit::UntilStalled => {
                    let span = (self.time_left() / 2).clamp(MIN_STALL, MAX_STALL);
                    connection.idle_for(span).await;
                    connection.note_stall();
                }
            }
        };
        tokio::select! {
            biased;
            () = link_dies => (AttemptFailure::Down, "the link died"),
            () = stalls => (AttemptFailure::Failed, "the member stalled"),
            () = sleep_until(self.deadline) => (AttemptFailure::OutOfTime, "the deadline passed"),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

/// Records a failed attempt for the web page, without sending anything to the member.
pub fn skip_attempt(target: &MemberTarget<'_>, failure: AttemptFailure) -> AttemptFailure {
    AttemptRecorder::begin(target.member(), "allocate").end(Some(failure.reason()));
    failure
}

fn read_refusal(refusal: roadstead_model::allocation::Error) -> AttemptFailure {
    match refusal.reason {
        Reason::NoCapacity => AttemptFailure::Full,
        Reason::NotFound => AttemptFailure::Absent,
        Reason::Overloaded => AttemptFailure::Overloaded,
        Reason::InvalidRequest | Reason::RequestIdReused => AttemptFailure::CallersFault(refusal),
        // The other reasons concern only the hub and the agent, and the caller can do nothing about
        // them.
        _ => {
            tracing::debug!(%refusal, "an agent refused an attempt");
            AttemptFailure::Failed
        }
    }
}

//! Sends the attempts of one caller's call to members, and interprets their answers.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::fair_limit::FairPermit;
use roadstead_api::member;
use roadstead_model::allocation::{
    self, Allocation, Attempt, Earlier, Key, Operation, Reason, Request, validate_name,
};
use roadstead_model::routing::Health;
use roadstead_platform::telemetry::spans;
use tokio::time::{Instant, timeout_at};
use tower::retry::budget::{Budget, TpsBudget};
use tracing::Instrument;

use super::attempt::{Query, WaitLimit, give_up};
use super::demand::Demand;
use super::errors::{self, AttemptFailure, RoundError};
use crate::members::directory::MemberTarget;
use crate::members::throttle::{CLOCK_SKEW, MAX_ATTEMPT_LIFE};
use crate::metrics::Metrics;
use crate::request_ids::record::{State, StoredAttempt, new_attempt_id};
use crate::request_ids::{Blocked, RequestIds, Tracker};
use crate::status::decisions::AttemptRecorder;

const MAX_CONFIRMATION: Duration = Duration::from_secs(1);
/// A member that failed a call is asked again for at most this share of all calls, plus a fixed
/// allowance, so that retries cannot finish off a member that is struggling.
const RETRY_SHARE: f32 = 0.2;
const RETRIES_PER_SECOND: u32 = 50;
const RETRY_WINDOW: Duration = Duration::from_secs(10);

/// What a member said. The outer error ends the round, whatever other members might say.
pub type Asked = Result<Result<Allocation, AttemptFailure>, RoundError>;

/// The state that all of this replica's calls share.
pub struct CallContext {
    request_ids: RequestIds,
    pub demand: Demand,
    metrics: Metrics,
    retries: TpsBudget,
}

impl CallContext {
    pub fn new(request_ids: RequestIds, metrics: Metrics) -> Self {
        Self {
            request_ids,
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
    pub tracker: Tracker,
    /// Nothing in this round has ruled out that the id has a server already.
    pub may_be_retry: bool,
    /// These members have failed an attempt. Asking them again draws on the retry budget.
    failed: HashSet<String>,
    /// A release has been sent for this attempt's match, and may have ended it.
    pub releasing: Option<StoredAttempt>,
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
            tracker: context.request_ids.tracker(key.clone(), false),
            may_be_retry: true,
            failed: HashSet::new(),
            releasing: None,
        }
    }

    pub fn demand(&self) -> &'a Demand {
        &self.context.demand
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Runs a step that waits for the store, until the deadline.
    pub async fn with_store<T>(
        deadline: Instant,
        step: impl Future<Output = Result<T, Blocked>>,
    ) -> Result<T, RoundError> {
        match timeout_at(deadline, step).await {
            Ok(outcome) => outcome.map_err(errors::of_blocked),
            Err(_) => {
                let message = "the deadline passed while the store of request ids was being asked, \
                               or another call with this id was in progress";
                let error = allocation::Error::new(Reason::Deadline, message);
                Err(RoundError::Final(error))
            }
        }
    }

    /// Asks for a new server, once this hub has few enough such calls open at the member.
    pub async fn ask_throttled(
        &mut self,
        target: &MemberTarget<'_>,
        raises_demand: bool,
        wait_limit: WaitLimit,
    ) -> Asked {
        let (throttle, namespace) = (target.throttle(), &target.key.namespace);
        let permit = match throttle.queue.try_enter(namespace, None) {
            Some(permit) => permit,
            None => {
                let permit = throttle.queue.enter(namespace, Some(self.deadline)).await;
                // The member stalled while this request was queued, so asking it would only waste
                // as much time again.
                let has_stalled = target.connection().health() == Health::Stalled;
                if has_stalled && matches!(wait_limit, WaitLimit::UntilStalled) {
                    return Ok(Err(skip_attempt(target, AttemptFailure::Failed)));
                }
                match permit {
                    Ok(permit) => permit,
                    Err(_) => return Ok(Err(skip_attempt(target, AttemptFailure::Busy))),
                }
            }
        };
        let query = Query::NewServer { raises_demand };
        let outcome = self.ask(target, query, wait_limit).await?;
        if outcome.is_ok() {
            throttle.note_success();
        }
        if outcome.as_ref().err().is_none_or(AttemptFailure::is_denial) {
            permit.complete();
        }
        Ok(outcome)
    }

    /// Makes one attempt. If it is one that its member records, the server counts as disclosed when
    /// this returns.
    pub async fn ask(
        &mut self,
        target: &MemberTarget<'_>,
        query: Query<'_>,
        wait_limit: WaitLimit,
    ) -> Asked {
        let (member, context) = (target.member(), self.context);
        if !target.connection().is_up() {
            return Ok(Err(AttemptFailure::Down));
        }
        if Instant::now() >= self.deadline {
            return Ok(Err(AttemptFailure::OutOfTime));
        }
        if self.failed.contains(member) && !context.retries.withdraw() {
            return Ok(Err(AttemptFailure::Overloaded));
        }
        let estimate = &target.connection().estimate;
        let request = self
            .request()
            .filter(|_| matches!(query, Query::NewServer { .. }));
        let deducted = request.is_some_and(|it| estimate.write().deduct(&target.key, it));
        let asked = self.open_and_attempt(target, query, wait_limit).await;
        if deducted && !matches!(asked, Ok(Ok(_))) {
            estimate.write().deductions.restore(&target.key);
        }
        match asked? {
            Ok(allocation) => {
                target.connection().note_success();
                Ok(Ok(Allocation {
                    request_id: target.key.request_id.clone(),
                    cluster: member.to_owned(),
                    region: target.registered.profile.spec.region.clone(),
                    ..allocation
                }))
            }
            Err(failure) => {
                if matches!(failure, AttemptFailure::Failed | AttemptFailure::Overloaded) {
                    self.failed.insert(member.to_owned());
                }
                Ok(Err(failure))
            }
        }
    }

    async fn open_and_attempt(
        &mut self,
        target: &MemberTarget<'_>,
        query: Query<'_>,
        wait_limit: WaitLimit,
    ) -> Asked {
        let member = target.member();
        let operation = query.operation(self.operation, &target.key);
        let attempt = self.new_attempt(query);
        let is_recorded = attempt.repeats.is_none();
        let stored = StoredAttempt {
            id: attempt.id.clone(),
            state: State::Open,
            member: member.to_owned(),
            namespace: target.key.namespace.clone(),
            expires: Some(attempt.expires),
            game_server: None,
        };
        let takes_nothing = !is_recorded && matches!(query, Query::NewServer { .. });
        let reminder = takes_nothing.then(|| stored.clone());

        // 1. Bind the id to this attempt, if it may take a server or be recorded on one.
        if is_recorded {
            let open_attempts = &target.connection().open_attempts;
            let Some(permit) = open_attempts.take(&target.key.namespace) else {
                return Ok(Err(skip_attempt(target, AttemptFailure::Overloaded)));
            };
            self.open(target, query, stored, permit).await?;
        }

        // 2. Ask the member.
        let name = operation.name();
        let (recorder, span) = (AttemptRecorder::begin(member, name), spans::attempt(member));
        let sending = self.send(target, operation, attempt, wait_limit);
        let mut outcome = sending.instrument(span.clone()).await;

        // 3. Use a server only if the id is bound to it. For a request behind others, it never is.
        if let Some(reminder) = reminder.filter(|_| outcome.is_ok()) {
            self.tracker.revoke(&reminder, target.connection());
            outcome = Err(AttemptFailure::Full);
        } else if is_recorded && let Ok(allocation) = &outcome {
            // A call without an id can start over without the store, so it keeps time for that.
            let give_up_at = match self.request().is_some_and(|it| it.id_is_generated) {
                true => Instant::now() + (self.time_left() / 2).min(MAX_CONFIRMATION),
                false => self.deadline,
            };
            let disclosed = self.tracker.disclose(&allocation.game_server);
            if Self::with_store(give_up_at, disclosed).await.is_err() {
                self.tracker.abandon();
                let cause = "the store did not confirm that the answer may be used";
                tracing::warn!(member, call = name, request = %self.key, cause, "gave up on an attempt");
                outcome = Err(AttemptFailure::Failed);
            }
        }

        let failure = outcome.as_ref().err().map(AttemptFailure::reason);
        recorder.end(failure);
        if let Some(reason) = failure {
            spans::fail(&span, &reason);
        }
        if self.request().is_some() && name == self.operation.name() {
            self.context.metrics.count_attempt(member, failure);
        }
        Ok(outcome)
    }

    async fn open(
        &mut self,
        target: &MemberTarget<'_>,
        query: Query<'_>,
        stored: StoredAttempt,
        permit: FairPermit,
    ) -> Result<(), RoundError> {
        if self.request().is_some_and(|it| it.id_is_generated) {
            // Each member knows a generated id in a form of its own, which has its own record.
            let key = Key {
                namespace: self.key.namespace.clone(),
                request_id: target.key.request_id.clone(),
            };
            self.tracker = self.context.request_ids.tracker(key, true);
        }
        let (resolves, elsewhere) = match (query, self.request()) {
            (Query::RecordedGet { resolves }, _) => (resolves, &[][..]),
            (_, request) => (None, request.map_or(&[][..], |it| &it.other_namespaces)),
        };
        let connection = target.connection().clone();
        let opened = (self.tracker).open(stored, connection, permit, resolves, elsewhere);
        let opened = Self::with_store(self.deadline, opened).await;
        self.may_be_retry = opened == Err(RoundError::IdInUse);
        opened
    }

    async fn send(
        &mut self,
        target: &MemberTarget<'_>,
        operation: Operation,
        attempt: Attempt,
        wait_limit: WaitLimit,
    ) -> Result<Allocation, AttemptFailure> {
        let (name, time_left) = (operation.name(), self.time_left());
        let (failure, cause) = tokio::select! {
            biased;
            reply = target.connection().agent.perform(operation, attempt) => match reply {
                // The name goes into the store, so a member must not choose its size.
                Ok(allocation) => match validate_name("gameServer", &allocation.game_server) {
                    Ok(()) => return Ok(allocation),
                    Err(invalid) => (AttemptFailure::Failed, invalid.message),
                },
                Err(member::Error::Refused(refusal)) => {
                    self.tracker.refused();
                    if refusal.reason == Reason::Overloaded && refusal.retry_after.is_some() {
                        target.throttle().note_refusal(time_left);
                        return Err(AttemptFailure::Busy);
                    }
                    return Err(read_refusal(refusal));
                }
                Err(member::Error::Unknown(cause)) => (AttemptFailure::Failed, cause),
            },
            (failure, cause) = give_up(target.connection(), wait_limit, self.deadline) => {
                (failure, cause.to_owned())
            }
            never = self.tracker.keep_alive() => match never {},
        };
        self.tracker.abandon();
        let member = target.member();
        tracing::warn!(member, call = name, request = %self.key, cause, "gave up on an attempt");
        Err(failure)
    }

    fn request(&self) -> Option<&'a Request> {
        match self.operation {
            Operation::Allocate(request) => Some(request),
            _ => None,
        }
    }

    fn new_attempt(&self, query: Query<'_>) -> Attempt {
        // An agent whose clock is ahead must still accept it.
        let life = self.time_left().clamp(CLOCK_SKEW, MAX_ATTEMPT_LIFE);
        let now = Timestamp::now();
        let id = new_attempt_id(now);
        let repeats = match query {
            // A request behind others must neither take nor find a server. So it repeats an attempt
            // that no claim lists, and needs no record.
            Query::NewServer { .. } => {
                let is_behind = self.request().is_some_and(|it| it.behind_others);
                is_behind.then(|| Earlier {
                    attempt: Some(id.clone()),
                    game_server: None,
                })
            }
            Query::Repeat(disclosed) | Query::Check(Some(disclosed)) => Some(Earlier {
                attempt: Some(disclosed.id.clone()),
                game_server: disclosed.game_server.clone(),
            }),
            Query::Check(None) => Some(Earlier::default()),
            Query::RecordedGet { .. } => None,
        };
        Attempt {
            id,
            expires: now + life,
            deadline: Some(self.deadline.min(Instant::now() + life)),
            repeats,
            prefers: match query {
                Query::RecordedGet { resolves } => resolves.map(str::to_owned),
                _ => None,
            },
        }
    }
}

/// Records a failed attempt for the web page, without sending anything to the member.
pub fn skip_attempt(target: &MemberTarget<'_>, failure: AttemptFailure) -> AttemptFailure {
    AttemptRecorder::begin(target.member(), "allocate").end(Some(failure.reason()));
    failure
}

fn read_refusal(refusal: allocation::Error) -> AttemptFailure {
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

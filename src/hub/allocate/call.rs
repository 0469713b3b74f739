//! Sends the attempts of one caller's call to members, and interprets their answers.

use std::collections::HashSet;
use std::time::Duration;

use roadstead_api::DEFAULT_TIMEOUT;
use roadstead_api::fair_limit::FairPermit;
use roadstead_api::loading::{self, Waits};
use roadstead_api::queue::Permit;
use roadstead_model::allocation::{self, Allocation, Attempt, Key, Operation, Reason, Request};
use roadstead_model::routing::Health;
use roadstead_platform::telemetry::spans;
use tokio::time::{Instant, timeout_at};
use tower::retry::budget::{Budget, TpsBudget};
use tracing::Instrument;

use super::attempt::{Query, WaitLimit};
use super::demand::Demand;
use super::errors::{self, AttemptFailure, RoundError};
use super::exchange::{Answer, Exchange};
use crate::matches::decision::AttemptRecorder;
use crate::members::directory::{Directory, MemberTarget};
use crate::metrics::Metrics;
use crate::request_ids::record::{Binding, State, StoredAttempt};
use crate::request_ids::{Blocked, RequestIds, Tracker};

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
    directory: Directory,
    pub demand: Demand,
    metrics: Metrics,
    retries: TpsBudget,
}

impl CallContext {
    /// Returns the load timeout of the game that another call with the id may be waiting for.
    pub async fn awaited_load(&self, key: &Key) -> Option<Duration> {
        let attempt = self.request_ids.current_attempt(key).await?;
        if attempt.is_in_flight() {
            return attempt.load_seconds.map(Duration::from_secs);
        }
        // A commit leaves no trace in the store, so only the member knows.
        let member = self
            .directory
            .borrow()
            .members
            .get(&attempt.member)?
            .clone();
        let get = Operation::Get(attempt.key_at_member(key));
        let check = Query::Check(Some(&attempt)).attempt(&get, Instant::now() + DEFAULT_TIMEOUT);
        member
            .connection
            .agent
            .perform(get, check)
            .await
            .ok()?
            .loading
    }

    pub fn new(request_ids: RequestIds, directory: Directory, metrics: Metrics) -> Self {
        Self {
            request_ids,
            directory,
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
    /// A wait for a game to load may move the deadline on from the first.
    pub deadline: Instant,
    first_deadline: Instant,
    pub waits: Waits,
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
            deadline: loading::deadline(deadline),
            first_deadline: deadline,
            waits: Waits::default(),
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

    /// Returns where the id is bound, once no other call is asking a member about it.
    pub async fn binding(&mut self) -> Result<Binding, RoundError> {
        let earlier_load = || self.context.awaited_load(self.key);
        let binding = self.tracker.binding();
        let outcome =
            loading::behind_earlier_call(self.first_deadline, binding, earlier_load).await;
        self.deadline = loading::deadline(self.first_deadline);
        from_store(outcome)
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
                if has_stalled && !matches!(wait_limit, WaitLimit::Deadline) {
                    return Ok(Err(skip_attempt(target, AttemptFailure::Failed)));
                }
                match permit {
                    Ok(permit) => permit,
                    Err(_) => return Ok(Err(skip_attempt(target, AttemptFailure::Busy))),
                }
            }
        };
        let (query, mut permit) = (Query::NewServer { raises_demand }, Some(permit));
        let outcome = self.ask(target, query, wait_limit, &mut permit).await?;
        if outcome.is_ok() {
            throttle.note_success();
        }
        if outcome.as_ref().err().is_none_or(AttemptFailure::is_denial) {
            permit.into_iter().for_each(Permit::complete);
        }
        Ok(outcome)
    }

    /// Makes one attempt. If it is one that its member records, the server counts as disclosed when
    /// this returns. The throttle's `permit` is given back early if the game must be waited for.
    pub async fn ask(
        &mut self,
        target: &MemberTarget<'_>,
        query: Query<'_>,
        wait_limit: WaitLimit,
        permit: &mut Option<Permit<'_>>,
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
        let asked = self
            .open_and_attempt(target, query, wait_limit, permit)
            .await;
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
        permit: &mut Option<Permit<'_>>,
    ) -> Asked {
        let member = target.member();
        let mut operation = query.operation(self.operation, &target.key);
        if let Operation::Allocate(request) = &mut operation {
            request.picked_only = target.registered.profile.spec.cordoned;
        }
        let attempt = query.attempt(self.operation, self.deadline);
        let is_recorded = attempt.repeats.is_none();
        let stored = StoredAttempt {
            id: attempt.id.clone(),
            state: State::Open,
            member: member.to_owned(),
            namespace: target.key.namespace.clone(),
            expires: Some(attempt.expires),
            game_server: None,
            load_seconds: None,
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
        let sending = self.send(target, operation, attempt, wait_limit, permit);
        let answer = sending.instrument(span.clone()).await;
        let is_not_loaded = matches!(answer, Ok(None));
        let mut outcome = answer.and_then(|loaded| match query {
            // Another member comes next, since the fault may be in this one's build or nodes.
            Query::NewServer { .. } => loaded.ok_or(AttemptFailure::Failed),
            _ => loaded.ok_or(AttemptFailure::Absent),
        });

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
            if !matches!(timeout_at(give_up_at, disclosed).await, Ok(Ok(()))) {
                self.tracker.abandon();
                let cause = "the store did not confirm that the answer may be used";
                tracing::warn!(member, call = name, request = %self.key, cause, "gave up on an attempt");
                outcome = Err(AttemptFailure::Failed);
            }
        }

        let failure = outcome.as_ref().err().map(AttemptFailure::reason);
        match is_not_loaded {
            true => recorder.end_not_loaded(),
            false => recorder.end(failure),
        }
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
        let opened = from_store(timeout_at(self.deadline, opened).await.ok());
        self.may_be_retry = opened == Err(RoundError::IdInUse);
        opened
    }

    /// Gives `None` if the server ended before its game had loaded the match.
    async fn send(
        &mut self,
        target: &MemberTarget<'_>,
        operation: Operation,
        attempt: Attempt,
        wait_limit: WaitLimit,
        permit: &mut Option<Permit<'_>>,
    ) -> Result<Option<Allocation>, AttemptFailure> {
        let name = operation.name();
        let exchange = Exchange {
            target,
            attempt,
            wait_limit,
            deadline: self.deadline,
            waits: &mut self.waits,
        };
        let (metrics, mut _waiting) = (&self.context.metrics, None);
        let on_loading = |load_timeout| {
            _waiting = Some(metrics.begin_waiting());
            permit.take().into_iter().for_each(Permit::complete);
            loading::begin(load_timeout);
            self.deadline = loading::deadline(self.first_deadline);
            self.deadline
        };
        let answer = tokio::select! {
            biased;
            answer = exchange.run(operation, on_loading) => answer,
            never = self.tracker.keep_alive() => match never {},
        };
        let (outcome, cause) = match answer {
            Answer::Server(allocation) => return Ok(Some(allocation)),
            Answer::Refused(failure) => {
                self.tracker.refused();
                return Err(failure);
            }
            Answer::NotLoaded => (Ok(None), "the game did not load the match".to_owned()),
            Answer::Lost(failure, cause) => (Err(failure), cause),
        };
        self.tracker.abandon();
        let member = target.member();
        tracing::warn!(member, call = name, request = %self.key, cause, "gave up on an attempt");
        outcome
    }

    fn request(&self) -> Option<&'a Request> {
        match self.operation {
            Operation::Allocate(request) => Some(request),
            _ => None,
        }
    }
}

/// `None` means that the deadline came first.
fn from_store<T>(outcome: Option<Result<T, Blocked>>) -> Result<T, RoundError> {
    let message = "the deadline passed while the store of request ids was being asked, \
                   or another call with this id was in progress";
    let late = || RoundError::Final(allocation::Error::new(Reason::Deadline, message));
    outcome.ok_or_else(late)?.map_err(errors::of_blocked)
}

/// Records a failed attempt in the match's record, without sending anything to the member.
pub fn skip_attempt(target: &MemberTarget<'_>, failure: AttemptFailure) -> AttemptFailure {
    AttemptRecorder::begin(target.member(), "allocate").end(Some(failure.reason()));
    failure
}

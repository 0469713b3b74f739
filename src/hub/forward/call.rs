//! One caller's call, and the asking of one member on its behalf.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower::retry::budget::Budget;
use tracing::Instrument;

use super::demand::Demand;
use super::dispatch::Dispatcher;
use super::verdict::Miss;
use crate::allocation::{Allocation, Attempt, Key, Reason, Request, State, Superseded};
use crate::api::member;
use crate::hub::decisions::Try;
use crate::hub::directory::Place;
use crate::hub::hints::Hint;
use crate::hub::revocations::{MAX_ATTEMPT_LIFE, Owed, RevokeOnDrop};
use crate::hub::route::Health;
use crate::telemetry::spans;

/// However short the deadline, an agent whose clock is a little ahead must accept the attempt.
const MIN_ATTEMPT_LIFE: Duration = Duration::from_secs(2);
/// A member is stalled when it has finished no call for half the time left, within these bounds.
const MIN_STALL: Duration = Duration::from_secs(1);
const MAX_STALL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub enum Question<'a> {
    Allocate(&'a Request),
    /// As `Allocate`, but a member that is full counts the request as waiting there.
    Demand(&'a Request),
    Get,
    Commit {
        game_server: &'a str,
    },
    Release,
}

impl<'a> Question<'a> {
    fn name(self) -> &'static str {
        match self {
            Self::Allocate(_) | Self::Demand(_) => "allocate",
            Self::Get => "get",
            Self::Commit { .. } => "commit",
            Self::Release => "release",
        }
    }

    fn request(self) -> Option<&'a Request> {
        match self {
            Self::Allocate(request) | Self::Demand(request) => Some(request),
            _ => None,
        }
    }
}

/// How long to wait for a member whose link stays up.
#[derive(Clone, Copy)]
pub enum Patience {
    /// No other member could do better.
    UntilDeadline,
    UntilStalled,
}

/// A member's answer. Unless it is disclosed, its attempt is revoked.
pub struct Answer<'a> {
    place: Place<'a>,
    allocation: Allocation,
    /// Commits and releases are never revoked.
    attempt: Option<(String, RevokeOnDrop)>,
}

impl<'a> Answer<'a> {
    pub fn place(&self) -> &Place<'a> {
        &self.place
    }

    pub fn state(&self) -> State {
        self.allocation.state
    }

    pub fn hint(&self) -> Hint {
        match self.state() {
            State::Allocated => Hint::Match,
            State::Held => Hint::Hold,
            State::Released => Hint::Nothing,
        }
    }

    /// Leaves the attempt on its server, which another answer is about to disclose.
    pub fn let_stand(self) {
        if let Some((_, guard)) = self.attempt {
            guard.disarm();
        }
    }
}

pub struct Call<'a> {
    dispatcher: &'a Dispatcher,
    /// In the hub's namespace.
    pub key: &'a Key,
    pub deadline: Instant,
    /// Members that were asked and failed. Asking them again draws on the retry budget.
    failed: Mutex<HashSet<String>>,
    pub owed: Owed,
    /// What a release has ended, or may have. It is the answer once no member holds the id.
    pub ended: Mutex<Option<Allocation>>,
}

impl<'a> Call<'a> {
    pub fn new(dispatcher: &'a Dispatcher, key: &'a Key, deadline: Instant) -> Self {
        Self {
            dispatcher,
            key,
            deadline,
            failed: Mutex::default(),
            owed: Owed::default(),
            ended: Mutex::default(),
        }
    }

    pub fn hints(&self, places: &[Place<'_>]) -> Vec<Hint> {
        self.dispatcher.hints.of(self.key, places)
    }

    pub fn has_failed(&self, member: &str) -> bool {
        self.failed.lock().contains(member)
    }

    pub fn demand(&self) -> &Demand {
        &self.dispatcher.demand
    }

    /// Keeps retries at this member if another turns out to have the id too.
    pub fn stand_by(&self, member: &str) {
        self.dispatcher.hints.choose(self.key, member);
    }

    /// A release has taken effect whether or not its answer is the one that the caller gets.
    pub fn note_released(&self, answer: &Answer<'_>) {
        let ended = self.disclose(Answer {
            place: answer.place.clone(),
            allocation: answer.allocation.clone(),
            attempt: None,
        });
        *self.ended.lock() = Some(ended);
    }

    /// Makes the answer the caller's.
    pub fn disclose(&self, answer: Answer<'_>) -> Allocation {
        let hint = answer.hint();
        let (hints, place) = (&self.dispatcher.hints, answer.place);
        if let Some((attempt, guard)) = answer.attempt {
            guard.disarm();
            hints.remember(self.key, &place, &attempt, hint);
        } else if hint == Hint::Nothing {
            hints.forget(self.key, place.member());
            place.contact().estimate.write().spending.refund(&place.key);
        }
        Allocation {
            cluster: place.member().to_owned(),
            region: place.site.profile.spec.region.clone(),
            ..answer.allocation
        }
    }

    /// Asks for a new server, once this hub has few enough such calls open at the member.
    pub async fn ask_in_turn<'p>(
        &self,
        place: &Place<'p>,
        question: Question<'_>,
        patience: Patience,
    ) -> Result<Answer<'p>, Miss> {
        let (throttle, namespace) = (place.throttle(), &place.key.namespace);
        let turn = match throttle.admission.try_enter(namespace, None) {
            Some(turn) => turn,
            None => {
                let turn = throttle
                    .admission
                    .enter(namespace, Some(self.deadline))
                    .await;
                // Those ahead have found that out, and it would cost this request as much again.
                let has_stalled = place.contact().health() == Health::Stalled;
                if has_stalled && matches!(patience, Patience::UntilStalled) {
                    return Err(refuse_unasked(place, Miss::Failed));
                }
                turn.map_err(|_| refuse_unasked(place, Miss::NotAsked))?
            }
        };
        let outcome = self.ask(place, question, patience).await;
        if outcome.is_ok() {
            throttle.note_success();
        }
        if outcome.as_ref().err().is_none_or(Miss::is_denial) {
            turn.complete();
        }
        outcome
    }

    pub async fn ask<'p>(
        &self,
        place: &Place<'p>,
        question: Question<'_>,
        patience: Patience,
    ) -> Result<Answer<'p>, Miss> {
        let (member, dispatcher) = (place.member(), self.dispatcher);
        if !place.contact().is_up() {
            return Err(Miss::Down);
        }
        if Instant::now() >= self.deadline {
            return Err(Miss::OutOfTime);
        }
        if self.has_failed(member) && !dispatcher.retries.withdraw() {
            return Err(Miss::Overloaded);
        }
        let estimate = &place.contact().estimate;
        let spent = (question.request()).is_some_and(|it| estimate.write().spend(&place.key, it));
        let (noted, span) = (Try::begin(member, question.name()), spans::attempt(member));
        let attempt = self.attempt(place, question, patience);
        let outcome = attempt.instrument(span.clone()).await;
        let failure = outcome.as_ref().err().map(Miss::reason);
        noted.end(failure);
        if let Some(reason) = failure {
            spans::fail(&span, &reason);
        }
        if spent && outcome.is_err() {
            estimate.write().spending.refund(&place.key);
        }
        match &outcome {
            Ok(_) => place.contact().note_success(),
            Err(Miss::Full | Miss::Absent) => dispatcher.hints.forget(self.key, member),
            Err(Miss::Failed | Miss::Overloaded) => {
                self.failed.lock().insert(member.to_owned());
            }
            Err(_) => {}
        }
        if question.request().is_some() {
            dispatcher.metrics.count_attempt(member, failure);
        }
        outcome
    }

    async fn attempt<'p>(
        &self,
        place: &Place<'p>,
        question: Question<'_>,
        patience: Patience,
    ) -> Result<Answer<'p>, Miss> {
        let attempt = self.new_attempt(question);
        let (id, time_left) = (attempt.id.clone(), self.time_left());
        if let Question::Commit { .. } = question {
            // From the moment that a commit is sent, the hold may be a match.
            (self.dispatcher.hints).remember(self.key, place, &id, Hint::Match);
        }
        let guard = match question {
            Question::Commit { .. } | Question::Release => None,
            _ => {
                let record = Superseded {
                    member: place.member().to_owned(),
                    attempt: id.clone(),
                    expires: attempt.expires,
                };
                let hub_key = question.request().map(Request::key);
                let guard = self
                    .dispatcher
                    .revocations
                    .guard(place, record, hub_key, &self.owed);
                Some(guard.ok_or(Miss::Overloaded)?)
            }
        };
        let (miss, cause) = tokio::select! {
            biased;
            reply = send(place, question, attempt) => match reply {
                Ok(allocation) => return Ok(Answer {
                    place: place.clone(),
                    allocation,
                    attempt: guard.map(|guard| (id, guard)),
                }),
                Err(member::Error::Refused(refusal)) => {
                    guard.into_iter().for_each(RevokeOnDrop::disarm);
                    if refusal.reason == Reason::Overloaded && refusal.retry_after.is_some() {
                        place.throttle().note_refusal(time_left);
                        return Err(Miss::Busy);
                    }
                    return Err(read_refusal(refusal));
                }
                Err(member::Error::Unknown(cause)) => (Miss::Failed, cause),
            },
            (miss, cause) = self.give_up(place, patience) => (miss, cause.to_owned()),
        };
        drop(guard);
        let (member, call) = (place.member(), question.name());
        tracing::warn!(member, call, request = %self.key, cause, "gave up on an attempt");
        Err(miss)
    }

    fn new_attempt(&self, question: Question<'_>) -> Attempt {
        let life = self.time_left().clamp(MIN_ATTEMPT_LIFE, MAX_ATTEMPT_LIFE);
        let unsettled = |_| self.dispatcher.revocations.unsettled(self.key);
        Attempt {
            id: format!("{:024x}", rand::random::<u128>() >> 32),
            expires: Timestamp::now() + life,
            deadline: Some(self.deadline.min(Instant::now() + life)),
            supersedes: question.request().map(unsettled).unwrap_or_default(),
        }
    }

    /// Returns when an attempt is no longer worth waiting for.
    async fn give_up(&self, place: &Place<'_>, patience: Patience) -> (Miss, &'static str) {
        let contact = place.contact();
        let link_dies = async {
            let mut serving = contact.agent.serving();
            // Any change is a death, even if the link is back by the time that we look.
            if *serving.borrow_and_update() {
                let _ = serving.changed().await;
            }
        };
        let patience_ends = async {
            match patience {
                Patience::UntilDeadline => std::future::pending().await,
                Patience::UntilStalled => {
                    let span = (self.time_left() / 2).clamp(MIN_STALL, MAX_STALL);
                    contact.idle_for(span).await;
                    contact.note_stall();
                }
            }
        };
        tokio::select! {
            biased;
            () = link_dies => (Miss::Down, "the link died"),
            () = patience_ends => (Miss::Failed, "the member stalled"),
            () = sleep_until(self.deadline) => (Miss::OutOfTime, "the deadline passed"),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

/// Shows on the page as a try, though the member hears nothing of it.
pub fn refuse_unasked(place: &Place<'_>, miss: Miss) -> Miss {
    Try::begin(place.member(), "allocate").end(Some(miss.reason()));
    miss
}

async fn send(
    place: &Place<'_>,
    question: Question<'_>,
    attempt: Attempt,
) -> Result<Allocation, member::Error> {
    let (agent, key) = (&place.contact().agent, Key::clone(&place.key));
    match question {
        Question::Allocate(request) | Question::Demand(request) => {
            let mut request = request.clone();
            request.wait_for_capacity = matches!(question, Question::Demand(_));
            request.namespace = key.namespace;
            agent.allocate(request, attempt).await
        }
        Question::Get => agent.get(key, attempt).await,
        Question::Commit { game_server } => agent.commit(key, game_server.into(), attempt).await,
        Question::Release => agent.release(key, Timestamp::now()).await,
    }
}

fn read_refusal(refusal: crate::allocation::Error) -> Miss {
    match refusal.reason {
        Reason::NoCapacity => Miss::Full,
        Reason::NotFound => Miss::Absent,
        Reason::Overloaded => Miss::Overloaded,
        Reason::InvalidRequest | Reason::RequestIdReused => Miss::CallersFault(refusal),
        // The rest are between the hub and the agent. The caller can do nothing about them.
        _ => {
            tracing::debug!(%refusal, "an agent refused an attempt");
            Miss::Failed
        }
    }
}

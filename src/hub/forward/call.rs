//! One caller's call, and the asking of one member on its behalf.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower::retry::budget::Budget;

use super::Forwarder;
use super::verdict::Miss;
use crate::allocation::{Allocation, Attempt, Key, Reason, Request, Superseded};
use crate::api::member;
use crate::hub::directory::Place;
use crate::hub::hints::Hint;
use crate::hub::revocations::{MAX_ATTEMPT_LIFE, RevokeOnDrop};

/// However short the deadline, an agent whose clock is a little ahead must accept the attempt.
const MIN_ATTEMPT_LIFE: Duration = Duration::from_secs(2);
/// Servers store these. Older ones are revoked by this replica alone.
const MAX_SUPERSEDED: usize = 8;
/// A member is stalled when it has finished no call for half the time left, within these bounds.
const MIN_STALL: Duration = Duration::from_secs(1);
const MAX_STALL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub enum Question<'a> {
    Allocate(&'a Request),
    Get,
    Release,
}

impl Question<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocate(_) => "allocate",
            Self::Get => "get",
            Self::Release => "release",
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
    /// A release makes no attempt.
    attempt: Option<(String, RevokeOnDrop)>,
}

impl<'a> Answer<'a> {
    pub fn place(&self) -> &Place<'a> {
        &self.place
    }

    /// Leaves the attempt on its server, which another answer is about to disclose.
    pub fn let_stand(self) {
        if let Some((_, guard)) = self.attempt {
            guard.disarm();
        }
    }
}

pub struct Call<'a> {
    forwarder: &'a Forwarder,
    /// In the hub's namespace.
    pub key: &'a Key,
    pub deadline: Instant,
    /// Attempts to allocate whose outcome is unknown, oldest first.
    abandoned: Mutex<Vec<Superseded>>,
    /// Members that were asked and failed. Asking them again draws on the retry budget.
    failed: Mutex<HashSet<String>>,
    /// What a release has ended, or may have. It is the answer once no member holds the id.
    pub ended: Mutex<Option<Allocation>>,
}

impl<'a> Call<'a> {
    pub fn new(forwarder: &'a Forwarder, key: &'a Key, deadline: Instant) -> Self {
        Self {
            forwarder,
            key,
            deadline,
            abandoned: Mutex::default(),
            failed: Mutex::default(),
            ended: Mutex::default(),
        }
    }

    pub fn hints(&self, places: &[Place<'_>]) -> Vec<Hint> {
        self.forwarder.hints.of(self.key, places)
    }

    /// Makes the answer the caller's.
    pub fn disclose(&self, answer: Answer<'_>) -> Allocation {
        let (hints, place) = (&self.forwarder.hints, answer.place);
        match answer.attempt {
            Some((attempt, guard)) => {
                guard.disarm();
                hints.remember(self.key, &place, &attempt);
            }
            None => hints.forget(self.key, place.member()),
        }
        Allocation {
            cluster: place.member().to_owned(),
            region: place.site.profile.spec.region.clone(),
            ..answer.allocation
        }
    }

    pub async fn ask<'p>(
        &self,
        place: &Place<'p>,
        question: Question<'_>,
        patience: Patience,
    ) -> Result<Answer<'p>, Miss> {
        let (member, forwarder) = (place.member(), self.forwarder);
        if !place.contact().is_up() {
            return Err(Miss::Down);
        }
        if Instant::now() >= self.deadline {
            return Err(Miss::OutOfTime);
        }
        if self.failed.lock().contains(member) && !forwarder.retries.withdraw() {
            return Err(Miss::Overloaded);
        }
        let outcome = self.attempt(place, question, patience).await;
        match &outcome {
            Ok(_) => place.contact().note_success(),
            Err(Miss::Full | Miss::Absent) => forwarder.hints.forget(self.key, member),
            Err(Miss::Failed | Miss::Overloaded) => {
                self.failed.lock().insert(member.to_owned());
            }
            Err(_) => {}
        }
        if let Question::Allocate(_) = question {
            let failure = outcome.as_ref().err().map(Miss::reason);
            forwarder.metrics.count_attempt(member, failure);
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
        let record = Superseded {
            member: place.member().to_owned(),
            attempt: attempt.id.clone(),
            expires: attempt.expires,
        };
        let guard = (!matches!(question, Question::Release)).then(|| {
            let (revocations, key) = (&self.forwarder.revocations, place.key.clone());
            RevokeOnDrop::new(revocations, place.contact(), key, record.clone())
        });
        let (miss, cause) = tokio::select! {
            biased;
            reply = send(place, question, attempt) => match reply {
                Ok(allocation) => return Ok(Answer {
                    place: place.clone(),
                    allocation,
                    attempt: guard.map(|guard| (record.attempt, guard)),
                }),
                Err(member::Error::Refused(refusal)) => {
                    guard.into_iter().for_each(RevokeOnDrop::disarm);
                    return Err(read_refusal(refusal));
                }
                Err(member::Error::Unknown(cause)) => (Miss::Failed, cause),
            },
            (miss, cause) = self.give_up(place, patience) => (miss, cause.to_owned()),
        };
        let (member, call) = (place.member(), question.name());
        tracing::warn!(member, call, request = %self.key, cause, "gave up on an attempt");
        if let Question::Allocate(_) = question {
            self.abandoned.lock().push(record);
        }
        Err(miss)
    }

    fn new_attempt(&self, question: Question<'_>) -> Attempt {
        let life = self.time_left().clamp(MIN_ATTEMPT_LIFE, MAX_ATTEMPT_LIFE);
        let abandoned = self.abandoned.lock();
        let supersedes = match question {
            Question::Allocate(_) => &abandoned[abandoned.len().saturating_sub(MAX_SUPERSEDED)..],
            Question::Get | Question::Release => &[],
        };
        Attempt {
            id: format!("{:024x}", rand::random::<u128>() >> 32),
            expires: Timestamp::now() + life,
            supersedes: supersedes.to_vec(),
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

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

async fn send(
    place: &Place<'_>,
    question: Question<'_>,
    attempt: Attempt,
) -> Result<Allocation, member::Error> {
    let (agent, key) = (&place.contact().agent, place.key.clone());
    match question {
        Question::Allocate(request) => {
            let mut request = request.clone();
            request.namespace = key.namespace;
            agent.allocate(request, attempt).await
        }
        Question::Get => agent.get(key, attempt).await,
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

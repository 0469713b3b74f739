//! Sends one attempt to a member, and waits until its server could go to a caller.

use std::time::Duration;

use roadstead_api::loading::Waits;
use roadstead_api::member;
use roadstead_model::allocation::{Allocation, Attempt, Error, Operation, Reason, validate_name};
use tokio::time::Instant;

use super::attempt::{WaitLimit, give_up};
use super::errors::AttemptFailure;
use crate::members::directory::MemberTarget;

#[allow(clippy::large_enum_variant, reason = "nearly every answer is a server")]
pub enum Answer {
    Server(Allocation),
    /// The member wrote nothing.
    Refused(AttemptFailure),
    /// The claim ended before the game had loaded the match.
    NotLoaded,
    /// The attempt may hold a server, and was given up for this cause.
    Lost(AttemptFailure, String),
}

pub struct Exchange<'a> {
    pub target: &'a MemberTarget<'a>,
    pub attempt: Attempt,
    pub wait_limit: WaitLimit,
    pub deadline: Instant,
    pub waits: &'a mut Waits,
}

impl Exchange<'_> {
    /// `on_loading` gets the load timeout of a game that must be waited for, and gives the deadline
    /// from then on.
    pub async fn run(
        self,
        operation: Operation,
        on_loading: impl FnOnce(Duration) -> Instant,
    ) -> Answer {
        let connection = self.target.connection();
        let (sent, is_recorded) = (Instant::now(), self.attempt.repeats.is_none());
        let time_left = self.deadline.saturating_duration_since(sent);
        let reply = tokio::select! {
            biased;
            reply = connection.agent.perform(operation, self.attempt.clone()) => reply,
            (failure, cause) = give_up(connection, self.wait_limit, self.deadline) => {
                return Answer::Lost(failure, cause.into());
            }
        };
        let allocation = match reply {
            Ok(allocation) => allocation,
            Err(member::Error::Refused(refusal)) => {
                return Answer::Refused(read_refusal(self.target, refusal, time_left));
            }
            Err(member::Error::Unknown(cause)) => {
                return Answer::Lost(AttemptFailure::Failed, cause);
            }
        };
        if is_recorded {
            connection.answer_times.note(sent.elapsed(), Instant::now());
        }
        // The name goes into the store, so a member must not choose its size.
        if let Err(invalid) = validate_name("gameServer", &allocation.game_server) {
            return Answer::Lost(AttemptFailure::Failed, invalid.message);
        }
        let Some(load_timeout) = allocation.loading else {
            return Answer::Server(allocation);
        };

        // The member has done its part, so however long the game takes, that is no stall.
        connection.note_success();
        let deadline = on_loading(load_timeout);
        let (agent, key) = (&*connection.agent, &self.target.key);
        let loaded = (self.waits).until_loaded(agent, key, &self.attempt, allocation.game_server);
        tokio::select! {
            biased;
            loaded = Box::pin(loaded) => match loaded {
                Ok(Some(allocation)) => Answer::Server(allocation),
                Ok(None) => Answer::NotLoaded,
                Err(cause) => Answer::Lost(AttemptFailure::Failed, cause),
            },
            (failure, cause) = give_up(connection, WaitLimit::Deadline, deadline) => {
                Answer::Lost(failure, cause.into())
            }
        }
    }
}

fn read_refusal(target: &MemberTarget<'_>, refusal: Error, time_left: Duration) -> AttemptFailure {
    match refusal.reason {
        Reason::NoCapacity => AttemptFailure::Full,
        Reason::NotFound => AttemptFailure::Absent,
        Reason::Overloaded if refusal.retry_after.is_some() => {
            target.throttle().note_refusal(time_left);
            AttemptFailure::Busy
        }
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

//! Answers calls by asking members, in rounds, under the caller's deadline.
//!
//! A round reads the directory once, asks whoever seems to hold the request id, and then goes
//! down the route. `verdict` turns what the members said into an error, and says whether another
//! round could end differently.

mod allocate;
mod call;
mod lookup;
mod turns;
mod verdict;

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep_until, timeout_at};
use tower::retry::budget::{Budget, TpsBudget};

use self::call::{Call, Question};
use self::turns::Turns;
use self::verdict::Verdict;
use super::directory::Directory;
use super::hints::Hints;
use super::metrics::Metrics;
use super::revocations::Revocations;
use crate::allocation::{Allocation, Error, Key, Reason, Request};
use crate::api::Allocator;

const MIN_PAUSE: Duration = Duration::from_millis(25);
/// Between rounds. Jitter can double it.
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// A member that failed a call is asked again for at most this share of all calls, plus a fixed
/// allowance, so that retries cannot finish off a member that is struggling.
const RETRY_SHARE: f32 = 0.2;
const RETRIES_PER_SECOND: u32 = 50;
const RETRY_WINDOW: Duration = Duration::from_secs(10);

pub struct Forwarder {
    directory: Directory,
    hints: Hints,
    revocations: Revocations,
    metrics: Metrics,
    turns: Turns,
    retries: TpsBudget,
}

#[tonic::async_trait]
impl Allocator for Forwarder {
    async fn allocate(&self, request: Request, deadline: Instant) -> Result<Allocation, Error> {
        (self.answer(Question::Allocate(&request), request.key(), deadline)).await
    }

    async fn get(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        self.answer(Question::Get, key, deadline).await
    }

    async fn release(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        self.answer(Question::Release, key, deadline).await
    }
}

impl Forwarder {
    pub fn new(
        directory: Directory,
        hints: Hints,
        revocations: Revocations,
        metrics: Metrics,
    ) -> Self {
        Self {
            directory,
            hints,
            revocations,
            metrics,
            turns: Turns::default(),
            retries: TpsBudget::new(RETRY_WINDOW, RETRIES_PER_SECOND, RETRY_SHARE),
        }
    }

    async fn answer(
        &self,
        question: Question<'_>,
        key: Key,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let (started, _in_flight) = (Instant::now(), self.metrics.begin_request());
        let outcome = self.in_turn(question, &key, deadline).await;
        let failure = outcome.as_ref().err().map(|error| error.reason);
        (self.metrics).count_request(question.name(), failure, started.elapsed());
        outcome
    }

    async fn in_turn(
        &self,
        question: Question<'_>,
        key: &Key,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let _turn = timeout_at(deadline, self.turns.take(key))
            .await
            .map_err(|_| {
                let message = "an earlier call with this request id is still in progress";
                Error::new(Reason::Deadline, message)
            })?;
        self.retries.deposit();
        self.rounds(question, Call::new(self, key, deadline)).await
    }

    async fn rounds(&self, question: Question<'_>, call: Call<'_>) -> Result<Allocation, Error> {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(MIN_PAUSE)
            .with_max_delay(MAX_PAUSE)
            .with_jitter()
            .without_max_times()
            .build();
        loop {
            let federation = self.directory.borrow().clone();
            let round = match question {
                Question::Allocate(request) => allocate::round(&call, &federation, request).await,
                Question::Get | Question::Release => {
                    lookup::round(&call, &federation, question).await
                }
            };
            let error = match round {
                Ok(allocation) => return Ok(allocation),
                Err(Verdict::Final(error)) => return Err(error),
                Err(Verdict::MayChange(error)) => error,
            };
            let next_round = Instant::now() + pauses.next().unwrap_or(MAX_PAUSE);
            // A round with no time to finish would only turn this error into DEADLINE.
            if next_round + MIN_PAUSE >= call.deadline {
                return Err(error);
            }
            sleep_until(next_round).await;
        }
    }
}

#[cfg(test)]
mod tests;

//! Answers calls by asking members, in rounds, under the caller's deadline.
//!
//! A round reads the directory once, asks whoever seems to hold the request id, and then goes
//! down the route. `verdict` turns what the members said into an error, and says whether another
//! round could end differently.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep_until, timeout_at};
use tower::retry::budget::{Budget, TpsBudget};

use super::call::{Call, Question};
use super::demand::Demand;
use super::turns::Turns;
use super::verdict::Verdict;
use super::{allocate, commit, lookup};
use crate::allocation::{Allocation, Error, Key, Reason, Request};
use crate::api::Allocator;
use crate::hub::directory::Directory;
use crate::hub::hints::Hints;
use crate::hub::metrics::Metrics;
use crate::hub::revocations::Revocations;

const MIN_PAUSE: Duration = Duration::from_millis(25);
/// Between rounds. Jitter can double it.
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// Calls that linger at an overloaded member add to its load, so they go round only this long.
const OVERLOAD_PATIENCE: Duration = Duration::from_millis(250);
/// A member that failed a call is asked again for at most this share of all calls, plus a fixed
/// allowance, so that retries cannot finish off a member that is struggling.
const RETRY_SHARE: f32 = 0.2;
const RETRIES_PER_SECOND: u32 = 50;
const RETRY_WINDOW: Duration = Duration::from_secs(10);

pub struct Dispatcher {
    directory: Directory,
    turns: Turns,
    pub hints: Hints,
    pub revocations: Revocations,
    pub demand: Demand,
    pub metrics: Metrics,
    pub retries: TpsBudget,
}

#[derive(Clone, Copy)]
enum Task<'a> {
    Allocate(&'a Request),
    Commit {
        cluster: &'a str,
        game_server: &'a str,
    },
    Get,
    Release,
}

#[tonic::async_trait]
impl Allocator for Dispatcher {
    async fn allocate(&self, request: Request, deadline: Instant) -> Result<Allocation, Error> {
        let key = request.key();
        let allocation = self
            .in_turn(Task::Allocate(&request), &key, deadline)
            .await?;
        self.demand.settle(&key);
        Ok(allocation)
    }

    async fn get(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        self.in_turn(Task::Get, &key, deadline).await
    }

    async fn commit(
        &self,
        key: Key,
        cluster: String,
        game_server: String,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let task = Task::Commit {
            cluster: &cluster,
            game_server: &game_server,
        };
        self.in_turn(task, &key, deadline).await
    }

    async fn release(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        self.in_turn(Task::Release, &key, deadline).await
    }
}

impl Dispatcher {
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
            demand: Demand::default(),
            retries: TpsBudget::new(RETRY_WINDOW, RETRIES_PER_SECOND, RETRY_SHARE),
        }
    }

    async fn in_turn(
        &self,
        task: Task<'_>,
        key: &Key,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        let turn = timeout_at(deadline, self.turns.take(key))
            .await
            .map_err(|_| {
                let message = "an earlier call with this request id is still in progress";
                Error::new(Reason::Deadline, message)
            })?;
        self.retries.deposit();
        let call = Call::new(self, key, deadline);
        let outcome = self.rounds(task, &call).await;
        drop(turn);
        // A refused caller may never come back. An answer does not wait: its server records what
        // it supersedes, and would be lost if the caller hung up meanwhile.
        if outcome.is_err() {
            self.revocations.stored(&call.owed).await;
        }
        outcome
    }

    async fn rounds(&self, task: Task<'_>, call: &Call<'_>) -> Result<Allocation, Error> {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(MIN_PAUSE)
            .with_max_delay(MAX_PAUSE)
            .with_jitter()
            .without_max_times()
            .build();
        let started = Instant::now();
        loop {
            let federation = self.directory.borrow().clone();
            let round = match task {
                Task::Allocate(request) => allocate::round(call, &federation, request).await,
                Task::Commit {
                    cluster,
                    game_server,
                } => commit::round(call, &federation, cluster, game_server).await,
                Task::Get => lookup::round(call, &federation, Question::Get).await,
                Task::Release => lookup::round(call, &federation, Question::Release).await,
            };
            let error = match round {
                Ok(allocation) => return Ok(allocation),
                Err(Verdict::Final(error)) => return Err(error),
                Err(Verdict::MayChange(error)) => error,
            };
            let next_round = Instant::now() + pauses.next().unwrap_or(MAX_PAUSE);
            if error.reason == Reason::Overloaded && next_round > started + OVERLOAD_PATIENCE {
                return Err(error);
            }
            // A round with no time to finish would only turn this error into DEADLINE.
            if next_round + MIN_PAUSE >= call.deadline {
                return Err(error);
            }
            sleep_until(next_round).await;
        }
    }
}

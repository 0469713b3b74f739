//! The API server's answers about callers, kept so that it is off the path of an allocation.
//!
//! A grant is reviewed again while it is in use, and stands until the API server withdraws it.
//! So callers that a replica knows outlast an outage, and nobody else gets in.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use crate::allocation::{Error, Reason};

/// A grant this old is reviewed again, behind the call that notices.
const REVIEW_AFTER: Duration = Duration::from_secs(10);
/// After this long without news, a call waits for the review: the grant may be long withdrawn.
const WAIT_AFTER: Duration = Duration::from_secs(30);
/// How long it waits before the grant stands anyway.
const PATIENCE: Duration = Duration::from_millis(400);
/// So that a slow review does not revive a token that expired long ago.
const FORGOTTEN_WHEN_IDLE: Duration = Duration::from_secs(3600);
/// The longest outage that a busy caller outlasts.
const FORGOTTEN_UNCONFIRMED: Duration = Duration::from_secs(24 * 3600);
/// Short, so that a new RoleBinding works at once.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

const MAX_ANSWERS: u64 = 10_000;
/// Bounds the load that strangers can put on the API server.
const MAX_FIRST_REVIEWS: usize = 256;

/// `None` is a refusal.
type Answer<V> = Result<Option<V>, Error>;

#[derive(Clone)]
pub struct Reviews<K, V> {
    grants: Cache<K, Grant<V>>,
    /// Apart from the grants, so that a flood of bad tokens pushes no known caller out.
    refusals: Cache<K, Instant>,
    running: Arc<Mutex<HashMap<K, Review<V>>>>,
}

#[derive(Clone)]
struct Grant<V> {
    value: V,
    /// When a review last ended, with an answer or without.
    reviewed: Instant,
    confirmed: Instant,
}

#[derive(Clone)]
struct Review<V> {
    started: Instant,
    answer: Shared<BoxFuture<'static, Answer<V>>>,
}

impl<K, V> Reviews<K, V>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new() -> Self {
        Self {
            grants: bounded_cache(),
            refusals: bounded_cache(),
            running: Arc::default(),
        }
    }

    /// Calls `ask` only if the answer is due and no review of `key` is running.
    pub async fn answer<F, E>(&self, key: K, ask: impl FnOnce() -> F) -> Answer<V>
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Display + Send + 'static,
    {
        let Some(Grant {
            value, reviewed, ..
        }) = self.grant(&key)
        else {
            if self
                .refusals
                .get(&key)
                .is_some_and(|at| at.elapsed() < REFUSAL_STANDS)
            {
                return Ok(None);
            }
            return self.review(key, MAX_FIRST_REVIEWS, ask)?.answer.await;
        };
        let age = reviewed.elapsed();
        if age >= REVIEW_AFTER {
            // No limit but the number of grants, or a flood could keep a withdrawn one alive.
            let Review { started, answer } = self.review(key, usize::MAX, ask)?;
            if age >= WAIT_AFTER
                && started.elapsed() < PATIENCE
                && let Ok(Ok(answer)) = timeout_at(started + PATIENCE, answer).await
            {
                return Ok(answer);
            }
        }
        Ok(Some(value))
    }

    fn grant(&self, key: &K) -> Option<Grant<V>> {
        self.grants.get(key).filter(|grant| {
            grant.reviewed.elapsed() < FORGOTTEN_WHEN_IDLE
                && grant.confirmed.elapsed() < FORGOTTEN_UNCONFIRMED
        })
    }

    /// A task of its own runs the review, so a caller that hangs up does not end it for the rest.
    fn review<F, E>(
        &self,
        key: K,
        limit: usize,
        ask: impl FnOnce() -> F,
    ) -> Result<Review<V>, Error>
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Display + Send + 'static,
    {
        let mut running = self.running.lock();
        if let Some(review) = running.get(&key) {
            return Ok(review.clone());
        }
        if running.len() >= limit {
            return Err(Error::new(
                Reason::Overloaded,
                "too many new callers are being checked",
            ));
        }
        let task = tokio::spawn(self.clone().run(key.clone(), ask()));
        let answer = task.map(|ended| ended.unwrap_or_else(|_| Err(unanswered())));
        let review = Review {
            started: Instant::now(),
            answer: answer.boxed().shared(),
        };
        running.insert(key, review.clone());
        Ok(review)
    }

    async fn run<E: Display>(
        self,
        key: K,
        asked: impl Future<Output = Result<Option<V>, E>>,
    ) -> Answer<V> {
        let answer = match timeout(REVIEW_TIMEOUT, asked).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(elapsed) => Err(elapsed.to_string()),
        };
        let reviewed = Instant::now();
        let granted = match &answer {
            Ok(Some(value)) => Some((value.clone(), reviewed)),
            Ok(None) => {
                self.refusals.insert(key.clone(), reviewed);
                self.grants.invalidate(&key);
                None
            }
            Err(error) => {
                tracing::warn!(%error, "the API server did not review a caller");
                self.grant(&key).map(|grant| (grant.value, grant.confirmed))
            }
        };
        if let Some((value, confirmed)) = granted {
            self.grants.insert(
                key.clone(),
                Grant {
                    value,
                    reviewed,
                    confirmed,
                },
            );
        }
        self.running.lock().remove(&key);
        answer.map_err(|_| unanswered())
    }
}

fn bounded_cache<K, V>() -> Cache<K, V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    // Tokens rotate, so what was used last matters more than what was used most.
    Cache::builder()
        .max_capacity(MAX_ANSWERS)
        .eviction_policy(EvictionPolicy::lru())
        .build()
}

fn unanswered() -> Error {
    let message = "this caller is new here, and the API server could not be asked about it";
    Error::new(Reason::Unreachable, message)
}

#[cfg(test)]
mod tests;

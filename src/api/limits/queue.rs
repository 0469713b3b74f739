//! Lets a request go on only when its work can begin at once and end in time.
//!
//! A server that is taken for a caller who has left is shut down. So requests queue here, before
//! they have one, and a request that would wait too long is refused and has cost nothing. An agent
//! has such a queue for its writes, and a hub for its calls to each member.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_model::allocation::{Error, Reason};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

/// A measured duration predicts the next one only for this long.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(1);
/// Samples are capped, so that one request that hung does not get all the others refused.
const MAX_SAMPLE: Duration = Duration::from_secs(1);
/// A hub tells this refusal from that of a fixed limit by the retry delay that comes with it.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct QueueLimits {
    /// This many requests can hold a permit at once.
    pub permits: usize,
    /// A request may wait for its time left divided by this. The rest is for the work and the
    /// reply.
    pub wait_divisor: u32,
    pub longest_wait: Duration,
}

pub struct DeadlineQueue {
    limits: QueueLimits,
    permits: Semaphore,
    /// A request first queues within its own namespace, so one namespace's backlog cannot delay
    /// another.
    by_namespace: Mutex<HashMap<String, Weak<Semaphore>>>,
    /// This is the moving average of how long a permit is held, and when that was last measured.
    mean_duration: Mutex<Option<(Duration, Instant)>>,
}

/// Lets one request work until it is dropped.
pub struct Permit<'a> {
    queue: &'a DeadlineQueue,
    began: Instant,
    is_complete: bool,
    _permits: (OwnedSemaphorePermit, SemaphorePermit<'a>),
}

impl DeadlineQueue {
    pub fn new(limits: QueueLimits) -> Self {
        Self {
            limits,
            permits: Semaphore::new(limits.permits),
            by_namespace: Mutex::default(),
            mean_duration: Mutex::default(),
        }
    }

    pub fn permits_in_use(&self) -> usize {
        self.limits.permits - self.permits.available_permits()
    }

    /// Returns a permit only if one is free at once.
    pub fn try_enter(&self, namespace: &str, deadline: Option<Instant>) -> Option<Permit<'_>> {
        let own = self.namespace_queue(namespace).try_acquire_owned().ok()?;
        self.begin((own, self.permits.try_acquire().ok()?), deadline)
    }

    pub async fn enter(
        &self,
        namespace: &str,
        deadline: Option<Instant>,
    ) -> Result<Permit<'_>, Error> {
        let queue = self.namespace_queue(namespace);
        let max_wait =
            (time_left(deadline) / self.limits.wait_divisor).min(self.limits.longest_wait);
        let ahead = self.ahead_of(Arc::strong_count(&queue));
        let expected = self
            .mean_duration()
            .mul_f64(ahead as f64 / self.limits.permits as f64);
        let wait = async {
            Some((
                queue.acquire_owned().await.ok()?,
                self.permits.acquire().await.ok()?,
            ))
        };
        if expected <= max_wait
            && let Ok(Some(permits)) = timeout(max_wait, wait).await
            && let Some(permit) = self.begin(permits, deadline)
        {
            return Ok(permit);
        }
        let message = "the member could not store this allocation before its deadline";
        Err(Error::new(Reason::Overloaded, message).with_retry_after(RETRY_AFTER))
    }

    fn begin<'a>(
        &'a self,
        permits: (OwnedSemaphorePermit, SemaphorePermit<'a>),
        deadline: Option<Instant>,
    ) -> Option<Permit<'a>> {
        (time_left(deadline) > self.mean_duration() * 2).then(|| Permit {
            queue: self,
            began: Instant::now(),
            is_complete: false,
            _permits: permits,
        })
    }

    /// Each request that waits for this semaphore or holds its permit keeps one reference, so the
    /// reference count is the length of the namespace's queue.
    fn namespace_queue(&self, namespace: &str) -> Arc<Semaphore> {
        let mut by_namespace = self.by_namespace.lock();
        by_namespace
            .get(namespace)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let queue = Arc::new(Semaphore::new(self.limits.permits));
                by_namespace.retain(|_, it| it.strong_count() > 0);
                by_namespace.insert(namespace.to_owned(), Arc::downgrade(&queue));
                queue
            })
    }

    /// Counts the requests that must finish before the one at this position in its namespace can
    /// start.
    fn ahead_of(&self, position: usize) -> usize {
        let by_namespace = self.by_namespace.lock();
        let lengths = by_namespace
            .values()
            .map(|it| it.strong_count().min(position));
        lengths.sum::<usize>().saturating_sub(self.limits.permits)
    }

    fn mean_duration(&self) -> Duration {
        let recent = self
            .mean_duration
            .lock()
            .filter(|(_, at)| at.elapsed() < SAMPLE_LIFETIME);
        recent.map_or(Duration::ZERO, |(mean_duration, _)| mean_duration)
    }
}

fn time_left(deadline: Option<Instant>) -> Duration {
    deadline.map_or(Duration::MAX, |it| {
        it.saturating_duration_since(Instant::now())
    })
}

impl Permit<'_> {
    pub fn complete(mut self) {
        self.is_complete = true;
    }
}

impl Drop for Permit<'_> {
    /// Work that was refused or cut short may raise the average, but says nothing that could lower
    /// it.
    fn drop(&mut self) {
        let (took, mean_duration) = (
            self.began.elapsed().min(MAX_SAMPLE),
            self.queue.mean_duration(),
        );
        let mean_duration = match (self.is_complete, mean_duration.is_zero()) {
            (true, true) => took,
            (false, _) if took <= mean_duration || mean_duration.is_zero() => return,
            _ => (mean_duration * 7 + took) / 8,
        };
        *self.queue.mean_duration.lock() = Some((mean_duration, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const LIMITS: QueueLimits = QueueLimits {
        permits: 32,
        wait_divisor: 2,
        longest_wait: Duration::from_secs(4),
    };
    /// That makes 400 writes a second.
    const WRITE: Duration = Duration::from_millis(80);

    /// How long the call took: to be served, or else to be refused.
    async fn call(
        queue: &DeadlineQueue,
        namespace: &str,
        limit: Duration,
    ) -> Result<Duration, Duration> {
        let began = Instant::now();
        let permit = queue.enter(namespace, Some(began + limit)).await;
        let permit = permit.map_err(|_| began.elapsed())?;
        sleep(WRITE).await;
        permit.complete();
        Ok(began.elapsed())
    }

    /// Ten times what can be served, for 3 s.
    async fn flood(queue: &Arc<DeadlineQueue>) -> Vec<Result<Duration, Duration>> {
        let calls = (0..12_000).map(|number| {
            let queue = queue.clone();
            tokio::spawn(async move {
                sleep(SECOND * number / 4000).await;
                call(&queue, "flood", SECOND).await
            })
        });
        join_all(calls).await.into_iter().flatten().collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_served_at_full_speed_and_in_time_and_the_rest_is_refused_at_once() {
        let outcomes = flood(&Arc::new(DeadlineQueue::new(LIMITS))).await;
        let served: Vec<_> = outcomes.iter().flatten().collect();
        assert!(served.len() >= 3 * 400, "{}", served.len());
        assert!(served.iter().all(|took| **took <= SECOND / 2 + WRITE));
        let after_the_first_writes = outcomes[4000..].iter().filter_map(|it| it.err());
        let kept_waiting = after_the_first_writes.filter(|took| !took.is_zero());
        assert!(kept_waiting.count() < 400);
    }

    #[tokio::test(start_paused = true)]
    async fn another_namespace_does_not_wait_behind_a_flood() {
        let queue = Arc::new(DeadlineQueue::new(LIMITS));
        let other = async {
            sleep(SECOND).await;
            call(&queue, "other", SECOND).await
        };
        let (_, outcome) = tokio::join!(flood(&queue), other);
        assert!(outcome.unwrap() <= WRITE * 2, "{outcome:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_with_time_to_spare_is_served_whole() {
        let queue = DeadlineQueue::new(LIMITS);
        let outcomes = join_all((0..1500).map(|_| call(&queue, "games", SECOND * 10))).await;
        assert!(outcomes.iter().all(Result::is_ok));
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_that_writes_do_not_meet_is_refused_until_that_is_old_news() {
        let queue = DeadlineQueue::new(LIMITS);
        assert!(call(&queue, "games", SECOND).await.is_ok());
        assert_eq!(call(&queue, "games", WRITE).await, Err(Duration::ZERO));
        sleep(SAMPLE_LIFETIME).await;
        assert!(call(&queue, "games", WRITE).await.is_ok());
    }
}

//! Lets a request go on only when its work can begin at once and end in time.
//!
//! A server that is taken for a caller who has left is shut down. So requests queue here, before
//! they have one, and a request that would wait too long is refused and has cost nothing. An agent
//! has such a queue for its writes, and a hub for its calls to each member.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::{Error, Reason};

/// How long the last turn says anything of the next.
const MEMORY: Duration = Duration::from_secs(1);
/// One turn that hung must not have every request refused.
const LONGEST_SAMPLE: Duration = Duration::from_secs(1);
/// A hub tells this refusal from that of a fixed limit by its having a hint.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Limits {
    /// Requests that can have a turn at once.
    pub turns: usize,
    /// A request may wait for its time left divided by this. The rest is for the work and the reply.
    pub wait_divisor: u32,
    pub longest_wait: Duration,
}

pub struct Admission {
    limits: Limits,
    turns: Semaphore,
    /// A namespace queues with itself first, so its backlog does not stand before another's.
    queues: Mutex<HashMap<String, Weak<Semaphore>>>,
    /// How long a turn lasts, and when that was last measured.
    usual: Mutex<Option<(Duration, Instant)>>,
}

/// The right to work, until it is dropped.
pub struct Turn<'a> {
    admission: &'a Admission,
    began: Instant,
    is_complete: bool,
    _permits: (OwnedSemaphorePermit, SemaphorePermit<'a>),
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            turns: Semaphore::new(limits.turns),
            queues: Mutex::default(),
            usual: Mutex::default(),
        }
    }

    pub fn turns_taken(&self) -> usize {
        self.limits.turns - self.turns.available_permits()
    }

    /// A turn, if that takes no waiting.
    pub fn try_enter(&self, namespace: &str, deadline: Option<Instant>) -> Option<Turn<'_>> {
        let own = self.queue(namespace).try_acquire_owned().ok()?;
        self.begin((own, self.turns.try_acquire().ok()?), deadline)
    }

    pub async fn enter(
        &self,
        namespace: &str,
        deadline: Option<Instant>,
    ) -> Result<Turn<'_>, Error> {
        let queue = self.queue(namespace);
        let patience =
            (time_left(deadline) / self.limits.wait_divisor).min(self.limits.longest_wait);
        let ahead = self.ahead_of(Arc::strong_count(&queue));
        let expected = self
            .usual()
            .mul_f64(ahead as f64 / self.limits.turns as f64);
        let wait = async {
            Some((
                queue.acquire_owned().await.ok()?,
                self.turns.acquire().await.ok()?,
            ))
        };
        if expected <= patience
            && let Ok(Some(permits)) = timeout(patience, wait).await
            && let Some(turn) = self.begin(permits, deadline)
        {
            return Ok(turn);
        }
        let message = "the member could not store this allocation before its deadline";
        Err(Error::new(Reason::Overloaded, message).with_retry_after(RETRY_AFTER))
    }

    fn begin<'a>(
        &'a self,
        permits: (OwnedSemaphorePermit, SemaphorePermit<'a>),
        deadline: Option<Instant>,
    ) -> Option<Turn<'a>> {
        (time_left(deadline) > self.usual() * 2).then(|| Turn {
            admission: self,
            began: Instant::now(),
            is_complete: false,
            _permits: permits,
        })
    }

    /// Each request that waits in a queue or has a turn from it holds one reference.
    fn queue(&self, namespace: &str) -> Arc<Semaphore> {
        let mut queues = self.queues.lock();
        queues
            .get(namespace)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let queue = Arc::new(Semaphore::new(self.limits.turns));
                queues.retain(|_, queue| queue.strong_count() > 0);
                queues.insert(namespace.to_owned(), Arc::downgrade(&queue));
                queue
            })
    }

    /// How many turns must end before that of the request at this position in its queue.
    fn ahead_of(&self, position: usize) -> usize {
        let queues = self.queues.lock();
        let lengths = queues.values().map(|it| it.strong_count().min(position));
        lengths.sum::<usize>().saturating_sub(self.limits.turns)
    }

    fn usual(&self) -> Duration {
        let recent = self.usual.lock().filter(|(_, at)| at.elapsed() < MEMORY);
        recent.map_or(Duration::ZERO, |(usual, _)| usual)
    }
}

fn time_left(deadline: Option<Instant>) -> Duration {
    deadline.map_or(Duration::MAX, |it| {
        it.saturating_duration_since(Instant::now())
    })
}

impl Turn<'_> {
    pub fn complete(mut self) {
        self.is_complete = true;
    }
}

impl Drop for Turn<'_> {
    /// A turn that was refused or cut short can only show that turns are slower than we thought.
    fn drop(&mut self) {
        let (took, usual) = (
            self.began.elapsed().min(LONGEST_SAMPLE),
            self.admission.usual(),
        );
        let usual = match (self.is_complete, usual.is_zero()) {
            (true, true) => took,
            (false, _) if took <= usual || usual.is_zero() => return,
            _ => (usual * 7 + took) / 8,
        };
        *self.admission.usual.lock() = Some((usual, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const LIMITS: Limits = Limits {
        turns: 32,
        wait_divisor: 2,
        longest_wait: Duration::from_secs(4),
    };
    /// That makes 400 writes a second.
    const WRITE: Duration = Duration::from_millis(80);

    /// How long the call took: to be served, or else to be refused.
    async fn call(
        admission: &Admission,
        namespace: &str,
        limit: Duration,
    ) -> Result<Duration, Duration> {
        let began = Instant::now();
        let turn = admission.enter(namespace, Some(began + limit)).await;
        let turn = turn.map_err(|_| began.elapsed())?;
        sleep(WRITE).await;
        turn.complete();
        Ok(began.elapsed())
    }

    /// Ten times what can be served, for 3 s.
    async fn flood(admission: &Arc<Admission>) -> Vec<Result<Duration, Duration>> {
        let calls = (0..12_000).map(|number| {
            let admission = admission.clone();
            tokio::spawn(async move {
                sleep(SECOND * number / 4000).await;
                call(&admission, "flood", SECOND).await
            })
        });
        join_all(calls).await.into_iter().flatten().collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_served_at_full_speed_and_in_time_and_the_rest_is_refused_at_once() {
        let outcomes = flood(&Arc::new(Admission::new(LIMITS))).await;
        let served: Vec<_> = outcomes.iter().flatten().collect();
        assert!(served.len() >= 3 * 400, "{}", served.len());
        assert!(served.iter().all(|took| **took <= SECOND / 2 + WRITE));
        let after_the_first_writes = outcomes[4000..].iter().filter_map(|it| it.err());
        let kept_waiting = after_the_first_writes.filter(|took| !took.is_zero());
        assert!(kept_waiting.count() < 400);
    }

    #[tokio::test(start_paused = true)]
    async fn another_namespace_does_not_wait_behind_a_flood() {
        let admission = Arc::new(Admission::new(LIMITS));
        let other = async {
            sleep(SECOND).await;
            call(&admission, "other", SECOND).await
        };
        let (_, outcome) = tokio::join!(flood(&admission), other);
        assert!(outcome.unwrap() <= WRITE * 2, "{outcome:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_with_time_to_spare_is_served_whole() {
        let admission = Admission::new(LIMITS);
        let outcomes = join_all((0..1500).map(|_| call(&admission, "games", SECOND * 10))).await;
        assert!(outcomes.iter().all(Result::is_ok));
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_that_writes_do_not_meet_is_refused_until_that_is_old_news() {
        let admission = Admission::new(LIMITS);
        assert!(call(&admission, "games", SECOND).await.is_ok());
        assert_eq!(call(&admission, "games", WRITE).await, Err(Duration::ZERO));
        sleep(MEMORY).await;
        assert!(call(&admission, "games", WRITE).await.is_ok());
    }
}

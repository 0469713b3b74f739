//! `waitForCapacity`: a bounded, first-come queue in front of any [`Allocator`].
//!
//! Requests that the same servers would satisfy stand in one line. Its front tries whenever there
//! may be a new server. The others ask now and then as `behind_others`, which takes nothing new:
//! it keeps their demand alive at the member, and finds the server of a retry. A waiter is only
//! its caller's future, so one that goes away leaves nothing behind.

mod kind;
mod lines;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use self::kind::Kind;
use self::lines::{Lines, Place, Standing, Welcome};
use super::Allocator;
use super::shares::Shares;
use crate::allocation::{Allocation, Error, Key, Reason, Request};

/// One namespace can take half.
const MAX_WAITING: usize = 4096;
/// How often a front tries when nothing wakes it, as while the estimators are down.
const POLL: Duration = Duration::from_millis(250);
/// A front rests this long after a refusal for each line that there is, so that together they
/// make about 500 tries a second however often they are woken.
const REST_PER_LINE: Duration = Duration::from_millis(2);
/// Half the time for which a member counts a waiting request as demand.
const REMINDER: Duration = Duration::from_millis(1500);
/// A try that takes longer is stuck on something of its own, and the line goes on without it.
const SLOW_TRY: Duration = Duration::from_secs(1);
/// With this share of its time left, a waiter goes to the back of its line. In a line that never
/// empties, each server would otherwise go to the caller who is nearest to giving up.
const LATE_SHARE: u32 = 2;
const LONGEST_LATENESS: Duration = Duration::from_secs(1);
/// With this share left it stops trying, since it would take a server only to have it reclaimed.
const TOO_LATE_SHARE: u32 = 4;
const LONGEST_TRY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The members that a request may use.
type Reach = Box<dyn Fn(&Request) -> Vec<String> + Send + Sync>;

pub struct Waiting {
    inner: Arc<dyn Allocator>,
    capacity: watch::Receiver<()>,
    reach: Reach,
    lines: Lines,
    room: Shares,
    tickets: AtomicU64,
}

#[tonic::async_trait]
impl Allocator for Waiting {
    async fn allocate(&self, mut request: Request, deadline: Instant) -> Result<Allocation, Error> {
        if !request.wait_for_capacity {
            return self.serve(request, deadline).await;
        }
        if let Some(_place) = self.room.take(&request.namespace) {
            return self.serve(request, deadline).await;
        }
        // A full queue must not keep from it a server that is free, or already its own.
        request.wait_for_capacity = false;
        let outcome = self.serve(request, deadline).await;
        outcome.map_err(|error| match error.reason {
            Reason::NoCapacity => {
                Error::new(Reason::Overloaded, "too many requests wait for capacity")
                    .with_members(error.members)
                    .with_retry_after(RETRY_AFTER)
            }
            _ => error,
        })
    }

    async fn get(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        self.inner.get(key, deadline).await
    }

    async fn commit(
        &self,
        key: Key,
        cluster: String,
        game_server: String,
        deadline: Instant,
    ) -> Result<Allocation, Error> {
        self.inner.commit(key, cluster, game_server, deadline).await
    }

    async fn release(&self, key: Key, deadline: Instant) -> Result<Allocation, Error> {
        self.inner.release(key, deadline).await
    }
}

impl Waiting {
    /// `capacity` changes when a server may have become free. Its sender may be dropped.
    pub fn new(inner: Arc<dyn Allocator>, capacity: watch::Receiver<()>) -> Self {
        Self {
            inner,
            capacity,
            reach: Box::new(|_| Vec::new()),
            lines: Lines::default(),
            room: Shares::new(MAX_WAITING),
            tickets: AtomicU64::new(0),
        }
    }

    /// Keeps requests that may use different members from standing in each other's way.
    pub fn with_reach(
        self,
        reach: impl Fn(&Request) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        let reach = Box::new(reach);
        Self { reach, ..self }
    }

    async fn serve(&self, request: Request, deadline: Instant) -> Result<Allocation, Error> {
        let patient = request.wait_for_capacity;
        if !patient && self.lines.count() == 0 {
            return self.inner.allocate(request, deadline).await;
        }
        let ticket = self.ticket();
        let time = deadline.saturating_duration_since(Instant::now());
        let late_at = deadline - (time / LATE_SHARE).min(LONGEST_LATENESS);
        let last_try = deadline - (time / TOO_LATE_SHARE).min(LONGEST_TRY);
        let kind = Kind::of(&request, (self.reach)(&request));
        let mut capacity = self.capacity.clone();
        capacity.mark_unchanged();
        let mut refusal = None;
        if !self.lines.has(&kind) {
            match self.inner.allocate(request.clone(), deadline).await {
                Err(full) if patient && full.reason == Reason::NoCapacity => refusal = Some(full),
                outcome => return outcome,
            }
        }
        let welcome = patient.then(|| self.lines.welcome(&kind));
        if welcome == Some(Welcome::Refused) {
            let message = "far more requests wait for capacity than get it in time";
            return Err(Error::new(Reason::Overloaded, message).with_retry_after(RETRY_AFTER));
        }
        let waiter = Waiter {
            tries_first: welcome == Some(Welcome::TriesFirst),
            queue: self,
            place: self.lines.join(kind, ticket, patient, late_at),
            request,
            deadline,
            capacity,
            refusal,
            remind_at: Instant::now(),
            late_at: Some(late_at),
            last_try,
        };
        let outcome = waiter.wait().await;
        // It has left the line by now, so this holds nobody up.
        if patient && Instant::now() >= last_try && outcome.is_err() {
            sleep_until(deadline).await;
        }
        outcome
    }

    fn ticket(&self) -> u64 {
        self.tickets.fetch_add(1, Ordering::Relaxed)
    }
}

/// A request in a line. Without `wait_for_capacity` it stays only while the line moves.
struct Waiter<'a> {
    queue: &'a Waiting,
    place: Place<'a>,
    request: Request,
    deadline: Instant,
    capacity: watch::Receiver<()>,
    /// The answer if time runs out.
    refusal: Option<Error>,
    remind_at: Instant,
    /// When it goes to the back. `None` once it has.
    late_at: Option<Instant>,
    last_try: Instant,
    /// Its next try may take a server, wherever it stands.
    tries_first: bool,
}

impl Waiter<'_> {
    async fn wait(mut self) -> Result<Allocation, Error> {
        let patient = self.request.wait_for_capacity;
        if self.refusal.is_some() {
            self.remind_at += REMINDER;
            self.place.note_refused();
            self.rest().await;
        }
        loop {
            // The front gets its try first. Where waiters turn late faster than they can be woken,
            // each would otherwise hand the turn on unused.
            if self.place.standing() != Standing::Front {
                self.go_back_if_late();
            }
            let standing = self.place.standing();
            let too_late = Instant::now() >= self.last_try;
            let hopeless = !patient && standing == Standing::Blocked;
            if let Some(refusal) = self.refusal.take_if(|_| too_late || hopeless) {
                return Err(refusal);
            }
            let at_front = standing == Standing::Front;
            if !at_front && Instant::now() < self.remind_at {
                tokio::select! {
                    () = self.place.called() => {}
                    () = sleep_until(self.wake_at()) => {}
                }
                continue;
            }
            match self.try_once(at_front).await {
                Ok(allocation) => return Ok(allocation),
                Err(error) => self.bear(error, at_front)?,
            }
            if at_front {
                self.go_back_if_late();
                self.rest().await;
            }
        }
    }

    fn go_back_if_late(&mut self) {
        if self.late_at.take_if(|at| Instant::now() >= *at).is_some() {
            self.place.move_to(self.queue.ticket());
        }
    }

    async fn try_once(&mut self, at_front: bool) -> Result<Allocation, Error> {
        self.capacity.mark_unchanged();
        let (now, overtakes) = (Instant::now(), std::mem::take(&mut self.tries_first));
        self.remind_at = now + REMINDER;
        let request = Request {
            behind_others: !(at_front || overtakes),
            ..self.request.clone()
        };
        let mut attempt = self.queue.inner.allocate(request, self.deadline);
        let outcome = match timeout(SLOW_TRY, &mut attempt).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.place.stand_aside(true);
                let outcome = attempt.await;
                self.place.stand_aside(false);
                outcome
            }
        };
        let is_full = (outcome.as_ref()).is_err_and(|it| it.reason == Reason::NoCapacity);
        if (at_front || overtakes) && outcome.is_ok() {
            self.place.note_served();
        } else if at_front && is_full {
            self.place.note_refused();
        }
        // The member counts this try as demand for as long as the request will wait.
        if is_full && self.deadline <= now + REMINDER * 2 {
            self.remind_at = self.deadline;
        }
        outcome
    }

    /// Returns the error unless it is worth waiting out.
    fn bear(&mut self, mut error: Error, at_front: bool) -> Result<(), Error> {
        let patient = self.request.wait_for_capacity;
        match error.reason {
            Reason::NoCapacity if patient || !at_front => {}
            Reason::Unreachable | Reason::Overloaded if patient => {}
            Reason::Deadline => return Err(self.refusal.take().unwrap_or(error)),
            _ => return Err(error),
        }
        // A reminder does not go to every member.
        for (member, why) in self.refusal.take().into_iter().flat_map(|it| it.members) {
            error.members.entry(member).or_insert(why);
        }
        self.refusal = Some(error);
        Ok(())
    }

    fn wake_at(&self) -> Instant {
        self.remind_at.min(self.late_at.unwrap_or(self.last_try))
    }

    async fn rest(&mut self) {
        let (now, lines) = (Instant::now(), self.queue.lines.count() as u32);
        let latest = self.wake_at();
        sleep_until((now + REST_PER_LINE * lines).min(latest)).await;
        tokio::select! {
            Ok(()) = self.capacity.changed() => {}
            () = sleep_until((now + POLL).min(latest)) => {}
        }
    }
}

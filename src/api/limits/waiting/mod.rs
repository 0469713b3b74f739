//! `waitForCapacity`: a bounded, first-come queue in front of any [`Allocator`].
//!
//! Requests that the same servers would satisfy wait in one line. The front of the line tries
//! whenever there may be a new server. The others send a reminder now and then, marked
//! `behind_others`. A reminder takes no server, but it keeps the request counted as demand at the
//! member, and finds the server if an earlier call got one. A waiter is only its caller's future,
//! so a caller that goes away leaves nothing behind.

mod key;
mod lines;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use roadstead_model::allocation::{Allocation, Error, Operation, Reason, Request};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use self::key::LineKey;
use self::lines::{LineGuard, Lines, NewcomerRule, Position};
use super::fair_limit::FairLimit;
use crate::backend::Allocator;
use crate::loading;

/// One namespace can use at most half of this.
const MAX_WAITING: usize = 4096;
/// How often a front tries when nothing wakes it, as while the estimators are down.
const POLL: Duration = Duration::from_millis(250);
/// After a refusal, the front of a line pauses this long for each line that exists. All lines
/// together then make about 500 tries a second, however often they are woken.
const REST_PER_LINE: Duration = Duration::from_millis(2);
/// This is half the time for which a member counts a waiting request as demand.
const REMINDER: Duration = Duration::from_millis(1500);
/// A try that takes longer is stuck on something of its own, and the line goes on without it.
const SLOW_TRY: Duration = Duration::from_secs(1);
/// When its time left falls to its timeout divided by this, a waiter goes to the back of its line.
/// In a line that never empties, each server would otherwise go to the caller who is nearest to
/// giving up.
const LATE_DIVISOR: u32 = 2;
const MAX_LATENESS: Duration = Duration::from_secs(1);
/// When its time left falls to its timeout divided by this, a waiter stops trying, since it would
/// take a server only to have it reclaimed.
const TOO_LATE_DIVISOR: u32 = 4;
const MAX_TRY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The members that a request may use.
type EligibleMembers = Box<dyn Fn(&Request) -> Vec<String> + Send + Sync>;

pub struct WaitingAllocator {
    inner: Arc<dyn Allocator>,
    capacity: watch::Receiver<()>,
    eligible_members: EligibleMembers,
    lines: Lines,
    limit: FairLimit,
    tickets: AtomicU64,
}

#[tonic::async_trait]
impl Allocator for WaitingAllocator {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        match operation {
            Operation::Allocate(request) => self.allocate(request, deadline).await,
            other => self.inner.perform(other, deadline).await,
        }
    }
}

impl WaitingAllocator {
    async fn allocate(&self, mut request: Request, deadline: Instant) -> Result<Allocation, Error> {
        if !request.wait_for_capacity {
            return self.serve(request, deadline).await;
        }
        if let Some(_permit) = self.limit.take(&request.namespace) {
            return self.serve(request, deadline).await;
        }
        // Even when the queue is full, a request may still get a server that is free or already its
        // own.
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

    /// `capacity` changes when a server may have become free. Its sender may be dropped.
    pub fn new(inner: Arc<dyn Allocator>, capacity: watch::Receiver<()>) -> Self {
        Self {
            inner,
            capacity,
            eligible_members: Box::new(|_| Vec::new()),
            lines: Lines::default(),
            limit: FairLimit::new(MAX_WAITING),
            tickets: AtomicU64::new(0),
        }
    }

    /// `reach` gives the members that a request may use. Requests with different members get
    /// separate lines, so that they do not hold each other up.
    pub fn with_eligible_members(
        self,
        eligible_members: impl Fn(&Request) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        let eligible_members = Box::new(eligible_members);
        Self {
            eligible_members,
            ..self
        }
    }

    async fn serve(&self, request: Request, deadline: Instant) -> Result<Allocation, Error> {
        let waits_for_capacity = request.wait_for_capacity;
        if !waits_for_capacity && self.lines.count() == 0 {
            return self
                .inner
                .perform(Operation::Allocate(request), deadline)
                .await;
        }
        let (ticket, arrived) = (self.ticket(), Instant::now());
        let time = deadline.saturating_duration_since(arrived);
        let late_at = deadline - (time / LATE_DIVISOR).min(MAX_LATENESS);
        let last_try = deadline - (time / TOO_LATE_DIVISOR).min(MAX_TRY);
        let key = LineKey::of(&request, (self.eligible_members)(&request));
        let mut capacity = self.capacity.clone();
        capacity.mark_unchanged();
        let mut refusal = None;
        if !self.lines.has(&key) {
            match self
                .inner
                .perform(Operation::Allocate(request.clone()), deadline)
                .await
            {
                Err(full) if waits_for_capacity && full.reason == Reason::NoCapacity => {
                    refusal = Some(full)
                }
                outcome => return outcome,
            }
        }
        let rule = waits_for_capacity.then(|| self.lines.newcomer_rule(&key));
        if rule == Some(NewcomerRule::Refused) {
            let message = "far more requests wait for capacity than get it in time";
            return Err(Error::new(Reason::Overloaded, message).with_retry_after(RETRY_AFTER));
        }
        let waiter = Waiter {
            tries_first: rule == Some(NewcomerRule::TriesFirst),
            queue: self,
            line: self.lines.join(key, ticket, waits_for_capacity, late_at),
            review_at: (waits_for_capacity && !request.players.is_empty()).then_some(arrived),
            request,
            arrived,
            deadline,
            capacity,
            refusal,
            was_behind: false,
            remind_at: Instant::now(),
            late_at: Some(late_at),
            last_try,
        };
        let outcome = waiter.wait().await;
        // It has left the line by now, so this holds nobody up.
        if waits_for_capacity && Instant::now() >= last_try && outcome.is_err() {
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
    queue: &'a WaitingAllocator,
    line: LineGuard<'a>,
    request: Request,
    arrived: Instant,
    /// At this time the request may be allowed more members. Only one with players ever is.
    review_at: Option<Instant>,
    deadline: Instant,
    capacity: watch::Receiver<()>,
    /// The answer to its latest try.
    refusal: Option<Error>,
    /// Others were ahead of it at that try.
    was_behind: bool,
    remind_at: Instant,
    /// At this time the request goes to the back of its line. It is `None` after that.
    late_at: Option<Instant>,
    last_try: Instant,
    /// Its next try may take a server even if it is not at the front.
    tries_first: bool,
}

impl Waiter<'_> {
    async fn wait(mut self) -> Result<Allocation, Error> {
        let waits_for_capacity = self.request.wait_for_capacity;
        if self.refusal.is_some() {
            self.remind_at += REMINDER;
            self.line.note_refused();
            self.rest().await;
        }
        loop {
            self.review_line();
            // A late request at the front still gets one try. If waiters turn late faster than they
            // can be woken, each would otherwise move back without ever trying.
            if self.line.position() != Position::Front {
                self.go_back_if_late();
            }
            let position = self.line.position();
            let too_late = Instant::now() >= self.last_try;
            let hopeless = !waits_for_capacity && position == Position::Blocked;
            if let Some(refusal) = self.refusal.take_if(|_| too_late || hopeless) {
                return Err(self.final_error(refusal));
            }
            let at_front = position == Position::Front;
            if !at_front && Instant::now() < self.remind_at {
                tokio::select! {
                    () = self.line.woken() => {}
                    () = sleep_until(self.wake_at()) => {}
                }
                continue;
            }
            match self.try_once(at_front).await {
                Ok(allocation) => return Ok(allocation),
                Err(error) => self.keep_waiting_after(error, at_front)?,
            }
            if at_front {
                self.go_back_if_late();
                self.rest().await;
            }
        }
    }

    /// A policy's steps admit further members after whole seconds of waiting. The request then
    /// belongs in the line of those who can use the same members.
    fn review_line(&mut self) {
        let now = Instant::now();
        if let Some(review_at) = &mut self.review_at {
            self.request.waited = now - self.arrived;
            if now >= *review_at {
                *review_at = self.arrived + Duration::from_secs(self.request.waited.as_secs() + 1);
                let members = (self.queue.eligible_members)(&self.request);
                self.line.change_line(LineKey::of(&self.request, members));
            }
        }
    }

    fn go_back_if_late(&mut self) {
        if self.late_at.take_if(|at| Instant::now() >= *at).is_some() {
            self.line.move_to(self.queue.ticket());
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
        let mut attempt = self
            .queue
            .inner
            .perform(Operation::Allocate(request), self.deadline);
        // A try that has its server, and waits for the game to load, holds nobody up either.
        let quick = tokio::select! {
            biased;
            () = loading::begun() => None,
            outcome = timeout(SLOW_TRY, &mut attempt) => outcome.ok(),
        };
        let outcome = match quick {
            Some(outcome) => outcome,
            None => {
                self.line.set_slow(true);
                let outcome = attempt.await;
                self.line.set_slow(false);
                outcome
            }
        };
        let is_full = (outcome.as_ref()).is_err_and(|it| it.reason == Reason::NoCapacity);
        if (at_front || overtakes) && outcome.is_ok() {
            self.line.note_served();
        } else if at_front && is_full {
            self.line.note_refused();
        }
        // The member counts this try as demand for as long as the request will wait.
        if is_full && self.deadline <= now + REMINDER * 2 {
            self.remind_at = self.deadline;
        }
        outcome
    }

    /// Returns the error unless it is worth waiting out.
    fn keep_waiting_after(&mut self, mut error: Error, at_front: bool) -> Result<(), Error> {
        let waits_for_capacity = self.request.wait_for_capacity;
        match error.reason {
            Reason::NoCapacity if waits_for_capacity || !at_front => {}
            Reason::Unreachable | Reason::Overloaded if waits_for_capacity => {}
            Reason::Deadline => {
                return Err(self.refusal.take().map_or(error, |it| self.final_error(it)));
            }
            _ => return Err(error),
        }
        // A reminder does not go to every member, so we keep what the others said before.
        for (member, why) in self.refusal.take().into_iter().flat_map(|it| it.members) {
            error.members.entry(member).or_insert(why);
        }
        (self.refusal, self.was_behind) = (Some(error), !at_front);
        Ok(())
    }

    /// A reminder is refused even where servers are free, so only a blocked line shows that the
    /// members are full.
    fn final_error(&self, refusal: Error) -> Error {
        if refusal.reason == Reason::NoCapacity && self.was_behind && !self.line.is_blocked() {
            let message = "time ran out while earlier requests in the waiting line were served";
            return Error::new(Reason::Overloaded, message).with_retry_after(RETRY_AFTER);
        }
        refusal
    }

    fn wake_at(&self) -> Instant {
        let wake_at = self.remind_at.min(self.late_at.unwrap_or(self.last_try));
        self.review_at.map_or(wake_at, |it| it.min(wake_at))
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

//! A member in memory, with the faults that a network and an agent can have.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_api::member::{Error, Member};
use roadstead_model::allocation::{
    self, Allocation, Attempt, Key, Operation, Reason, Request, State,
};
use roadstead_proto::estimator as wire;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::fake_games::Games;

pub const ROUND_TRIP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    /// Calls vanish.
    Swallow,
    /// Calls take effect until the link is down, and their replies vanish.
    LoseReplies,
    /// The same, even once the link is down.
    OneWay,
    /// Calls take effect, and fail at once.
    BreakReplies,
    Refuse(Reason),
    /// Every attempt is recorded, as by an agent of the last release.
    IgnoreRepeats,
    /// Refuses as an agent does that would not be in time, and asks for this pause.
    Busy(Duration),
    /// Replies take this long.
    Slow(Duration),
    /// Allocations take effect this late, even if the hub has stopped waiting.
    Delay(Duration),
}

pub struct Claim {
    server: String,
    fingerprint: String,
    pub attempts: Vec<String>,
    held_until: Option<Instant>,
    /// It is a seat in the lobby, not a server of its own.
    seat: bool,
}

#[derive(Default)]
pub struct FakeState {
    pub ready: u32,
    /// Free seats on the one server that can be shared.
    pub seats: u32,
    /// How many servers the fleet could start.
    pub room: u32,
    /// When each waiting request was last heard of.
    waiting: BTreeMap<Key, Instant>,
    pub claims: BTreeMap<Key, Claim>,
    pub fault: Fault,
    pub lacks_fleet: bool,
    pub games: Games,
    /// How many calls of any kind were sent here.
    pub calls: usize,
    /// How many attempts to allocate were sent here.
    pub asked: usize,
    given: usize,
    /// Spares tests with thousands of matches a search for holds on every call.
    has_held: bool,
}

/// A member with one fleet, `arena`.
#[derive(Clone)]
pub struct Fake {
    pub name: &'static str,
    pub state: Arc<Mutex<FakeState>>,
    serving: watch::Sender<bool>,
    pub silent: watch::Sender<bool>,
}

fn refusal(reason: Reason) -> Error {
    allocation::Error::new(reason, "refused").into()
}

impl FakeState {
    /// Finds the claim that the attempt is about, and records it there unless it is a repeat.
    fn disclose(&mut self, key: &Key, attempt: &Attempt) -> Option<&mut Claim> {
        let claim = self.claims.get_mut(key)?;
        match &attempt.repeats {
            None => claim.attempts.push(attempt.id.clone()),
            Some(earlier) if (earlier.attempt.iter()).all(|id| claim.attempts.contains(id)) => {}
            Some(_) => return None,
        }
        Some(claim)
    }

    fn expire_holds(&mut self) {
        if !self.has_held {
            return;
        }
        let lives = |claim: &Claim| claim.held_until.is_none_or(|end| Instant::now() < end);
        let before = self.claims.len();
        self.claims.retain(|_, claim| lives(claim));
        self.ready += (before - self.claims.len()) as u32;
    }
}

fn given(key: &Key, claim: &Claim) -> Allocation {
    Allocation {
        request_id: key.request_id.clone(),
        game_server: claim.server.clone(),
        state: claim.held_until.map_or(State::Allocated, |_| State::Held),
        ..Default::default()
    }
}

impl Fake {
    pub fn new(name: &'static str, ready: u32) -> Self {
        let state = FakeState {
            ready,
            ..Default::default()
        };
        Self {
            name,
            state: Arc::new(Mutex::new(state)),
            silent: watch::Sender::default(),
            serving: watch::Sender::new(true),
        }
    }

    pub fn matches(&self) -> usize {
        let state = self.state.lock();
        state
            .claims
            .values()
            .filter(|it| it.held_until.is_none())
            .count()
    }

    /// How many servers its fleet would be starting for waiting requests.
    pub fn demand(&self) -> usize {
        let state = self.state.lock();
        state
            .waiting
            .values()
            .filter(|at| at.elapsed().as_secs() < 3)
            .count()
    }

    pub fn calls(&self) -> usize {
        self.state.lock().calls
    }

    pub fn asked(&self) -> usize {
        self.state.lock().asked
    }

    pub fn set_fault(&self, fault: Fault) {
        self.state.lock().fault = fault;
    }

    pub fn set_up(&self, up: bool) {
        (self.serving).send_if_modified(|was| std::mem::replace(was, up) != up);
    }

    /// The link dies as the pulse would have it: after 750 ms.
    pub fn cut(&self, fault: Fault) {
        self.set_fault(fault);
        let this = self.clone();
        tokio::spawn(async move {
            sleep(Duration::from_millis(750)).await;
            this.set_up(false);
        });
    }

    pub fn heal(&self) {
        self.set_fault(Fault::None);
        self.set_up(true);
    }

    async fn exchange<T>(
        &self,
        act: impl FnOnce(&mut FakeState) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.state.lock().expire_holds();
        let fault = self.state.lock().fault;
        let reply = match fault {
            Fault::Swallow => None,
            _ if !matches!(fault, Fault::OneWay) && !self.is_serving() => None,
            Fault::Refuse(reason) => Some(Err(refusal(reason))),
            Fault::Busy(pause) => {
                let refusal = roadstead_model::allocation::Error::new(Reason::Overloaded, "busy");
                Some(Err(refusal.with_retry_after(pause).into()))
            }
            _ => Some(act(&mut self.state.lock())),
        };
        sleep(ROUND_TRIP).await;
        if let Fault::Slow(delay) = fault {
            sleep(delay).await;
        }
        match (fault, reply) {
            (Fault::LoseReplies | Fault::OneWay, _) | (_, None) => std::future::pending().await,
            (Fault::BreakReplies, _) => Err(Error::Unknown("reset".into())),
            (_, Some(reply)) => reply,
        }
    }

    pub fn snapshot(&self) -> wire::Update {
        let state = self.state.lock();
        wire::Update {
            fresh: true,
            fleets: vec![wire::Fleet {
                namespace: "games".into(),
                name: "arena".into(),
                room: state.room,
                removed: state.lacks_fleet,
                ..Default::default()
            }],
            occupancies: vec![wire::Occupancy {
                namespace: "games".into(),
                fleet: "arena".into(),
                servers: 1,
                with_seats: state.seats.min(1),
            }],
            pools: vec![wire::Pool {
                namespace: "games".into(),
                fleet: "arena".into(),
                ready: state.ready,
                ..Default::default()
            }],
            ..Default::default()
        }
    }
}

fn take(
    state: &mut FakeState,
    member: &str,
    request: Request,
    attempt: Attempt,
) -> Result<Allocation, Error> {
    let (key, fingerprint) = (request.key(), request.fingerprint());
    let seat = request.may_share() && state.seats > 0;
    let is_another = attempt.repeats.is_some() && state.disclose(&key, &attempt).is_none();
    if is_another || !state.claims.contains_key(&key) {
        if request.fleet.as_deref() != Some("arena") || state.lacks_fleet {
            return Err(refusal(Reason::NotFound));
        }
        let stock = if seat {
            &mut state.seats
        } else {
            &mut state.ready
        };
        if *stock == 0 || request.behind_others {
            if request.wait_for_capacity {
                state.waiting.insert(key, Instant::now());
            }
            return Err(refusal(Reason::NoCapacity));
        }
        *stock -= 1;
        state.given += 1;
        state.has_held |= request.hold_for.is_some();
        state.waiting.remove(&key);
    }
    let claim = state.claims.entry(key.clone()).or_insert(Claim {
        server: match seat {
            true => format!("{member}-lobby"),
            false => format!("{member}-{}", state.given),
        },
        held_until: request.hold_for.map(|time| Instant::now() + time),
        seat,
        fingerprint: fingerprint.clone(),
        attempts: Vec::new(),
    });
    if claim.fingerprint != fingerprint {
        return Err(refusal(Reason::RequestIdReused));
    }
    claim
        .attempts
        .extend(attempt.repeats.is_none().then_some(attempt.id));
    Ok(given(&key, claim))
}

impl Fake {
    pub async fn allocate(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error> {
        self.state.lock().asked += 1;
        let Fault::Delay(delay) = self.state.lock().fault else {
            return (self.exchange(|state| take(state, self.name, request, attempt))).await;
        };
        let this = self.clone();
        let late = tokio::spawn(async move {
            sleep(delay).await;
            take(&mut this.state.lock(), this.name, request, attempt)
        });
        late.await.unwrap()
    }

    async fn get(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
        self.exchange(|state| {
            let claim = state.disclose(&key, &attempt);
            Ok(given(&key, claim.ok_or(refusal(Reason::NotFound))?))
        })
        .await
    }

    async fn commit(
        &self,
        key: Key,
        server: String,
        attempt: Attempt,
    ) -> Result<Allocation, Error> {
        self.exchange(|state| {
            let claim = state
                .disclose(&key, &attempt)
                .filter(|it| it.server == server);
            let claim = claim.ok_or(refusal(Reason::NotFound))?;
            claim.held_until = None;
            Ok(given(&key, claim))
        })
        .await
    }

    async fn release(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
        self.exchange(|state| {
            let is_there = state.disclose(&key, &attempt).is_some();
            let claim = is_there.then(|| state.claims.remove(&key)).flatten();
            let claim = claim.ok_or(refusal(Reason::NotFound))?;
            Ok(Allocation {
                state: State::Released,
                ..given(&key, &claim)
            })
        })
        .await
    }
}

#[tonic::async_trait]
impl Member for Fake {
    async fn perform(
        &self,
        operation: Operation,
        mut attempt: Attempt,
    ) -> Result<Allocation, Error> {
        self.state.lock().calls += 1;
        if let Fault::IgnoreRepeats = self.state.lock().fault {
            attempt.repeats = None;
        }
        let is_get = matches!(operation, Operation::Get(_));
        let answer = match operation {
            Operation::Allocate(request) => self.allocate(request, attempt).await,
            Operation::Get(key) => self.get(key, attempt).await,
            Operation::Commit {
                key, game_server, ..
            } => self.commit(key, game_server, attempt).await,
            Operation::Release { key, .. } => self.release(key, attempt).await,
        }?;
        let (pause, answer) = self.state.lock().games.answer(answer, is_get);
        if !pause.is_zero() {
            sleep(pause).await;
        }
        answer.map_err(|silent| {
            self.state.lock().claims.retain(|_, it| it.server != silent);
            refusal(Reason::NotFound)
        })
    }

    /// Keeps no record of the revocation, so a late attempt still lands.
    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        self.exchange(|state| {
            if let Some(claim) = state.claims.get_mut(&key) {
                claim.attempts.retain(|id| *id != attempt_id);
                if claim.attempts.is_empty() {
                    state.seats += u32::from(claim.seat);
                    state.claims.remove(&key);
                }
            }
            Ok(())
        })
        .await
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.subscribe()
    }

    fn silent(&self) -> Option<&watch::Sender<bool>> {
        Some(&self.silent)
    }
}

//! Matchmakers that call the hub's replicas in every way that its API allows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{random, random_bool, random_range};
use roadstead_api::Allocator;
use roadstead_model::allocation::{
    Allocation, DEFAULT_POLICY, Error, Operation, Reason, Request, State,
};
use roadstead_model::fixtures;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::checker::PATIENT;
use crate::history::{Call, Outcome, Verb};
use crate::member::{FLEETS, Member};
use crate::runtime::clock::{self, Time};
use crate::runtime::network::Name;

/// The API waits this much longer than a call's deadline.
const DEADLINE_GRACE: Time = 250;
/// Matches that reuse an id take it from this many, so that they often overlap.
const REUSED_IDS: u32 = 24;
const PROBE_INTERVAL: Time = 250;

/// A replica that takes calls.
#[derive(Clone)]
pub struct Replica {
    pub allocator: Arc<dyn Allocator>,
    pub runtime: Handle,
    pub killed: CancellationToken,
}

#[derive(Clone, Default)]
pub struct Callers {
    pub members: Arc<Vec<Member>>,
    pub replicas: Arc<Mutex<BTreeMap<Name, Replica>>>,
    pub calls: Arc<Mutex<Vec<Call>>>,
}

/// `None` means that no reply came.
type Reply = Option<Result<Allocation, Error>>;

impl Callers {
    /// Begins matches at random moments until `end`.
    pub async fn run(&self, per_second: f64, end: Time) {
        while clock::now() < end {
            let burst = if random_bool(0.01) { 20 } else { 1 };
            for _ in 0..burst {
                tokio::task::spawn_local(self.clone().make_match(self.new_request()));
            }
            clock::sleep((random::<f64>() * 2400.0 / per_second) as Time).await;
        }
    }

    /// Asks each member for a server at short intervals, which shows when it is reachable.
    pub async fn probe(&self, end: Time) {
        while clock::now() < end {
            for member in self.members.iter() {
                let request = Request {
                    policy: member.name.into(),
                    ..fixtures::request(&format!("probe-{}-{}", member.name, clock::now()))
                };
                tokio::task::spawn_local(self.clone().make_match(request));
            }
            clock::sleep(PROBE_INTERVAL).await;
        }
    }

    /// Stops calling the replica, and ends the calls that it had.
    pub fn lose(&self, hub: Name) {
        self.replicas.lock().remove(hub);
        let mut calls = self.calls.lock();
        for call in calls.iter_mut().filter(|it| it.hub == hub) {
            call.end = call.end.min(clock::now());
        }
    }

    async fn make_match(self, mut request: Request) {
        let (mut server, mut operations) = (None::<Allocation>, vec![allocate(&request)]);
        if !request.id_is_generated && random_bool(0.15) {
            operations.push(allocate(&request));
        }
        let mut is_in_doubt = false;
        for _ in 0..8 {
            for reply in join_all(operations.drain(..).map(|it| self.call(it))).await {
                is_in_doubt = !is_final(&reply);
                if let Some(Ok(allocation)) = reply {
                    self.send_players(&allocation, server.as_ref());
                    request.request_id.clone_from(&allocation.request_id);
                    request.id_is_generated = false;
                    server = Some(allocation);
                }
            }
            let is_held = server.as_ref().is_some_and(|it| it.state == State::Held);
            let goes_on = if is_in_doubt || is_held { 0.8 } else { 0.45 };
            if request.id_is_generated || !random_bool(goes_on) {
                return;
            }
            let longest = *[1, 30, 30, 500, 500, 5000]
                .choose(&mut rand::rng())
                .unwrap_or(&1);
            clock::sleep(random_range(0..longest)).await;
            for _ in 0..1 + u8::from(random_bool(0.2)) {
                operations.push(next_operation(&request, server.as_ref()));
            }
        }
    }

    fn new_request(&self) -> Request {
        let id = match random_bool(0.1) {
            true => format!("reused-{}", random_range(0..REUSED_IDS)),
            false => format!("match-{:010x}", random::<u64>() >> 24),
        };
        let mut request = match random_bool(0.3) {
            true => Request {
                fleet: Some(FLEETS[1].into()),
                ..fixtures::seat(&id)
            },
            false => fixtures::request(&id),
        };
        // Each member has a policy of its own name, which allows no other.
        let only = self
            .members
            .choose(&mut rand::rng())
            .filter(|_| random_bool(0.25));
        request.policy = only.map_or(DEFAULT_POLICY, |it| it.name).into();
        request.hold_for = random_bool(0.25).then(|| Duration::from_millis(random_range(50..4000)));
        request.wait_for_capacity = random_bool(0.05);
        if id.starts_with("match") && random_bool(0.15) {
            (request.id_is_generated, request.request_id) =
                (true, format!("{:032x}", random::<u128>()));
            request.metadata.annotations.insert("match".into(), id);
        }
        request
    }

    fn send_players(&self, allocation: &Allocation, known: Option<&Allocation>) {
        let is_news = known.is_none_or(|it| {
            (it.state, &it.game_server) != (allocation.state, &allocation.game_server)
        });
        let member = self.members.iter().find(|it| it.name == allocation.cluster);
        if let Some(member) = member.filter(|_| is_news && allocation.state == State::Allocated) {
            let (server, id) = (
                allocation.game_server.clone(),
                allocation.request_id.clone(),
            );
            crate::runtime::spawn(member.clone().play(server, id));
        }
    }

    /// Calls any replica. The call is recorded there, so the record shows a reply that the caller
    /// hung up on at the last moment.
    async fn call(&self, mut operation: Operation) -> Reply {
        let (hub, replica) = {
            let replicas = self.replicas.lock();
            let (hub, replica) = replicas.iter().choose(&mut rand::rng())?;
            (*hub, replica.clone())
        };
        let timeout = if random_bool(0.3) {
            random_range(20..3000)
        } else {
            PATIENT
        };
        let patience = match random_range(0..20) {
            0 => random_range(0..80),
            1 => random_range(0..2000),
            _ => timeout + 2 * DEADLINE_GRACE,
        };
        let position = self.calls.lock().len();
        self.calls.lock().push(begin(&operation, hub, timeout));
        let ((mut sender, reply), calls) = (oneshot::channel(), self.calls.clone());
        replica.runtime.spawn(async move {
            if let Operation::Release { sent, .. } = &mut operation {
                *sent = jiff::Timestamp::now();
            }
            let deadline = Instant::now() + Duration::from_millis(timeout);
            let outcome = tokio::select! {
                outcome = replica.allocator.perform(operation, deadline) => Some(outcome),
                () = clock::sleep(timeout + DEADLINE_GRACE) => Some(Err(Error::new(Reason::Deadline, ""))),
                () = sender.closed() => None,
            };
            end(&mut calls.lock()[position], &outcome);
            let _ = sender.send(outcome);
        });
        tokio::select! {
            reply = reply => reply.ok()?,
            () = replica.killed.cancelled() => None,
            () = clock::sleep(patience) => None,
        }
    }
}

fn allocate(request: &Request) -> Operation {
    Operation::Allocate(request.clone())
}

fn next_operation(request: &Request, server: Option<&Allocation>) -> Operation {
    let commits = |it: &&Allocation| random_bool(if it.state == State::Held { 0.6 } else { 0.05 });
    match (server.filter(commits), random_range(0..10)) {
        (Some(server), _) => Operation::Commit {
            key: request.key(),
            cluster: server.cluster.clone(),
            game_server: server.game_server.clone(),
        },
        (None, 0..5) => allocate(request),
        (None, 5..7) => Operation::Get(request.key()),
        (None, _) => Operation::release(request.key()),
    }
}

fn is_final(reply: &Reply) -> bool {
    match reply {
        Some(Err(error)) => matches!(error.reason, Reason::NotFound | Reason::RequestIdReused),
        reply => reply.is_some(),
    }
}

fn begin(operation: &Operation, hub: Name, timeout: Time) -> Call {
    let (mut id, mut fingerprint) = (operation.key().request_id.clone(), String::new());
    let verb = match operation {
        Operation::Allocate(request) => {
            if request.id_is_generated {
                (id, fingerprint) = (String::new(), request.fingerprint());
            }
            Verb::Allocate
        }
        Operation::Get(_) => Verb::Get,
        Operation::Commit { game_server, .. } => Verb::Commit {
            server: game_server.clone(),
        },
        Operation::Release { .. } => Verb::Release,
    };
    Call {
        verb,
        id,
        fingerprint,
        hub,
        timeout,
        start: clock::now(),
        end: Time::MAX,
        outcome: Outcome::NoReply,
    }
}

fn end(call: &mut Call, reply: &Reply) {
    call.end = clock::now();
    match reply {
        Some(Ok(allocation)) => {
            if call.id.is_empty() {
                call.id.clone_from(&allocation.request_id);
            }
            call.outcome = Outcome::Server {
                member: allocation.cluster.clone(),
                server: allocation.game_server.clone(),
                is_held: allocation.state == State::Held,
            };
        }
        Some(Err(error)) => call.outcome = Outcome::Refused(error.reason),
        None => {}
    }
    tracing::info!("{call}");
}

//! Holds node room for fleets with placeholder pods, and hands it to their new servers.
//!
//! ```text
//! reservation ─► upkeep ─┐                  ┌─► a new server claims one: its pod is the taker
//!                        ├─► placeholders ──┤
//! ending server ─► keep ─┘                  └─► hand_over, node by node ─► the scheduler
//! ```
//!
//! All that must outlast a leader is written on the pods, or in a reservation's status.

mod board;
mod hand_over;
mod keep;
mod marks;
mod mould;
pub mod placeholder;
mod preemption;
mod slots;
mod status;
mod upkeep;

use std::time::Duration;

use board::Board;
pub use board::{Claim, Refused};
use futures::StreamExt;
pub use keep::keep_room;
use kube::Api;
use kube::api::PostParams;
use kube::runtime::watcher::Config;
pub use marks::mark_taker;
use marks::{MarkedPod, ROOM_LABEL, RoomPod};
use mould::Mould;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::driver::{ApiFailure, ask, delete, drive};
use super::index::FleetKey;
use super::key::ObjectKey;
use super::mirror::Mirror;
use super::nodes::NodeFacts;
use super::store::ServerKey;
use super::term::Term;
use crate::cluster::{self, Change, WorkQueue};
use crate::resources::capacity_reservation::CapacityReservation;
use crate::resources::server_spec::ServerSpec;

/// Nodes, and reservations, that are worked on at once.
const WORKERS: usize = 16;
/// Gathers a burst of changes to a reservation's pods into one step, and one write of its status.
const GATHER: Duration = Duration::from_millis(200);

/// What one leader knows of the room that is held.
#[derive(Default)]
pub struct Rooms {
    board: Mutex<Board>,
    reservations: Mirror<CapacityReservation>,
    reservation_queue: WorkQueue<ObjectKey>,
    node_queue: WorkQueue<ObjectKey>,
    keeping: keep::Keeping,
    pods_listed: CancellationToken,
}

impl Rooms {
    /// Until this returns, a server would miss the placeholder that waits for it.
    pub async fn listed(&self) {
        self.pods_listed.cancelled().await;
    }
}

/// Runs until dropped.
pub async fn run(term: &Term) {
    let rooms = &term.rooms;
    let reservations = rooms.reservations.follow(
        Api::<CapacityReservation>::all(term.client.clone()),
        Config::default(),
        |mut reservation| {
            reservation.metadata.managed_fields = None;
            reservation
        },
        |key, _| rooms.reservation_queue.add_after(key.clone(), GATHER),
    );
    let upkeep = async {
        tokio::join!(rooms.listed(), rooms.reservations.listed());
        drive(&rooms.reservation_queue, WORKERS, |key| {
            upkeep::step(term, key)
        })
        .await;
    };
    let hand_overs = drive(&rooms.node_queue, WORKERS, |key| hand_over::step(term, key));
    tokio::join!(follow_pods(term), reservations, upkeep, hand_overs);
}

/// One watch shows placeholders and takers, so a placeholder is never seen to go before its taker
/// is seen to come.
async fn follow_pods(term: &Term) {
    let (rooms, api) = (&term.rooms, Api::<MarkedPod>::all(term.client.clone()));
    let mut changes = cluster::watch(api, Config::default().labels(ROOM_LABEL));
    while let Some(change) = changes.next().await {
        let (mut board, now) = (rooms.board.lock(), Instant::now());
        let changed = match change {
            Change::Listed(all) => {
                rooms.pods_listed.cancel();
                board.relist(all.into_iter().filter_map(RoomPod::read).collect(), now)
            }
            Change::Applied(pod) => {
                let pod = RoomPod::read(pod);
                pod.iter().for_each(|pod| board.observe(pod.clone(), now));
                Vec::from_iter(pod)
            }
            Change::Deleted(pod) => Vec::from_iter(board.forget(&ObjectKey::of(&pod), now)),
            Change::Lost(_) => Vec::new(),
        };
        drop(board);
        for pod in changed {
            if let Some(reservation) = pod.reservation() {
                rooms.reservation_queue.add_after(reservation, GATHER);
            }
            rooms.node_queue.add(ObjectKey::new("", &pod.node));
        }
    }
}

/// Sets a placeholder aside for a server, if its fleet has one of the right size.
pub fn claim(term: &Term, server: &ServerKey, fleet: &str, spec: &ServerSpec) -> Option<Claim> {
    let fleet = FleetKey::new(&server.namespace, fleet);
    if !term.rooms.board.lock().may_serve(server, &fleet) {
        return None;
    }
    let mould = Mould::new(&fleet, spec, &term.sidecar).ok()?;
    let usable = |node: &str| trouble_with(term, node).is_none();
    let mut board = term.rooms.board.lock();
    board.claim(server, &fleet, &mould.shape, usable, Instant::now())
}

/// Notes the host ports that a server brings to its claim's node. If one of them is not free
/// there, the error has all that are not.
pub fn book_ports(
    term: &Term,
    server: &ServerKey,
    claim: &Claim,
    numbers: Vec<u16>,
) -> Result<(), Vec<u16>> {
    let mut in_use = Vec::new();
    term.pods.for_each(|pod| {
        if pod.node_name == claim.node {
            in_use.extend(&pod.host_ports);
        }
    });
    term.rooms.board.lock().book_ports(server, numbers, in_use)
}

pub fn give_back(term: &Term, server: &ServerKey) {
    term.rooms.board.lock().give_back(server);
}

/// A taker counts against the quota beside its placeholder. Where the quota has no room for even
/// one more pod, the placeholder has to go first.
pub async fn make_quota(term: &Term, server: &ServerKey) -> Result<(), ApiFailure> {
    let refused = term.rooms.board.lock().note_refusal(server, Instant::now());
    match refused {
        Refused::Wait => Ok(()),
        Refused::Release(placeholder) => release(term, &placeholder).await,
    }
}

fn trouble_with(term: &Term, node: &str) -> Option<&'static str> {
    NodeFacts::trouble(term.nodes.get(&ObjectKey::new("", node)).as_deref())
}

/// Servers that found no node before there was a placeholder for them get another look.
fn wake_pending_servers(term: &Term, fleet: &FleetKey) {
    for server in term.pods.on_node("") {
        if server.namespace == fleet.namespace && server.name.starts_with(&fleet.name) {
            term.queues.servers.add(server);
        }
    }
}

fn pods(term: &Term, namespace: &str) -> Api<MarkedPod> {
    Api::namespaced(term.client.clone(), namespace)
}

/// It is no failure if the pod exists.
async fn create(term: &Term, namespace: &str, pod: Value) -> Result<(), ApiFailure> {
    match submit(term, namespace, &pod, &PostParams::default()).await {
        Err(failure) if failure.code != Some(409) => Err(failure),
        _ => Ok(()),
    }
}

async fn submit(
    term: &Term,
    namespace: &str,
    pod: &Value,
    params: &PostParams,
) -> Result<MarkedPod, ApiFailure> {
    let api = pods(term, namespace);
    let request =
        kube::core::Request::new(api.resource_url()).create(params, pod.to_string().into_bytes());
    ask(async {
        let request = request.map_err(kube::Error::BuildRequest)?;
        term.client.request::<MarkedPod>(request).await
    })
    .await
}

/// Deletes a placeholder. The board names no other pod here, so no server is ever touched.
async fn release(term: &Term, placeholder: &ObjectKey) -> Result<(), ApiFailure> {
    let uid = term.rooms.board.lock().mark_released(placeholder);
    match uid {
        Some(uid) => {
            let api = pods(term, &placeholder.namespace);
            delete(&api, &placeholder.name, Some(uid)).await
        }
        None => Ok(()),
    }
}

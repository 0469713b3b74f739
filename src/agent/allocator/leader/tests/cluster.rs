//! Just enough of an API server to lose and delay chosen writes, and leaders in front of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use kube::ResourceExt;
use parking_lot::Mutex;
use roadstead_model::resources::game_server::{self, GameServer};
use roadstead_model::resources::server_spec::Sdk;
use roadstead_platform::cluster::WorkQueue;
use roadstead_platform::telemetry::Ops;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::*;
use crate::demand::Demand;
use crate::liveness::Liveness;
use crate::metrics::Metrics;
use crate::store::{Observer, Store};
use crate::trust::Membership;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    LoseRequest,
    LoseReply,
    /// The write hangs until `deliver` is called.
    Delay,
}

#[derive(Clone, Default)]
pub struct Cluster(Arc<Shared>);

#[derive(Default)]
struct Shared {
    servers: Mutex<BTreeMap<String, GameServer>>,
    faults: Mutex<VecDeque<Fault>>,
    refuses_read: AtomicBool,
    delays_read: AtomicBool,
    writes: AtomicU64,
    epoch: AtomicU64,
    failed: Notify,
    delivered: Notify,
}

pub struct Leader(LeaderAllocator);

/// Undoes a former leader's late writes, as the leader's real observer does.
struct UndoLateWrites(u64, Arc<AllocatorState>);

impl Observer for UndoLateWrites {
    fn projected(&self, _: &ServerKey, _: Option<&GameServer>, _: Option<&GameServer>) {}

    fn stored(&self, before: Option<&GameServer>, after: &GameServer) -> Option<Edit> {
        let late = claims::late_attempts(before, after, self.0);
        (!late.is_empty()).then(|| self.1.undo(after, late))
    }
}

impl Leader {
    pub fn allocator(&self) -> &LeaderAllocator {
        &self.0
    }

    pub fn into_allocator(self) -> LeaderAllocator {
        self.0
    }
}

impl Cluster {
    pub fn new(servers: impl IntoIterator<Item = GameServer>) -> Self {
        let cluster = Self::default();
        // Only a server that names its SDK has a sidecar here.
        let by_name = servers.into_iter().map(|mut server| {
            server.spec.own.sdk.get_or_insert(Sdk::None);
            (server.name_any(), server)
        });
        cluster.0.servers.lock().extend(by_name);
        cluster
    }

    /// Ends the last leader's lease. The new one has listed, and its watch shows nothing more.
    pub fn elect(&self) -> Leader {
        let path = "/apis/roadstead.dev/v1/namespaces/default/gameservers/{name}";
        let api = Router::new().route(path, get(read).put(write));
        let client = kube::Client::new(api.with_state(self.clone()), "default");
        self.begin_term(Store::new(client), PendingClaims::default())
    }

    /// The same replica wins the next term, with what it still has to write.
    pub fn elect_again(&self, former: Leader) -> Leader {
        self.begin_term(former.0.store, former.0.state.pending_claims.clone())
    }

    fn begin_term(&self, store: Store, pending_claims: PendingClaims) -> Leader {
        let (cluster, epoch) = (self.clone(), self.0.epoch.fetch_add(1, SeqCst) + 1);
        let leader = Leader(LeaderAllocator {
            store,
            liveness: Liveness::default(),
            fleets: Arc::new(crate::watched::fleets::Fleets::with_arena()),
            demand: Arc::new(Demand::new(WorkQueue::new())),
            metrics: Metrics::new(&Ops::new()),
            membership: watch::channel(Membership::default()).1,
            state: Arc::new(AllocatorState::new(pending_claims)),
            epoch,
            leads: Arc::new(move || cluster.0.epoch.load(SeqCst) == epoch),
        });
        self.show(&leader);
        let observer = Arc::new(UndoLateWrites(epoch, leader.0.state.clone()));
        (leader.0.store).transact(|table| table.set_observer(Some(observer)));
        leader
    }

    pub async fn catch_up(&self, leader: &Leader) {
        self.show(leader);
        self.rest().await;
    }

    fn show(&self, leader: &Leader) {
        for server in self.0.servers.lock().values() {
            leader
                .0
                .store
                .transact(|table| table.observe(server.clone()));
        }
    }

    /// The paused clock moves only once every task has done what it can.
    pub async fn rest(&self) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    pub fn fail_next(&self, faults: impl IntoIterator<Item = Fault>) {
        self.0.faults.lock().extend(faults);
    }

    /// Refuses the next read, as an API server does while it starts.
    pub fn refuse_next_read(&self) {
        self.0.refuses_read.store(true, SeqCst);
    }

    /// The answer to the next read hangs until `deliver` is called.
    pub fn delay_next_read(&self) {
        self.0.delays_read.store(true, SeqCst);
    }

    /// Waits for a write to meet its fault.
    pub async fn failed(&self) {
        self.0.failed.notified().await;
    }

    pub fn deliver(&self) {
        self.0.delivered.notify_one();
    }

    /// Delivers the delayed write, and fails if `call` did not wait for that.
    pub async fn answered_after_delivery<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = std::pin::pin!(call);
        let early = tokio::time::timeout(Duration::from_secs(1), &mut call).await;
        assert!(early.is_err(), "answered while the write was on its way");
        self.deliver();
        call.await
    }

    pub fn writes(&self) -> u64 {
        self.0.writes.load(SeqCst)
    }

    /// The server's first claim.
    pub fn claim(&self, name: &str) -> game_server::Claim {
        self.0.servers.lock()[name].live_claims()[0].clone()
    }

    /// Each server's state and count of `seats`, by name.
    pub fn states(&self) -> Vec<(game_server::State, i64)> {
        let state = |it: &GameServer| (it.state(), it.status().counters["seats"].count);
        self.0.servers.lock().values().map(state).collect()
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut GameServer)) {
        let mut servers = self.0.servers.lock();
        let server = servers.get_mut(name).unwrap();
        change(server);
        let version = self.0.writes.fetch_add(1, SeqCst) + 2;
        server.metadata.resource_version = Some(version.to_string());
        *server.metadata.generation.get_or_insert(0) += 1;
    }
}

type Answer = Result<Json<GameServer>, (StatusCode, Json<Value>)>;

fn failure(code: StatusCode) -> (StatusCode, Json<Value>) {
    let status = json!({"kind": "Status", "status": "Failure", "code": code.as_u16()});
    (code, Json(status))
}

async fn read(State(cluster): State<Cluster>, Path(name): Path<String>) -> Answer {
    if cluster.0.refuses_read.swap(false, SeqCst) {
        return Err(failure(StatusCode::UNAUTHORIZED));
    }
    let server = cluster.0.servers.lock()[&name].clone();
    if cluster.0.delays_read.swap(false, SeqCst) {
        cluster.0.delivered.notified().await;
    }
    Ok(Json(server))
}

async fn write(State(cluster): State<Cluster>, Json(server): Json<GameServer>) -> Answer {
    let fault = cluster.0.faults.lock().pop_front();
    if fault.is_some() {
        cluster.0.failed.notify_one();
    }
    if fault == Some(Fault::Delay) {
        cluster.0.delivered.notified().await;
    }
    let name = server.name_any();
    let current = cluster.0.servers.lock()[&name].resource_version() == server.resource_version();
    if current && fault != Some(Fault::LoseRequest) {
        cluster.edit(&name, |stored| *stored = server);
    }
    match fault {
        Some(Fault::LoseRequest | Fault::LoseReply) => Err(failure(StatusCode::GATEWAY_TIMEOUT)),
        _ if !current => Err(failure(StatusCode::CONFLICT)),
        _ => read(State(cluster), Path(name)).await,
    }
}

//! Just enough of an API server to lose and delay chosen writes, and leaders in front of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::agent::store::Observer;
use crate::resources::game_server;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    LoseRequest,
    LoseReply,
    /// Until `deliver`.
    Delay,
}

#[derive(Clone, Default)]
pub struct Cluster(Arc<Shared>);

#[derive(Default)]
struct Shared {
    servers: Mutex<BTreeMap<String, GameServer>>,
    faults: Mutex<VecDeque<Fault>>,
    refuses_read: AtomicBool,
    writes: AtomicU64,
    epoch: AtomicU64,
    failed: Notify,
    delivered: Notify,
}

pub struct Leader {
    cluster: Cluster,
    store: Store,
    memory: Arc<Memory>,
    pub liveness: Liveness,
    epoch: u64,
}

/// As a term does.
struct UndoLateWrites(u64, Arc<Memory>);

impl Observer for UndoLateWrites {
    fn projected(&self, _: &ServerKey, _: Option<&GameServer>, _: Option<&GameServer>) {}

    fn stored(&self, before: Option<&GameServer>, after: &GameServer) -> Option<Edit> {
        let late = claims::late_attempts(before, after, self.0);
        (!late.is_empty()).then(|| self.1.undo(after, late))
    }
}

impl Leader {
    pub fn ledger(&self) -> Ledger<'_> {
        let (cluster, epoch) = (self.cluster.clone(), self.epoch);
        Ledger {
            store: &self.store,
            memory: &self.memory,
            liveness: &self.liveness,
            epoch,
            leads: Arc::new(move || cluster.0.epoch.load(SeqCst) == epoch),
        }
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
        self.begin_term(Store::new(client), Pins::default())
    }

    /// The same replica wins the next term, with what it still has to write.
    pub fn elect_again(&self, former: Leader) -> Leader {
        self.begin_term(former.store, former.memory.pins.clone())
    }

    fn begin_term(&self, store: Store, pins: Pins) -> Leader {
        let leader = Leader {
            cluster: self.clone(),
            store,
            memory: Arc::new(Memory::new(pins)),
            liveness: Liveness::default(),
            epoch: self.0.epoch.fetch_add(1, SeqCst) + 1,
        };
        self.show(&leader);
        let observer = Arc::new(UndoLateWrites(leader.epoch, leader.memory.clone()));
        (leader.store).transact(|table| table.set_observer(Some(observer)));
        leader
    }

    pub async fn catch_up(&self, leader: &Leader) {
        self.show(leader);
        self.rest().await;
    }

    fn show(&self, leader: &Leader) {
        for server in self.0.servers.lock().values() {
            leader.store.transact(|table| table.observe(server.clone()));
        }
    }

    /// The paused clock moves only once every task has done what it can.
    pub async fn rest(&self) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    pub fn fail_next(&self, faults: impl IntoIterator<Item = Fault>) {
        self.0.faults.lock().extend(faults);
    }

    /// As an API server does that is starting.
    pub fn refuse_next_read(&self) {
        self.0.refuses_read.store(true, SeqCst);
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
    Ok(Json(cluster.0.servers.lock()[&name].clone()))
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

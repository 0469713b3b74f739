//! Planning over the real store, while its watch shows nothing newer than the first list.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use kube::ResourceExt;
use parking_lot::Mutex;
use roadstead_model::claims::Edit;
use roadstead_model::fixtures::server;
use roadstead_model::resources::game_server::{GameServer, GameServerStatus};
use serde_json::{Value, json};

use super::history::FleetHistory;
use super::plan;
use super::*;
use crate::keys::ServerKey;
use crate::store::Observer;

type Servers = Arc<Mutex<BTreeMap<String, GameServer>>>;

/// Its writes are conditional on the version.
fn api_server(servers: Servers) -> kube::Client {
    type Shared = axum::extract::State<Servers>;
    async fn read(servers: Shared, Path(name): Path<String>) -> Json<GameServer> {
        let server = servers.lock()[&name].clone();
        Json(server)
    }
    async fn write(servers: Shared, body: String) -> (StatusCode, Json<Value>) {
        let mut server: GameServer = serde_json::from_str(&body).unwrap();
        let mut servers = servers.lock();
        let stored = servers
            .get(&server.name_any())
            .and_then(|it| it.resource_version());
        if stored != server.resource_version() {
            let status =
                json!({"status": "Failure", "reason": "Conflict", "message": "", "code": 409});
            return (StatusCode::CONFLICT, Json(status));
        }
        let version: u32 = stored.map_or(0, |it| it.parse().unwrap());
        server.metadata.resource_version = Some((version + 1).to_string());
        servers.insert(server.name_any(), server.clone());
        (StatusCode::OK, Json(json!(server)))
    }
    let path = "/apis/roadstead.dev/v1/namespaces/default/gameservers";
    let routes = Router::new()
        .route(path, post(write))
        .route(&format!("{path}/{{name}}"), get(read).put(write));
    kube::Client::new(routes.with_state::<()>(servers), "default")
}

struct Leader(Mutex<FleetTracker>);

impl Observer for Leader {
    fn projected(&self, key: &ServerKey, before: Option<&GameServer>, after: Option<&GameServer>) {
        self.0.lock().observe(key, before, after);
    }

    fn stored(&self, _: Option<&GameServer>, _: &GameServer) -> Option<Edit> {
        None
    }
}

#[tokio::test]
async fn a_lagging_watch_costs_no_match_and_no_extra_creation_or_retirement() {
    use State::{Allocated, Ready, Shutdown, Starting};
    // The numbers are the servers that end up Allocated, Ready, Starting and Shutdown.
    for (buffer, rolls, expected) in [(2, false, [1, 2, 0, 3]), (6, true, [1, 4, 3, 1])] {
        let spec = json!({
            "buffer": buffer,
            "maxReplicas": 99,
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 2}},
            "template": {"spec": {}},
        });
        let fleet = json!({"metadata": {"name": "arena"}, "spec": spec});
        let watched = WatchedFleet::from(serde_json::from_value::<Fleet>(fleet).unwrap());
        let (key, template) = (
            FleetKey::new("default", "arena"),
            watched.fleet.spec.server_template(),
        );
        let mut listed = ["a", "b", "c", "d", "e", "f"].map(|name| server(name, Ready));
        if !rolls {
            (listed.iter_mut()).for_each(|it| it.spec.revision = Some(watched.revision.clone()));
        }

        // The first in line for retirement has been taken, and the watch does not say so.
        let servers = Servers::default();
        (servers.lock()).extend(listed.iter().map(|it| (it.name_any(), it.clone())));
        let mut taken = listed[0].clone();
        taken.enter(Allocated);
        taken.metadata.resource_version = Some("2".into());
        servers.lock().insert("a".into(), taken.clone());

        let store = Store::new(api_server(servers.clone()));
        let (leader, mut history) = (Arc::new(Leader(Mutex::default())), FleetHistory::default());
        store.transact(|table| table.set_observer(Some(leader.clone())));
        let mut step = |table: &mut Table| {
            listed.iter().for_each(|it| table.observe(it.clone()));
            let fleet_counts = table.index().fleet_counts(&key).unwrap();
            let snapshot = history.snapshot(
                &watched,
                fleet_counts,
                ScalingSignals::default(),
                Instant::now(),
            );
            let (plan, revisions) = (
                plan::plan(&snapshot.input),
                [&*watched.revision, &*snapshot.stable],
            );
            let chosen = leader.0.lock().order.for_plan(&key, revisions, &[], plan);
            let mut receipts: Vec<_> = (chosen.iter())
                .map(|server| table.change(server, Arc::new(retire::retire)))
                .collect();
            for _ in 0..plan.create {
                let status = GameServerStatus::default();
                let new = revision::new_server(&key, &watched.revision, &template, status);
                receipts.push(table.create(new));
            }
            receipts
        };

        let receipts = store.transact(&mut step);
        assert!(store.transact(&mut step).is_empty(), "before the writes");
        let mut refusals = 0;
        for receipt in receipts {
            refusals += u32::from(receipt.outcome().await.is_err());
        }
        assert!(store.transact(&mut step).is_empty(), "after the writes");

        let servers = servers.lock();
        let count = |state| servers.values().filter(|it| it.state() == state).count();
        assert_eq!([Allocated, Ready, Starting, Shutdown].map(count), expected);
        assert_eq!((&servers["a"], refusals), (&taken, 1));
    }
}

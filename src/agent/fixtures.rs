//! Objects for the agent's unit tests.

use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::allocation::{Attempt, Request};
use crate::resources::game_server::{GameServer, State};

/// A stored server of the fleet `default/arena`, on `node-1`.
pub fn server(name: &str, state: State) -> GameServer {
    serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "namespace": "default",
            "uid": format!("uid-{name}"),
            "resourceVersion": "1",
            "labels": {"roadstead.dev/fleet": "arena"},
        },
        "spec": {"revision": "arena-1"},
        "status": {
            "state": state,
            "address": "203.0.113.7",
            "nodeName": "node-1",
            "ports": [{"name": "game", "port": 7000}],
        },
    }))
    .unwrap()
}

pub fn request(id: &str) -> Request {
    Request {
        namespace: "default".into(),
        request_id: id.into(),
        fleet: Some("arena".into()),
        ..Request::default()
    }
}

pub fn attempt(id: &str) -> Attempt {
    Attempt {
        id: id.into(),
        expires: jiff::Timestamp::MAX,
        supersedes: Vec::new(),
    }
}

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(7654),
        failure_persistence: None,
        ..Config::default()
    }
}

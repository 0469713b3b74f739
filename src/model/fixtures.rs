//! Objects for unit tests, here and in the agent.
#![allow(clippy::unwrap_used, reason = "only tests call this")]

use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::allocation::{Attempt, Counter, CounterAction, Request, Selector, ServerState};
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

/// A Ready server with the counter `seats`.
pub fn shared_server(name: &str, capacity: i64) -> GameServer {
    let mut server = server(name, State::Ready);
    server.status_mut().counters = [("seats".into(), Counter { count: 0, capacity })].into();
    server
}

/// Takes one of `seats` in a match, or else begins one.
pub fn seat(id: &str) -> Request {
    let selector = |state| Selector {
        state,
        ..Selector::default()
    };
    let action = CounterAction {
        change: 1,
        capacity: None,
    };
    Request {
        selectors: [ServerState::Allocated, ServerState::Ready]
            .map(selector)
            .into(),
        counters: [("seats".into(), action)].into(),
        ..request(id)
    }
}

/// Makes the request ask for a hold of 30 s, with a label and an annotation.
pub fn held(mut request: Request) -> Request {
    request.hold_for = Some(std::time::Duration::from_secs(30));
    request.metadata.labels = [("map".into(), "dust".into())].into();
    request.metadata.annotations = [("rules".into(), "none".into())].into();
    request
}

pub fn attempt(id: &str) -> Attempt {
    Attempt {
        id: id.into(),
        expires: jiff::Timestamp::MAX,
        deadline: None,
        repeats: None,
        prefers: None,
        lapses: false,
    }
}

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(7654),
        failure_persistence: None,
        ..Config::default()
    }
}

//! Checks the heartbeats of each GSDK's dialect, and the configuration file.

use axum::body::{Body, to_bytes};
use futures::FutureExt;
use roadstead_model::resources::game_server::GameServer;
use roadstead_model::sdk::LEVEL;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::*;
use crate::game::CallProgress;

/// Each SDK's method, path ending and body, with STATE for its state and one player or none.
const DIALECTS: [(&str, &str, &str); 6] = [
    // C#, without a health callback
    (
        "PATCH",
        "",
        r#"{"CurrentGameState":"STATE","CurrentGameHealth":"Unhealthy","CurrentPlayers":[{"PlayerId":"a"}]}"#,
    ),
    // C++
    (
        "PATCH",
        "",
        r#"{"CurrentGameHealth":"Healthy","CurrentGameState":"STATE","CurrentPlayers":null}"#,
    ),
    // Java
    (
        "PATCH",
        "",
        r#"{"currentGameState":"STATE","nextHeartbeatIntervalMs":0}"#,
    ),
    // Go
    (
        "POST",
        "/heartbeats",
        r#"{"CurrentGameState":"STATE","CurrentGameHealth":"Unhealthy","CurrentPlayers":null}"#,
    ),
    // Unity
    (
        "POST",
        "/heartbeats",
        r#"{"CurrentGameState":"STATE","CurrentGameHealth":"Healthy","CurrentPlayers":[{"playerId":"a"}]}"#,
    ),
    // Unreal
    (
        "PATCH",
        "",
        r#"{"CurrentGameState":"STATE","CurrentGameHealth":"Healthy","CurrentPlayers":[{"PlayerId":"a"}]}"#,
    ),
];

fn server(state: &str) -> GameServer {
    let session = json!({"cookie": "é🎲", "initialPlayers": ["a", "b"]});
    let claims = json!([{"requestId": "match-81", "fingerprint": "", "session": session}]);
    let server = json!({
        "metadata": {"name": "arena-1", "namespace": "games",
                     "annotations": {"map": "dust", "agones.dev/last-allocated": "x"}},
        "spec": {},
        "status": {
            "state": state, "claims": claims, "nodeName": "n1", "address": "n1.example.com",
            "addresses": [{"type": "PodIP", "address": "10.0.0.9"},
                          {"type": "ExternalIP", "address": "192.0.2.1"}],
            "ports": [{"name": "game", "port": 7001, "containerPort": 7654}],
        },
    });
    serde_json::from_value(server).unwrap()
}

fn host() -> (Arc<Game>, Router) {
    let game = Arc::new(Game::new(CancellationToken::new(), None));
    (game.clone(), routes(game))
}

async fn send(routes: &Router, method: &str, path: &str, body: String) -> (u16, Value) {
    let request = http::Request::builder().method(method).uri(path);
    let request = request.body(Body::from(body)).unwrap();
    let reply = routes.clone().oneshot(request).await.unwrap();
    let status = reply.status().as_u16();
    let bytes = to_bytes(reply.into_body(), usize::MAX).await.unwrap();
    assert!(bytes.is_ascii());
    (status, serde_json::from_slice(&bytes).unwrap())
}

async fn beat(routes: &Router, body: Value) -> (u16, Value) {
    send(
        routes,
        "PATCH",
        "/v1/sessionHosts/arena-1",
        body.to_string(),
    )
    .await
}

#[tokio::test]
async fn every_dialect_plays_a_match() {
    let go_on = json!({"operation": "Continue", "nextHeartbeatIntervalMs": 1000});
    for (method, ending, body) in DIALECTS {
        let (game, routes) = host();
        let path = format!("/v1/sessionHosts/arena-1{ending}");
        let say = async |state| {
            let (status, reply) = send(&routes, method, &path, body.replace("STATE", state)).await;
            assert!(status == 200 && game.take_ping(), "{body}");
            reply
        };
        let known = || game.known_server().unwrap();
        let info = send(&routes, "POST", "/v1/metrics/arena-1/gsdkinfo", "{}".into());
        assert_eq!(info.await.0, 200);
        assert_eq!(say("StandingBy").await, go_on, "before the first report");

        game.keep_locally(server("Starting"));
        assert_eq!(say("Initializing").await, go_on);
        assert_eq!(known().state(), ServerState::Starting);
        assert_eq!(say("StandingBy").await, go_on);
        assert!(known().is_available());
        say("Active").await;
        assert_eq!(known().state(), ServerState::Allocated, "of its own accord");

        game.keep_locally(server("Allocated"));
        let session = json!({
            "sessionId": heartbeat::session_id("games", "match-81"),
            "sessionCookie": "é🎲", "initialPlayers": ["a", "b"], "metadata": {"map": "dust"},
        });
        for (state, operation) in [("StandingBy", "Active"), ("Active", "Continue")] {
            let reply = say(state).await;
            assert_eq!(reply["operation"], operation);
            assert_eq!(reply["sessionConfig"], session);
        }
        assert_eq!(known().status().players == ["a"], body.contains("\"a\""));
        assert_eq!(known().live_claims().len(), 1);

        game.keep_locally(server("Shutdown"));
        assert_eq!(say("Active").await["operation"], "Terminate");
        game.keep_locally(server("Allocated"));
        assert_eq!(say("Terminated").await["operation"], "Continue");
        assert!(known().state().is_final());
    }
}

#[tokio::test]
async fn heartbeats_that_say_nothing_new_cause_no_call() {
    let (game, routes) = host();
    let progress = CallProgress {
        level: LEVEL,
        ..CallProgress::default()
    };
    game.report(server("Starting"), true, &progress);
    let mut last = 0;
    for (players, calls) in [(["a", "b"], 2), (["b", "a"], 0), (["a", "c"], 1)] {
        let players = players.map(|id| json!({"PlayerId": id}));
        let body = json!({"CurrentGameState": "StandingBy", "CurrentPlayers": players});
        beat(&routes, body).await;
        let new = std::iter::from_fn(|| {
            last = game.call_after(last).now_or_never()?.sequence;
            Some(())
        });
        assert_eq!(new.count(), calls);
    }
}

#[tokio::test]
async fn unhealthy_is_silence_once_the_game_has_said_healthy() {
    let (game, routes) = host();
    for (health, pinged) in [
        ("Unhealthy", true),
        ("Healthy", true),
        ("Unhealthy", false),
        ("Healthy", true),
    ] {
        let body = json!({"CurrentGameState": "Active", "CurrentGameHealth": health});
        assert_eq!(
            (beat(&routes, body).await.0, game.take_ping()),
            (200, pinged)
        );
    }
}

#[tokio::test]
async fn a_bad_heartbeat_names_its_field_and_a_long_one_is_cut() {
    let (game, routes) = host();
    game.keep_locally(server("Allocated"));
    let active = r#"{"CurrentGameState": "Active"}"#;
    let odd = r#"{"CurrentGameState": "Active", "CurrentGameHealth": "Fine"}"#;
    for (id, body, status, field) in [
        ("arena-1", "{", 400, "body"),
        ("arena-1", "[]", 400, "CurrentGameState"),
        ("arena-1", odd, 400, "CurrentGameHealth"),
        ("arena-2", active, 404, "sessionHostId"),
    ] {
        let path = format!("/v1/sessionHosts/{id}");
        let (got, reply) = send(&routes, "PATCH", &path, body.into()).await;
        assert_eq!((got, game.take_ping()), (status, false));
        assert!(reply["message"].as_str().unwrap().starts_with(field));
    }
    let id = |number| format!("{number}{}", "é".repeat(100));
    let players: Vec<_> = (0..1200).map(|it| json!({"PlayerId": id(it)})).collect();
    let body = json!({"CurrentGameState": "Active", "CurrentPlayers": players});
    assert_eq!(beat(&routes, body).await.0, 200);
    assert_eq!(game.known_server().unwrap().status().players.len(), 1000);
}

#[test]
fn the_session_id_is_the_request_id_or_derived_from_it() {
    let uuid = "85FFE8DA-c82f-4035-86c5-9d2b5f42d6f6";
    assert_eq!(heartbeat::session_id("games", uuid), uuid);
    // Matchmakers may work this out too, so it must never change.
    assert_eq!(
        heartbeat::session_id("games", "match-81"),
        "6bd74691-c6e3-5126-9aa9-86545aadad1e"
    );
}

#[tokio::test]
async fn the_configuration_waits_for_an_address() {
    let folder = tempfile::tempdir().unwrap();
    let config = config::GsdkConfig {
        folder: folder.path().into(),
        build_metadata: [("mode".into(), "duel".into())].into(),
        heartbeats: "127.0.0.1:9358".parse().unwrap(),
    };
    let (game, _) = host();
    game.keep_locally(GameServer::default());
    assert!(config.provide(&game).now_or_never().is_none());
    game.keep_locally(server("Starting"));
    config.provide(&game).await.unwrap();

    let written: Value = serde_json::from_slice(&std::fs::read(config.file()).unwrap()).unwrap();
    let port = json!({"name": "game", "serverListeningPort": 7654, "clientConnectionPort": 7001});
    for (pointer, expected) in [
        ("/heartbeatEndpoint", json!("127.0.0.1:9358")),
        ("/sessionHostId", json!("arena-1")),
        ("/buildMetadata/mode", json!("duel")),
        ("/vmId", json!("n1")),
        ("/gamePorts/game", json!("7654")),
        ("/publicIpV4Address", json!("192.0.2.1")),
        ("/fullyQualifiedDomainName", json!("n1.example.com")),
        (
            "/gameServerConnectionInfo/publicIpV4Adress",
            json!("192.0.2.1"),
        ),
        ("/gameServerConnectionInfo/gamePortsConfiguration/0", port),
    ] {
        assert_eq!(written.pointer(pointer), Some(&expected), "{pointer}");
    }
    for key in ["logFolder", "sharedContentFolder", "certificateFolder"] {
        assert!(std::path::Path::new(written[key].as_str().unwrap()).is_dir());
    }
}

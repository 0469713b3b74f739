//! PlayFab's GSDK: a configuration file, and heartbeats whose replies tell the game what to do.

pub mod config;
mod heartbeat;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use heartbeat::{GameState, Heartbeat};
use http::{StatusCode, header};
use jiff::Timestamp;
use kube::ResourceExt;
use roadstead_model::resources::game_server::State as ServerState;
use roadstead_model::sdk::Action;
use serde_json::{Value, json};

use super::game::Game;

/// This is enough for ten thousand players.
const MAX_HEARTBEAT_BYTES: usize = 2 * 1024 * 1024;

struct HeartbeatHandler {
    game: Arc<Game>,
    /// The C# and Go SDKs say Unhealthy for as long as the game has no health callback. So
    /// Unhealthy counts only from a game that has also said Healthy.
    has_said_healthy: AtomicBool,
}

pub fn routes(game: Arc<Game>) -> Router {
    let handler = HeartbeatHandler {
        game,
        has_said_healthy: AtomicBool::new(false),
    };
    let heartbeats = post(handle_heartbeat).patch(handle_heartbeat);
    Router::new()
        .route("/v1/sessionHosts/{id}", heartbeats.clone())
        .route("/v1/sessionHosts/{id}/heartbeats", heartbeats)
        .route(
            "/v1/metrics/{id}/gsdkinfo",
            any(async |_: Bytes| reply(StatusCode::OK, &json!({}))),
        )
        .layer(DefaultBodyLimit::max(MAX_HEARTBEAT_BYTES))
        .with_state(Arc::new(handler))
}

/// This never waits for the agent, because one SDK gives up after a second, and another pauses for
/// minutes after a timeout.
async fn handle_heartbeat(
    State(handler): State<Arc<HeartbeatHandler>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Response {
    let heartbeat = match Heartbeat::parse(&body) {
        Ok(heartbeat) => heartbeat,
        Err(why) => return reply(StatusCode::BAD_REQUEST, &json!({"message": why})),
    };
    let (game, server) = (&handler.game, handler.game.known_server());
    if server.as_ref().is_some_and(|it| it.name_any() != id) {
        let why = "sessionHostId: this sidecar serves another server";
        return reply(StatusCode::NOT_FOUND, &json!({"message": why}));
    }

    if heartbeat.healthy == Some(true) {
        handler.has_said_healthy.store(true, Ordering::Relaxed);
    }
    if heartbeat.healthy != Some(false) || !handler.has_said_healthy.load(Ordering::Relaxed) {
        game.ping();
    }
    if (server.as_ref()).is_some_and(|it| it.status().players != heartbeat.players) {
        game.queue(Action::Players(heartbeat.players));
    }
    match (heartbeat.state, game.settled_state()) {
        // Ready is sent only once, since a game says StandingBy until it hears of its allocation.
        (GameState::StandingBy, Some(ServerState::Starting)) => game.ready(),
        // The game has called MarkAllocated, and its match must not pass for an idle server.
        (GameState::Active, Some(state)) if state.is_idle() => {
            let at = Timestamp::now();
            game.queue(Action::Allocate { at });
        }
        // This is a PlayFab game's word that it has loaded the match.
        (GameState::Active, _) if server.as_ref().is_some_and(|it| it.is_loading()) => {
            let (key, value) = ("loaded".into(), "true".into());
            game.queue(Action::Annotation { key, value });
        }
        (GameState::Ending, _) => game.shutdown(),
        _ => {}
    }
    let answer = heartbeat::answer(heartbeat.state, server.as_deref());
    reply(StatusCode::OK, &answer)
}

/// The reply is in ASCII, because the Unreal SDK drops one that has fewer characters than bytes.
fn reply(status: StatusCode, body: &Value) -> Response {
    let mut ascii = String::new();
    for unit in body.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    (status, [(header::CONTENT_TYPE, "application/json")], ascii).into_response()
}

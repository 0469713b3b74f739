//! The SDK over REST, in the shapes that Agones's gateway gives it.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::StreamExt;
use http::{StatusCode, header};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tonic::{Code, Status};

use crate::proto::agones_sdk::{Empty, GameServer};
use crate::sidecar::game::Game;

/// The bound on one JSON message. Kubernetes allows this much for all of an object's annotations.
const MAX_MESSAGE_BYTES: usize = 256 * 1024;

type Reply<T> = Result<Json<T>, Failure>;

pub fn routes(game: Arc<Game>) -> Router {
    Router::new()
        .route("/ready", post(ready))
        .route("/shutdown", post(shutdown))
        .route("/health", post(health))
        .route("/gameserver", get(game_server))
        .route("/watch/gameserver", get(watch))
        .fallback(async || Failure(Status::not_found("this sidecar has no such call")))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .with_state(game)
}

async fn ready(State(game): State<Arc<Game>>, body: Bytes) -> Reply<Empty> {
    let Empty {} = message(&body)?;
    game.ready();
    Ok(Json(Empty {}))
}

async fn shutdown(State(game): State<Arc<Game>>, body: Bytes) -> Reply<Empty> {
    let Empty {} = message(&body)?;
    game.shutdown();
    Ok(Json(Empty {}))
}

/// Each JSON object is a ping, counted as it arrives: a game may keep one request open for life.
async fn health(State(game): State<Arc<Game>>, body: Body) -> Reply<Empty> {
    let mut chunks = body.into_data_stream();
    let mut unread = Vec::new();
    let mut pinged = false;
    while let Some(chunk) = chunks.next().await {
        unread.extend_from_slice(&chunk.map_err(bad_body)?);
        let mut pings = serde_json::Deserializer::from_slice(&unread).into_iter::<Option<Empty>>();
        for ping in pings.by_ref() {
            match ping {
                Ok(_) => game.ping(),
                Err(error) if error.is_eof() => break,
                Err(error) => return Err(bad_body(error)),
            }
            pinged = true;
        }
        let read = pings.byte_offset();
        unread.drain(..read);
        if unread.len() > MAX_MESSAGE_BYTES {
            return Err(bad_body(format!("over {MAX_MESSAGE_BYTES} bytes")));
        }
    }
    if !pinged || !unread.trim_ascii().is_empty() {
        return Err(bad_body("a ping is a whole JSON object, such as {}"));
    }
    Ok(Json(Empty {}))
}

async fn game_server(State(game): State<Arc<Game>>) -> Reply<GameServer> {
    super::get(&game).await.map(Json).map_err(Failure)
}

async fn watch(State(game): State<Arc<Game>>) -> impl IntoResponse {
    #[derive(Serialize)]
    struct Line {
        result: GameServer,
    }
    let lines = super::watch(&game)
        .map(|result| serde_json::to_string(&Line { result }).map(|line| line + "\n"));
    (
        [(header::CONTENT_TYPE, "application/json")],
        Body::from_stream(lines),
    )
}

/// Engines differ in the content type that they send, and some send no body, so neither is required.
fn message<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T, Failure> {
    let first = serde_json::Deserializer::from_slice(body)
        .into_iter::<Option<T>>()
        .next();
    let message = first.transpose().map_err(bad_body)?;
    Ok(message.flatten().unwrap_or_default())
}

fn bad_body(why: impl std::fmt::Display) -> Failure {
    Failure(Status::invalid_argument(format!("body: {why}")))
}

struct Failure(Status);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status) = self;
        let http_status = match status.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let code = i32::from(status.code());
        let body = json!({"code": code, "message": status.message(), "details": []});
        (http_status, Json(body)).into_response()
    }
}

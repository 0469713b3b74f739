//! The Agones SDK, as two thin adapters over [`Game`](super::game::Game).

pub mod grpc;
pub mod rest;
mod view;

use futures::{Stream, StreamExt};
use tonic::Status;

use super::game::Game;
use crate::proto::agones_sdk as sdk;

async fn get(game: &Game) -> Result<sdk::GameServer, Status> {
    match game.server().await {
        Ok(server) => Ok(view::of(&server)),
        Err(error) => Err(Status::unavailable(error.to_string())),
    }
}

fn watch(game: &Game) -> impl Stream<Item = sdk::GameServer> + use<> {
    game.versions().map(|server| view::of(&server))
}

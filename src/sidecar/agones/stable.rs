//! The calls of the SDK's stable API that the gRPC and REST adapters share.

use futures::{Stream, StreamExt, future};
use roadstead_model::sdk::Action;
use roadstead_proto::agones_sdk::{self as sdk, Empty, KeyValue};

use super::view;
use crate::game::{CallError, Game};

pub async fn get(game: &Game) -> Result<sdk::GameServer, CallError> {
    game.server().await.map(|server| view::of(&server))
}

/// A write that changes nothing that a game can see, such as a hold, sends no event.
pub fn watch(game: &Game) -> impl Stream<Item = sdk::GameServer> + use<> {
    let mut last = None;
    game.versions().filter_map(move |server| {
        let view = view::of(&server);
        let mut content = view.clone();
        if let Some(meta) = &mut content.object_meta {
            (meta.generation, meta.resource_version) = Default::default();
        }
        let before = last.replace(content);
        future::ready((before != last).then_some(view))
    })
}

pub async fn set_label(game: &Game, KeyValue { key, value }: KeyValue) -> Result<Empty, CallError> {
    game.change(Action::Label { key, value }).await?;
    Ok(Empty {})
}

pub async fn annotate(game: &Game, KeyValue { key, value }: KeyValue) -> Result<Empty, CallError> {
    game.change(Action::Annotation { key, value }).await?;
    Ok(Empty {})
}

//! The Agones SDK, as two thin adapters over [`Game`].

mod beta;
pub mod grpc;
pub mod rest;
#[cfg(test)]
mod tests;
mod view;

use futures::{Stream, StreamExt, future};
use tonic::{Code, Status};

use super::game::Game;
use super::ledger::CallError;
use crate::proto::agones_sdk::{self as sdk, Empty, KeyValue};
use crate::session::{Action, Refusal};

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let code = match error {
            CallError::Refused(Refusal::Invalid(_)) => Code::InvalidArgument,
            // As in Agones.
            CallError::Refused(Refusal::Unfit(_)) => Code::Unknown,
            CallError::NotHeard | CallError::NotStored | CallError::SeatNotConfirmed => {
                Code::Unavailable
            }
            CallError::Full => Code::ResourceExhausted,
            CallError::OldAgent => Code::Unimplemented,
        };
        Self::new(code, error.to_string())
    }
}

async fn get(game: &Game) -> Result<sdk::GameServer, CallError> {
    game.server().await.map(|server| view::of(&server))
}

/// A write that changes nothing that a game can see, such as a hold, is no event.
fn watch(game: &Game) -> impl Stream<Item = sdk::GameServer> + use<> {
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

async fn set_label(game: &Game, KeyValue { key, value }: KeyValue) -> Result<Empty, CallError> {
    game.change(Action::Label { key, value }).await?;
    Ok(Empty {})
}

async fn annotate(game: &Game, KeyValue { key, value }: KeyValue) -> Result<Empty, CallError> {
    game.change(Action::Annotation { key, value }).await?;
    Ok(Empty {})
}

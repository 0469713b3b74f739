//! Edits one particular server through the store.

use roadstead_model::claims::Refusal;
use roadstead_model::resources::game_server::GameServer;

use crate::keys::ServerKey;
use crate::store::{ChangeError, Outcome, Store};

/// Edits that server, unless it is gone or another has taken its name.
pub async fn edit_server(
    store: &Store,
    server: &GameServer,
    edit: impl Fn(&mut GameServer) + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let key = ServerKey::of(server);
    ignore_if_obsolete(store.change(&key, if_same_server(server, edit)).await)
}

/// Makes the edit refuse a later server of the same name.
pub fn if_same_server<E: Fn(&mut GameServer)>(
    server: &GameServer,
    edit: E,
) -> impl Fn(&mut GameServer) -> Result<(), Refusal> + use<E> {
    let uid = server.metadata.uid.clone();
    move |server| {
        (server.metadata.uid == uid)
            .then(|| edit(server))
            .ok_or(Refusal::Unavailable)
    }
}

/// A server that has moved on, or is gone, needs no second try.
pub fn ignore_if_obsolete(outcome: Outcome) -> anyhow::Result<()> {
    match outcome {
        Ok(_) | Err(ChangeError::Refused(_) | ChangeError::Gone) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

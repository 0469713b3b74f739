//! How others hear of the store's changes.

use std::sync::Arc;

use roadstead_model::claims::Edit;
use roadstead_model::resources::game_server::GameServer;

use crate::keys::ServerKey;

/// The leader hears of changes through this. Both calls run under the store's lock.
pub trait Observer: Send + Sync {
    /// The projection changed. `None` means that the server is new, or gone.
    fn projected(&self, key: &ServerKey, before: Option<&GameServer>, after: Option<&GameServer>);

    /// A newer version is stored. The edit that this returns is queued before anyone can read it.
    fn stored(&self, before: Option<&GameServer>, after: &GameServer) -> Option<Edit>;
}

/// Hears of each stored version that this replica learns of, and of the one that it knew before,
/// whether or not the replica leads. It runs under the store's lock.
pub type VersionListener = Box<dyn Fn(Option<&GameServer>, &Arc<GameServer>) + Send>;

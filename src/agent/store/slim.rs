//! Trims a server before the store keeps it.

use std::sync::Arc;

use roadstead_model::resources::game_server::GameServer;

/// Drops what would only take up memory.
pub fn slim(mut server: GameServer) -> Arc<GameServer> {
    server.metadata.managed_fields = None;
    // The parser allocates space for four items in each list.
    if let Some(status) = &mut server.status {
        status.addresses.shrink_to_fit();
        status.ports.shrink_to_fit();
        status.claims.shrink_to_fit();
        status.ended_claims.shrink_to_fit();
        for claim in &mut status.claims {
            claim.attempts.shrink_to_fit();
        }
    }
    Arc::new(server)
}

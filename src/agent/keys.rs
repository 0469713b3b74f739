//! The keys by which servers and fleets are looked up.

use kube::ResourceExt;
use roadstead_model::resources::game_server::GameServer;
use roadstead_platform::cluster::ObjectKey;

pub type ServerKey = ObjectKey;
pub type FleetKey = ObjectKey;

/// Names the fleet that owns a server. A standalone server may carry a fleet's label to be selected
/// with it, but the fleet must not retire it.
pub fn fleet_of(server: &GameServer) -> Option<FleetKey> {
    server.spec.revision.as_ref()?;
    Some(FleetKey {
        namespace: server.namespace()?,
        name: server.fleet()?.to_owned(),
    })
}

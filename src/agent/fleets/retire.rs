//! Which idle servers go when a fleet has too many.

use crate::agent::index::{FleetKey, Stage};
use crate::agent::store::{Refusal, ServerKey, Table};
use crate::resources::game_server::{GameServer, State};

pub const RETIRED: &str = "Retired";

/// The least advanced first, and among those the ones on the emptiest nodes.
pub fn choose(
    table: &Table,
    fleet: &FleetKey,
    revision: impl Fn(&str) -> bool,
    count: u32,
) -> Vec<ServerKey> {
    let Some(census) = table.index().census(fleet).filter(|_| count > 0) else {
        return Vec::new();
    };
    let mut idle: Vec<_> = (census.groups(revision))
        .filter(|(stage, _)| *stage != Stage::Busy)
        .flat_map(|(stage, names)| names.iter().map(move |name| (stage, name)))
        .filter_map(|(stage, name)| {
            let key = ServerKey::new(&fleet.namespace, name);
            let load = table
                .index()
                .load(&table.projected(&key)?.status().node_name);
            Some((stage, load, key))
        })
        .collect();
    idle.sort_unstable();
    idle.into_iter()
        .take(count as usize)
        .map(|(_, _, key)| key)
        .collect()
}

/// The write is conditional, so a server that was taken in the meantime is spared.
pub fn retire(server: &mut GameServer) -> Result<(), Refusal> {
    if !server.state().is_idle() {
        return Err(Refusal::Unavailable);
    }
    server.end(State::Shutdown, RETIRED, None);
    Ok(())
}

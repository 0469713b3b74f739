//! A request's players. The hub routes by their latencies, and a PlayFab game is told their names.

use std::collections::BTreeMap;

use super::{Error, Session, syntax};

const MAX_PLAYERS: usize = 1024;
const MAX_REGIONS: usize = 64;
/// A session is stored on its server, and sent to the game with each heartbeat.
const MAX_COOKIE_BYTES: usize = 8 << 10;
const MAX_INITIAL_PLAYER_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Player {
    pub id: String,
    /// The key is the region.
    pub latency_ms: BTreeMap<String, u32>,
}

pub(super) fn validate(players: &[Player], preferred_regions: &[String]) -> Result<(), Error> {
    syntax::at_most("players", players.len(), MAX_PLAYERS, "players")?;
    for (index, player) in players.iter().enumerate() {
        if !player.id.is_empty() {
            syntax::short_text(&format!("players[{index}].id"), &player.id)?;
        }
        let field = format!("players[{index}].latencyMs");
        validate_regions(&field, player.latency_ms.keys())?;
    }
    validate_regions("preferredRegions", preferred_regions.iter())
}

fn validate_regions<'a>(
    field: &str,
    mut regions: impl ExactSizeIterator<Item = &'a String>,
) -> Result<(), Error> {
    syntax::at_most(field, regions.len(), MAX_REGIONS, "regions")?;
    regions.try_for_each(|region| syntax::short_text(field, region))
}

/// The fields are named by the caller, since each protocol has its own spelling.
pub fn validate_session(
    session: &Session,
    cookie_field: &str,
    players_field: &str,
) -> Result<(), Error> {
    let cookie = session.cookie.len();
    syntax::at_most(cookie_field, cookie, MAX_COOKIE_BYTES, "bytes")?;
    let (field, players) = (players_field, &session.initial_players);
    syntax::at_most(field, players.len(), MAX_PLAYERS, "players")?;
    let bytes = players.iter().map(String::len).sum();
    syntax::at_most(field, bytes, MAX_INITIAL_PLAYER_BYTES, "bytes")
}

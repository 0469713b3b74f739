//! Reads a heartbeat in any SDK's dialect, and writes the one reply that all of them accept.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use roadstead_model::resources::game_server::{GameServer, State};
use roadstead_model::sdk::{MAX_VALUE_BYTES, MAX_VALUES};
use serde_json::{Value, json};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// This is the shortest interval that every SDK accepts. The Java SDK fails if none is given.
const INTERVAL_MS: u32 = 1000;
/// Nothing ends a draining match. But a game may turn its players out at the time that it is
/// given, so that is far enough off for a match to finish.
const DRAIN_LEAD: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GameState {
    Initializing,
    StandingBy,
    Active,
    Ending,
}

#[derive(Debug, PartialEq)]
pub struct Heartbeat {
    pub state: GameState,
    pub healthy: Option<bool>,
    /// The players are sorted, so that a game's reordering causes no write.
    pub players: Vec<String>,
}

impl Heartbeat {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let body: Value = serde_json::from_slice(body).map_err(|error| format!("body: {error}"))?;
        let word = |key| field(&body, key).as_str().map(str::to_ascii_lowercase);
        let state = match word("CurrentGameState").as_deref() {
            Some("invalid" | "initializing" | "quarantined") => GameState::Initializing,
            Some("standingby") => GameState::StandingBy,
            Some("active") => GameState::Active,
            Some("terminating" | "terminated") => GameState::Ending,
            _ => return Err("CurrentGameState: must be a state, such as StandingBy".into()),
        };
        let healthy = match word("CurrentGameHealth").as_deref() {
            None | Some("") => None,
            Some("healthy") => Some(true),
            Some("unhealthy") => Some(false),
            Some(_) => return Err("CurrentGameHealth: must be Healthy or Unhealthy".into()),
        };
        // A list that cannot be stored whole is cut, since a refused heartbeat would end the match.
        let players = field(&body, "CurrentPlayers").as_array().into_iter();
        let ids: BTreeSet<&str> = (players.flatten())
            .filter_map(|player| field(player, "PlayerId").as_str())
            .map(|id| &id[..id.floor_char_boundary(MAX_VALUE_BYTES)])
            .collect();
        Ok(Self {
            state,
            healthy,
            players: ids.into_iter().take(MAX_VALUES).map(Into::into).collect(),
        })
    }
}

/// The SDKs differ in the case of their keys.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    let found = fields.find(|(name, _)| name.eq_ignore_ascii_case(key));
    found.map_or(&Value::Null, |(_, value)| value)
}

pub fn answer(game: GameState, server: Option<&GameServer>) -> Value {
    let operation = match (game, server.map(GameServer::state)) {
        // The Unity SDK throws if it is told this when it is Active already.
        (GameState::StandingBy, Some(State::Allocated)) => "Active",
        (_, Some(state)) if state.is_final() && game != GameState::Ending => "Terminate",
        _ => "Continue",
    };
    let mut reply = json!({"operation": operation, "nextHeartbeatIntervalMs": INTERVAL_MS});
    if let Some(server) = server.filter(|server| server.state() == State::Allocated) {
        reply["sessionConfig"] = session_config(server);
    }
    // Maintenance is the only warning that the GSDK has. The C++ SDK reads whole seconds.
    if let Some(time) = server.and_then(maintenance_time) {
        reply["nextScheduledMaintenanceUtc"] = json!(format!("{time:.0}"));
    }
    reply
}

fn maintenance_time(server: &GameServer) -> Option<Timestamp> {
    let of_drain = || server.status().drain_time?.checked_add(DRAIN_LEAD).ok();
    server.warning().map(|it| it.end_time).or_else(of_drain)
}

/// The session comes from the request that began the match.
fn session_config(server: &GameServer) -> Value {
    let claim = server.live_claims().first();
    let origin = claim.map_or_else(|| server.name_any(), |claim| claim.request_id.clone());
    let session = claim.and_then(|claim| claim.session.clone());
    let session = session.unwrap_or_default();
    // A key with a prefix belongs to some tool, and not to the matchmaker.
    let metadata: BTreeMap<_, _> = (server.annotations().iter())
        .filter(|(key, _)| !key.contains('/'))
        .collect();
    json!({
        "sessionId": session_id(&server.namespace().unwrap_or_default(), &origin),
        "sessionCookie": session.cookie,
        "initialPlayers": session.initial_players,
        "metadata": metadata,
    })
}

/// Two SDKs fail on an id that is not a UUID, so any other request id is turned into one, in a way
/// that a matchmaker can repeat.
pub fn session_id(namespace: &str, request_id: &str) -> String {
    if request_id.parse::<Hyphenated>().is_ok() {
        return request_id.to_owned();
    }
    let name = format!("roadstead.dev/{namespace}/{request_id}");
    Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).to_string()
}

//! What a server remembers of each request that has it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LaterFields, Seats};
use crate::resources::schema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The caller's id for the match.
    pub request_id: String,
    /// A hash of what was asked for, to tell a retry from another use of the id.
    pub fingerprint: String,
    /// When the request took the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// The calls that may have disclosed the address. When all are revoked, nobody knows of the
    /// server, and it is reclaimed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<ClaimAttempt>,
    /// True once there were too many attempts to list, or players were found connected. The claim
    /// is then never revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// Set until the caller commits. The game sees nothing of a claim that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// What the request did to the counters and lists, so that it can be undone.
    #[serde(default, skip_serializing_if = "Seats::is_empty")]
    pub seats: Seats,
    /// The generation of the server that first had these seats. They stand once the sidecar has
    /// confirmed it, and until then give way to the game's own players.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    /// When it was committed, if it was a hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed: Option<Timestamp>,
    /// What the request's metadata replaced in a running match. It stays for some seconds, so that
    /// the game can be shown each of several requests that were stored together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Box<ReplacedMetadata>>,
    /// What a PlayFab game is told of its match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Session>,
    #[serde(flatten)]
    pub later: LaterFields,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClaimAttempt {
    /// The attempt's id.
    pub id: String,
    /// The term of the leader that wrote it. Later terms have higher numbers.
    pub epoch: u64,
    /// Its sender waits for the game to load, and the attempt is revoked if the sender falls silent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lapses: bool,
}

/// The metadata waits here, so a hold that ends leaves none behind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// When the claim ends, unless it is committed.
    pub expires: Timestamp,
    /// Labels that the commit puts on the server.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations that the commit puts on the server.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplacedMetadata {
    /// Each label's earlier value, or null if it had none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Option<String>>,
    /// The same for annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// Text from the matchmaker for the game.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cookie: String,
    /// The players that the game should expect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub initial_players: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndedClaim {
    /// The caller's id for the match.
    pub request_id: String,
    /// When the request took the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub since: Option<Timestamp>,
    /// When the claim ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub until: Option<Timestamp>,
    /// True for a hold that was never committed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// Released, Reclaimed, HoldExpired, Departed, GameMovedOn, Empty or TooLong. Without one, the
    /// claim ended with the server, for the server's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub later: LaterFields,
}

impl EndedClaim {
    pub const RELEASED: &str = "Released";
    /// No reply has carried the server's address.
    pub const RECLAIMED: &str = "Reclaimed";
    pub const HOLD_EXPIRED: &str = "HoldExpired";
    /// The request's players have left a shared server.
    pub const DEPARTED: &str = "Departed";
    /// The game has called Ready or Reserve after its match.
    pub const GAME_MOVED_ON: &str = "GameMovedOn";

    pub fn of(claim: &Claim, reason: Option<&str>) -> Self {
        Self {
            request_id: claim.request_id.clone(),
            since: claim.since,
            until: None,
            held: claim.hold.is_some(),
            reason: reason.map(str::to_owned),
            later: LaterFields::new(),
        }
    }

    /// The same as its claim's.
    pub fn key(&self) -> (&str, Option<Timestamp>) {
        (&self.request_id, self.since)
    }
}

impl Claim {
    /// When the game was first shown the claim.
    pub fn shown(&self) -> Option<Timestamp> {
        self.committed.or(self.since)
    }

    /// Tells the claim from an earlier or later one of its request id.
    pub fn key(&self) -> (&str, Option<Timestamp>) {
        (&self.request_id, self.since)
    }
}

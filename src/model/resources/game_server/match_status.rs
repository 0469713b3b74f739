//! The clocks of a match whose server has `spec.match`. They are stored, so that a new leader goes
//! on from them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LaterFields;
use crate::resources::schema;

/// A game sets this to `true`, with `SetAnnotation("loaded", "true")`.
pub const LOADED_ANNOTATION: &str = "agones.dev/sdk-loaded";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchStatus {
    /// When the game was given the match.
    #[schemars(schema_with = "schema::timestamp")]
    pub start_time: Timestamp,
    /// When the server is ended, unless its game has loaded the match by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub load_deadline: Option<Timestamp>,
    /// Since when the match has had no player.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub empty_since: Option<Timestamp>,
    /// Set once the game has been told that its match is at a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<LimitWarning>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub later: LaterFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LimitWarning {
    /// The limit that was reached: Empty or TooLong.
    pub limit: Limit,
    /// When the game's grace period is over.
    #[schemars(schema_with = "schema::timestamp")]
    pub end_time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Limit {
    Empty,
    TooLong,
}

impl Limit {
    /// The `status.reason` of a server that it ends.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::TooLong => "TooLong",
        }
    }
}

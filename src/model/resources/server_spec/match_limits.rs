//! The limits that a server's spec puts on each of its matches.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchLimits {
    /// Makes replies wait until the game says that it has loaded the match. A server that has not
    /// said so in this time is ended, and another is tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 290))]
    pub load_timeout_seconds: Option<i32>,
    /// Ends a match that has had no player for this long. The game is warned, and then has its
    /// pod's `terminationGracePeriodSeconds`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2_592_000))]
    pub empty_seconds: Option<i32>,
    /// Where the game counts its players. A PlayFab game needs none, since its GSDK reports them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub players: Option<PlayerSource>,
    /// Ends a match that has lasted this long, after the same warning and grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 31_536_000))]
    pub max_seconds: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.list) != has(self.counter)")
    .message("give either a list or a counter"))]
pub struct PlayerSource {
    /// The name of a list that has a value for each player.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub list: Option<String>,
    /// The name of a counter whose count is the number of players.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub counter: Option<String>,
}

//! `GameServer`: one game process and its state.
//!
//! It is written on every allocation, so it is small, and it has no status subresource: state,
//! request id and metadata change in one conditional write.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;
use super::server_spec::ServerSpec;

pub const FLEET_LABEL: &str = "roadstead.dev/fleet";
/// Existing matchmakers select on this one.
pub const AGONES_FLEET_LABEL: &str = "agones.dev/fleet";
/// Games made for Agones watch this annotation to learn of an allocation.
pub const LAST_ALLOCATED_ANNOTATION: &str = "agones.dev/last-allocated";

/// Fields that a later release wrote, which this one must write back.
pub type LaterFields = BTreeMap<String, serde_json::Value>;

/// What to run: a revision of a fleet's template, or a template of the server's own.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "roadstead.dev",
    version = "v1",
    kind = "GameServer",
    doc = "One game process: its pod, its address and who has it.",
    namespaced,
    status = "GameServerStatus",
    category = "roadstead",
    shortname = "rgs",
    derive = "PartialEq",
    derive = "Default",
    validation = Rule::new("!has(oldSelf.status) || has(self.status)")
        .message("status holds the server's match and must not be dropped; use apply or patch, not replace"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.address"),
    printcolumn(name = "Port", type_ = "integer", json_path = ".status.ports[0].port"),
    printcolumn(name = "Node", type_ = "string", json_path = ".status.nodeName"),
    printcolumn(
        name = "Request",
        type_ = "string",
        json_path = ".status.claims[0].requestId"
    ),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[x_kube(validation = Rule::new("has(self.revision) != has(self.template)")
    .message("give a template; only a fleet's servers name a revision instead")
    .field_path(".template"))]
#[serde(rename_all = "camelCase")]
pub struct GameServerSpec {
    /// The ControllerRevision that holds the fleet's template. Only `sdk` and `health` are copied
    /// from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(flatten)]
    pub own: ServerSpec,
    #[serde(flatten)]
    #[schemars(skip)]
    pub later: LaterFields,
}

/// What the server is doing. The agent writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GameServerStatus {
    /// Starting, Ready, Held (for a caller), Reserved (by the game) or Allocated; in the end,
    /// Unhealthy or Shutdown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// One word for why the server is stuck or has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The details of the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Where players connect.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// The ports at that address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// The node that runs the pod.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// The requests that have this server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Claim>,
    /// The number of the game's last stored SDK call, so that a resent one counts once.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schemars(with = "i64")]
    pub sdk_sequence: u64,
    #[serde(flatten)]
    #[schemars(skip)]
    pub later: LaterFields,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum State {
    Starting,
    Ready,
    Held,
    Reserved,
    Allocated,
    Unhealthy,
    Shutdown,
}

impl State {
    /// No state follows these.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Unhealthy | Self::Shutdown)
    }

    /// Nobody depends on the server, so it may be retired.
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Starting | Self::Ready)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    /// The name from the spec.
    pub name: String,
    /// The number to connect to.
    #[schemars(schema_with = "schema::port")]
    pub port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The caller's id for the match.
    pub request_id: String,
    /// A hash of what was asked for, to tell a retry from another use of the id.
    pub fingerprint: String,
    /// When the request took the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub since: Option<Timestamp>,
    /// The calls that may have disclosed the address. When all are revoked, nobody knows of the
    /// server, and it is reclaimed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<ClaimAttempt>,
    /// True once there were too many attempts to list. The claim is then never revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// Earlier attempts of this request that the hub gave up on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub supersedes: Vec<SupersededAttempt>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub later: LaterFields,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimAttempt {
    /// The attempt's id.
    pub id: String,
    /// The term of the leader that wrote it.
    #[schemars(with = "i64")]
    pub epoch: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SupersededAttempt {
    /// The member that it was sent to.
    pub member: String,
    /// The attempt's id.
    pub attempt: String,
    /// When that member stops accepting it.
    #[schemars(schema_with = "schema::timestamp")]
    pub expires: Timestamp,
}

static NO_STATUS: GameServerStatus = GameServerStatus {
    state: None,
    reason: None,
    message: None,
    address: String::new(),
    ports: Vec::new(),
    node_name: String::new(),
    claims: Vec::new(),
    sdk_sequence: 0,
    later: BTreeMap::new(),
};

impl GameServer {
    pub fn status(&self) -> &GameServerStatus {
        self.status.as_ref().unwrap_or(&NO_STATUS)
    }

    pub fn status_mut(&mut self) -> &mut GameServerStatus {
        self.status.get_or_insert_default()
    }

    /// A server that is being deleted counts as Shutdown.
    pub fn state(&self) -> State {
        let stored = self.status().state.unwrap_or(State::Starting);
        if self.metadata.deletion_timestamp.is_some() && !stored.is_final() {
            return State::Shutdown;
        }
        stored
    }

    /// The game can call Ready a moment before the agent has recorded where it runs.
    pub fn is_available(&self) -> bool {
        self.state() == State::Ready && !self.status().address.is_empty()
    }

    pub fn fleet(&self) -> Option<&str> {
        self.metadata
            .labels
            .as_ref()?
            .get(FLEET_LABEL)
            .map(String::as_str)
    }

    pub fn live_claims(&self) -> &[Claim] {
        match self.state() {
            State::Allocated | State::Held => &self.status().claims,
            _ => &[],
        }
    }

    pub fn last_allocated(&self) -> Option<&str> {
        let annotations = self.metadata.annotations.as_ref()?;
        annotations
            .get(LAST_ALLOCATED_ANNOTATION)
            .map(String::as_str)
    }

    /// Moves to a state that is not final. Leaving a match frees its request ids.
    pub fn enter(&mut self, state: State) {
        let status = self.status_mut();
        status.state = Some(state);
        status.reason = None;
        status.message = None;
        if !matches!(state, State::Allocated | State::Held) {
            status.claims.clear();
        }
    }

    /// Moves to a final state. The first reason stands.
    pub fn end(&mut self, state: State, reason: &str, message: Option<&str>) {
        if !self.state().is_final() {
            self.enter(state);
            self.explain(reason, message);
        }
    }

    pub fn explain(&mut self, reason: &str, message: Option<&str>) {
        /// Messages quote the API server and the kubelet, which set no limit.
        const LONGEST_MESSAGE: usize = 512;
        let status = self.status_mut();
        status.reason = Some(reason.to_owned());
        status.message = message.map(|text| text.chars().take(LONGEST_MESSAGE).collect());
    }
}

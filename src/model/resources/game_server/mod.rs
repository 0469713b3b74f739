//! `GameServer`: one game process and its state.
//!
//! It is written on every allocation, so it is small, and it has no status subresource: state,
//! request id and metadata change in one conditional write.

mod address;
mod claim;
mod drain;
mod ended;
mod later_fields;
mod match_clocks;
mod match_status;
mod route;
mod seats;
mod stored_claims;
mod transitions;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub use address::{Address, Port};
pub use claim::{Claim, ClaimAttempt, EndedClaim, Hold, ReplacedMetadata, Session};
pub use drain::{DRAIN_ANNOTATION, DrainReason};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema, ResourceExt};
pub use later_fields::LaterFields;
pub use match_status::{LOADED_ANNOTATION, Limit, LimitWarning, MatchStatus};
pub use route::{NOT_REACHABLE, REACHABLE};
use schemars::JsonSchema;
pub use seats::{CapacityChange, Contents, CounterChange, ListChange, Seats};
use serde::{Deserialize, Serialize};

use super::counters::{Counter, List};
use super::schema;
use super::server_spec::ServerSpec;

pub const FLEET_LABEL: &str = "roadstead.dev/fleet";
/// Existing matchmakers select on this one.
pub const AGONES_FLEET_LABEL: &str = "agones.dev/fleet";
/// On a server's pod: the server's name.
pub const SERVER_LABEL: &str = "roadstead.dev/gameserver";
/// On every game pod, since Agones's users select on it.
pub const AGONES_ROLE: (&str, &str) = ("agones.dev/role", "gameserver");
/// Games made for Agones watch this annotation to learn of an allocation.
pub const LAST_ALLOCATED_ANNOTATION: &str = "agones.dev/last-allocated";

/// Keeps a server that is being deleted until its pod has gone.
pub const FINALIZER: &str = "roadstead.dev/pod";

/// A value of `status.withheld`.
pub const NODE_CORDONED: &str = "NodeCordoned";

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
    selectable = ".status.state",
    selectable = ".status.nodeName",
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
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url", priority = 1),
    printcolumn(name = "Withheld", type_ = "string", json_path = ".status.withheld", priority = 1),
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
    /// The ControllerRevision that holds the fleet's template. Only what the sidecar needs is
    /// copied from it.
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
    /// When the server turned Unhealthy or Shutdown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub end_time: Option<Timestamp>,
    /// Where players connect.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// Every address of the node and the pod, with its type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Address>,
    /// Where players connect to a server that has an ingress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The ports at the address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// The node's ports that the sidecar takes under host networking.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<i32>")]
    pub sidecar_ports: Vec<u16>,
    /// The node that runs the pod.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// When that node was created, for the scheduling NewestNode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub node_created: Option<Timestamp>,
    /// One word for why the server is not given out, and sells no more seats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
    /// When a Reserved server turns Ready again. Without it, that is up to the game.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub reserved_until: Option<Timestamp>,
    /// The counters by name. They include seats that are only held.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1000))]
    pub counters: BTreeMap<String, Counter>,
    /// The lists by name. They include seats that are only held.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1000))]
    pub lists: BTreeMap<String, List>,
    /// The players that a PlayFab game reports as connected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub players: Vec<String>,
    /// The requests that have this server, oldest first. Each has its requestId and the time since
    /// which it has the server, and may have a hold and seats. The rest is the agent's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "stored_claims::read")]
    #[schemars(schema_with = "schema::unchecked_objects")]
    pub claims: Vec<Claim>,
    /// The latest requests that had this server, and why they no longer do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ended_claims: Vec<EndedClaim>,
    /// True once someone whom the claims do not list has had a part in the match. The server then
    /// outlives its last claim.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// What an idle game had where requests now have seats. Whatever it adds is another player.
    #[serde(default, skip_serializing_if = "Contents::is_empty")]
    pub before_match: Contents,
    /// The clocks of the present match, if the spec has `match`.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub current_match: Option<Box<MatchStatus>>,
    /// When the game was first asked to finish its match, by the annotation roadstead.dev/drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::timestamp")]
    pub drain_time: Option<Timestamp>,
    /// Empty unless something is wrong, or a route is being set up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The number of the game's last stored SDK call, so that a resent one counts once.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schemars(with = "i64")]
    pub sdk_sequence: u64,
    /// The numbers of the latest SDK calls that were refused, so that a resent one is refused too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<i64>")]
    pub sdk_refused: Vec<u64>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub later: LaterFields,
}

impl GameServerStatus {
    /// Removes these claims and undoes their seats, the latest first.
    pub fn drop_claims(&mut self, mut dropped: impl FnMut(&Claim) -> bool) {
        let dropped: Vec<Claim> = self.claims.extract_if(.., |it| dropped(it)).collect();
        for claim in dropped.iter().rev() {
            claim.seats.undo(&mut self.counters, &mut self.lists);
        }
    }

    /// The part of a counter's count that the game cannot see yet. A game that sets the count must
    /// have this added, or it would give away seats that are held.
    pub(crate) fn held_count(&self, counter: &str) -> i64 {
        (self.held_seats().filter_map(|it| it.counters.get(counter)))
            .fold(0, |sum, change| sum.saturating_add(change.added))
    }

    /// The same for a list.
    pub(crate) fn held_values<'a>(&'a self, list: &'a str) -> impl Iterator<Item = &'a String> {
        (self.held_seats().filter_map(move |it| it.lists.get(list))).flat_map(|it| &it.added)
    }

    fn held_seats(&self) -> impl Iterator<Item = &Seats> {
        let held = self.claims.iter().filter(|claim| claim.hold.is_some());
        held.map(|claim| &claim.seats)
    }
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

static NO_STATUS: GameServerStatus = GameServerStatus {
    state: None,
    reason: None,
    message: None,
    end_time: None,
    address: String::new(),
    ports: Vec::new(),
    node_name: String::new(),
    addresses: Vec::new(),
    url: None,
    sidecar_ports: Vec::new(),
    node_created: None,
    withheld: None,
    reserved_until: None,
    counters: BTreeMap::new(),
    lists: BTreeMap::new(),
    players: Vec::new(),
    claims: Vec::new(),
    ended_claims: Vec::new(),
    shared: false,
    before_match: Contents::NONE,
    current_match: None,
    drain_time: None,
    conditions: Vec::new(),
    sdk_sequence: 0,
    sdk_refused: Vec::new(),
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

    /// Whether a request may start a match here.
    pub fn is_available(&self) -> bool {
        self.state() == State::Ready && self.is_offered()
    }

    /// Whether a request may join the match. Held seats count as a match, or each of a burst of
    /// holds would open a server of its own. On a cordoned node, the request must pick it out.
    pub fn is_joinable(&self) -> bool {
        let has_seats = |claim: &Claim| !claim.seats.is_empty();
        let is_cordoned = self.status().withheld.as_deref() == Some(NODE_CORDONED);
        (self.is_offered() || is_cordoned)
            && match self.state() {
                State::Allocated => self.warning().is_none(),
                State::Held => self.live_claims().iter().any(has_seats),
                _ => false,
            }
    }

    /// The game can call Ready a moment before the agent has recorded where it runs.
    fn is_offered(&self) -> bool {
        !self.status().address.is_empty() && self.status().withheld.is_none()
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

    pub fn current_match(&self) -> Option<&MatchStatus> {
        (self.status().current_match.as_deref()).filter(|_| self.state() == State::Allocated)
    }

    pub fn warning(&self) -> Option<LimitWarning> {
        self.current_match()?.warning
    }

    pub fn last_allocated(&self) -> Option<&str> {
        let annotations = self.metadata.annotations.as_ref()?;
        annotations
            .get(LAST_ALLOCATED_ANNOTATION)
            .map(String::as_str)
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        (self.live_claims().iter()).filter_map(|claim| claim.hold.as_ref())
    }

    /// What selectors are matched against: the labels once every hold is committed.
    pub fn promised_labels(&self) -> Cow<'_, BTreeMap<String, String>> {
        let mut labels = Cow::Borrowed(self.labels());
        for hold in self.holds().filter(|hold| !hold.labels.is_empty()) {
            labels.to_mut().extend(hold.labels.clone());
        }
        labels
    }

    /// The server as if no uncommitted hold had been made.
    pub fn as_game_sees_it(&self) -> GameServer {
        let mut seen = self.clone();
        if let Some(status) = &mut seen.status {
            status.drop_claims(|claim| claim.hold.is_some());
            status.ended_claims.clear();
            if status.state == Some(State::Held) {
                status.state = Some(State::Ready);
            }
        }
        seen
    }
}

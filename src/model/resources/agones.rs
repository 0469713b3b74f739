//! What we read of Agones's own resources, and the claim that the hub leaves on its servers.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde::{Deserialize, Deserializer, Serialize};

use super::counters::{Counter, List};
use super::game_server::{Address, LAST_ALLOCATED_ANNOTATION};

pub const GROUP: &str = "agones.dev";
/// A digest of the request id, which is too long for a label. It is what a lookup selects on.
pub const REQUEST_LABEL: &str = "roadstead.dev/request";
/// That label's value on a server whose address no caller got.
pub const ABANDONED: &str = "abandoned";
/// A [`Claim`] as JSON. Agones never removes a key, so there is one, and each request replaces it.
pub const CLAIM_ANNOTATION: &str = "roadstead.dev/claim";
/// A fleet has one GameServerSet for each version of its template, so that serves as the revision.
pub const SET_LABEL: &str = "agones.dev/gameserverset";
/// Where Agones's chart puts its allocator.
pub const ALLOCATOR_NAMESPACE: &str = "agones-system";
pub const ALLOCATOR_SERVICE: &str = "agones-allocator";

/// How far the allocator's clock may be ahead of the hub's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Server {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub status: ServerStatus,
}

/// They take many times the memory of the rest, and a list holds all of a cluster's servers.
fn without_managed_fields<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    Ok(ObjectMeta {
        managed_fields: None,
        ..ObjectMeta::deserialize(from)?
    })
}

/// Agones writes null for an empty list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerStatus {
    pub state: String,
    pub address: String,
    pub node_name: String,
    pub ports: Option<Vec<Port>>,
    pub addresses: Option<Vec<Address>>,
    counters: Option<BTreeMap<String, Counter>>,
    lists: Option<BTreeMap<String, StoredList>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub name: String,
    pub port: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct StoredList {
    capacity: i64,
    values: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Fleet {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: serde_json::Value,
}

/// The latest request that the hub placed on a server. Live servers store it, so a later release
/// must still read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub request_id: String,
    pub fingerprint: String,
    /// When the hub asked for the server. Claims of the last release lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When the attempt that took the server expired.
    pub expires: Timestamp,
    /// Those that may have disclosed the address.
    pub attempts: Vec<String>,
    /// There were too many attempts to list, so it is never abandoned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// The request may have joined a match, and Agones does not say whether it did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The hub is about to delete the server. This tells the estimator why it went.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deletion {
    Released,
    Reclaimed,
}

impl Claim {
    pub fn read(annotations: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(CLAIM_ANNOTATION)?).ok()
    }

    /// Whether a caller may have been told of the server.
    pub fn is_disclosed(&self) -> bool {
        self.kept || !self.attempts.is_empty()
    }

    pub fn to_annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// A claim stays on a server that is allocated again without the hub. Only the time of that
    /// allocation shows that the match is now somebody else's.
    pub fn is_latest_allocation(&self, annotations: &BTreeMap<String, String>) -> bool {
        let stamp = annotations.get(LAST_ALLOCATED_ANNOTATION);
        let allocated = stamp.and_then(|it| it.parse::<Timestamp>().ok());
        allocated.is_some_and(|it| it.duration_since(self.expires) <= CLOCK_SKEW)
    }
}

impl Server {
    fn is_in(&self, state: &str) -> bool {
        self.status.state == state && self.metadata.deletion_timestamp.is_none()
    }

    pub fn is_ready(&self) -> bool {
        self.is_in("Ready")
    }

    pub fn is_allocated(&self) -> bool {
        self.is_in("Allocated")
    }

    /// The claim whose match is running, if there is one.
    pub fn live_claim(&self) -> Option<Claim> {
        let claim = Claim::read(self.annotations()).filter(|_| self.is_allocated())?;
        (claim.is_disclosed() && claim.is_latest_allocation(self.annotations())).then_some(claim)
    }

    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.state, "Shutdown" | "Unhealthy" | "Error")
            || self.metadata.deletion_timestamp.is_some()
    }
}

impl ServerStatus {
    pub fn counters(&self) -> BTreeMap<String, Counter> {
        self.counters.clone().unwrap_or_default()
    }

    pub fn lists(&self) -> BTreeMap<String, List> {
        let list = |it: &StoredList| List {
            capacity: it.capacity,
            values: it.values.clone().unwrap_or_default(),
        };
        let lists = self.lists.iter().flatten();
        lists.map(|(name, it)| (name.clone(), list(it))).collect()
    }
}

impl Fleet {
    /// A template gives its counters and lists in the same form as a server's status.
    pub fn server_seats(&self) -> ServerStatus {
        let spec = &self.spec["template"]["spec"];
        ServerStatus {
            counters: Deserialize::deserialize(&spec["counters"]).unwrap_or_default(),
            lists: Deserialize::deserialize(&spec["lists"]).unwrap_or_default(),
            ..ServerStatus::default()
        }
    }

    pub fn server_labels(&self) -> BTreeMap<String, String> {
        let labels = self.spec["template"]["metadata"]["labels"].as_object();
        (labels.into_iter().flatten())
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
            .collect()
    }
}

macro_rules! resource {
    ($type:ty, $kind:literal, $plural:literal) => {
        impl kube::Resource for $type {
            type DynamicType = ();
            type Scope = k8s_openapi::NamespaceResourceScope;

            fn kind(_: &()) -> Cow<'_, str> {
                $kind.into()
            }

            fn group(_: &()) -> Cow<'_, str> {
                GROUP.into()
            }

            fn version(_: &()) -> Cow<'_, str> {
                "v1".into()
            }

            fn plural(_: &()) -> Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource!(Server, "GameServer", "gameservers");
resource!(Fleet, "Fleet", "fleets");

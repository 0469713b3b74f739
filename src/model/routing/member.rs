//! What routing knows of a member.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use crate::allocation::Key;
use crate::resources::member_cluster::{Beacon, MemberCluster, MemberClusterSpec};

const SKIP_REBUILD: &str = "roadstead.dev/skip-rebuild";

/// The part of a `MemberCluster` that a hub replica keeps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberProfile {
    pub name: String,
    /// A member that leaves and joins again has another.
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub spec: MemberClusterSpec,
    pub leaving: bool,
    /// The same cluster has already joined under another name. This member's estimate is then the
    /// other's.
    pub duplicate: bool,
    /// An operator has said that the store's rebuild need not wait for this member.
    pub skips_rebuild: bool,
    /// Where its agent listens. Empty until registration has found that.
    pub endpoints: Vec<String>,
    /// These are the beacons of the spec, or else those that registration has found.
    pub beacons: Vec<Beacon>,
    /// These are the conditions that the leader last wrote. Routing does not read them.
    pub conditions: Vec<Condition>,
}

impl From<MemberCluster> for MemberProfile {
    fn from(member: MemberCluster) -> Self {
        let status = member.status.clone().unwrap_or_default();
        Self {
            name: member.name_any(),
            uid: member.uid().unwrap_or_default(),
            skips_rebuild: (member.annotations().get(SKIP_REBUILD)).is_some_and(|it| it == "true"),
            leaving: member.metadata.deletion_timestamp.is_some(),
            duplicate: member.is_duplicate(),
            labels: member.metadata.labels.unwrap_or_default(),
            beacons: match member.spec.beacons.is_empty() {
                true => status.beacons,
                false => member.spec.beacons.clone(),
            },
            spec: member.spec,
            endpoints: status.endpoints,
            conditions: status.conditions,
        }
    }
}

impl MemberProfile {
    /// Whether registration has looked for its agent and has never found it. Such a member has been
    /// given nothing. One that has not been looked at may have matches from a hub that was lost.
    pub fn was_never_reached(&self) -> bool {
        self.endpoints.is_empty() && self.conditions.iter().any(|it| it.type_ == "Ready")
    }

    /// The member's name for one of the hub's allocations, if it serves that namespace.
    /// Every call asks this of every member, so it copies only what is renamed.
    pub fn member_key<'k>(&self, key: &'k Key) -> Option<Cow<'k, Key>> {
        let namespace = self.spec.member_namespace(&key.namespace)?;
        if namespace == key.namespace {
            return Some(Cow::Borrowed(key));
        }
        Some(Cow::Owned(Key {
            namespace: namespace.to_owned(),
            request_id: key.request_id.clone(),
        }))
    }

    /// The reverse of [`Self::member_key`].
    pub fn hub_key(&self, key: &Key) -> Option<Key> {
        Some(Key {
            namespace: self.hub_namespace(&key.namespace)?.to_owned(),
            request_id: key.request_id.clone(),
        })
    }

    /// The hub's name for one of the member's namespaces, if it has one.
    pub fn hub_namespace<'a>(&'a self, namespace: &'a str) -> Option<&'a str> {
        match &self.spec.namespaces {
            Some(map) => Some(map.iter().find(|(_, ours)| *ours == namespace)?.0),
            None => Some(namespace),
        }
    }
}

/// Whether a member's estimate shows a server for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Ready,
    Unknown,
    Empty,
    /// No server there could match the request, even if it were free.
    NoMatch,
    NoSuchFleet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// It has lately finished no call, or has just fallen silent.
    Stalled,
    Down,
}

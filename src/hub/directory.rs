//! The members and policies as last seen. They stay in use while the hub's API server is away.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use tokio::sync::watch;

use super::contact::Contact;
use super::throttle::Throttle;
use crate::allocation::Key;
use crate::resources::allocation_policy::AllocationPolicy;
use crate::resources::member_cluster::{MemberCluster, MemberClusterSpec};

/// Readers clone the `Arc`, so no lock is held across a call to a member.
pub type Directory = watch::Receiver<Arc<Federation>>;

#[derive(Clone, Default)]
pub struct Federation {
    pub members: BTreeMap<String, Arc<Site>>,
    /// By namespace and name.
    pub policies: BTreeMap<(String, String), Arc<AllocationPolicy>>,
}

/// A member: what its administrator declared, and what this replica knows of it first hand.
pub struct Site {
    pub profile: Profile,
    pub contact: Arc<Contact>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub spec: MemberClusterSpec,
    pub leaving: bool,
    /// Its estimate is another member's, so it says nothing of where an id is.
    pub duplicate: bool,
    /// Where its agent listens. Empty until registration has found that.
    pub endpoints: Vec<String>,
    /// What the leader last found. Routing does not read them.
    pub conditions: Vec<Condition>,
}

impl From<MemberCluster> for Profile {
    fn from(member: MemberCluster) -> Self {
        let status = member.status.clone().unwrap_or_default();
        Self {
            name: member.name_any(),
            leaving: member.metadata.deletion_timestamp.is_some(),
            duplicate: member.is_duplicate(),
            labels: member.metadata.labels.unwrap_or_default(),
            spec: member.spec,
            endpoints: status.endpoints,
            conditions: status.conditions,
        }
    }
}

impl Profile {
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

impl Federation {
    pub fn policy(&self, namespace: &str, name: &str) -> Option<&AllocationPolicy> {
        let policy = self.policies.get(&(namespace.into(), name.into()));
        policy.map(Arc::as_ref)
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> + Clone {
        self.members.values().map(|site| &site.profile)
    }

    /// The members that serve the key's namespace, by name, each with its own name for the key.
    pub fn places<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = Place<'a>> {
        self.members.values().filter_map(move |site| {
            let key = site.profile.member_key(key)?;
            (!site.profile.duplicate).then_some(Place { site, key })
        })
    }
}

/// Where one allocation would be at one member.
#[derive(Clone)]
pub struct Place<'a> {
    pub site: &'a Site,
    /// In the member's namespace.
    pub key: Cow<'a, Key>,
}

impl<'a> Place<'a> {
    pub fn member(&self) -> &'a str {
        &self.site.profile.name
    }

    pub fn contact(&self) -> &'a Arc<Contact> {
        &self.site.contact
    }

    pub fn throttle(&self) -> Arc<Throttle> {
        self.site.contact.throttles.of(&self.key.namespace)
    }
}

//! What the watches have shown, and the part of it that concerns one member.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::estimator::{self, Kind};
use crate::cluster::Change;
use crate::resources::member_cluster::MemberCluster;

#[derive(Default)]
pub struct Snapshot {
    members: Cache<MemberCluster>,
    objects: [Cache<DynamicObject>; 3],
}

#[derive(Clone, PartialEq)]
pub struct View {
    pub member: Arc<MemberCluster>,
    pub source: Source,
    /// For the provider Agones.
    pub allocator_secret: Option<Arc<DynamicObject>>,
    /// The estimator's objects, by `Kind`.
    pub objects: [Option<Arc<DynamicObject>>; 3],
    /// Every member's name, and its endpoints as last stored.
    pub members: Arc<BTreeMap<String, Vec<String>>>,
}

/// The Secret that the member names. A snapshot knows only those of the hub's namespace, and
/// `source::complete` the others.
#[derive(Clone, PartialEq)]
pub enum Source {
    Found(Arc<DynamicObject>),
    Missing,
    Forbidden,
}

impl View {
    pub fn name(&self) -> &str {
        self.member.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn object(&self, kind: Kind) -> Option<&DynamicObject> {
        self.objects[kind as usize].as_deref()
    }
}

impl Snapshot {
    pub fn update_members(&mut self, change: Change<MemberCluster>) {
        self.members.update(change);
    }

    pub fn update_objects(&mut self, kind: Kind, change: Change<DynamicObject>) {
        self.objects[kind as usize].update(change);
    }

    /// By the member's uid. There are none while a watch is stale: unknown is not missing.
    pub fn views(&self) -> Option<HashMap<String, View>> {
        if !self.members.fresh || self.objects.iter().any(|cache| !cache.fresh) {
            return None;
        }
        let endpoints = self.members.by_name.iter().map(|(name, member)| {
            let status = member.status.iter();
            (
                name.clone(),
                status.flat_map(|it| it.endpoints.clone()).collect(),
            )
        });
        let members: Arc<BTreeMap<_, _>> = Arc::new(endpoints.collect());
        let find = |kind: Kind, name: &str| self.objects[kind as usize].by_name.get(name).cloned();
        let views = self.members.by_name.iter().map(|(name, member)| {
            let view = View {
                member: member.clone(),
                source: find(Kind::Secret, &member.spec.kubeconfig_secret_ref.name)
                    .map_or(Source::Missing, Source::Found),
                allocator_secret: find(Kind::Secret, &member.spec.allocator_secret(name))
                    .filter(|_| member.spec.is_agones()),
                objects: Kind::ALL.map(|kind| find(kind, &estimator::name(name))),
                members: members.clone(),
            };
            (member.uid().unwrap_or_default(), view)
        });
        Some(views.collect())
    }
}

struct Cache<K> {
    by_name: BTreeMap<String, Arc<K>>,
    fresh: bool,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self {
            by_name: BTreeMap::new(),
            fresh: false,
        }
    }
}

impl<K: ResourceExt> Cache<K> {
    fn update(&mut self, change: Change<K>) {
        match change {
            Change::Listed(all) => {
                let named = all.into_iter().map(|it| (it.name_any(), Arc::new(it)));
                self.by_name = named.collect();
                self.fresh = true;
            }
            Change::Applied(object) => {
                self.by_name.insert(object.name_any(), Arc::new(object));
            }
            Change::Deleted(object) => {
                self.by_name.remove(&object.name_any());
            }
            Change::Lost(_) => self.fresh = false,
        }
    }
}

pub fn secret_value(secret: &DynamicObject, key: &str) -> Option<Vec<u8>> {
    STANDARD.decode(secret.data["data"][key].as_str()?).ok()
}

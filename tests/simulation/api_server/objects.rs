//! The objects in a model API server, and every version that they have had.

use std::collections::BTreeMap;

use axum::body::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time as KubeTime};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::runtime::clock::{self, Time};

/// A status code and its reason.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{1} ({0})")]
pub struct Failure(pub u16, pub &'static str);

pub const NOT_FOUND: Failure = Failure(404, "NotFound");
const CONFLICT: Failure = Failure(409, "Conflict");
pub const BAD_REQUEST: Failure = Failure(400, "BadRequest");

/// What a request is about.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub resource: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// A list or a watch has only the objects with this name.
    pub only: Option<String>,
    /// A list has only the objects with each of these labels, given as `KEY` or `KEY=VALUE`.
    pub labels: Vec<String>,
}

/// The resource, the namespace and the name.
type Key = (String, String, String);

impl Target {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self {
            resource: resource.into(),
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            ..Self::default()
        }
    }

    pub fn parse(path: &str) -> Option<Self> {
        let parts = Vec::from_iter(path.split('/'));
        let (["", "api", _, rest @ ..] | ["", "apis", _, _, rest @ ..]) = parts.as_slice() else {
            return None;
        };
        let (namespace, resource, name) = match *rest {
            [resource] => (None, resource, None),
            ["namespaces", namespace, resource] => (Some(namespace), resource, None),
            ["namespaces", namespace, resource, name] => (Some(namespace), resource, Some(name)),
            _ => return None,
        };
        Some(Self {
            resource: resource.into(),
            namespace: namespace.map(Into::into),
            name: name.map(Into::into),
            ..Self::default()
        })
    }

    fn key(&self) -> Key {
        let [namespace, name] =
            [&self.namespace, &self.name].map(|it| it.clone().unwrap_or_default());
        (self.resource.clone(), namespace, name)
    }

    fn selects(&self, object: &Object) -> bool {
        self.labels.iter().all(|term| {
            let mut labels = object.metadata.labels.iter().flatten();
            labels.any(|(key, value)| term == key || term.split_once('=') == Some((key, value)))
        })
    }

    fn covers(&self, (resource, namespace, name): &Key) -> bool {
        *resource == self.resource
            && self.namespace.as_ref().is_none_or(|it| it == namespace)
            && self.only.as_ref().is_none_or(|it| it == name)
    }
}

/// The contents stay text, since parsing them would take most of a run's time.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    api_version: String,
    kind: String,
    metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
}

impl Object {
    fn contents(&self) -> [Option<&str>; 3] {
        [&self.spec, &self.status, &self.data].map(|it| it.as_deref().map(RawValue::get))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone)]
pub struct Event {
    pub time: Time,
    pub kind: EventKind,
    key: Key,
    pub json: Bytes,
}

impl Event {
    pub fn resource(&self) -> &str {
        &self.key.0
    }
}

#[derive(Default)]
pub struct Objects {
    current: BTreeMap<Key, (Object, Bytes)>,
    /// The resourceVersion of each event is its position plus one.
    pub events: Vec<Event>,
    /// A watch cannot go on from an earlier version.
    oldest_watchable: u64,
}

impl Objects {
    pub fn version(&self) -> u64 {
        self.events.len() as u64
    }

    pub fn compact(&mut self) {
        self.oldest_watchable = self.version();
    }

    pub fn get(&self, target: &Target) -> Result<Bytes, Failure> {
        Ok(self.current.get(&target.key()).ok_or(NOT_FOUND)?.1.clone())
    }

    /// A list has one page. An API server may ignore a limit.
    pub fn list(&self, target: &Target) -> Bytes {
        let listed = self
            .current
            .iter()
            .filter(|(key, (object, _))| target.covers(key) && target.selects(object));
        let items = Vec::from_iter(listed.map(|(_, (_, json))| String::from_utf8_lossy(json)));
        let (version, items) = (self.version(), items.join(","));
        let metadata = format!(r#""metadata":{{"resourceVersion":"{version}"}}"#);
        format!(r#"{{"apiVersion":"v1","kind":"List",{metadata},"items":[{items}]}}"#).into()
    }

    /// Returns a line for each event after `version`, and moves that on.
    pub fn watch(&self, target: &Target, version: &mut u64) -> Result<Bytes, Failure> {
        if *version < self.oldest_watchable {
            return Err(Failure(410, "Expired"));
        }
        let mut lines = Vec::new();
        let events = self.events.get(*version as usize..).unwrap_or_default();
        for event in events.iter().filter(|it| target.covers(&it.key)) {
            lines.extend_from_slice(match event.kind {
                EventKind::Added => br#"{"type":"ADDED","object":"#,
                EventKind::Modified => br#"{"type":"MODIFIED","object":"#,
                EventKind::Deleted => br#"{"type":"DELETED","object":"#,
            });
            lines.extend_from_slice(&event.json);
            lines.extend_from_slice(b"}\n");
        }
        *version = self.version();
        Ok(lines.into())
    }

    pub fn create(&mut self, target: &Target, body: &[u8]) -> Result<Bytes, Failure> {
        let mut object: Object = serde_json::from_slice(body).map_err(|_| BAD_REQUEST)?;
        let (resource, namespace, _) = target.key();
        let key = (
            resource,
            namespace,
            object.metadata.name.clone().ok_or(BAD_REQUEST)?,
        );
        if self.current.contains_key(&key) {
            return Err(Failure(409, "AlreadyExists"));
        }
        let metadata = &mut object.metadata;
        metadata.namespace.clone_from(&target.namespace);
        metadata.uid = Some(format!("uid-{}", self.version()));
        metadata.generation = Some(1);
        metadata.creation_timestamp = Some(KubeTime(jiff::Timestamp::now()));
        metadata.managed_fields = None;
        self.record(EventKind::Added, key, object)
    }

    pub fn replace(&mut self, target: &Target, body: &[u8]) -> Result<Bytes, Failure> {
        let mut object: Object = serde_json::from_slice(body).map_err(|_| BAD_REQUEST)?;
        let key = target.key();
        // A write may create a Lease, so there it is the old uid that fails.
        let missing = match target.resource == "leases" {
            true => CONFLICT,
            false => NOT_FOUND,
        };
        let (stored, json) = self.current.get(&key).ok_or(missing)?;
        match &object.metadata.resource_version {
            None if target.resource == "configmaps" => {}
            None => return Err(Failure(422, "Invalid")),
            version if *version == stored.metadata.resource_version => {}
            Some(_) => return Err(CONFLICT),
        }
        let is_changed = object.contents() != stored.contents();
        object.metadata = ObjectMeta {
            labels: object.metadata.labels,
            annotations: object.metadata.annotations,
            ..stored.metadata.clone()
        };
        if !is_changed && object.metadata == stored.metadata {
            return Ok(json.clone());
        }
        *object.metadata.generation.get_or_insert(0) += i64::from(is_changed);
        self.record(EventKind::Modified, key, object)
    }

    pub fn delete(&mut self, target: &Target) -> Result<Bytes, Failure> {
        let (object, _) = self.current.remove(&target.key()).ok_or(NOT_FOUND)?;
        self.record(EventKind::Deleted, target.key(), object)
    }

    fn record(&mut self, kind: EventKind, key: Key, mut object: Object) -> Result<Bytes, Failure> {
        object.metadata.resource_version = Some((self.version() + 1).to_string());
        let json = Bytes::from(serde_json::to_vec(&object).map_err(|_| BAD_REQUEST)?);
        if kind != EventKind::Deleted {
            self.current.insert(key.clone(), (object, json.clone()));
        }
        self.events.push(Event {
            time: clock::now(),
            kind,
            key,
            json: json.clone(),
        });
        Ok(json)
    }
}

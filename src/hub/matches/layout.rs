//! Where the history is in the store, and in what form. Values are protobuf, and a later release
//! must still read them.
//!
//! | Key, under `history/` | Value |
//! |---|---|
//! | `heads/NAMESPACE` | A [`Head`]. Every write to the namespace is conditional on it. |
//! | `matches/NAMESPACE/ID/START` | A [`StoredMatch`] |
//! | `index/NAMESPACE/GROUP/START/ID` | An [`IndexEntry`] |
//! | `log/NAMESPACE/NUMBER` | A [`Segment`] |
//!
//! `GROUP` is the state and the outcome, and `START` is a [`Start`].

use std::fmt;

use prost::Message;
use roadstead_proto::etcd::KeyValue;
use roadstead_proto::v1;
use roadstead_proto::v1::r#match::State;

use crate::store::{Keyspace, Unavailable};

/// What a key costs in etcd's file beyond its name and value, with its share of half-empty pages.
const KEY_OVERHEAD: usize = 80;

#[derive(Clone, PartialEq, Message)]
pub struct Head {
    /// The log has the segments from `first` up to but not including `next`.
    #[prost(uint64, tag = "1")]
    pub first: u64,
    #[prost(uint64, tag = "2")]
    pub next: u64,
    /// The sum of the [`size`] of the namespace's keys.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct StoredMatch {
    #[prost(message, required, tag = "1")]
    pub record: v1::Match,
    /// The segment that has its last change. Once it has ended, it expires with that segment.
    #[prost(uint64, tag = "2")]
    pub segment: u64,
}

/// What a list filters by, and what the audit compares.
#[derive(Clone, PartialEq, Message)]
pub struct IndexEntry {
    #[prost(string, tag = "1")]
    pub fleet: String,
    #[prost(string, tag = "2")]
    pub cluster: String,
    #[prost(string, tag = "3")]
    pub game_server: String,
}

/// The changes of state that one write made.
#[derive(Clone, PartialEq, Message)]
pub struct Segment {
    /// When it was written, in Unix seconds.
    #[prost(int64, tag = "1")]
    pub time: i64,
    #[prost(message, repeated, tag = "2")]
    pub changes: Vec<Change>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(string, tag = "1")]
    pub request_id: String,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(enumeration = "State", tag = "3")]
    pub state: i32,
}

/// A match's start, in Unix nanoseconds. In a key it is inverted, so that the newest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Start(pub u64);

impl Start {
    pub fn of(record: &v1::Match) -> Self {
        let time = record.start_time.unwrap_or_default();
        let nanos = i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos);
        Self(nanos.try_into().unwrap_or(0))
    }
}

impl fmt::Display for Start {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", !self.0)
    }
}

/// Reads the `START/ID` with which a key of the index ends.
pub fn parse_position(text: &str) -> Option<(Start, &str)> {
    let (start, id) = text.split_once('/')?;
    Some((Start(!u64::from_str_radix(start, 16).ok()?), id))
}

/// The keys of one namespace.
pub struct Paths {
    root: String,
    namespace: String,
}

impl Paths {
    pub fn new(store: &Keyspace, namespace: &str) -> Self {
        Self {
            root: store.path("history"),
            namespace: namespace.into(),
        }
    }

    pub fn heads(store: &Keyspace) -> String {
        store.path("history/heads")
    }

    fn folder(&self, name: &str) -> String {
        format!("{}/{name}/{}", self.root, self.namespace)
    }

    pub fn head(&self) -> String {
        self.folder("heads")
    }

    pub fn matches_of(&self, id: &str) -> String {
        format!("{}/{id}", self.folder("matches"))
    }

    pub fn record(&self, id: &str, start: Start) -> String {
        format!("{}/{start}", self.matches_of(id))
    }

    pub fn group(&self, state: State, outcome: &str) -> String {
        format!("{}/{}.{outcome}", self.folder("index"), state.as_str_name())
    }

    pub fn segment(&self, number: u64) -> String {
        format!("{}/{number:016x}", self.folder("log"))
    }

    /// The keys and values that hold one match.
    pub fn entries(&self, stored: &StoredMatch) -> [(String, Vec<u8>); 2] {
        let record = &stored.record;
        let (id, start) = (&record.request_id, Start::of(record));
        let entry = IndexEntry {
            fleet: record.fleet.clone(),
            cluster: record.cluster.clone(),
            game_server: record.game_server.clone(),
        };
        let group = self.group(record.state(), &record.outcome);
        [
            (self.record(id, start), stored.encode_to_vec()),
            (format!("{group}/{start}/{id}"), entry.encode_to_vec()),
        ]
    }
}

pub fn size(key: impl AsRef<[u8]>, value: &[u8]) -> u64 {
    (key.as_ref().len() + value.len() + KEY_OVERHEAD) as u64
}

/// What follows the folder in the key.
pub fn name_in<'a>(folder: &str, stored: &'a KeyValue) -> Option<&'a str> {
    str::from_utf8(stored.key.get(folder.len() + 1..)?).ok()
}

/// A value that is damaged counts as missing, so that it holds up nothing else.
pub fn decode<T: Message + Default>(stored: &KeyValue) -> Option<T> {
    T::decode(stored.value.as_slice()).ok()
}

/// Returns the head and its revision. A namespace without history has the default.
pub fn decode_head(found: &[KeyValue]) -> Result<(Head, i64), Unavailable> {
    let Some(stored) = found.first() else {
        return Ok(Default::default());
    };
    let key = String::from_utf8_lossy(&stored.key);
    let head = decode(stored).ok_or_else(|| Unavailable(format!("its key {key} is damaged")))?;
    Ok((head, stored.mod_revision))
}

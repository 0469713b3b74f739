//! What each fleet of a member has for a selector to test.

use std::collections::BTreeMap;

use ahash::HashMap;
use roadstead_model::routing::{Attribute, FleetAttributes};
use roadstead_proto::estimator as wire;

/// Games choose their own labels, so these have a limit of their own. Passing it costs only the
/// wording of refusals, and not the estimate.
const MAX_BYTES: usize = 32 << 20;
/// Each string is taken to cost this much beside its text.
const STRING_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Attributes {
    by_namespace: HashMap<String, BTreeMap<String, FleetAttributes>>,
    bytes: usize,
    /// Nothing more is kept until the next stream.
    has_overflowed: bool,
}

impl Attributes {
    pub fn apply(&mut self, entry: wire::Attribute) {
        let Some(kind) = entry.kind.filter(|_| !self.has_overflowed) else {
            return;
        };
        let attribute = Attribute::from(kind);
        let size = size_of(&attribute) + entry.namespace.len() + entry.fleet.len();
        let fleets = self
            .by_namespace
            .entry(entry.namespace.clone())
            .or_default();
        let fleet = fleets.entry(entry.fleet.clone()).or_default();
        match (fleet.set(attribute, !entry.removed), entry.removed) {
            (true, false) => self.bytes += size,
            (true, true) => self.bytes -= size,
            (false, _) => {}
        }
        if fleet.is_empty() {
            fleets.remove(&entry.fleet);
        }
        if fleets.is_empty() {
            self.by_namespace.remove(&entry.namespace);
        }
        if self.bytes > MAX_BYTES {
            (self.by_namespace, self.has_overflowed) = (HashMap::default(), true);
        }
    }

    pub fn is_whole(&self) -> bool {
        !self.has_overflowed
    }

    pub fn in_namespace(&self, namespace: &str) -> Option<&BTreeMap<String, FleetAttributes>> {
        self.by_namespace.get(namespace)
    }
}

fn size_of(attribute: &Attribute) -> usize {
    let size = |text: &String| text.len() + STRING_BYTES;
    match attribute {
        Attribute::Label(key, value) => size(key) + size(value),
        Attribute::LabelKeys(keys) => STRING_BYTES + keys.iter().map(size).sum::<usize>(),
        Attribute::Counter(name, _) | Attribute::List(name, _) => size(name) + STRING_BYTES,
    }
}

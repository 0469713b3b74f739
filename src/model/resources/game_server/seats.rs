//! A record of what one request did to a server's counters and lists.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resources::counters::{Counter, List};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seats {
    /// By the counter's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, CounterChange>,
    /// By the list's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, ListChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterChange {
    /// What was added to the count; below 0 for a decrement.
    pub added: i64,
    /// True once the game has set the count, which no longer shows whose players it counts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recounted: bool,
    /// Set if the capacity changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<CapacityChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListChange {
    /// Values that were not there before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<String>,
    /// Values that were taken out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<String>,
    /// Set if the capacity changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<CapacityChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CapacityChange {
    /// The capacity before.
    pub from: i64,
    /// The capacity after.
    pub to: i64,
}

/// What was in the counters and lists where a request took the first seats. Empty ones are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Contents {
    /// Each counter's count.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, i64>,
    /// Each list's values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, Vec<String>>,
}

impl Contents {
    pub const NONE: Self = Self {
        counters: BTreeMap::new(),
        lists: BTreeMap::new(),
    };

    pub fn is_empty(&self) -> bool {
        *self == Self::NONE
    }
}

impl Seats {
    pub fn is_empty(&self) -> bool {
        self.counters.is_empty() && self.lists.is_empty()
    }

    /// False for a request that took a whole server, and at most set its capacities.
    pub(crate) fn takes_part(&self) -> bool {
        (self.counters.values()).any(|it| it.added != 0 || it.capacity.is_none())
            || (self.lists.values()).any(|it| !it.added.is_empty() || it.capacity.is_none())
    }

    /// Others may have changed the same counters and lists since, so this goes as far as their
    /// bounds allow, and never takes away what another added.
    pub fn undo(
        &self,
        counters: &mut BTreeMap<String, Counter>,
        lists: &mut BTreeMap<String, List>,
    ) {
        for (name, change) in &self.counters {
            if let Some(counter) = counters.get_mut(name) {
                let count = counter.count.saturating_sub(change.added).max(0);
                counter.capacity = restored(change.capacity, counter.capacity, count);
                counter.count = count.min(counter.capacity);
            }
        }
        for (name, change) in &self.lists {
            if let Some(list) = lists.get_mut(name) {
                let added: HashSet<&String> = change.added.iter().collect();
                list.values.retain(|value| !added.contains(value));
                list.capacity = restored(change.capacity, list.capacity, list.count());
                for value in &change.deleted {
                    if list.available() > 0 && !list.values.contains(value) {
                        list.values.push(value.clone());
                    }
                }
            }
        }
    }
}

/// The old capacity, unless someone has set another since, or the rest would not fit in it.
fn restored(change: Option<CapacityChange>, capacity: i64, count: i64) -> i64 {
    change
        .filter(|change| change.to == capacity && count <= change.from)
        .map_or(capacity, |change| change.from)
}

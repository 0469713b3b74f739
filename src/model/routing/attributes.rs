//! What a selector can test, gathered over a fleet's template and all of its servers.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_proto::estimator::attribute as wire;

use crate::allocation::{Counter, Expression, List, Operator};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    Label(String, String),
    /// These are all the keys of one server's labels, which shows the labels that it lacks.
    LabelKeys(BTreeSet<String>),
    /// A counter's name and capacity.
    Counter(String, i64),
    /// A list's name and capacity.
    List(String, i64),
}

impl Attribute {
    pub fn of_labels(labels: &BTreeMap<String, String>) -> impl Iterator<Item = Self> {
        let each = (labels.iter()).map(|(key, value)| Self::Label(key.clone(), value.clone()));
        each.chain([Self::LabelKeys(labels.keys().cloned().collect())])
    }

    pub fn of_seats(
        counters: &BTreeMap<String, Counter>,
        lists: &BTreeMap<String, List>,
    ) -> Vec<Self> {
        let counters = (counters.iter()).map(|(name, it)| Self::Counter(name.clone(), it.capacity));
        let lists = (lists.iter()).map(|(name, it)| Self::List(name.clone(), it.capacity));
        counters.chain(lists).collect()
    }
}

impl From<Attribute> for wire::Kind {
    fn from(attribute: Attribute) -> Self {
        match attribute {
            Attribute::Label(key, value) => Self::Label(wire::Label { key, value }),
            Attribute::LabelKeys(keys) => Self::LabelKeys(wire::LabelKeys {
                keys: keys.into_iter().collect(),
            }),
            Attribute::Counter(name, capacity) => Self::Counter(wire::Seats { name, capacity }),
            Attribute::List(name, capacity) => Self::List(wire::Seats { name, capacity }),
        }
    }
}

impl From<wire::Kind> for Attribute {
    fn from(kind: wire::Kind) -> Self {
        match kind {
            wire::Kind::Label(it) => Self::Label(it.key, it.value),
            wire::Kind::LabelKeys(it) => Self::LabelKeys(it.keys.into_iter().collect()),
            wire::Kind::Counter(it) => Self::Counter(it.name, it.capacity),
            wire::Kind::List(it) => Self::List(it.name, it.capacity),
        }
    }
}

/// The capacities that each counter, or each list, has somewhere.
pub(super) type Capacities = BTreeMap<String, BTreeSet<i64>>;

/// The attributes of one fleet. It does not say which server has which, so that a lookup costs the
/// same however many servers there are.
#[derive(Debug, Default, PartialEq)]
pub struct FleetAttributes {
    pub(super) labels: BTreeMap<String, BTreeSet<String>>,
    label_keys: BTreeSet<BTreeSet<String>>,
    pub(super) counters: Capacities,
    pub(super) lists: Capacities,
}

impl FleetAttributes {
    /// Adds or removes an attribute, and returns whether that changed anything.
    pub fn set(&mut self, attribute: Attribute, is_present: bool) -> bool {
        match attribute {
            Attribute::Label(key, value) => set_in(&mut self.labels, key, value, is_present),
            Attribute::LabelKeys(keys) if is_present => self.label_keys.insert(keys),
            Attribute::LabelKeys(keys) => self.label_keys.remove(&keys),
            Attribute::Counter(name, most) => set_in(&mut self.counters, name, most, is_present),
            Attribute::List(name, most) => set_in(&mut self.lists, name, most, is_present),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn has_label(&self, key: &str, value: &str) -> bool {
        self.labels.get(key).is_some_and(|it| it.contains(value))
    }

    pub(super) fn meets(&self, term: &Expression) -> bool {
        let values = self.labels.get(&term.key);
        let one_lacks_it = || self.label_keys.iter().any(|it| !it.contains(&term.key));
        match term.operator {
            Operator::In => values.is_some_and(|it| !it.is_disjoint(&term.values)),
            Operator::NotIn => {
                values.is_some_and(|it| !it.is_subset(&term.values)) || one_lacks_it()
            }
            Operator::Exists => values.is_some(),
            Operator::DoesNotExist => one_lacks_it(),
        }
    }
}

impl FromIterator<Attribute> for FleetAttributes {
    fn from_iter<I: IntoIterator<Item = Attribute>>(attributes: I) -> Self {
        let mut all = Self::default();
        for attribute in attributes {
            all.set(attribute, true);
        }
        all
    }
}

fn set_in<V: Ord>(
    sets: &mut BTreeMap<String, BTreeSet<V>>,
    key: String,
    value: V,
    is_present: bool,
) -> bool {
    if is_present {
        return sets.entry(key).or_default().insert(value);
    }
    let changed = sets.get_mut(&key).is_some_and(|it| it.remove(&value));
    if sets.get(&key).is_some_and(BTreeSet::is_empty) {
        sets.remove(&key);
    }
    changed
}

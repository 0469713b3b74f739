//! A map that knows its net changes, so that a relist which finds nothing new sends nothing.

use std::collections::BTreeMap;

pub struct Table<K, V> {
    pub rows: BTreeMap<K, V>,
    /// For each row set since the changes were last taken, what it was then.
    before: BTreeMap<K, Option<V>>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            before: BTreeMap::new(),
        }
    }
}

impl<K: Ord + Clone, V: PartialEq + Clone> Table<K, V> {
    pub fn set(&mut self, key: K, value: Option<V>) {
        let old = match value {
            Some(value) => self.rows.insert(key.clone(), value),
            None => self.rows.remove(&key),
        };
        self.before.entry(key).or_insert(old);
    }

    pub fn all(&self) -> impl Iterator<Item = (K, Option<V>)> {
        (self.rows.iter()).map(|(key, value)| (key.clone(), Some(value.clone())))
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = (K, Option<V>)> {
        let touched = std::mem::take(&mut self.before);
        touched.into_iter().filter_map(|(key, before)| {
            let now = self.rows.get(&key);
            (now != before.as_ref()).then(|| (key, now.cloned()))
        })
    }
}

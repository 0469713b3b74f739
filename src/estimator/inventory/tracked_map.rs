//! A map that knows its net changes, so that a relist which finds nothing new sends nothing.

use std::collections::BTreeMap;

pub struct TrackedMap<K, V> {
    pub rows: BTreeMap<K, V>,
    /// This holds the earlier value of each row that was set since the changes were last taken.
    before: BTreeMap<K, Option<V>>,
}

impl<K, V> Default for TrackedMap<K, V> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            before: BTreeMap::new(),
        }
    }
}

impl<K: Ord + Clone, V: PartialEq + Clone> TrackedMap<K, V> {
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

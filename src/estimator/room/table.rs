//! The objects of a kind that has few, by namespace and name.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::cluster::Change;

pub struct Table<T>(BTreeMap<(String, String), T>);

/// A cluster-scoped object has the empty namespace.
pub struct Row<T>((String, String), T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Row<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(from)?;
        let text = |field: &str| {
            object["metadata"][field]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        let body = T::deserialize(&object).map_err(D::Error::custom)?;
        Ok(Self((text("namespace"), text("name")), body))
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    pub fn observe(&mut self, change: Change<Row<T>>) {
        match change {
            Change::Listed(all) => self.0 = all.into_iter().map(|it| (it.0, it.1)).collect(),
            Change::Applied(Row(key, body)) => drop(self.0.insert(key, body)),
            Change::Deleted(Row(key, _)) => drop(self.0.remove(&key)),
            Change::Lost(_) => {}
        }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.0.get(&(namespace.to_owned(), name.to_owned()))
    }

    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a str, &'a T)> {
        (self.0.range((namespace.to_owned(), String::new())..))
            .take_while(move |(key, _)| key.0 == namespace)
            .map(|(key, object)| (&*key.1, object))
    }
}

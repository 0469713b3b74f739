//! Reads an object's key beside a type that leaves out the metadata, so that a `Cache` can keep it.

use roadstead_platform::cluster::ObjectKey;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub struct Keyed<T>(ObjectKey, T);

impl<T> Keyed<T> {
    pub fn into_entry(self) -> (ObjectKey, T) {
        (self.0, self.1)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(from)?;
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let body = T::deserialize(&object).map_err(D::Error::custom)?;
        Ok(Self(ObjectKey::new(text("namespace"), text("name")), body))
    }
}

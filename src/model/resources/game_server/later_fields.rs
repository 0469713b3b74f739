//! Keeps the fields of a stored server that this release does not know.

use std::collections::BTreeMap;

/// Fields that a later release wrote, which this one must write back.
pub type LaterFields = BTreeMap<String, serde_json::Value>;

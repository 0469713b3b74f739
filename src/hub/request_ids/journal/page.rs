//! Encodes a batch of revocations as a ConfigMap, and decodes it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use roadstead_model::allocation::{Key, Superseded, syntax};
use serde::{Deserialize, Serialize};

pub const LABEL: &str = "roadstead.dev/revocations";
/// With the longest names, these come to under [`MAX_BYTES`].
pub const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 192 * 1024;
const NAME_PREFIX: &str = "roadstead-revocations-";
const FORMAT_KEY: &str = "format";
const ENTRIES_KEY: &str = "entries";
/// Raise it only for a change that an earlier hub must not overlook. Unknown fields are ignored.
const FORMAT: &str = "1";

/// An attempt that a replica gave up on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub member: String,
    /// This is the member's name for the namespace, which a later change to the mapping does not
    /// affect.
    namespace: String,
    request_id: String,
    pub attempt: String,
    expires: Timestamp,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("its format is not this hub's")]
    OtherFormat,
    #[error("it is too large")]
    TooLarge,
    #[error("its entries do not parse")]
    Malformed,
}

impl Entry {
    pub fn new(key: &Key, attempt: &Superseded) -> Self {
        Self {
            member: attempt.member.clone(),
            namespace: key.namespace.clone(),
            request_id: key.request_id.clone(),
            attempt: attempt.attempt.clone(),
            expires: attempt.expires,
        }
    }

    pub fn key(&self) -> Key {
        Key {
            namespace: self.namespace.clone(),
            request_id: self.request_id.clone(),
        }
    }

    pub fn superseded(&self) -> Superseded {
        Superseded {
            member: self.member.clone(),
            attempt: self.attempt.clone(),
            expires: self.expires,
        }
    }

    /// A member would refuse an invalid name for ever, and cannot have given it a server.
    pub fn has_valid_names(&self) -> bool {
        syntax::namespace("", &self.namespace).is_ok()
            && syntax::request_id("", &self.request_id).is_ok()
            && syntax::request_id("", &self.attempt).is_ok()
    }
}

pub fn write(entries: &[&Entry]) -> ConfigMap {
    let entries = serde_json::json!(entries).to_string();
    let data = [(FORMAT_KEY, FORMAT.to_owned()), (ENTRIES_KEY, entries)];
    ConfigMap {
        metadata: ObjectMeta {
            generate_name: Some(NAME_PREFIX.into()),
            labels: Some([(LABEL.into(), "true".into())].into()),
            ..ObjectMeta::default()
        },
        data: Some(data.map(|(key, text)| (key.to_owned(), text)).into()),
        immutable: Some(true),
        ..ConfigMap::default()
    }
}

pub fn read(page: &ConfigMap) -> Result<Vec<Entry>, Unreadable> {
    let field = |key: &str| Some(page.data.as_ref()?.get(key)?.as_str());
    if field(FORMAT_KEY) != Some(FORMAT) {
        return Err(Unreadable::OtherFormat);
    }
    let text = field(ENTRIES_KEY).unwrap_or_default();
    if text.len() > MAX_BYTES {
        return Err(Unreadable::TooLarge);
    }
    match serde_json::from_str::<Vec<Entry>>(text) {
        Ok(entries) if entries.len() > MAX_ENTRIES => Err(Unreadable::TooLarge),
        Ok(entries) => Ok(entries),
        Err(_) => Err(Unreadable::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Unreadable::{Malformed, OtherFormat, TooLarge};
    use super::*;

    fn entry(field: &str, value: &str) -> Value {
        let mut entry = json!({
            "member": "eu", "namespace": "games", "requestId": "a",
            "attempt": "00ff", "expires": "2030-01-01T00:00:00Z",
        });
        entry[field] = value.into();
        entry
    }

    #[test]
    fn the_largest_page_is_read_back() {
        let longest = Entry {
            member: "m".repeat(253),
            namespace: "n".repeat(63),
            request_id: "r".repeat(128),
            attempt: "a".repeat(24),
            expires: Timestamp::MAX,
        };
        assert!(longest.has_valid_names());
        let page = write(&[&longest; MAX_ENTRIES]);
        assert_eq!(read(&page), Ok(vec![longest; MAX_ENTRIES]));
    }

    #[test]
    fn only_a_whole_page_of_this_format_is_read() {
        let page = |format: &str, entries: Value| json!({"format": format, "entries": entries.to_string()});
        let plain = entry("member", "eu");
        let huge = entry("member", &"m".repeat(MAX_BYTES));
        let too_many = vec![&plain; MAX_ENTRIES + 1];
        for (data, expected) in [
            (page("1", json!([plain, plain])), Ok(2)),
            (page("1", json!([entry("later", "field")])), Ok(1)),
            (page("2", json!([plain])), Err(OtherFormat)),
            (Value::Null, Err(OtherFormat)),
            (json!({"format": "1"}), Err(Malformed)),
            (page("1", json!([entry("expires", "soon")])), Err(Malformed)),
            (page("1", json!([huge])), Err(TooLarge)),
            (page("1", json!(too_many)), Err(TooLarge)),
        ] {
            let page = serde_json::from_value(json!({"data": data})).unwrap();
            assert_eq!(read(&page).map(|it| it.len()), expected, "{data}");
        }
    }

    #[test]
    fn a_name_that_no_member_accepts_is_noticed() {
        for (field, value) in [("namespace", "../a"), ("requestId", "a b"), ("attempt", "")] {
            let entry: Entry = serde_json::from_value(entry(field, value)).unwrap();
            assert!(!entry.has_valid_names(), "{field}");
        }
    }
}

//! Reads the revocations that a hub without a store kept in ConfigMaps.

use anyhow::ensure;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use roadstead_model::allocation::syntax;

use super::cluster::{JournalEntry, JournalPage};

pub const LABEL: &str = "roadstead.dev/revocations";

pub fn read(page: &ConfigMap) -> anyhow::Result<JournalPage> {
    let field = |key: &str| Some(page.data.as_ref()?.get(key)?.as_str());
    ensure!(field("format") == Some("1"), "its format is unknown");
    let mut entries: Vec<JournalEntry> =
        serde_json::from_str(field("entries").unwrap_or_default())?;
    // A member would refuse an invalid name for ever, and cannot have given it a server.
    entries.retain(|it| {
        syntax::namespace("", &it.namespace).is_ok()
            && syntax::request_id("", &it.request_id).is_ok()
            && syntax::request_id("", &it.attempt).is_ok()
    });
    let name = page.name_any();
    Ok(JournalPage { name, entries })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_page_is_read_as_it_was_written() {
        let entry = |field: &str, value: &str| {
            let mut entry = json!({
                "member": "eu", "namespace": "games", "requestId": "a",
                "attempt": "00ff", "expires": "2030-01-01T00:00:00Z",
            });
            entry[field] = value.into();
            entry
        };
        let page = |format: &str, entries: Value| json!({"format": format, "entries": entries.to_string()});
        let plain = entry("member", "eu");
        for (data, expected) in [
            (page("1", json!([plain, entry("later", "field")])), Some(2)),
            (
                page("1", json!([plain, entry("requestId", "a b")])),
                Some(1),
            ),
            (page("1", json!([entry("expires", "soon")])), None),
            (page("2", json!([plain])), None),
            (Value::Null, None),
        ] {
            let page = serde_json::from_value(json!({"data": data})).unwrap();
            let count = read(&page).ok().map(|it| it.entries.len());
            assert_eq!(count, expected, "{data}");
        }
    }
}

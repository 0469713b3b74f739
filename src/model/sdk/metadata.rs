//! A game's own labels and annotations. What passes here, an API server accepts too.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::Refusal;
use crate::allocation::syntax;
use crate::resources::game_server::GameServer;

/// The prefix keeps a game from setting the keys that fleets and requests depend on.
const PREFIX: &str = "agones.dev/sdk-";
/// Labels and annotations each have this limit. It is half of what Kubernetes allows an object's
/// annotations, and the rest is for those of a request.
const MAX_BYTES: usize = 128 * 1024;

pub fn set_label(server: &mut GameServer, key: &str, value: &str) -> Result<(), Refusal> {
    syntax::label_value("value", value).map_err(|it| Refusal::Invalid(it.message))?;
    let key = checked_key(server.labels(), key, value)?;
    server.labels_mut().insert(key, value.to_owned());
    Ok(())
}

pub fn set_annotation(server: &mut GameServer, key: &str, value: &str) -> Result<(), Refusal> {
    let key = checked_key(server.annotations(), key, value)?;
    server.annotations_mut().insert(key, value.to_owned());
    Ok(())
}

/// Gives the key as it is stored.
fn checked_key(map: &BTreeMap<String, String>, key: &str, value: &str) -> Result<String, Refusal> {
    let key = format!("{PREFIX}{key}");
    syntax::label_key("key", &key).map_err(|it| Refusal::Invalid(it.message))?;
    let others = (map.iter()).filter(|(other, _)| other.starts_with(PREFIX) && **other != key);
    let used: usize = others.map(|(key, value)| key.len() + value.len()).sum();
    if used + key.len() + value.len() > MAX_BYTES {
        return Err(Refusal::Invalid(format!(
            "value: a game's keys and values may total {MAX_BYTES} bytes"
        )));
    }
    Ok(key)
}

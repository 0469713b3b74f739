//! A revision is one version of a fleet's template.

use aws_lc_rs::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Kubernetes's own alphabet for generated names, which spells no words.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// One revision's servers and matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RevisionStatus {
    /// The revision's name.
    pub name: String,
    /// Its buildID, if it has one.
    #[serde(rename = "buildID", skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// Its Ready servers.
    #[schemars(with = "i32")]
    pub ready: u32,
    /// Its servers that have a match.
    #[schemars(with = "i32")]
    pub allocated: u32,
    /// Its recent matches that have ended, except for those lost with their node or pod.
    #[schemars(with = "i32")]
    pub ended: u32,
    /// Those of them that crashed, failed their health check or did not load.
    #[schemars(with = "i32")]
    pub failed: u32,
    /// True if more have failed than chance explains.
    pub failing: bool,
}

/// The same template always has the same name, so going back to one finds its servers.
pub fn revision_name(fleet: &str, template: &impl Serialize) -> String {
    let mut canonical = serde_json::json!(template);
    canonical.sort_all_objects();
    let hash = digest(&SHA256, canonical.to_string().as_bytes());
    format!("{fleet}-{}", spell(&hash.as_ref()[..10]))
}

/// Gives a letter of a name for each byte.
pub fn spell(bytes: &[u8]) -> String {
    let letter = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
    bytes.iter().map(letter).collect()
}

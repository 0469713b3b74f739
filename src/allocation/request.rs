//! What a caller asks for, and the rules that a request must meet.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{Error, Selector, syntax};

pub const DEFAULT_POLICY: &str = "default";

const MAX_SELECTORS: usize = 16;
const MAX_LABELS: usize = 64;
/// Half of what Kubernetes allows on an object, which leaves room for the template and the game.
const MAX_ANNOTATION_BYTES: usize = 128 << 10;

/// 120 bits rule out an accidental match, and keep the stored server small.
const FINGERPRINT_BYTES: usize = 15;

static ANY_SERVER: [Selector; 1] = [Selector {
    match_labels: BTreeMap::new(),
    match_expressions: Vec::new(),
}];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub namespace: String,
    pub request_id: String,
    pub fleet: Option<String>,
    pub policy: String,
    /// In order of preference.
    pub selectors: Vec<Selector>,
    pub metadata: MetadataPatch,
}

/// Added to the server by the write that allocates it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MetadataPatch {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// Names an allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub request_id: String,
}

impl Request {
    pub fn key(&self) -> Key {
        Key {
            namespace: self.namespace.clone(),
            request_id: self.request_id.clone(),
        }
    }

    /// Never empty: a request that names only a fleet takes any of its servers.
    pub fn selectors_or_any(&self) -> &[Selector] {
        if self.selectors.is_empty() {
            &ANY_SERVER
        } else {
            &self.selectors
        }
    }

    /// Tells a retry from another request under the same id. It leaves out the namespace, which
    /// the hub maps, and the policy, which only says where to look.
    ///
    /// Live servers store it, so it must not change between versions. Each fact is a line, and a
    /// field that is not used adds none.
    pub fn fingerprint(&self) -> String {
        let mut lines = String::new();
        let mut add = |words: &[&str]| {
            for word in words {
                lines += &format!("{}:{word}", word.len());
            }
            lines.push('\n');
        };
        if let Some(fleet) = &self.fleet {
            add(&["fleet", fleet]);
        }
        for selector in self.selectors_or_any() {
            add(&["selector"]);
            for (key, value) in &selector.match_labels {
                add(&["match", key, value]);
            }
            // Terms hold together, so their order means nothing.
            let expressions: BTreeSet<Vec<&str>> = (selector.match_expressions.iter())
                .map(|term| {
                    let values = term.values.iter().map(String::as_str);
                    [term.operator.as_str(), &term.key]
                        .into_iter()
                        .chain(values)
                        .collect()
                })
                .collect();
            expressions.iter().for_each(|words| add(words));
        }
        for (key, value) in &self.metadata.labels {
            add(&["label", key, value]);
        }
        for (key, value) in &self.metadata.annotations {
            add(&["annotation", key, value]);
        }
        URL_SAFE_NO_PAD.encode(&digest(&SHA256, lines.as_bytes()).as_ref()[..FINGERPRINT_BYTES])
    }

    pub fn validate(&self) -> Result<(), Error> {
        self.key().validate()?;
        match &self.fleet {
            Some(fleet) => syntax::object_name("fleet", fleet)?,
            None if self.selectors.is_empty() => {
                return Err(Error::invalid("fleet", "give a fleet, selectors or both"));
            }
            None => {}
        }
        syntax::object_name("policy", &self.policy)?;
        syntax::at_most(
            "selectors",
            self.selectors.len(),
            MAX_SELECTORS,
            "selectors",
        )?;
        for (index, selector) in self.selectors.iter().enumerate() {
            selector.validate(&format!("selectors[{index}]"))?;
        }
        self.metadata.validate()
    }
}

impl MetadataPatch {
    fn validate(&self) -> Result<(), Error> {
        let field = "metadata.labels";
        syntax::at_most(field, self.labels.len(), MAX_LABELS, "labels")?;
        for (key, value) in &self.labels {
            patchable_key(field, key)?;
            syntax::label_value(&format!("{field}[{key}]"), value)?;
        }

        let field = "metadata.annotations";
        let sizes = (self.annotations.iter()).map(|(key, value)| key.len() + value.len());
        syntax::at_most(field, sizes.sum(), MAX_ANNOTATION_BYTES, "bytes")?;
        (self.annotations.keys()).try_for_each(|key| patchable_key(field, key))
    }
}

/// These keys tie a server to its fleet and its revision, so a caller may not set them.
fn patchable_key(field: &str, key: &str) -> Result<(), Error> {
    syntax::label_key(field, key)?;
    if key.starts_with("roadstead.dev/") || key == "agones.dev/fleet" {
        return Err(Error::invalid(
            field,
            format!("only Roadstead may set {key:?}"),
        ));
    }
    Ok(())
}

impl Key {
    pub fn validate(&self) -> Result<(), Error> {
        syntax::namespace("namespace", &self.namespace)?;
        syntax::request_id("requestId", &self.request_id)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.request_id)
    }
}

//! Reduces an Agones server to what the records of its matches need.

use std::collections::BTreeMap;

use kube::ResourceExt;
use roadstead_model::allocation::syntax;
use roadstead_model::resources::agones::{Claim, SET_LABEL, Server};
use roadstead_model::resources::game_server::{AGONES_FLEET_LABEL, LAST_ALLOCATED_ANNOTATION};

const SDK_PREFIX: &str = "agones.dev/sdk-";
/// Agones sets this one itself.
const SDK_VERSION: &str = "agones.dev/sdk-version";
/// A record keeps this much of the game's annotations.
pub(super) const MAX_ANNOTATION_BYTES: usize = 8192;

pub struct ServerObservation {
    pub(super) uid: String,
    pub(super) state: String,
    pub(super) is_deleted: bool,
    pub(super) last_allocated: Option<String>,
    pub(super) claim: Option<Claim>,
    pub(super) is_claim_live: bool,
    pub(super) fleet: String,
    pub(super) revision: String,
    pub(super) node_name: String,
    pub(super) annotations: BTreeMap<String, String>,
}

impl ServerObservation {
    pub fn of(server: &Server) -> Self {
        let label = |key| server.labels().get(key).cloned().unwrap_or_default();
        // Whoever may change the server may have written the claim.
        let is_valid = |it: &Claim| syntax::request_id("requestId", &it.request_id).is_ok();
        let claim = Claim::read(server.annotations()).filter(is_valid);
        Self {
            uid: server.uid().unwrap_or_default(),
            state: server.status.state.clone(),
            is_deleted: server.metadata.deletion_timestamp.is_some(),
            last_allocated: server.annotations().get(LAST_ALLOCATED_ANNOTATION).cloned(),
            is_claim_live: server.live_claim().is_some(),
            fleet: label(AGONES_FLEET_LABEL),
            revision: label(SET_LABEL),
            node_name: server.status.node_name.clone(),
            annotations: (claim.as_ref()).map_or_else(BTreeMap::new, |_| sdk_annotations(server)),
            claim,
        }
    }

    pub(super) fn live_claim(&self) -> Option<&Claim> {
        self.claim.as_ref().filter(|_| self.is_claim_live)
    }
}

/// One that does not fit is left out whole.
fn sdk_annotations(server: &Server) -> BTreeMap<String, String> {
    let mut left = MAX_ANNOTATION_BYTES;
    (server.annotations().iter())
        .filter(|(key, _)| key.starts_with(SDK_PREFIX) && *key != SDK_VERSION)
        .filter_map(|(key, value)| {
            left = left.checked_sub(key.len() + value.len())?;
            Some((key.clone(), value.clone()))
        })
        .collect()
}

//! Keeps a request id on its server while a change to its claim is undecided.
//!
//! The index is not enough. A claim that waits to be written leaves the projection when the game
//! takes the last seat, and is stored after all if that seat is freed in time. One that is being
//! given back leaves the projection at once, and stays stored if the leader dies before the write.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use roadstead_model::allocation::Key;
use roadstead_model::claims::Edit;

use crate::keys::ServerKey;

/// Its lock may be taken under the store's, but never before it.
#[derive(Clone, Default)]
pub struct PendingClaims(Arc<Mutex<HashMap<Key, Vec<ServerKey>>>>);

struct PendingClaim {
    pending_claims: PendingClaims,
    key: Key,
    server: ServerKey,
}

impl PendingClaims {
    pub fn servers(&self, key: &Key) -> Vec<ServerKey> {
        self.0.lock().get(key).cloned().unwrap_or_default()
    }

    /// Keeps the ids on the server until the store drops the edit, whether or not a caller still
    /// waits for it.
    pub fn track(
        &self,
        edit: Edit,
        server: &ServerKey,
        keys: impl IntoIterator<Item = Key>,
    ) -> Edit {
        let register = |key: Key| {
            self.0
                .lock()
                .entry(key.clone())
                .or_default()
                .push(server.clone());
            PendingClaim {
                pending_claims: self.clone(),
                key,
                server: server.clone(),
            }
        };
        let pending_claims: Vec<PendingClaim> = keys.into_iter().map(register).collect();
        Arc::new(move |server| {
            let _kept = &pending_claims;
            edit(server)
        })
    }
}

impl Drop for PendingClaim {
    fn drop(&mut self) {
        let mut pending_claims = self.pending_claims.0.lock();
        if let Some(servers) = pending_claims.get_mut(&self.key) {
            if let Some(position) = servers.iter().position(|it| *it == self.server) {
                servers.remove(position);
            }
            if servers.is_empty() {
                pending_claims.remove(&self.key);
            }
        }
    }
}

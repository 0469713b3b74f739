//! Keeps a request id on its server while a change to its claim is undecided.
//!
//! The index is not enough. A claim that waits to be written leaves the projection when the game
//! takes the last seat, and is stored after all if that seat is freed in time. One that is being
//! given back leaves the projection at once, and stays stored if the leader dies before the write.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::store::{Edit, ServerKey};
use crate::allocation::Key;

/// Its lock is taken under the store's.
#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<HashMap<Key, Vec<ServerKey>>>>);

struct Pin {
    pins: Pins,
    key: Key,
    server: ServerKey,
}

impl Pins {
    pub fn servers(&self, key: &Key) -> Vec<ServerKey> {
        self.0.lock().get(key).cloned().unwrap_or_default()
    }

    /// The pins last until the store drops the edit, whether or not a caller still waits for it.
    pub fn during(
        &self,
        edit: Edit,
        server: &ServerKey,
        keys: impl IntoIterator<Item = Key>,
    ) -> Edit {
        let pin = |key: Key| {
            self.0
                .lock()
                .entry(key.clone())
                .or_default()
                .push(server.clone());
            Pin {
                pins: self.clone(),
                key,
                server: server.clone(),
            }
        };
        let pins: Vec<Pin> = keys.into_iter().map(pin).collect();
        Arc::new(move |server| {
            let _kept = &pins;
            edit(server)
        })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut pins = self.pins.0.lock();
        if let Some(servers) = pins.get_mut(&self.key) {
            if let Some(position) = servers.iter().position(|it| *it == self.server) {
                servers.remove(position);
            }
            if servers.is_empty() {
                pins.remove(&self.key);
            }
        }
    }
}

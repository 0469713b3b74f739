//! Keeps the outbox in a file of the pod, so that a restarted sidecar sends what its predecessor
//! had accepted. Nothing is synced to disk: a pod does not outlive its node.

use std::path::PathBuf;
use std::{fs, io};

use super::outbox::Outbox;

pub struct Journal {
    path: PathBuf,
    failing: bool,
}

impl Journal {
    /// A journal that cannot be read or written is no reason to take the SDK from a running game.
    pub fn open(path: PathBuf) -> (Self, Outbox) {
        let read = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        let outbox = read.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(%error, "cannot read the journal; starting without its calls");
            }
            Outbox::default()
        });
        let failing = false;
        (Self { path, failing }, outbox)
    }

    pub fn save(&mut self, outbox: &Outbox) {
        let outcome = self.replace(outbox);
        if let Err(error) = &outcome
            && !self.failing
        {
            tracing::warn!(%error, "cannot write the journal; a restart would lose waiting calls");
        }
        self.failing = outcome.is_err();
    }

    fn replace(&self, outbox: &Outbox) -> io::Result<()> {
        let draft = self.path.with_extension("draft");
        fs::write(&draft, serde_json::to_vec(outbox)?)?;
        fs::rename(draft, &self.path)
    }
}

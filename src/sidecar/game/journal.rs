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
    /// Opening never fails, because a broken journal is no reason to take the SDK from a running
    /// game. The flag says whether another sidecar may have run in this pod before.
    pub fn open(path: PathBuf) -> (Self, Outbox, bool) {
        let read = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        let is_new = read
            .as_ref()
            .is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        if let (Err(error), false) = (&read, is_new) {
            tracing::warn!(%error, "cannot read the journal; starting without its calls");
        }
        let (outbox, failing) = (read.unwrap_or_default(), false);
        let mut journal = Self { path, failing };
        // The file is written at once, because its presence tells the next sidecar that it is a
        // restart.
        journal.save(&outbox);
        let may_be_restart = !is_new || journal.failing;
        (journal, outbox, may_be_restart)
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

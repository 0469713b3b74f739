//! The files of a sandbox, and the lock that says whether it runs.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

/// This file marks the directory as a sandbox's, and lists its clusters. The supervisor holds a
/// lock on it.
const MARKER: &str = ".roadstead-sandbox";

#[derive(Clone)]
pub struct Directory(PathBuf);

/// While this lives, the sandbox counts as running.
pub struct DirectoryLock {
    _marker: File,
}

impl Directory {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        let path = std::path::absolute(path).context("--dir")?;
        ensure!(
            path.to_str().is_some(),
            "--dir: the path must be valid UTF-8"
        );
        Ok(Self(path))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn manifest(&self) -> PathBuf {
        self.0.join("sandbox.json")
    }

    pub fn kubeconfig(&self, cluster: &str) -> PathBuf {
        self.0.join(format!("{cluster}.kubeconfig"))
    }

    pub fn credential(&self, file: &str) -> PathBuf {
        self.0.join("pki").join(file)
    }

    pub fn log(&self, process: &str) -> PathBuf {
        self.0.join("logs").join(format!("{process}.log"))
    }

    pub fn pid(&self, process: &str) -> PathBuf {
        self.0.join("pids").join(process)
    }

    /// This folder has what matters only while the sandbox runs: databases, keys and pods' volumes.
    pub fn state(&self, name: &str) -> PathBuf {
        self.0.join("state").join(name)
    }

    /// Locks the directory for a new sandbox, and clears out what an earlier one wrote there.
    pub fn lock_and_reset(&self, clusters: &[&str]) -> anyhow::Result<DirectoryLock> {
        let root = self.0.display();
        create_private_dir(&self.0).with_context(|| format!("cannot create {root}"))?;
        let path = self.0.join(MARKER);
        ensure!(
            fs::read_dir(&self.0)?.next().is_none() || path.exists(),
            "{root} holds other files; give --dir a new or empty directory"
        );
        let mut marker = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)
            .with_context(|| format!("cannot write in {root}"))?;
        ensure!(
            try_lock(&marker)?,
            "a sandbox is already running in {root}; stop it with `roadstead sandbox down`"
        );

        let mut earlier = String::new();
        marker.read_to_string(&mut earlier)?;
        for cluster in earlier.lines().filter(|name| !name.contains('/')) {
            ignore_missing(fs::remove_file(self.kubeconfig(cluster)))?;
        }
        ignore_missing(fs::remove_file(self.manifest()))?;
        for folder in ["logs", "pids", "pki", "state"].map(|name| self.0.join(name)) {
            ignore_missing(fs::remove_dir_all(&folder))?;
            create_private_dir(&folder)?;
        }
        marker.set_len(0)?;
        marker.rewind()?;
        marker.write_all(clusters.join("\n").as_bytes())?;
        Ok(DirectoryLock { _marker: marker })
    }

    /// This fails if the directory has never had a sandbox.
    pub fn is_running(&self) -> anyhow::Result<bool> {
        let marker = File::open(self.0.join(MARKER))
            .with_context(|| format!("found no sandbox in {}", self.0.display()))?;
        // The lock is shared, so that two commands that check at once do not mistake each other for
        // the supervisor.
        match marker.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// This keeps the logs, which may explain why the sandbox stopped.
    pub fn discard_state(&self) -> io::Result<()> {
        ignore_missing(fs::remove_file(self.manifest()))?;
        ignore_missing(fs::remove_dir_all(self.0.join("pids")))?;
        ignore_missing(fs::remove_dir_all(self.0.join("state")))
    }
}

/// Returns false if another process holds the lock.
pub fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes a file that only its owner can read, and that no reader sees half written.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let partial = path.with_added_extension("partial");
    let write = || {
        ignore_missing(fs::remove_file(&partial))?;
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&partial)?;
        file.write_all(content.as_ref())?;
        fs::rename(&partial, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(directory: &Directory) -> String {
        directory
            .lock_and_reset(&["hub"])
            .err()
            .unwrap()
            .to_string()
    }

    #[test]
    fn someone_elses_directory_is_left_untouched() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("logs")).unwrap();
        let directory = Directory::new(root.path()).unwrap();
        assert!(refusal(&directory).contains("holds other files"));
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
        assert!(directory.is_running().is_err());
    }

    #[test]
    fn a_locked_directory_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let directory = Directory::new(root.path()).unwrap();
        let _lock = directory.lock_and_reset(&["hub"]).unwrap();
        write_private(&directory.kubeconfig("hub"), "").unwrap();
        assert!(directory.is_running().unwrap());
        assert!(refusal(&directory).contains("already running"));
        assert!(directory.kubeconfig("hub").exists());
    }

    #[test]
    fn reuse_removes_only_what_the_earlier_sandbox_wrote() {
        let root = tempfile::tempdir().unwrap();
        let directory = Directory::new(root.path()).unwrap();
        fs::write(root.path().join(MARKER), "hub\neu").unwrap();
        for name in ["eu", "mine"] {
            write_private(&directory.kubeconfig(name), "").unwrap();
        }
        let _lock = directory.lock_and_reset(&["hub", "us"]).unwrap();
        assert!(!directory.kubeconfig("eu").exists());
        assert!(directory.kubeconfig("mine").exists());
        assert_eq!(
            fs::read_to_string(root.path().join(MARKER)).unwrap(),
            "hub\nus"
        );
    }
}

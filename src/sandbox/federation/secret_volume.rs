//! Keeps the keys of a Secret in files, as a kubelet does for a pod.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use tokio::time::{sleep, timeout};

use crate::directory::{create_private_dir, ignore_missing, write_private};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs until it is dropped. `folder` appears once the Secret exists. While the Secret is missing
/// or the API server is down, the files stay as they are.
pub async fn follow(secrets: Api<Secret>, name: &str, folder: PathBuf) {
    loop {
        if let Ok(Ok(secret)) = timeout(REQUEST_TIMEOUT, secrets.get(name)).await
            && let Err(error) = write(&secret, &folder)
        {
            tracing::warn!(name, "cannot write a Secret to files: {error:#}");
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// `folder` is a symbolic link to the current version, so that all the files change at once.
fn write(secret: &Secret, folder: &Path) -> anyhow::Result<()> {
    let next = folder.with_added_extension(secret.resource_version().unwrap_or_default());
    let previous = fs::read_link(folder).ok();
    if previous.as_ref() == Some(&next) {
        return Ok(());
    }
    create_private_dir(&next)?;
    for (key, value) in secret.data.iter().flatten() {
        write_private(&next.join(key), &value.0)?;
    }
    let draft = folder.with_added_extension("draft");
    ignore_missing(fs::remove_file(&draft))?;
    symlink(&next, &draft)?;
    fs::rename(&draft, folder)?;
    Ok(previous.map_or(Ok(()), fs::remove_dir_all)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_new_version_replaces_the_old_one_whole() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("tls");
        for (version, key) in [("1", "old"), ("1", "old"), ("2", "new")] {
            let secret = json!({"metadata": {"resourceVersion": version}, "data": {key: "eA=="}});
            write(&serde_json::from_value(secret).unwrap(), &folder).unwrap();
            assert_eq!(fs::read(folder.join(key)).unwrap(), b"x");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
            assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
        }
    }
}

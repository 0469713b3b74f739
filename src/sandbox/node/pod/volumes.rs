//! A pod's volumes, as folders in its directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, KeyToPath, Pod, Volume};
use tokio::fs;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::sources::{self, Data, Sources};
use crate::node::durations::seconds;

/// The kubelet refreshes volumes this often too.
const REFRESH: Duration = Duration::from_secs(60);
const DEFAULT_MODE: i32 = 0o644;

pub struct Volumes {
    pod_directory: PathBuf,
    /// The token in each file is renewed at this time, when half of its lifetime has passed.
    renewals: HashMap<PathBuf, Instant>,
}

/// Where a volume is on this machine.
pub fn location(pod_directory: &Path, volume: &Volume) -> PathBuf {
    match &volume.host_path {
        Some(host) => PathBuf::from(&host.path),
        None => pod_directory.join("volumes").join(&volume.name),
    }
}

/// Returns the pod's volumes, without the API credentials that Kubernetes adds. Clients look for
/// those at a fixed path, where a local process cannot be given them.
pub fn of(pod: &Pod) -> Vec<&Volume> {
    let volumes = pod
        .spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten());
    volumes
        .filter(|volume| !volume.name.starts_with("kube-api-access-"))
        .collect()
}

impl Volumes {
    pub fn new(pod_directory: PathBuf) -> Self {
        Self {
            pod_directory,
            renewals: HashMap::new(),
        }
    }

    pub async fn write(&mut self, sources: &Sources<'_>) -> anyhow::Result<()> {
        // The directory is private, since it contains Secrets.
        let mut private = fs::DirBuilder::new();
        private
            .recursive(true)
            .mode(0o700)
            .create(&self.pod_directory)
            .await?;
        for volume in of(sources.pod) {
            let written = self.write_volume(volume, sources).await;
            written.with_context(|| format!("volume {}", volume.name))?;
        }
        Ok(())
    }

    /// Refreshes the volumes until it is dropped. Like a kubelet, it also does so when the pod's
    /// annotations change. While the API server is down, the files stay as they are.
    pub async fn keep_fresh<T>(
        &mut self,
        sources: &Sources<'_>,
        mut annotation_changes: watch::Receiver<T>,
    ) {
        loop {
            tokio::select! {
                () = tokio::time::sleep(REFRESH) => {}
                Ok(()) = annotation_changes.changed() => {}
            }
            if let Err(error) = self.write(sources).await {
                let (pod, error) = (&sources.pod.metadata.name, format!("{error:#}"));
                tracing::warn!(pod, error, "cannot refresh a volume");
            }
        }
    }

    async fn write_volume(&mut self, volume: &Volume, sources: &Sources<'_>) -> anyhow::Result<()> {
        if volume.host_path.is_some() {
            return Ok(());
        }
        let path = location(&self.pod_directory, volume);
        fs::create_dir_all(&path).await?;
        let folder = |mode: Option<i32>| Folder {
            path: &path,
            mode: mode.unwrap_or(DEFAULT_MODE),
        };
        if let Some(secret) = &volume.secret {
            let name = secret.secret_name.as_deref().unwrap_or_default();
            let data = sources.secret(name, secret.optional).await?;
            folder(secret.default_mode)
                .write_keys(data, &secret.items, secret.optional)
                .await
        } else if let Some(map) = &volume.config_map {
            let data = sources.config_map(&map.name, map.optional).await?;
            folder(map.default_mode)
                .write_keys(data, &map.items, map.optional)
                .await
        } else if let Some(fields) = &volume.downward_api {
            folder(fields.default_mode)
                .write_fields(&fields.items, sources)
                .await
        } else if let Some(projected) = &volume.projected {
            let folder = folder(projected.default_mode);
            for projection in projected.sources.iter().flatten() {
                self.project(projection, &folder, sources).await?;
            }
            Ok(())
        } else if volume.empty_dir.is_some() {
            Ok(())
        } else {
            bail!("a sandbox has no volumes of this type")
        }
    }

    async fn project(
        &mut self,
        projection: &k8s_openapi::api::core::v1::VolumeProjection,
        folder: &Folder<'_>,
        sources: &Sources<'_>,
    ) -> anyhow::Result<()> {
        if let Some(secret) = &projection.secret {
            let data = sources.secret(&secret.name, secret.optional).await?;
            folder
                .write_keys(data, &secret.items, secret.optional)
                .await
        } else if let Some(map) = &projection.config_map {
            let data = sources.config_map(&map.name, map.optional).await?;
            folder.write_keys(data, &map.items, map.optional).await
        } else if let Some(fields) = &projection.downward_api {
            folder.write_fields(&fields.items, sources).await
        } else if let Some(wanted) = &projection.service_account_token {
            let (path, now) = (folder.path.join(&wanted.path), Instant::now());
            if self.renewals.get(&path).is_none_or(|due| *due <= now) {
                let token = sources.token(wanted).await?;
                folder.write(&wanted.path, token.as_bytes(), None).await?;
                let lifetime = seconds(wanted.expiration_seconds.unwrap_or(3600));
                self.renewals.insert(path, now + lifetime / 2);
            }
            Ok(())
        } else {
            bail!("a sandbox has no projections of this type")
        }
    }
}

/// The API server has checked that no key or path leads out of the folder.
struct Folder<'a> {
    path: &'a Path,
    mode: i32,
}

impl Folder<'_> {
    async fn write_keys(
        &self,
        data: Data,
        items: &Option<Vec<KeyToPath>>,
        optional: Option<bool>,
    ) -> anyhow::Result<()> {
        let Some(items) = items else {
            for (key, value) in &data {
                self.write(key, value, None).await?;
            }
            return Ok(());
        };
        for item in items {
            if let Some(value) = sources::pick(&data, &item.key, optional)? {
                self.write(&item.path, &value, item.mode).await?;
            }
        }
        Ok(())
    }

    async fn write_fields(
        &self,
        items: &Option<Vec<DownwardAPIVolumeFile>>,
        sources: &Sources<'_>,
    ) -> anyhow::Result<()> {
        for item in items.iter().flatten() {
            let field = item.field_ref.as_ref();
            let field = field.context("a sandbox has no resourceFieldRef")?;
            let value = sources.field(&field.field_path)?;
            self.write(&item.path, value.as_bytes(), item.mode).await?;
        }
        Ok(())
    }

    /// Writes the file by a rename, so that a reader sees either the old content or the new.
    async fn write(&self, name: &str, content: &[u8], mode: Option<i32>) -> anyhow::Result<()> {
        // This name cannot clash with a key, since Kubernetes forbids keys that start with two
        // dots.
        let (draft, path) = (self.path.join("..draft"), self.path.join(name));
        fs::create_dir_all(path.parent().unwrap_or(self.path)).await?;
        let mode = u32::try_from(mode.unwrap_or(self.mode))?;
        let mut options = fs::File::options();
        let mut file = options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(&draft)
            .await?;
        file.write_all(content).await?;
        file.flush().await?;
        drop(file);
        Ok(fs::rename(&draft, path).await?)
    }
}

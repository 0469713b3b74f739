//! Without root nothing can be mounted, so a container's mount paths are rewritten instead.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::ensure;
use k8s_openapi::api::core::v1::{Container, Pod};

use super::volumes;

/// Pairs each mount path with its path on this machine, with the longest mount path first.
pub struct Mounts(Vec<(String, String)>);

impl Mounts {
    pub fn of(pod: &Pod, container: &Container, pod_directory: &Path) -> anyhow::Result<Self> {
        let volumes = volumes::of(pod);
        let mut mounts = Vec::new();
        for mount in container.volume_mounts.iter().flatten() {
            let Some(volume) = volumes.iter().find(|volume| volume.name == mount.name) else {
                continue;
            };
            ensure!(
                mount.sub_path_expr.is_none(),
                "volumeMounts: a sandbox has no subPathExpr"
            );
            let mut host_path = volumes::location(pod_directory, volume);
            host_path.extend(&mount.sub_path);
            if volume.empty_dir.is_some() {
                std::fs::create_dir_all(&host_path)?;
            }
            let path = mount.mount_path.trim_end_matches('/');
            ensure!(
                !path.is_empty(),
                "volumeMounts: a sandbox cannot mount at /"
            );
            mounts.push((path.to_owned(), host_path.to_string_lossy().into_owned()));
        }
        mounts.sort_by_key(|(path, _)| Reverse(path.len()));
        Ok(Self(mounts))
    }

    /// Replaces a mount path wherever it starts a path in `text`, which may be a whole script.
    pub fn rewrite(&self, text: &str) -> String {
        let in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let mut rewritten = String::new();
        let mut rest = text;
        let mut inside_path = false;
        while let Some(next) = rest.chars().next() {
            let mounted = self.0.iter().find_map(|(path, host_path)| {
                let after = rest.strip_prefix(path.as_str())?;
                (!inside_path && !after.starts_with(in_name)).then_some((host_path, after))
            });
            if let Some((host_path, after)) = mounted {
                rewritten.push_str(host_path);
                (rest, inside_path) = (after, true);
            } else {
                rewritten.push(next);
                (rest, inside_path) = (&rest[next.len_utf8()..], in_name(next) || next == '/');
            }
        }
        rewritten
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_leading_paths_are_rewritten() {
        let mounts = [("/data/maps", "/v/maps"), ("/data", "/v/data")];
        let mounts = Mounts(
            mounts
                .map(|(path, host_path)| (path.into(), host_path.into()))
                .into(),
        );
        for (text, expected) in [
            ("/data", "/v/data"),
            ("--file=/data/é", "--file=/v/data/é"),
            ("/data/maps/dust", "/v/maps/dust"),
            ("/data/data", "/v/data/data"),
            ("cat '/data/a' >/data/b", "cat '/v/data/a' >/v/data/b"),
            ("/database /old/data ./data", "/database /old/data ./data"),
            ("http://data/data", "http://data/data"),
        ] {
            assert_eq!(mounts.rewrite(text), expected);
        }
    }
}

//! Loads a new certificate, CA or kubeconfig while the estimator runs.
//!
//! The files are read by their paths each time, because a kubelet replaces them by swapping a
//! symbolic link above them. If a file does not load, the last good one stays in use.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use kube::config::Kubeconfig;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_platform::cluster::kubeconfig;
use roadstead_platform::transport::pki::{self, Credentials, Identity};
use roadstead_platform::transport::{LoadedVersions, ServerTls};
use tokio::sync::watch;
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A failed kubeconfig is retried less often, because each try may run a credential plugin.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct MountedFiles {
    pub member: String,
    pub tls_dir: PathBuf,
    pub kubeconfig: PathBuf,
    pub allow_unsafe: bool,
    pub tls: ServerTls,
    pub expiry: Gauge,
    pub loaded: watch::Sender<LoadedVersions>,
}

/// A client of the member, made from one version of the kubeconfig.
pub struct MemberClient {
    pub client: kube::Client,
    /// Two kubeconfigs lead to the same cluster if they have the same server address and CA.
    pub cluster: Option<(Option<String>, Option<String>)>,
}

impl MountedFiles {
    pub async fn load_tls(&self) -> anyhow::Result<()> {
        let credentials = Credentials {
            cert: read(&self.tls_dir.join("tls.crt")).await?,
            key: read(&self.tls_dir.join("tls.key")).await?,
        };
        let ca = read(&self.tls_dir.join("ca.crt")).await?;
        let digest = LoadedVersions::digest(&[credentials.cert.as_bytes(), ca.as_bytes()]);
        if digest == self.loaded.borrow().tls {
            return Ok(());
        }
        credentials.verify(&ca, &Identity::Estimator(self.member.clone()))?;
        let expiry = pki::expiry(&credentials.cert).unwrap_or(0);
        self.tls.set_federation(credentials, &ca)?;
        self.expiry.set(expiry);
        self.loaded.send_modify(|loaded| loaded.tls = digest);
        tracing::info!("loaded the certificate");
        Ok(())
    }

    /// Returns `None` if the kubeconfig is the one already in use.
    pub async fn load_kubeconfig(&self) -> anyhow::Result<Option<MemberClient>> {
        let text = read(&self.kubeconfig).await?;
        let digest = LoadedVersions::digest(&[text.as_bytes()]);
        if digest == self.loaded.borrow().kubeconfig {
            return Ok(None);
        }
        let file = kubeconfig::parse(text.as_bytes(), self.allow_unsafe)?;
        let cluster = cluster_of(&file);
        let client = kubeconfig::connect(file).await?;
        self.loaded.send_modify(|loaded| loaded.kubeconfig = digest);
        tracing::info!("loaded the kubeconfig");
        Ok(Some(MemberClient { client, cluster }))
    }

    /// Reloads the certificate whenever it changes. It never returns.
    pub async fn keep_tls_current(&self) {
        let mut last_error = None;
        loop {
            sleep(POLL_INTERVAL).await;
            warn_once(self.load_tls().await, &mut last_error, "certificate");
        }
    }

    /// Waits for another kubeconfig that loads.
    pub async fn next_client(&self) -> MemberClient {
        let mut last_error = None;
        loop {
            sleep(if last_error.is_some() {
                RETRY_INTERVAL
            } else {
                POLL_INTERVAL
            })
            .await;
            match self.load_kubeconfig().await {
                Ok(Some(member_client)) => return member_client,
                outcome => warn_once(outcome.map(drop), &mut last_error, "kubeconfig"),
            }
        }
    }
}

fn cluster_of(file: &Kubeconfig) -> Option<(Option<String>, Option<String>)> {
    let cluster = file.clusters.first()?.cluster.clone()?;
    Some((cluster.server, cluster.certificate_authority_data))
}

fn warn_once(outcome: anyhow::Result<()>, last: &mut Option<String>, what: &str) {
    let cause = outcome.err().map(|error| format!("{error:#}"));
    if cause.is_some() && cause != *last {
        tracing::warn!(cause, "keeping the last good {what}");
    }
    *last = cause;
}

async fn read(path: &Path) -> anyhow::Result<String> {
    let text = tokio::fs::read_to_string(path).await;
    text.with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use roadstead_platform::transport::pki::Authority;
    use serde_json::json;

    use super::*;

    /// Lays the files out as a kubelet does: each is a link into `..data`, which is a link too.
    fn mounted(folder: &Path) -> MountedFiles {
        for name in ["tls.crt", "tls.key", "ca.crt", "kubeconfig"] {
            symlink(Path::new("..data").join(name), folder.join(name)).unwrap();
        }
        MountedFiles {
            member: "eu".into(),
            tls_dir: folder.into(),
            kubeconfig: folder.join("kubeconfig"),
            allow_unsafe: false,
            tls: ServerTls::default(),
            expiry: Gauge::default(),
            loaded: watch::Sender::default(),
        }
    }

    fn swap(folder: &Path, files: &[(&str, &str)]) {
        let version = tempfile::tempdir_in(folder).unwrap().keep();
        for (name, text) in files {
            std::fs::write(version.join(name), text).unwrap();
        }
        symlink(version, folder.join("..new")).unwrap();
        std::fs::rename(folder.join("..new"), folder.join("..data")).unwrap();
    }

    #[tokio::test]
    async fn a_new_certificate_counts_only_when_it_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let files = mounted(folder.path());
        let issue = |member: &str, days| {
            let ca = Authority::generate("ca").unwrap();
            let (life, name) = (
                time::Duration::days(days),
                Identity::Estimator(member.into()),
            );
            let Credentials { cert, key } = ca.issue_for(life, name, &[]).unwrap();
            [cert, key, ca.cert_pem().to_owned()]
        };
        let load = async |[cert, key, ca]: [&str; 3]| {
            let all = [("tls.crt", cert), ("tls.key", key), ("ca.crt", ca)];
            swap(folder.path(), &all);
            let is_taken = files.load_tls().await.is_ok();
            (is_taken, files.expiry.get(), files.loaded.borrow().clone())
        };
        let (old, new, other) = (issue("eu", 1), issue("eu", 2), issue("us", 3));
        let [old, new, other] = [&old, &new, &other].map(|it| it.each_ref().map(String::as_str));
        let (_, expiry, loaded) = load(old).await;
        assert_eq!(Some(expiry), pki::expiry(old[0]));
        for (why, broken) in [
            ("the old key", [new[0], old[1], new[2]]),
            ("the old CA", [new[0], new[1], old[2]]),
            ("cut short", [&new[0][..99], new[1], new[2]]),
            ("another member's", other),
        ] {
            assert_eq!(load(broken).await, (false, expiry, loaded.clone()), "{why}");
        }
        let (is_taken, expiry, now_loaded) = load(new).await;
        assert_eq!((is_taken, Some(expiry)), (true, pki::expiry(new[0])));
        assert_ne!(now_loaded, loaded);
    }

    #[tokio::test]
    async fn a_new_kubeconfig_says_whether_it_leads_elsewhere() {
        let folder = tempfile::tempdir().unwrap();
        let files = mounted(folder.path());
        let [ca, other_ca] = [(); 2].map(|()| Authority::generate("ca").unwrap());
        let load = async |port: u16, ca: &Authority, user: serde_json::Value| {
            let cluster = json!({
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority-data": STANDARD.encode(ca.cert_pem()),
            });
            let file = json!({
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": cluster}],
                "users": [{"name": "a", "user": user}],
            });
            swap(folder.path(), &[("kubeconfig", &file.to_string())]);
            let member_client = files.load_kubeconfig().await;
            member_client
                .map(|member_client| member_client.map(|member_client| member_client.cluster))
        };
        let token = |token: &str| json!({"token": token});
        let first = load(1, &ca, token("a")).await.unwrap();
        assert!(first.is_some());
        assert!(load(1, &ca, json!({"tokenFile": "a"})).await.is_err());
        assert_eq!(load(1, &ca, token("a")).await.unwrap(), None);
        assert_eq!(load(1, &ca, token("b")).await.unwrap(), first);
        for (port, ca) in [(2, &ca), (1, &other_ca)] {
            let moved = load(port, ca, token("b")).await.unwrap();
            assert!(moved.is_some() && moved != first);
        }
    }
}

//! A control plane's keys, and the kubeconfigs that sign in to it.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use roadstead_platform::transport::pki::new_key;
use serde_json::json;

use crate::directory::write_private;
use crate::layout::ClusterLayout;
use crate::manifest::https;

/// Who a kubeconfig signs in as, and where.
#[derive(Clone)]
pub struct Login {
    cluster: String,
    server: String,
    ca_pem: String,
    token: String,
}

impl Login {
    pub fn with_token(&self, token: String) -> Self {
        Self {
            token,
            ..self.clone()
        }
    }
}

/// Writes a context for each login, named after its cluster. The first is the current one.
pub fn write_kubeconfig(path: &Path, logins: &[&Login]) -> anyhow::Result<()> {
    let each = |entry: fn(&Login) -> serde_json::Value| -> Vec<_> {
        logins.iter().copied().map(entry).collect()
    };
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": logins.first().map(|login| &login.cluster),
        "clusters": each(|login| json!({"name": login.cluster, "cluster": {
            "server": login.server,
            "certificate-authority-data": BASE64_STANDARD.encode(&login.ca_pem),
        }})),
        "users": each(|login| json!({"name": login.cluster, "user": {"token": login.token}})),
        "contexts": each(|login| json!({"name": login.cluster, "context": {
            "cluster": login.cluster,
            "user": login.cluster,
        }})),
    });
    write_private(path, serde_json::to_string_pretty(&config)? + "\n")
}

pub async fn connect(kubeconfig: &Path) -> anyhow::Result<kube::Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    // The user's proxy cannot reach this machine's loopback.
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// Writes the files that the control plane's flags name, and returns its administrator.
pub fn create(state: &Path, cluster: &ClusterLayout) -> anyhow::Result<Login> {
    let admin = Login {
        cluster: cluster.name.clone(),
        server: https(cluster.api_server),
        ca_pem: write_keys(state, &cluster.name)?,
        token: uuid::Uuid::new_v4().simple().to_string(),
    };
    write_private(
        &state.join("tokens.csv"),
        format!("{},admin,admin,system:masters\n", admin.token),
    )?;
    Ok(admin)
}

fn authority(name: String) -> anyhow::Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(CertifiedIssuer::self_signed(params, new_key()?)?)
}

/// Returns the certificate of the CA that signed the API server's certificate.
fn write_keys(state: &Path, cluster: &str) -> anyhow::Result<String> {
    // The API server presents the front proxy's certificate when it calls an extension.
    let (proxy_authority, proxy_key) = (authority("front proxy".into())?, new_key()?);
    let mut proxy = CertificateParams::default();
    (proxy.distinguished_name).push(DnType::CommonName, "front-proxy-client");
    proxy.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let proxy = proxy.signed_by(&proxy_key, &proxy_authority)?;

    let authority = authority(format!("sandbox {cluster}"))?;
    let mut server = CertificateParams::new(["127.0.0.1", "localhost"].map(String::from))?;
    server
        .distinguished_name
        .push(DnType::CommonName, "kube-apiserver");
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    let (server_key, account_key) = (new_key()?, new_key()?);
    for (name, pem) in [
        ("ca.crt", authority.pem()),
        (
            "apiserver.crt",
            server.signed_by(&server_key, &authority)?.pem(),
        ),
        ("apiserver.key", server_key.serialize_pem()),
        ("front-proxy-ca.crt", proxy_authority.pem()),
        ("front-proxy.crt", proxy.pem()),
        ("front-proxy.key", proxy_key.serialize_pem()),
        ("accounts.key", account_key.serialize_pem()),
        ("accounts.pub", account_key.public_key_pem()),
    ] {
        write_private(&state.join(name), pem)?;
    }
    Ok(authority.pem())
}

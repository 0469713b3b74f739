//! One cluster's etcd, API server, controller manager and scheduler, and their credentials.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde_json::json;

use super::binaries::Binaries;
use super::directory::{Directory, create_private_dir, write_private};
use super::layout::Cluster;
use super::manifest::https;
use super::probe::Readiness;
use super::process::{Spec, die_with_parent};

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "apiserver";
pub const CONTROLLER_MANAGER: &str = "controller-manager";
pub const SCHEDULER: &str = "scheduler";

/// Whoever can write to etcd can run commands as the sandbox's owner. So it listens on sockets in
/// a private folder, not on a port. They are relative, because a socket's path must be short.
const ETCD_CLIENT: &str = "etcd-client:0";
const ETCD_PEER: &str = "etcd-peer:0";

/// Left out: node lifecycle, since the sandbox's nodes cannot fail; endpoints, since the API
/// server refuses loopback addresses in them; and storage.
const CONTROLLERS: &str = "clusterrole-aggregation-controller,daemonset-controller,\
    deployment-controller,disruption-controller,garbage-collector-controller,job-controller,\
    namespace-controller,pod-garbage-collector-controller,replicaset-controller,\
    resourcequota-controller,root-ca-certificate-publisher-controller,serviceaccount-controller,\
    serviceaccount-token-controller,statefulset-controller";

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

/// A context for each login, named after its cluster. The first is the current one.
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

pub struct ControlPlane {
    pub admin: Login,
    pub client: kube::Client,
    state: PathBuf,
}

impl ControlPlane {
    /// Writes the cluster's keys. Nothing runs yet.
    pub async fn prepare(directory: &Directory, cluster: &Cluster) -> anyhow::Result<Self> {
        let state = directory.state(&cluster.name);
        create_private_dir(&state)?;
        let admin = Login {
            cluster: cluster.name.clone(),
            server: https(cluster.api_server),
            ca_pem: write_keys(&state, &cluster.name)?,
            token: uuid::Uuid::new_v4().simple().to_string(),
        };
        write_private(
            &state.join("tokens.csv"),
            format!("{},admin,admin,system:masters\n", admin.token),
        )?;
        let kubeconfig = state.join("admin.kubeconfig");
        write_kubeconfig(&kubeconfig, &[&admin])?;
        let file = Kubeconfig::read_from(kubeconfig)?;
        let config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        Ok(Self {
            admin,
            client: config.try_into()?,
            state,
        })
    }

    pub fn processes(&self, cluster: &Cluster, binaries: &Binaries, gates: &[String]) -> [Spec; 4] {
        let spec = |part, program: &PathBuf, args: Vec<String>| Spec {
            name: cluster.process(part),
            program: program.clone(),
            args: args.into_iter().map(OsString::from).collect(),
            // Collecting garbage less often trades memory for a faster start.
            env: vec![("GOGC", "200")],
            working_dir: self.state.clone(),
            sockets: &[],
            readiness: Readiness::Running,
            // An API server would wait a minute for its watches, and none of these needs to tidy up.
            grace: Duration::ZERO,
        };
        let mut etcd = spec(ETCD, &binaries.etcd, etcd_args());
        etcd.sockets = &[ETCD_CLIENT, ETCD_PEER];
        if cfg!(target_arch = "aarch64") {
            etcd.env.push(("ETCD_UNSUPPORTED_ARCH", "arm64"));
        }
        let mut api_server = spec(API_SERVER, &binaries.api_server, api_server_args(cluster));
        api_server.args.extend(gates.iter().map(OsString::from));
        api_server.readiness = Readiness::ApiServer(self.client.clone());
        [
            etcd,
            api_server,
            spec(
                CONTROLLER_MANAGER,
                &binaries.controller_manager,
                controller_manager_args(),
            ),
            spec(SCHEDULER, &binaries.scheduler, client_args()),
        ]
    }
}

fn authority(name: String) -> anyhow::Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

/// Returns the certificate of the authority behind the API server's.
fn write_keys(state: &Path, cluster: &str) -> anyhow::Result<String> {
    // What the API server shows to its extensions.
    let (proxy_authority, proxy_key) = (authority("front proxy".into())?, KeyPair::generate()?);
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
    let (server_key, account_key) = (KeyPair::generate()?, KeyPair::generate()?);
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

/// Flags for the API server. Its estimate of list sizes needs a newer etcd than the pinned one, and
/// otherwise fails all day long. A gate that a version lacks is fatal, so this asks first.
pub async fn feature_gates(binaries: &Binaries) -> Vec<String> {
    const GATE: &str = "SizeBasedListCostEstimate";
    let mut command = tokio::process::Command::new(&binaries.api_server);
    let help = die_with_parent(command.arg("--help")).output();
    match tokio::time::timeout(Duration::from_secs(10), help).await {
        Ok(Ok(help)) if String::from_utf8_lossy(&help.stdout).contains(GATE) => {
            vec![format!("--feature-gates={GATE}=false")]
        }
        _ => Vec::new(),
    }
}

fn etcd_args() -> Vec<String> {
    vec![
        "--data-dir=etcd".into(),
        format!("--listen-client-urls=unix://{ETCD_CLIENT}"),
        format!("--advertise-client-urls=unix://{ETCD_CLIENT}"),
        format!("--listen-peer-urls=unix://{ETCD_PEER}"),
        format!("--initial-advertise-peer-urls=unix://{ETCD_PEER}"),
        format!("--initial-cluster=default=unix://{ETCD_PEER}"),
        "--enable-grpc-gateway=false".into(),
        "--logger=zap".into(),
        "--log-level=warn".into(),
        // The data is thrown away when the sandbox stops.
        "--unsafe-no-fsync".into(),
    ]
}

fn api_server_args(cluster: &Cluster) -> Vec<String> {
    let fixed = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=apiserver.crt",
        "--tls-private-key-file=apiserver.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--proxy-client-cert-file=front-proxy.crt",
        "--proxy-client-key-file=front-proxy.key",
        "--requestheader-client-ca-file=front-proxy-ca.crt",
        "--requestheader-allowed-names=front-proxy-client",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        "--service-cluster-ip-range=10.96.0.0/16",
        // Only the node lifecycle controller would lift the taint that this puts on a new node.
        "--disable-admission-plugins=TaintNodesByCondition",
        "--profiling=false",
    ];
    let mut args: Vec<String> = fixed.map(String::from).into();
    args.push(format!("--secure-port={}", cluster.api_server.port()));
    args.push(format!("--etcd-servers=unix://{ETCD_CLIENT}"));
    args
}

fn controller_manager_args() -> Vec<String> {
    let mut args = client_args();
    args.push(format!("--controllers={CONTROLLERS}"));
    args.push("--root-ca-file=ca.crt".into());
    args.push("--service-account-private-key-file=accounts.key".into());
    args
}

/// The default rate limits, of 20 to 50 requests a second, would set the pace of a large fleet.
fn client_args() -> Vec<String> {
    [
        "--kubeconfig=admin.kubeconfig",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=2000",
        "--kube-api-burst=4000",
    ]
    .map(String::from)
    .into()
}

//! One cluster's etcd, API server, controller manager and scheduler.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use roadstead_platform::process::die_with_parent;

use super::process::ProcessSpec;
use crate::binaries::Binaries;
use crate::credentials::{self, Login, write_kubeconfig};
use crate::directory::{Directory, create_private_dir};
use crate::layout::ClusterLayout;
use crate::probe::Readiness;

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "apiserver";
pub const CONTROLLER_MANAGER: &str = "controller-manager";
pub const SCHEDULER: &str = "scheduler";

/// Whoever can write to etcd can run commands as the sandbox's owner, so it listens on sockets in a
/// private folder and not on a port. The paths are relative, because a socket's path must be short.
const ETCD_CLIENT: &str = "etcd-client:0";
const ETCD_PEER: &str = "etcd-peer:0";

/// We leave out the storage controllers, the node lifecycle controller, since the sandbox's nodes
/// cannot fail, and the endpoints controller, since the API server refuses loopback addresses in
/// Endpoints.
const CONTROLLERS: &str = "clusterrole-aggregation-controller,daemonset-controller,\
    deployment-controller,disruption-controller,garbage-collector-controller,job-controller,\
    namespace-controller,pod-garbage-collector-controller,replicaset-controller,\
    resourcequota-controller,root-ca-certificate-publisher-controller,serviceaccount-controller,\
    serviceaccount-token-controller,statefulset-controller";

pub struct ControlPlane {
    pub admin: Login,
    pub client: kube::Client,
    state: PathBuf,
}

impl ControlPlane {
    /// Writes the cluster's keys. Nothing runs yet.
    pub async fn prepare(directory: &Directory, cluster: &ClusterLayout) -> anyhow::Result<Self> {
        let state = directory.state(&cluster.name);
        create_private_dir(&state)?;
        let admin = credentials::create(&state, cluster)?;
        let kubeconfig = state.join("admin.kubeconfig");
        write_kubeconfig(&kubeconfig, &[&admin])?;
        Ok(Self {
            admin,
            client: credentials::connect(&kubeconfig).await?,
            state,
        })
    }

    pub fn processes(
        &self,
        cluster: &ClusterLayout,
        binaries: &Binaries,
        gates: &[String],
    ) -> [ProcessSpec; 4] {
        let spec = |part, program: &PathBuf, args: Vec<String>| ProcessSpec {
            name: cluster.process(part),
            program: program.clone(),
            args: args.into_iter().map(OsString::from).collect(),
            // Collecting garbage less often trades memory for a faster start.
            env: vec![("GOGC", "200")],
            working_dir: self.state.clone(),
            sockets: &[],
            data_dir: None,
            readiness: Readiness::Running,
            // These are killed at once. An API server would wait a minute for its watches, and none
            // of them needs to clean up.
            grace: Duration::ZERO,
        };
        let mut etcd = spec(ETCD, &binaries.etcd, etcd_args());
        etcd.sockets = &[ETCD_CLIENT, ETCD_PEER];
        etcd.env.extend(etcd_env());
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

/// Returns flags that turn off the API server's estimate of list sizes, which fails constantly with
/// the pinned etcd. An unknown feature gate is fatal, so this first checks that the version has it.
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

/// The pinned etcd refuses to run on ARM without this.
pub fn etcd_env() -> Option<(&'static str, &'static str)> {
    cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64"))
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

fn api_server_args(cluster: &ClusterLayout) -> Vec<String> {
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

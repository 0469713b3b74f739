//! Starts a real etcd and a real API server on loopback, for the tests that hold the models to them.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, PostParams};
use roadstead_model::resources::crds;
use roadstead_model::resources::game_server::GameServer;
use roadstead_platform::transport::pki::{Authority, Identity};
use roadstead_sandbox::Binaries;
use tempfile::TempDir;

/// A program that is killed when this is dropped.
pub struct Program {
    pub url: String,
    child: Child,
    _folder: TempDir,
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

async fn binaries() -> Binaries {
    Binaries::obtain(&mut |_| {}).await.unwrap()
}

fn start(program: &Path, args: &[String], folder: TempDir, url: String) -> Program {
    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(&folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // The pinned etcd refuses to run on ARM without this.
    command.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
    Program {
        url,
        child: command.spawn().unwrap(),
        _folder: folder,
    }
}

fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|it| it.local_addr().unwrap().port())
}

pub async fn eventually<T, E: std::fmt::Debug>(
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let began = std::time::Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => assert!(began.elapsed() < Duration::from_secs(180), "{error:?}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub async fn etcd() -> Program {
    let [client, peer] = free_ports().map(|port| format!("http://127.0.0.1:{port}"));
    let args = [
        format!("--listen-client-urls={client}"),
        format!("--advertise-client-urls={client}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
        "--data-dir=data".into(),
        "--unsafe-no-fsync".into(),
    ];
    start(
        &binaries().await.etcd,
        &args,
        TempDir::new().unwrap(),
        client,
    )
}

/// Returns once the API server has a member's resources.
pub async fn api_server(etcd: &Program) -> (Program, kube::Client) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let (folder, [port]) = (TempDir::new().unwrap(), free_ports());
    let token = format!("{:032x}", rand::random::<u128>());
    let authority = Authority::generate("test").unwrap();
    let own = authority
        .issue(Identity::Local, &["127.0.0.1".into()])
        .unwrap();
    let tokens = format!("{token},admin,admin,system:masters");
    for (name, text) in [
        ("tokens.csv", &tokens),
        ("tls.crt", &own.cert),
        ("tls.key", &own.key),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let fixed = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-key-file=tls.crt",
        "--service-account-signing-key-file=tls.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/16",
    ];
    let mut args = Vec::from(fixed.map(String::from));
    args.extend([
        format!("--secure-port={port}"),
        format!("--etcd-servers={}", etcd.url),
    ]);
    let program = start(
        &binaries().await.api_server,
        &args,
        folder,
        format!("https://127.0.0.1:{port}"),
    );

    let mut config = kube::Config::new(program.url.parse().unwrap());
    config.auth_info.token = Some(token.into());
    config.accept_invalid_certs = true;
    let client = kube::Client::try_from(config).unwrap();
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    for definition in crds::member() {
        eventually(async || {
            definitions
                .create(&PostParams::default(), &definition)
                .await
        })
        .await;
    }
    let servers = Api::<GameServer>::all(client.clone());
    eventually(async || servers.list(&Default::default()).await).await;
    (program, client)
}

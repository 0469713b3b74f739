//! Checks whether the sandbox's processes are ready.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::Body;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Node;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// This is far longer than the usual few seconds, because the machine may be small and busy.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(150);
const MAX_BODY: usize = 4 << 20;

/// How to tell that a process is ready.
#[derive(Clone)]
pub enum Readiness {
    /// The process has no endpoint to check, so it counts as ready once it runs.
    Running,
    Ops(SocketAddr),
    ApiServer(kube::Client),
    Node(kube::Client, String),
}

impl Readiness {
    pub async fn check(&self) -> anyhow::Result<()> {
        match self {
            Self::Running => {}
            Self::Ops(address) => drop(get(*address, "/readyz").await?),
            Self::ApiServer(client) => {
                let request = http::Request::get("/readyz").body(kube::client::Body::empty())?;
                let status = client.send(request).await?.status();
                ensure!(status.is_success(), "/readyz answers {status}");
            }
            Self::Node(client, name) => {
                drop(kube::Api::<Node>::all(client.clone()).get(name).await?)
            }
        }
        Ok(())
    }
}

/// Repeats `check` until it passes. Returns its last error if that takes longer than
/// `WAIT_TIMEOUT`.
pub async fn until<F>(check: impl Fn() -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        match timeout(PROBE_TIMEOUT, check())
            .await
            .context("no answer")
            .flatten()
        {
            Err(_) if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
            outcome => return outcome.with_context(|| format!("gave up after {WAIT_TIMEOUT:?}")),
        }
    }
}

/// Returns the body of a successful plain HTTP GET. The caller must set a timeout.
pub async fn get(address: SocketAddr, path: &str) -> anyhow::Result<String> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let request = http::Request::get(path)
        .header(http::header::HOST, address.to_string())
        .body(Body::empty())?;
    let exchange = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = axum::body::to_bytes(Body::new(body), MAX_BODY).await?;
        let text = String::from_utf8_lossy(&body).into_owned();
        ensure!(
            head.status.is_success(),
            "{path} answers {}: {}",
            head.status,
            text.trim()
        );
        Ok(text)
    };
    tokio::join!(exchange, connection).0
}

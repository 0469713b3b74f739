//! TLS connections, opened before the clock starts: HTTP/2 for gRPC, and otherwise HTTP/1.1, as
//! the agent speaks to its API server.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, TE};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_rustls::TlsConnector;

use crate::calls::Call;

/// As large as hyper's, so that no reply waits for the window.
const WINDOW: u32 = 5 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// `HOST:PORT` of each replica. They share the connections.
    addresses: Vec<String>,
    connections: usize,
    server_name: String,
    /// In PEM, as are the next two.
    ca: String,
    cert: Option<String>,
    key: Option<String>,
    token: Option<String>,
}

pub struct Connections {
    authority: String,
    token: Option<String>,
    shared: Vec<h2::client::SendRequest<Bytes>>,
    turn: AtomicUsize,
    idle: Mutex<Vec<http1::SendRequest<Full<Bytes>>>>,
    idle_count: Semaphore,
}

impl Target {
    fn connector(&self, protocol: &str) -> anyhow::Result<TlsConnector> {
        let certificates = |pem: &str| -> Result<Vec<_>, _> {
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&self.ca)?);
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
                let key = key.context("the key is not in PEM form")?;
                builder.with_client_auth_cert(certificates(cert)?, key)?
            }
            _ => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![protocol.into()];
        Ok(Arc::new(config).into())
    }
}

impl Connections {
    pub async fn open(target: Target, is_grpc: bool) -> anyhow::Result<Self> {
        let tls = target.connector(if is_grpc { "h2" } else { "http/1.1" })?;
        let name = ServerName::try_from(target.server_name.clone())?;
        let (mut shared, mut idle) = (Vec::new(), Vec::new());
        for address in target.addresses.iter().cycle().take(target.connections) {
            let tcp = TcpStream::connect(address).await;
            let tcp = tcp.with_context(|| format!("cannot connect to {address}"))?;
            tcp.set_nodelay(true)?;
            let stream = tls.connect(name.clone(), tcp).await?;
            if is_grpc {
                // hyper's client would cost a task and a channel for each call.
                let mut builder = h2::client::Builder::new();
                builder.initial_connection_window_size(WINDOW);
                let (sender, connection) = builder.handshake(stream).await?;
                tokio::spawn(connection);
                shared.push(sender);
            } else {
                let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
                tokio::spawn(connection);
                idle.push(sender);
            }
        }
        ensure!(
            shared.len() + idle.len() > 0,
            "the target has no connection"
        );
        Ok(Self {
            authority: target.server_name,
            token: target.token,
            shared,
            turn: AtomicUsize::new(0),
            idle_count: Semaphore::new(idle.len()),
            idle: Mutex::new(idle),
        })
    }

    /// The body of a reply that says success.
    pub async fn exchange(&self, call: Call) -> anyhow::Result<Bytes> {
        let mut request = Request::builder().method(call.method);
        request = request.header(CONTENT_TYPE, call.content_type);
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        if self.shared.is_empty() {
            let request = request.uri(call.path).header(HOST, &self.authority);
            return self.over_http1(request.body(Full::new(call.body))?).await;
        }
        let request = request.uri(format!("https://{}{}", self.authority, call.path));
        self.over_http2(request.header(TE, "trailers").body(())?, call.body)
            .await
    }

    async fn over_http1(&self, request: Request<Full<Bytes>>) -> anyhow::Result<Bytes> {
        let _claim = self.idle_count.acquire().await?;
        let mut sender = self.idle.lock().pop().context("a connection was lost")?;
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.idle.lock().push(sender);
        ensure!(
            head.status.is_success(),
            "{}: {}",
            head.status,
            String::from_utf8_lossy(&body)
        );
        Ok(body)
    }

    async fn over_http2(&self, head: Request<()>, body: Bytes) -> anyhow::Result<Bytes> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let sender = self.shared[turn % self.shared.len()].clone();
        let (reply, mut stream) = sender.ready().await?.send_request(head, false)?;
        stream.send_data(body, true)?;
        let (head, mut reply) = reply.await?.into_parts();
        let mut body = Vec::new();
        while let Some(chunk) = reply.data().await.transpose()? {
            reply.flow_control().release_capacity(chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        // A refusal has no body, and so no trailers.
        let verdict = &reply.trailers().await?.unwrap_or(head.headers);
        let status = tonic::Status::from_header_map(verdict).context("the reply is not gRPC")?;
        if status.code() != tonic::Code::Ok {
            return Err(status.into());
        }
        Ok(body.into())
    }
}

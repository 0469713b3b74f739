//! gRPC channels to a role.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use super::pki::{self, Credentials};
use crate::cluster::host_and_port;

/// This covers the name lookup, TCP and TLS.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A balancer can drop a connection without telling either end.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// A channel to `address` (`HOST:PORT`), whose certificate must be for `server_name` and come
/// from `ca_pem`. It connects on first use, and again whenever the connection has broken.
pub fn connect(
    address: &str,
    server_name: &str,
    ca_pem: &str,
    credentials: Option<&Credentials>,
) -> anyhow::Result<Channel> {
    let (host, port) =
        split_address(address).with_context(|| format!("{address:?} is not HOST:PORT"))?;
    let authority = host_and_port(&host, port.into());
    let open = move || {
        let host = host.clone();
        async move {
            let tcp = TcpStream::connect((host, port)).await?;
            tcp.set_nodelay(true)?;
            Ok(tcp)
        }
    };
    connect_over(open, &authority, server_name, ca_pem, credentials)
}

/// Like [`connect`], over the streams that `open` yields. `authority` only labels the requests.
pub fn connect_over<F, S>(
    open: impl Fn() -> F + Send + 'static,
    authority: &str,
    server_name: &str,
    ca_pem: &str,
    credentials: Option<&Credentials>,
) -> anyhow::Result<Channel>
where
    F: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let name = ServerName::try_from(server_name.to_owned())
        .with_context(|| format!("{server_name:?} is not a server name"))?;
    let tls = TlsConnector::from(Arc::new(config(ca_pem, credentials)?));
    let dial = tower::service_fn(move |_: http::Uri| {
        let (tls, name, opening) = (tls.clone(), name.clone(), open());
        let connecting = async move {
            let stream = opening.await?;
            io::Result::Ok(TokioIo::new(tls.connect(name, stream).await?))
        };
        async move { tokio::time::timeout(CONNECT_TIMEOUT, connecting).await? }
    });
    // Under `https`, tonic would add a second TLS layer to the one that `dial` makes.
    Ok(Endpoint::from_shared(format!("http://{authority}"))?
        .origin(format!("https://{authority}").parse()?)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .keep_alive_while_idle(true)
        .connect_with_connector_lazy(dial))
}

/// Reads `HOST:PORT`.
pub fn split_address(address: &str) -> Option<(String, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host.trim_start_matches('[').trim_end_matches(']');
    ServerName::try_from(host).ok()?;
    Some((host.to_owned(), port.parse().ok()?))
}

fn config(ca_pem: &str, credentials: Option<&Credentials>) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(pki::roots(ca_pem)?);
    let mut config = match credentials.map(Credentials::parse).transpose()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

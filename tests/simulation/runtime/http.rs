//! HTTP/2 between hubs and agents on the simulated network, without TLS.

use std::future::ready;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tonic::transport::{Channel, Endpoint};

use super::network::Host;

/// The product's channels use this value too.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// An HTTP/2 channel, which connects on first use and whenever the connection has broken.
pub fn channel(host: &Host, to: &str) -> anyhow::Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{to}"))?
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .keep_alive_while_idle(true);
    let (host, to) = (host.clone(), to.to_owned());
    let dial = tower::service_fn(move |_| ready(host.connect(&to).map(TokioIo::new)));
    Ok(endpoint.connect_with_connector_lazy(dial))
}

/// Listens at once, and serves for as long as the future is polled.
pub fn serve(host: &Host, routes: axum::Router) -> impl Future<Output = ()> + use<> {
    let mut connections = host.listen();
    async move {
        while let Some(connection) = connections.recv().await {
            let service = TowerToHyperService::new(routes.clone());
            tokio::spawn(async move {
                let mut server = auto::Builder::new(TokioExecutor::new()).http2_only();
                // A caller that gives up on many calls at once is no attacker here.
                (server.http2().max_concurrent_streams(None))
                    .max_pending_accept_reset_streams(usize::MAX);
                let _ = (server.serve_connection(TokioIo::new(connection), service)).await;
            });
        }
    }
}

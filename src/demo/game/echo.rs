//! A websocket echo, for trying a TCP port or an ingress.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::{Router, response::Response};
use tokio::net::TcpListener;

const MAX_MESSAGE_BYTES: usize = 64 * 1024;

/// Binds now, so that the port is open before the game says Ready. The future serves it.
pub async fn listen(
    address: IpAddr,
    port: Option<u16>,
) -> anyhow::Result<impl Future<Output = std::io::Result<()>>> {
    let mut listener = None;
    if let Some(address) = port.map(|port| SocketAddr::new(address, port)) {
        let bound = TcpListener::bind(address).await;
        listener = Some(bound.with_context(|| format!("cannot listen on {address}"))?);
    }
    Ok(async {
        match listener {
            Some(listener) => axum::serve(listener, Router::new().fallback(upgrade)).await,
            None => std::future::pending().await,
        }
    })
}

async fn upgrade(request: WebSocketUpgrade) -> Response {
    request.max_message_size(MAX_MESSAGE_BYTES).on_upgrade(echo)
}

async fn echo(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let is_data = matches!(message, Message::Text(_) | Message::Binary(_));
        if is_data && socket.send(message).await.is_err() {
            return;
        }
    }
}

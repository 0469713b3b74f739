//! A websocket echo, for trying a TCP port or an ingress. `PING` is answered as over UDP, so that a
//! player can tell which server a URL has led to.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use axum::Router;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use tokio::net::TcpListener;

const MAX_MESSAGE_BYTES: usize = 64 * 1024;

/// The server's name, once the game has learnt it.
pub type ServerName = Arc<OnceLock<String>>;

/// Binds at once, so that the port is open before the game says Ready. The returned future serves
/// it.
pub async fn listen(
    address: IpAddr,
    port: Option<u16>,
    name: ServerName,
) -> anyhow::Result<impl Future<Output = std::io::Result<()>>> {
    let mut listener = None;
    if let Some(address) = port.map(|port| SocketAddr::new(address, port)) {
        let bound = TcpListener::bind(address).await;
        listener = Some(bound.with_context(|| format!("cannot listen on {address}"))?);
    }
    let upgrade = move |request: WebSocketUpgrade| async move {
        (request.max_message_size(MAX_MESSAGE_BYTES)).on_upgrade(|socket| echo(socket, name))
    };
    Ok(async {
        match listener {
            Some(listener) => axum::serve(listener, Router::new().fallback(upgrade)).await,
            None => std::future::pending().await,
        }
    })
}

async fn echo(mut socket: WebSocket, name: ServerName) {
    while let Some(Ok(message)) = socket.recv().await {
        let reply = match (&message, name.get()) {
            (Message::Text(text), Some(name)) if text.as_str() == "PING" => {
                Message::text(format!("PONG {name}"))
            }
            (Message::Text(_) | Message::Binary(_), _) => message,
            _ => continue,
        };
        if socket.send(reply).await.is_err() {
            return;
        }
    }
}

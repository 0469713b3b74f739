//! Talks to the demo game over UDP. `server` is an allocation, or a GameServer's status.

use std::time::Duration;

use anyhow::Context;
use serde_json::Value;
use tokio::net::UdpSocket;

use super::{Sandbox, eventually, text};

/// Gives `PONG <server name>`.
pub async fn ping(server: &Value) -> String {
    ask(server, "PING").await
}

/// Repeats a message until it is answered.
pub async fn ask(server: &Value, message: &str) -> String {
    eventually(&format!("an answer to {message}"), async || {
        try_ask(server, message).await
    })
    .await
}

/// Sends a message once, and waits a second for the answer.
pub async fn try_ask(server: &Value, message: &str) -> anyhow::Result<String> {
    ask_within(Duration::from_secs(1), server, message).await
}

impl Sandbox {
    /// For a command that must not be repeated, such as `COUNT seats 1`. `ping` the game first.
    pub async fn ask_once(&self, server: &Value, message: &str) -> String {
        let answer = ask_within(Duration::from_secs(60), server, message).await;
        answer.unwrap()
    }
}

async fn ask_within(limit: Duration, server: &Value, message: &str) -> anyhow::Result<String> {
    let socket = send(server, message).await?;
    let mut answer = [0; 2048];
    let received = tokio::time::timeout(limit, socket.recv(&mut answer)).await;
    let length = received.with_context(|| format!("silence from {server}"))??;
    Ok(String::from_utf8_lossy(&answer[..length])
        .trim_end()
        .to_owned())
}

/// Tells the game to end its match, and does not wait for it to.
pub async fn end_match(server: &Value) {
    ping(server).await;
    send(server, "EXIT").await.unwrap();
}

async fn send(server: &Value, message: &str) -> anyhow::Result<UdpSocket> {
    let port = server["ports"][0]["port"]
        .as_u64()
        .with_context(|| format!("no port in {server}"))?;
    let socket = UdpSocket::bind("127.0.0.1:0").await?;
    socket
        .connect((text(&server["address"]), u16::try_from(port)?))
        .await?;
    socket.send(message.as_bytes()).await?;
    Ok(socket)
}

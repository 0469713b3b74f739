//! The smallest game: a UDP server that knows Roadstead only through the Agones SDK.
//!
//! It answers `PING` with `PONG <server name>`, and ends its match on `EXIT`. [`commands`] has the
//! rest. With `--websocket-port` it also echoes websocket messages, on any path.

mod commands;
mod echo;
mod watch;

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use futures::stream::{self, FuturesUnordered, StreamExt};
use roadstead_platform::globals::Globals;
use roadstead_platform::telemetry;
use roadstead_proto::agones_sdk::Empty;
use roadstead_proto::agones_sdk::sdk_client::SdkClient;
use tokio::net::UdpSocket;
use tokio::time::sleep;
use tonic::transport::{Channel, Endpoint};

use self::watch::Watcher;

const HEALTH_PERIOD: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The sidecar may be restarting. With the pause, this gives it 30 s.
const RETRIES: usize = 120;
/// This many commands may wait for the sidecar at once. Further ones wait in the socket.
const MAX_CONCURRENT_COMMANDS: usize = 256;

type Sdk = SdkClient<Channel>;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, env = "POD_IP", default_value = "127.0.0.1")]
    address: IpAddr,
    /// The UDP port to listen on
    #[arg(long, default_value_t = 7654)]
    port: u16,
    /// A TCP port on which to echo websocket messages
    #[arg(long)]
    websocket_port: Option<u16>,
    /// Take this long to load each match, and then set the annotation `loaded`
    #[arg(long)]
    load_seconds: Option<u16>,
    /// End the match as soon as the server is asked to drain
    #[arg(long)]
    exit_on_drain: bool,
    /// Crash as soon as a match begins
    #[arg(long)]
    crash: bool,
    /// The sidecar's gRPC port on 127.0.0.1
    #[arg(long, env = "AGONES_SDK_GRPC_PORT", default_value_t = 9357)]
    sdk_port: u16,
}

pub async fn run(args: Args, _: &Globals) -> anyhow::Result<()> {
    telemetry::init_logs();
    let stop = telemetry::stop_signal();
    let address = SocketAddr::new(args.address, args.port);
    let socket = UdpSocket::bind(address).await;
    let socket = socket.with_context(|| format!("cannot listen on {address}"))?;
    let endpoint = Endpoint::try_from(format!("http://127.0.0.1:{}", args.sdk_port))?;
    let channel = endpoint.connect_lazy();
    let sdk = SdkClient::new(channel.clone());
    let name = echo::ServerName::default();
    let echo = echo::listen(args.address, args.websocket_port, name.clone()).await?;
    let is_loaded = AtomicBool::new(args.load_seconds.is_none());
    let watcher = Watcher {
        sdk: sdk.clone(),
        load_time: (args.load_seconds).map(|it| Duration::from_secs(it.into())),
        exit_on_drain: args.exit_on_drain,
        crashes: args.crash,
        is_loaded: &is_loaded,
    };
    tokio::select! {
        outcome = play(&socket, channel, &name, &is_loaded) => outcome,
        outcome = echo => outcome.context("--websocket-port"),
        never = stay_healthy(sdk.clone()) => never,
        () = until_shut_down(watcher) => Ok(()),
        () = stop.cancelled() => Ok(()),
    }
}

async fn play(
    socket: &UdpSocket,
    channel: Channel,
    known_name: &echo::ServerName,
    is_loaded: &AtomicBool,
) -> anyhow::Result<()> {
    let sdk = SdkClient::new(channel.clone());
    let retry_policy = ConstantBuilder::new()
        .with_delay(RETRY_PAUSE)
        .with_max_times(RETRIES);
    let get = || async { sdk.clone().get_game_server(Empty {}).await };
    let server = get
        .retry(retry_policy)
        .await
        .context("the SDK's GetGameServer failed")?;
    let name = server
        .into_inner()
        .object_meta
        .context("the server has no name")?
        .name;
    let name = known_name.get_or_init(|| name);

    let ready = || async { sdk.clone().ready(Empty {}).await };
    ready
        .retry(retry_policy)
        .await
        .context("the SDK's Ready failed")?;

    serve_match(socket, name, channel, is_loaded)
        .await
        .context("cannot receive")?;

    let shutdown = || async { sdk.clone().shutdown(Empty {}).await };
    shutdown
        .retry(retry_policy)
        .await
        .context("the SDK's Shutdown failed")?;
    // Exiting before the shutdown is on record would look like a crash.
    std::future::pending().await
}

/// Returns when a player says `EXIT`.
async fn serve_match(
    socket: &UdpSocket,
    name: &str,
    sdk: Channel,
    is_loaded: &AtomicBool,
) -> std::io::Result<()> {
    let answer = async |text: String, player: SocketAddr| {
        let reply = match text.as_str() {
            "PING" if !is_loaded.load(Ordering::Relaxed) => Some("LOADING".to_owned()),
            "PING" => Some(format!("PONG {name}")),
            command => commands::execute(command, sdk.clone()).await,
        };
        if let Some(reply) = reply
            && let Err(error) = socket.send_to(reply.as_bytes(), player).await
        {
            tracing::warn!(%player, %error, "cannot answer");
        }
    };
    let mut answers = FuturesUnordered::new();
    let mut buffer = [0; 256];
    loop {
        tokio::select! {
            received = socket.recv_from(&mut buffer), if answers.len() < MAX_CONCURRENT_COMMANDS => {
                let (length, player) = received?;
                match String::from_utf8_lossy(&buffer[..length]).trim_end() {
                    "EXIT" => return Ok(()),
                    text => answers.push(answer(text.to_owned(), player)),
                }
            }
            Some(()) = answers.next() => {}
        }
    }
}

async fn stay_healthy<Never>(mut sdk: Sdk) -> Never {
    loop {
        let pings = stream::unfold(Duration::ZERO, |pause| async move {
            sleep(pause).await;
            Some((Empty {}, HEALTH_PERIOD))
        });
        if let Err(status) = sdk.health(pings).await {
            tracing::warn!(error = status.message(), "the health stream broke");
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn until_shut_down(mut watcher: Watcher<'_>) {
    while let Err(error) = watcher.until_shut_down().await {
        tracing::warn!(%error, "the watch broke");
        sleep(RETRY_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn pings_are_answered_until_exit() {
        let game = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let unused = Endpoint::from_static("http://127.0.0.1:0").connect_lazy();
        let player = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        player.connect(game.local_addr().unwrap()).await.unwrap();
        let play = async {
            player.send(&[0xff; 1000]).await.unwrap();
            for ping in ["PING", "PING\n", "PING\r\n"] {
                player.send(ping.as_bytes()).await.unwrap();
                let mut reply = [0; 64];
                let length = player.recv(&mut reply).await.unwrap();
                assert_eq!(&reply[..length], b"PONG demo-1");
            }
            player.send(b"EXIT\n").await.unwrap();
        };
        let is_loaded = AtomicBool::new(true);
        tokio::join!(serve_match(&game, "demo-1", unused, &is_loaded), play)
            .0
            .unwrap();
    }
}

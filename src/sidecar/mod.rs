//! The process beside each game. It has no Kubernetes rights.
//!
//! ```text
//! game ──► agones::{grpc, rest} ──► Game ──► Outbox ──► Link ──► agent
//!                        health ──►  ▲ ◄──── the stored server ──┘
//! ```
//!
//! [`game::Game`] knows neither the game's protocol nor where the server is stored. Another SDK
//! is another adapter on its left; another backend takes the place of the link on its right.

mod agones;
mod game;
mod health;
mod link;
mod outbox;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cli::Globals;
use crate::telemetry::{self, Ops};
use game::Game;
use link::Link;

/// How long requests that are under way may take to finish. A health stream never does.
const DRAIN: Duration = Duration::from_millis(500);
/// How long a stop waits for the agent to take the game's last call: a third of a pod's usual grace.
const FLUSH: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The agent of this cluster
    #[arg(long, value_name = "HOST:PORT")]
    agent: String,
    /// The certificate of the agent's authority
    #[arg(long, env = "ROADSTEAD_AGENT_CA", value_name = "PEM")]
    #[arg(allow_hyphen_values = true, hide_env_values = true)]
    agent_ca: String,
    /// The projected token that is bound to this pod
    #[arg(long, default_value = "/var/run/secrets/roadstead/token")]
    token_file: PathBuf,
    /// The loopback port of the Agones SDK over gRPC
    #[arg(long, env = "AGONES_SDK_GRPC_PORT", default_value_t = 9357)]
    grpc_port: u16,
    /// The loopback port of the Agones SDK over REST
    #[arg(long, env = "AGONES_SDK_HTTP_PORT", default_value_t = 9358)]
    http_port: u16,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "127.0.0.1:9359", value_parser = telemetry::parse_address)]
    ops_listen: SocketAddr,
}

pub async fn run(args: Args, _: &Globals) -> anyhow::Result<()> {
    telemetry::init_logs();
    let stop = telemetry::stop_signal();
    let game = Arc::new(Game::new(stop.clone()));
    let link = Link::new(args.agent, args.agent_ca, args.token_file, game.clone())?;

    // Ready means listening, with or without the agent. The kubelet restarts a sidecar that fails
    // its startup probe, and the game's pending calls would go with it.
    let grpc = listen(args.grpc_port).await.context("--grpc-port")?;
    let http = listen(args.http_port).await.context("--http-port")?;
    let ops = Ops::new();
    ops.register(
        "sidecar_agent_connected",
        "1 while the stream to the agent is open",
        link.connected.clone(),
    );
    ops.register(
        "sidecar_pending_calls",
        "Calls of the game that the agent has yet to store",
        game.pending_calls.clone(),
    );
    let ops = async {
        ops.serve(args.ops_listen, stop.clone())
            .await
            .context("--ops-listen")
    };
    tokio::try_join!(ops, serve(&game, &link, grpc, http, &stop))?;
    Ok(())
}

/// Serves the game until `stop`, and then delivers what it last asked for.
async fn serve(
    game: &Arc<Game>,
    link: &Link,
    grpc: TcpListener,
    http: TcpListener,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let work = async {
        tokio::try_join!(
            serve_routes(grpc, agones::grpc::routes(game.clone()), stop),
            serve_routes(http, agones::rest::routes(game.clone()), stop),
            async { Ok(stop.run_until_cancelled(health::judge(game)).await) },
        )?;
        if timeout(FLUSH, link.flushed()).await.is_err() {
            tracing::warn!("stopping before the agent took the game's last call");
        }
        Ok(())
    };
    tokio::select! {
        outcome = work => outcome,
        never = link.keep() => match never {},
    }
}

async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

async fn serve_routes(
    listener: TcpListener,
    routes: axum::Router,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    // A failure costs only latency.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let serving =
        axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned());
    let drained = async {
        stop.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        outcome = serving => Ok(outcome?),
        () = drained => Ok(()),
    }
}

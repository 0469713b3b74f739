//! The process beside each game. It has no Kubernetes rights.
//!
//! ```text
//! game ──► agones::{grpc, rest} ──► Game ──► Ledger ──► Outbox ──► Link ──► agent
//!          gsdk, health ──────────►            ▲          └► Journal         │
//!                                              └──── the stored server ◄─────┘
//! ```
//!
//! [`game::Game`] knows neither the game's protocol nor where the server is stored. Each SDK is an
//! adapter on its left. With `--local` there is no link, and the ledger keeps the server itself.

mod agones;
mod front;
mod game;
mod gsdk;
mod health;
mod journal;
mod ledger;
mod link;
mod local;
mod outbox;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::telemetry::{self, Ops};
use front::Front;
use game::Game;
use gsdk::config::BuildMetadata;
use link::Link;

/// How long a stop waits for the agent to take the game's last call: a third of a pod's usual grace.
const FLUSH: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Serve a game on this machine, with no cluster
    #[arg(long, conflicts_with = "agent")]
    local: bool,
    /// With --local: a GameServer in YAML or JSON, read again when it changes
    #[arg(long, short, conflicts_with = "agent")]
    file: Option<PathBuf>,
    /// With --local: the address to listen on, for a game in a container [default: 127.0.0.1]
    #[arg(long, conflicts_with = "agent")]
    address: Option<IpAddr>,
    /// The port of the Agones SDK over gRPC
    #[arg(long, env = "AGONES_SDK_GRPC_PORT", default_value_t = 9357)]
    grpc_port: u16,
    /// The port of the Agones SDK over REST, and of the GSDK's heartbeats
    #[arg(long, env = "AGONES_SDK_HTTP_PORT", default_value_t = 9358)]
    http_port: u16,
    /// Serve PlayFab's GSDK too, and write its configuration under this folder
    #[arg(long, env = "ROADSTEAD_GSDK_FOLDER", value_name = "FOLDER")]
    gsdk_folder: Option<PathBuf>,
    /// The GSDK's build metadata, as an object of strings
    #[arg(long, env = "ROADSTEAD_BUILD_METADATA", value_name = "JSON")]
    #[arg(default_value = "{}", hide_env_values = true)]
    #[arg(value_parser = |text: &str| serde_json::from_str::<BuildMetadata>(text))]
    build_metadata: BuildMetadata,
    /// The agent of this cluster
    #[arg(long, value_name = "HOST:PORT", required_unless_present = "local")]
    agent: Option<String>,
    /// The certificate of the agent's authority
    #[arg(long, env = "ROADSTEAD_AGENT_CA", value_name = "PEM")]
    #[arg(allow_hyphen_values = true, hide_env_values = true)]
    #[arg(required_unless_present = "local")]
    agent_ca: Option<String>,
    /// The projected token that is bound to this pod
    #[arg(long, default_value = "/var/run/secrets/roadstead/token")]
    token_file: PathBuf,
    /// A file that keeps waiting calls across a restart
    #[arg(long, env = "ROADSTEAD_JOURNAL", value_name = "FILE")]
    journal: Option<PathBuf>,
    /// Where to serve /healthz, /readyz and /metrics; not used with --local
    #[arg(long, default_value = "127.0.0.1:9359", value_parser = telemetry::parse_address)]
    ops_listen: SocketAddr,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    telemetry::init_logs();
    let stop = telemetry::stop_signal();
    let game = Arc::new(Game::new(stop.clone(), args.journal.clone()));
    let front = Front::open(&args).await?;
    let Some((agent, ca_pem)) = args.agent.zip(args.agent_ca) else {
        return serve_locally(&game, args.file, front, &stop).await;
    };
    let link = Link::new(agent, ca_pem, args.token_file, game.clone())?;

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
    ops.register(
        "sidecar_overruled_calls",
        "Calls that the game was told had succeeded, and that the agent then refused",
        game.overruled_calls.clone(),
    );
    // Ready means listening, with or without the agent. Only a PlayFab game's first start must
    // wait for more, since its file holds the server's address.
    let unwritten = front.gsdk.as_ref().filter(|it| !it.file().exists());
    let blocker = unwritten.map(|_| ops.block("the GSDK's configuration"));
    let ops = async {
        ops.serve(args.ops_listen, stop.clone())
            .await
            .context("--ops-listen")
    };
    tokio::try_join!(ops, serve(&game, &link, front, || drop(blocker), &stop))?;
    Ok(())
}

/// Serves the game until `stop`, and then delivers what it last asked for.
async fn serve(
    game: &Arc<Game>,
    link: &Link,
    front: Front,
    configured: impl FnOnce(),
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let work = async {
        tokio::try_join!(front.serve(game, configured, stop), async {
            Ok(stop.run_until_cancelled(health::judge(game)).await)
        })?;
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

/// Health is not judged here: a game that sits at a breakpoint has not failed.
async fn serve_locally(
    game: &Arc<Game>,
    file: Option<PathBuf>,
    front: Front,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let source = local::Source::open(file, game)?;
    let mut variables = format!(
        "AGONES_SDK_GRPC_PORT={}\nAGONES_SDK_HTTP_PORT={}",
        front.grpc.local_addr()?.port(),
        front.http.local_addr()?.port(),
    );
    if let Some(config) = &front.gsdk {
        variables += &format!("\nGSDK_CONFIG_FILE={}", config.file().display());
    }
    let narrate = game.versions().for_each(async |server| {
        let (state, status) = (server.state(), server.status());
        let (counters, lists) = (&status.counters, &status.lists);
        tracing::info!(?state, ?counters, ?lists, "the game's server");
    });
    let aside = async {
        tokio::join!(narrate, stop.run_until_cancelled(source.follow(game)));
        Ok(())
    };
    tokio::try_join!(front.serve(game, || println!("{variables}"), stop), aside)?;
    Ok(())
}

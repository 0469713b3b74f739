//! The sidecar runs beside each game and serves its SDK. It has no Kubernetes rights.
//!
//! ```text
//! game ──► agones::{grpc, rest} ──► Game ──► SyncState ──► Outbox ──► AgentLink ──► agent
//!          gsdk, health ──────────►              ▲           └► Journal               │
//!                                                └──────── the stored server ◄────────┘
//! ```
//!
//! [`game::Game`] knows neither the game's protocol nor where the server is stored. Each SDK is an
//! adapter on its left. With `--local` there is no link, and the server exists only in the sidecar.

mod agones;
mod args;
mod game;
mod gsdk;
mod health;
mod link;
mod listeners;
mod local;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use args::Args;
use futures::StreamExt;
use game::Game;
use link::AgentLink;
use listeners::SdkListeners;
use roadstead_platform::telemetry::{self, Ops};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// On a stop, the agent has this long to store the game's last call. It is a third of a pod's usual
/// grace period.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(args: Args) -> anyhow::Result<()> {
    telemetry::init_logs();
    let stop = telemetry::stop_signal();
    let game = Arc::new(Game::new(stop.clone(), args.journal.clone()));
    let listeners = SdkListeners::open(&args).await?;
    let Some((agent, ca_pem)) = args.agent.zip(args.agent_ca) else {
        return serve_locally(&game, args.file, listeners, &stop).await;
    };
    let link = AgentLink::new(agent, ca_pem, args.token_file, game.clone())?;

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
    // The sidecar is ready once it listens, with or without the agent. Only a PlayFab game's first
    // start must wait longer, since its configuration file holds the server's address.
    let missing_config = listeners.gsdk.as_ref().filter(|it| !it.file().exists());
    let blocker = missing_config.map(|_| ops.block("the GSDK's configuration"));
    let ops = async {
        ops.serve(args.ops_listen, stop.clone())
            .await
            .context("--ops-listen")
    };
    tokio::try_join!(ops, serve(&game, &link, listeners, || drop(blocker), &stop))?;
    Ok(())
}

/// Serves the game until `stop`, and then delivers what it last asked for.
async fn serve(
    game: &Arc<Game>,
    link: &AgentLink,
    listeners: SdkListeners,
    configured: impl FnOnce(),
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let work = async {
        tokio::try_join!(listeners.serve(game, configured, stop), async {
            Ok(stop.run_until_cancelled(health::monitor(game)).await)
        })?;
        if timeout(FLUSH_TIMEOUT, link.flushed()).await.is_err() {
            tracing::warn!("stopping before the agent took the game's last call");
        }
        Ok(())
    };
    tokio::select! {
        outcome = work => outcome,
        never = link.run() => match never {},
    }
}

/// Health is not checked here, because a game that sits at a breakpoint has not failed.
async fn serve_locally(
    game: &Arc<Game>,
    file: Option<PathBuf>,
    listeners: SdkListeners,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let source = local::LocalServerSource::open(file, game)?;
    let mut variables = format!(
        "AGONES_SDK_GRPC_PORT={}\nAGONES_SDK_HTTP_PORT={}",
        listeners.grpc.local_addr()?.port(),
        listeners.http.local_addr()?.port(),
    );
    if let Some(config) = &listeners.gsdk {
        variables += &format!("\nGSDK_CONFIG_FILE={}", config.file().display());
    }
    let log_changes = game.versions().for_each(async |server| {
        let (state, status) = (server.state(), server.status());
        let (counters, lists) = (&status.counters, &status.lists);
        tracing::info!(?state, ?counters, ?lists, "the game's server");
    });
    let background = async {
        tokio::join!(log_changes, stop.run_until_cancelled(source.follow(game)));
        Ok(())
    };
    tokio::try_join!(
        listeners.serve(game, || println!("{variables}"), stop),
        background
    )?;
    Ok(())
}

//! The process that owns a sandbox.
//!
//! It reads a `Plan` from standard input and writes `Event`s to standard output, a line each. When
//! its input closes it stops the sandbox, unless it was first told `KEEP`. So a sandbox ends with
//! the program that started it, however that program ends.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, bail};
use rustix::process::{self as unix, Resource, Rlimit};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::binaries::Binaries;
use super::directory::{Directory, write_private};
use super::federation::Federation;
use super::layout::{HUB, Layout};
use super::manifest::Manifest;
use super::options::Options;
use super::{bootstrap, control};
use crate::telemetry;

pub const NAME: &str = "supervisor";
pub const KEEP: &str = "keep";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub options: Options,
    pub binaries: Binaries,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Step(String),
    Up(Manifest),
    /// Sent after everything has been stopped.
    Failed(String),
}

pub async fn run() -> anyhow::Result<()> {
    let outcome = own_sandbox().await;
    if let Err(error) = &outcome {
        emit(&Event::Failed(format!("{error:#}")));
    }
    outcome
}

fn emit(event: &Event) {
    if let Ok(line) = serde_json::to_string(event) {
        // The reader may be gone, and then the closed input stops us.
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}

async fn own_sandbox() -> anyhow::Result<()> {
    // A session keeps the terminal's signals away, and marks our descendants.
    unix::setsid().context("cannot start a session")?;
    raise_file_limit();
    let stop = telemetry::stop_signal();
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    let plan: Plan = serde_json::from_str(&input.next_line().await?.unwrap_or_default())?;
    tokio::spawn(stop_unless_kept(input, stop.clone()));

    let directory = Directory::new(&plan.options.dir)?;
    let members = plan.options.members.iter().map(String::as_str);
    let _claim = directory.claim(&std::iter::once(HUB).chain(members).collect::<Vec<_>>())?;
    log_to(File::create(directory.log(NAME))?);
    let outcome = supervise(&directory, &plan, &stop).await;
    let discarded = directory
        .discard_state()
        .context("cannot remove the sandbox's state");
    outcome
        .and(discarded)
        .inspect_err(|error| tracing::error!("{error:#}"))
}

async fn supervise(
    directory: &Directory,
    plan: &Plan,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let (slot, layout) = Layout::claim(&plan.options.members)?;
    let control = control::Server::announce(slot, directory)?;
    write_private(&directory.pid(NAME), format!("{}\n", std::process::id()))?;
    let (exits, mut first_exit) = mpsc::channel(1);
    let federation = Federation::prepare(
        directory.clone(),
        layout,
        &plan.options,
        &plan.binaries,
        exits,
    )
    .await?;

    let life = async {
        let step = |step: &str| {
            tracing::info!("{step}");
            emit(&Event::Step(step.to_owned()));
        };
        let manifest = tokio::select! {
            manifest = bootstrap::run(&federation, plan.options.bare, step) => manifest?,
            // Later an exit is cured by a restart. Now it means that something cannot work here.
            Some(exit) = first_exit.recv() => return Err(exit),
            () = stop.cancelled() => bail!("the sandbox was stopped before it was up"),
        };
        write_private(
            &directory.manifest(),
            serde_json::to_string_pretty(&manifest)? + "\n",
        )?;
        tracing::info!("up");
        emit(&Event::Up(manifest));
        stop.run_until_cancelled(control.serve(&federation)).await;
        Ok(())
    };
    let outcome = life.await;
    federation.shut_down().await;
    outcome
}

async fn stop_unless_kept(mut input: Lines<BufReader<Stdin>>, stop: CancellationToken) {
    if !matches!(input.next_line().await, Ok(Some(line)) if line == KEEP) {
        stop.cancel();
    }
}

/// The usual soft limit is 1024. Each sidecar and each caller costs the links two descriptors, and
/// a game pod costs its node, which inherits the limit, about eight.
fn raise_file_limit() {
    let maximum = unix::getrlimit(Resource::Nofile).maximum;
    let _ = unix::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

fn log_to(file: File) {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    // Libraries would report every probe of a process that is still starting.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .with_writer(Arc::new(file));
    tracing_subscriber::registry().with(lines).with(ours).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

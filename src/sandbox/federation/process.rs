//! A child process of the supervisor, which is restarted whenever it exits until it is told to
//! stop.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{self as unix, Pid, Signal};
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::directory::Directory;
use crate::logs::error_with_log;
use crate::orphans::die_with_parent;
use crate::probe::{self, Readiness};

const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ProcessSpec {
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(&'static str, &'static str)>,
    pub working_dir: PathBuf,
    /// These files in `working_dir` are removed before each start. A killed process leaves them
    /// behind, and could not listen on them again.
    pub sockets: &'static [&'static str],
    pub readiness: Readiness,
    /// The time between SIGTERM and SIGKILL.
    pub grace: Duration,
}

pub struct SupervisedProcess {
    spec: ProcessSpec,
    directory: Directory,
    /// This receives an error for each exit that nobody asked for.
    exits: mpsc::Sender<anyhow::Error>,
    restart_task: Mutex<Option<RestartTask>>,
}

/// The task that keeps a process running, until it is sent a grace period.
struct RestartTask {
    stop: oneshot::Sender<Duration>,
    task: JoinHandle<()>,
}

impl SupervisedProcess {
    pub fn new(
        spec: ProcessSpec,
        directory: Directory,
        exits: mpsc::Sender<anyhow::Error>,
    ) -> Self {
        Self {
            spec,
            directory,
            exits,
            restart_task: Mutex::new(None),
        }
    }

    /// Starts the process, unless it is already running.
    pub async fn start(&self) -> anyhow::Result<()> {
        let mut restart_task = self.restart_task.lock().await;
        if restart_task.is_none() {
            let child = spawn(&self.spec, &self.directory)?;
            let (stop, stopped) = oneshot::channel();
            let work = keep_running(
                child,
                self.spec.clone(),
                self.directory.clone(),
                self.exits.clone(),
                stopped,
            );
            *restart_task = Some(RestartTask {
                stop,
                task: tokio::spawn(work),
            });
        }
        Ok(())
    }

    pub async fn ready(&self) -> anyhow::Result<()> {
        probe::until(|| self.spec.readiness.check())
            .await
            .map_err(|error| {
                error_with_log(
                    &self.directory,
                    &self.spec.name,
                    format!("is not ready: {error:#}"),
                )
            })
    }

    /// Returns once the process is gone, which takes at most `limit`.
    pub async fn stop(&self, limit: Duration) {
        let mut restart_task = self.restart_task.lock().await;
        if let Some(RestartTask { stop, task }) = restart_task.take() {
            let _ = stop.send(self.spec.grace.min(limit));
            let _ = task.await;
        }
    }
}

fn spawn(spec: &ProcessSpec, directory: &Directory) -> anyhow::Result<Child> {
    for socket in spec.sockets {
        let _ = fs::remove_file(spec.working_dir.join(socket));
    }
    let log = OpenOptions::new()
        .append(true)
        .create(true)
        .open(directory.log(&spec.name))?;
    let mut command = Command::new(&spec.program);
    command
        .args(&spec.args)
        .envs(spec.env.iter().copied())
        .current_dir(&spec.working_dir)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    let child = die_with_parent(&mut command)
        .spawn()
        .with_context(|| format!("{} cannot run {}", spec.name, spec.program.display()))?;
    if let Some(pid) = child.id() {
        fs::write(directory.pid(&spec.name), format!("{pid}\n"))?;
        tracing::info!(name = spec.name, pid, "started");
    }
    Ok(child)
}

async fn keep_running(
    mut child: Child,
    spec: ProcessSpec,
    directory: Directory,
    exits: mpsc::Sender<anyhow::Error>,
    stopped: oneshot::Receiver<Duration>,
) {
    let restart_on_exit = async {
        loop {
            let status = child
                .wait()
                .await
                .map_or_else(|error| error.to_string(), |status| status.to_string());
            let _ = fs::remove_file(directory.pid(&spec.name));
            tracing::warn!(name = spec.name, status, "exited");
            let _ = exits.try_send(error_with_log(
                &directory,
                &spec.name,
                format!("exited ({status})"),
            ));
            sleep(RESTART_DELAY).await;
            match spawn(&spec, &directory) {
                Ok(next) => child = next,
                Err(error) => tracing::error!("{error:#}"),
            }
        }
    };
    let grace = tokio::select! {
        grace = stopped => grace.unwrap_or_default(),
        never = restart_on_exit => never,
    };
    if !grace.is_zero()
        && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        && unix::kill_process(pid, Signal::TERM).is_ok()
    {
        let _ = timeout(grace, child.wait()).await;
    }
    let _ = child.kill().await;
    let _ = fs::remove_file(directory.pid(&spec.name));
    let status = child.wait().await.map(|status| status.to_string()).ok();
    tracing::info!(name = spec.name, status, "stopped");
}

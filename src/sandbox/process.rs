//! A child of the supervisor: started again when it exits, and never left behind.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{self as unix, Pid, Signal};
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::directory::Directory;
use super::probe::{self, Readiness};

const RESTART_DELAY: Duration = Duration::from_secs(1);
const TAIL_LINES: usize = 12;
const TAIL_BYTES: i64 = 6 << 10;

#[derive(Clone)]
pub struct Spec {
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(&'static str, &'static str)>,
    pub working_dir: PathBuf,
    /// In `working_dir`. A killed process leaves them behind, and could not listen on them again.
    pub sockets: &'static [&'static str],
    pub readiness: Readiness,
    /// The time between SIGTERM and SIGKILL.
    pub grace: Duration,
}

pub struct Process {
    spec: Spec,
    directory: Directory,
    /// Told of exits that nobody asked for.
    exits: mpsc::Sender<anyhow::Error>,
    keeper: Mutex<Option<Keeper>>,
}

/// The task that keeps a process running, until it is sent a grace period.
struct Keeper {
    stop: oneshot::Sender<Duration>,
    task: JoinHandle<()>,
}

impl Process {
    pub fn new(spec: Spec, directory: Directory, exits: mpsc::Sender<anyhow::Error>) -> Self {
        Self {
            spec,
            directory,
            exits,
            keeper: Mutex::new(None),
        }
    }

    /// Does nothing to a process that runs already.
    pub async fn start(&self) -> anyhow::Result<()> {
        let mut keeper = self.keeper.lock().await;
        if keeper.is_none() {
            let child = spawn(&self.spec, &self.directory)?;
            let (stop, stopped) = oneshot::channel();
            let work = keep(
                child,
                self.spec.clone(),
                self.directory.clone(),
                self.exits.clone(),
                stopped,
            );
            *keeper = Some(Keeper {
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
                blame(
                    &self.directory,
                    &self.spec.name,
                    format!("is not ready: {error:#}"),
                )
            })
    }

    /// Returns once the process is gone, which takes at most `limit`.
    pub async fn stop(&self, limit: Duration) {
        let mut keeper = self.keeper.lock().await;
        if let Some(Keeper { stop, task }) = keeper.take() {
            let _ = stop.send(self.spec.grace.min(limit));
            let _ = task.await;
        }
    }
}

fn spawn(spec: &Spec, directory: &Directory) -> anyhow::Result<Child> {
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

async fn keep(
    mut child: Child,
    spec: Spec,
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
            let _ = exits.try_send(blame(&directory, &spec.name, format!("exited ({status})")));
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

/// Has the kernel kill the child when the thread that spawns it ends, even by SIGKILL. So spawn
/// it from a task, not from `spawn_blocking`, whose threads come and go.
#[expect(
    unsafe_code,
    reason = "there is no safe way to act between fork and exec"
)]
pub fn die_with_parent(command: &mut Command) -> &mut Command {
    let parent = unix::getpid();
    let arm = move || {
        unix::set_parent_process_death_signal(Some(Signal::KILL))?;
        if unix::getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    };
    // SAFETY: `arm` makes two system calls, and neither allocates nor locks.
    unsafe { command.kill_on_drop(true).pre_exec(arm) }
}

/// Kills the other processes of the session that this process leads: whatever a pod left behind.
pub async fn sweep_session() {
    // A process may fork while it is being killed, and takes a moment to go.
    for _ in 0..250 {
        let others = session_members(unix::getpid());
        if others.is_empty() {
            return;
        }
        for pid in others {
            let _ = unix::kill_process(pid, Signal::KILL);
        }
        sleep(Duration::from_millis(20)).await;
    }
}

fn session_members(leader: Pid) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(|&pid| pid != leader && session_of(pid) == Some(leader))
        .collect()
}

/// `None` once the process has ended, even if nobody has reaped it yet.
pub fn session_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // After the name, which may hold anything: state, parent, group, session.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    Pid::from_raw(fields.nth(2)?.parse().ok()?)
}

/// An error about a process, followed by the end of its log.
pub fn blame(directory: &Directory, name: &str, what: String) -> anyhow::Error {
    anyhow::anyhow!("{name} {what}{}", log_tail(&directory.log(name)))
}

/// The last lines of a log, ready to append to a message. Empty if there are none.
pub fn log_tail(path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(path) {
        // This fails on a short file, which is then read whole.
        let _ = file.seek(SeekFrom::End(-TAIL_BYTES));
        let _ = file.read_to_end(&mut bytes);
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    match &lines[lines.len().saturating_sub(TAIL_LINES)..] {
        [] => String::new(),
        last => format!("\nthe end of {}:\n  {}", path.display(), last.join("\n  ")),
    }
}

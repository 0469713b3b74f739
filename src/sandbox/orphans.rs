//! Makes sure that no process outlives its sandbox.

use std::time::Duration;
use std::{fs, io};

use rustix::process::{self as unix, Pid, Signal};
use tokio::process::Command;
use tokio::time::sleep;

/// Makes the kernel kill the child when the thread that spawned it ends, even by SIGKILL. Spawn it
/// from a task and not from `spawn_blocking`, whose threads come and go.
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

/// Kills the other processes of the session that this process leads, such as those that a pod left
/// behind.
pub async fn sweep_session() {
    // We repeat this, since a process may fork while it is being killed, and takes a moment to
    // exit.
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

/// Returns `None` once the process has ended, even if nobody has reaped it yet.
pub fn session_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name may contain any character. The fields after it are the state, the parent, the group
    // and the session.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    Pid::from_raw(fields.nth(2)?.parse().ok()?)
}

//! Ties a child process to the life of its parent.

use std::io;

use rustix::process::{self as unix, Signal};
use tokio::process::Command;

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

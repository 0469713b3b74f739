//! Runs the `roadstead` binary.

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::process::Command;

/// Enough for a whole sandbox to start on a busy machine.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Outcome {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.success,
            "the command failed:\n{}{}",
            self.stdout, self.stderr
        );
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).expect("the output is JSON")
    }

    /// The complaint of a command that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(
            !self.success,
            "the command succeeded:\n{}{}",
            self.stdout, self.stderr
        );
        self.stderr
    }
}

/// The binary, kept away from the developer's own clusters and proxies.
pub fn roadstead<'a>(args: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_roadstead"));
    command
        .args(args)
        .env("KUBECONFIG", "/dev/null")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    for name in ["KUBERNETES_SERVICE_HOST", "HTTPS_PROXY", "https_proxy"] {
        command.env_remove(name);
    }
    command
}

pub async fn run(command: &mut Command) -> Outcome {
    let Ok(output) = tokio::time::timeout(COMMAND_TIMEOUT, command.output()).await else {
        panic!("{:?} did not end", command.as_std());
    };
    let output = output.expect("the command starts");
    Outcome {
        success: output.status.success(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

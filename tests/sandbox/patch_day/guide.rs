//! Runs the commands of `docs/ship-a-build.md`.

use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

use super::*;

/// Ends the guide's shell together with the loop that it has started.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

#[tokio::test]
async fn the_guides_commands_run_as_written() {
    let guide = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/ship-a-build.md");
    let guide = std::fs::read_to_string(guide).unwrap();
    let blocks = guide.split("```sh\n").skip(1);
    let script = String::from_iter(blocks.map(|it| it.split_once("```").unwrap().0));
    let (sandbox, folder) = (Sandbox::exclusive().await, tempfile::tempdir().unwrap());
    let (kubeconfig, log) = (folder.path().join("kubeconfig"), folder.path().join("log"));
    std::fs::copy(sandbox.kubeconfig("hub"), &kubeconfig).unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_roadstead")).parent().unwrap();
    let setup =
        r#"exec >"$0" 2>&1; PATH=$1:$PATH; kubectl config set-context --current --namespace "$2""#;

    let mut bash = Command::new("bash");
    bash.args(["-ec", &format!("{setup}\n{script}")])
        .arg(&log)
        .arg(binaries);
    bash.arg(&sandbox.namespace)
        .env("KUBECONFIG", kubeconfig)
        .process_group(0);
    let mut shell = bash.spawn().unwrap();
    let _group = ProcessGroup(Pid::from_raw(shell.id().unwrap() as i32).unwrap());
    let ended = tokio::time::timeout(Duration::from_secs(400), shell.wait()).await;
    let output = std::fs::read_to_string(log).unwrap();
    println!("{output}");
    assert!(matches!(ended, Ok(Ok(it)) if it.success()), "{ended:?}");

    let mut rest = output.as_str();
    for expected in [
        "Canary: step 1 of 2 gets 25%",
        "Paused: ",
        "\nStable\n",
        "RolledBack: matches failed: ",
        "exit code 8",
        "CRASHED (exit code 1)",
        "\nStable\n",
        "RolledBack: an operator went back",
    ] {
        rest = rest
            .split_once(expected)
            .unwrap_or_else(|| panic!("no {expected}"))
            .1;
    }
    eventually("the undo to reach the members", async || {
        for member in ["eu", "us"] {
            let fleet = sandbox.cluster(member).try_get("Fleet", "duel").await?;
            ensure!(build_of(&fleet["spec"]["template"]) == "2");
        }
        Ok(())
    })
    .await;
}

//! `roadstead demo`, run as a newcomer runs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::*;

/// The demo's working and temporary directory. A sandbox kept there is stopped on drop.
struct Scratch(tempfile::TempDir);

/// The space and the quote must survive in the commands that the demo prints.
const KEPT: &str = "it's kept";
const NONE: [&Path; 0] = [];

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn demo(&self, args: &[&str]) -> Command {
        let mut command = roadstead([&["demo"], args].concat());
        command
            .current_dir(self.0.path())
            .env("TMPDIR", self.0.path());
        command
    }

    /// Every process of a sandbox works in its directory, or has a file open there.
    fn processes(&self) -> Vec<PathBuf> {
        let root = self.0.path().canonicalize().unwrap();
        let leads_here = |link: PathBuf| fs::read_link(link).is_ok_and(|to| to.starts_with(&root));
        entries(Path::new("/proc"))
            .into_iter()
            .filter(|process| {
                leads_here(process.join("cwd"))
                    || entries(&process.join("fd")).into_iter().any(leads_here)
            })
            .collect()
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert_eq!(self.processes(), NONE);
        assert_eq!(entries(self.0.path()), NONE);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut down = roadstead(["sandbox", "down", "--dir", KEPT]);
        let _ = down.current_dir(self.0.path()).as_std_mut().output();
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

/// The server and the cluster in the line `<id> gets <server> in <cluster>, at …`.
fn allocated<'a>(output: &'a str, id: &str) -> (&'a str, &'a str) {
    let found = output.lines().find_map(|line| {
        let rest = line.trim().strip_prefix(id)?.strip_prefix(" gets ")?;
        rest.split_once(',')?.0.split_once(" in ")
    });
    found.unwrap_or_else(|| panic!("{id} got nothing:\n{output}"))
}

#[tokio::test]
async fn the_demo_allocates_fails_over_and_cleans_up() {
    let _turn = Turn::private().await;
    let scratch = Scratch::new();
    let output = run(&mut scratch.demo(&[])).await.ok();
    for (id, expected) in [("match-1", "eu"), ("match-2", "us")] {
        let (server, cluster) = allocated(&output, id);
        assert_eq!(cluster, expected, "{output}");
        assert!(output.contains(&format!("PONG {server}")), "{output}");
    }
    assert!(!output.contains(['\x1b', '\r']), "{output:?}");
    scratch.assert_nothing_is_left();
}

#[tokio::test]
async fn every_command_that_keep_prints_works() {
    let _turn = Turn::private().await;
    let scratch = Scratch::new();
    let output = run(&mut scratch.demo(&["--keep", "--dir", KEPT]))
        .await
        .ok();
    assert!(scratch.processes().len() > 20);

    // The tour has drawn on both buffers, and where a request lands depends on their refilling.
    for member in ["eu", "us"] {
        let kubeconfig = scratch.0.path().join(format!("{KEPT}/{member}.kubeconfig"));
        let cluster = Cluster::connect(&kubeconfig, "default").await;
        eventually("a full buffer", async || {
            let status = &cluster.try_get("Fleet", "demo").await?["status"];
            anyhow::ensure!(status["ready"] == 2, "{status}");
            Ok(())
        })
        .await;
    }

    let (_, suggestions) = output.split_once("Things to try:").unwrap();
    let commands = suggestions.lines().map(str::trim);
    let mut replies = Vec::new();
    for command in commands.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", command])
            .current_dir("/")
            .kill_on_drop(true);
        replies.push((command, run(&mut shell).await.ok()));
    }
    let replies_to = |word: &str| -> Vec<&str> {
        let matching = replies.iter().filter(|(command, _)| command.contains(word));
        matching.map(|(_, reply)| reply.trim()).collect()
    };
    let (server, _) = allocated(&output, "match-1");
    assert_eq!(replies_to("echo PING"), [format!("PONG {server}")]);
    let allocations = replies_to(" allocate ");
    assert_eq!(allocations.len(), 2, "{output}");
    assert!(allocations[0].contains("eu-west"), "{allocations:?}");
    assert!(allocations[1].contains("us-east"), "{allocations:?}");
    assert_eq!(scratch.processes(), NONE);
}

#[tokio::test]
async fn ctrl_c_leaves_nothing_even_with_keep() {
    let _turn = Turn::private().await;
    // While the control planes start, and while a request waits on the member that was cut off.
    for moment in ["Starting", "Allocating again"] {
        let scratch = Scratch::new();
        let mut demo = scratch.demo(&["--keep"]);
        demo.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut demo = demo.process_group(0).spawn().unwrap();
        let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
        let interrupt = async {
            while let Some(line) = lines.next_line().await.unwrap() {
                if line.starts_with(moment) {
                    // A terminal signals the whole foreground group.
                    let group = Pid::from_raw(demo.id().unwrap().cast_signed()).unwrap();
                    kill_process_group(group, Signal::INT).unwrap();
                    break;
                }
            }
            // Its reader is gone too, as at the end of a pipeline.
            drop(lines);
            demo.wait_with_output().await.unwrap()
        };
        let ended = tokio::time::timeout(Duration::from_secs(300), interrupt)
            .await
            .unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert_eq!(ended.status.code(), Some(1), "{moment}: {said}");
        assert!(said.starts_with("error: interrupted"), "{moment}: {said}");
        scratch.assert_nothing_is_left();
    }
}

#[tokio::test]
async fn a_directory_with_other_files_is_refused_and_untouched() {
    let scratch = Scratch::new();
    fs::write(scratch.0.path().join("notes"), "mine").unwrap();
    let said = run(&mut scratch.demo(&["--dir", "."])).await.failure();
    assert!(said.contains("holds other files"), "{said}");
    assert_eq!(entries(scratch.0.path()), [scratch.0.path().join("notes")]);
}

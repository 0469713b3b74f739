//! Runs the simulation briefly, and checks that a seed replays exactly.

use std::path::Path;
use std::process::Command;

/// Returns the first line that the simulation prints, which has the hash of the seed's history.
fn run(arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_roadstead-simulation"));
    let output = command.args(arguments).output().expect("cannot start it");
    let text = String::from_utf8_lossy(&output.stdout);
    let log = String::from_utf8_lossy(&output.stderr);
    let last_words = Vec::from_iter(log.lines().rev().take(5));
    assert!(output.status.success(), "{text}{last_words:#?}");
    text.lines().next().expect("no report").to_owned()
}

#[test]
fn a_short_run_keeps_every_promise() {
    assert!(run(&["--seed=1", "--allocations=2000"]).ends_with(" 0 violations"));
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    let trace = |line: &str| line.split([',', ':']).nth(1).unwrap().to_owned();
    let first = run(&["--seed=101", "--allocations=1"]);
    assert_eq!(run(&["--replay=101"]), first);
    assert_ne!(
        trace(&run(&["--seed=102", "--allocations=1"])),
        trace(&first)
    );
}

#[test]
fn every_planted_bug_still_fits_the_code() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let patches = Vec::from_iter(folder.join("bugs").read_dir().unwrap());
    assert!(patches.len() >= 3);
    for patch in patches {
        let mut command = Command::new("git");
        command
            .args(["apply", "--check"])
            .arg(patch.unwrap().path());
        let output = command.current_dir(folder.join("../..")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

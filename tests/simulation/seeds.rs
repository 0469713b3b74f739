//! Runs the simulation briefly, and checks that a seed replays exactly.

use std::path::Path;
use std::process::Command;

/// Returns the first line that the simulation prints, which has the hash of the seed's history.
fn run(arguments: &[&str]) -> String {
    let own = std::env::current_exe().expect("the test has no path");
    let mut command = Command::new(own.with_file_name("../examples/roadstead-simulation"));
    let output = (command.args(arguments).output()).expect("hack/test builds it");
    let text = String::from_utf8_lossy(&output.stdout);
    let log = String::from_utf8_lossy(&output.stderr);
    let last_words = Vec::from_iter(log.lines().rev().take(5));
    assert!(output.status.success(), "{text}{last_words:#?}");
    text.lines().next().expect("no report").to_owned()
}

#[test]
fn seeds_keep_every_promise_and_differ_and_one_replays_exactly() {
    let runs: [&[&str]; 3] = [
        &["--seed=101", "--allocations=1"],
        &["--replay=101"],
        &["--seed=3", "--allocations=1"],
    ];
    let [first, replayed, other] = std::thread::scope(|scope| {
        let started = runs.map(|arguments| scope.spawn(|| run(arguments)));
        started.map(|it| it.join().unwrap())
    });
    let trace = |line: &str| line.split([',', ':']).nth(1).unwrap().to_owned();
    assert!(first.ends_with(" 0 violations") && other.ends_with(" 0 violations"));
    assert_eq!(replayed, first);
    assert_ne!(trace(&other), trace(&first));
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

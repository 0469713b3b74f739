use serde_json::json;

use super::*;

const HOST: Ipv4Addr = Ipv4Addr::new(127, 9, 1, 1);
const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const INIT: usize = 0;
const SIDECAR: usize = 1;
const GAME: usize = 2;

fn pod(restart_policy: &str) -> Pod {
    serde_json::from_value(json!({"spec": {
        "restartPolicy": restart_policy,
        "initContainers": [{"name": "init"}, {"name": "sidecar", "restartPolicy": "Always"}],
        "containers": [{"name": "game"}],
    }}))
    .unwrap()
}

fn running() -> Event {
    Event::Running {
        id: "process://1".into(),
    }
}

fn backing_off() -> Event {
    Event::Waiting {
        reason: "CrashLoopBackOff",
        message: String::new(),
    }
}

/// The phase, then whichever of Initialized and Ready hold.
fn summary(progress: &Progress) -> String {
    let status = progress.status();
    let holding = status.conditions.unwrap().into_iter();
    let holding = holding.filter(|c| c.status == "True").map(|c| c.type_);
    let shown = holding.filter(|name| name == "Initialized" || name == "Ready");
    status
        .phase
        .into_iter()
        .chain(shown)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_pod_passes_through_the_kubelets_phases() {
    let mut progress = Progress::resume(&pod("Never"), HOST, NOW);
    let steps = [
        (INIT, running(), "Pending"),
        (INIT, Event::Exited { code: 0 }, "Pending"),
        (SIDECAR, running(), "Pending"),
        (
            SIDECAR,
            Event::Started { ready: true },
            "Pending Initialized",
        ),
        (GAME, running(), "Running Initialized"),
        (GAME, Event::Started { ready: false }, "Running Initialized"),
        (GAME, Event::Ready(true), "Running Initialized Ready"),
        (SIDECAR, Event::Exited { code: 1 }, "Running Initialized"),
        (SIDECAR, running(), "Running Initialized"),
        (
            SIDECAR,
            Event::Started { ready: true },
            "Running Initialized Ready",
        ),
        (GAME, Event::Exited { code: 0 }, "Running Initialized"),
        (SIDECAR, Event::Exited { code: 143 }, "Running Initialized"),
    ];
    for (step, (index, event, expected)) in steps.into_iter().enumerate() {
        progress.record(index, event, NOW);
        assert_eq!(summary(&progress), expected, "step {step}");
    }
    progress.finish(NOW);
    assert_eq!(summary(&progress), "Succeeded Initialized");
}

#[test]
fn a_failed_init_container_fails_the_pod() {
    let mut progress = Progress::resume(&pod("Never"), HOST, NOW);
    progress.record(INIT, running(), NOW);
    progress.record(INIT, Event::Exited { code: 1 }, NOW);
    progress.finish(NOW);
    assert_eq!(summary(&progress), "Failed");
}

#[test]
fn restarts_are_counted_and_remember_the_last_exit() {
    let mut progress = Progress::simulated(&pod("Always"), HOST, NOW);
    for (restarts, code) in [(1, 7), (2, 9)] {
        progress.record(GAME, Event::Exited { code }, NOW);
        progress.record(GAME, backing_off(), NOW);
        assert_eq!(summary(&progress), "Running Initialized");
        progress.record(GAME, running(), NOW);
        let game = &progress.status().container_statuses.unwrap()[0];
        assert_eq!(game.restart_count, restarts);
        assert_eq!(last_exit(game).unwrap().exit_code, code);
    }
}

#[test]
fn what_ran_before_the_node_restarted_is_dead() {
    let mut pod = pod("Never");
    let before = Progress::simulated(&pod, HOST, NOW);
    assert_eq!(summary(&before), "Running Initialized Ready");
    pod.status = Some(before.status());
    let after = Progress::resume(&pod, HOST, NOW);
    let codes = [INIT, SIDECAR, GAME].map(|index| after.exit_code(index));
    assert_eq!(codes, [Some(0), Some(KILLED), Some(KILLED)]);
    assert_eq!(summary(&after), "Running Initialized");
}

#[test]
fn restart_policies() {
    for (policy, kind, after_success, after_failure) in [
        ("Always", Kind::Main, true, true),
        ("Always", Kind::Init, false, true),
        ("OnFailure", Kind::Main, false, true),
        ("Never", Kind::Main, false, false),
        ("Never", Kind::Init, false, false),
        ("Never", Kind::Sidecar, true, true),
    ] {
        let restart = Restart::of(&pod(policy), kind);
        let follows = (restart.follows(0), restart.follows(1));
        assert_eq!(follows, (after_success, after_failure), "{policy} {kind:?}");
    }
}

use serde_json::{Value, json};

use super::*;

fn summary(deleting: bool, status: Value) -> PodSummary {
    let pod = json!({
        "metadata": {
            "resourceVersion": "7",
            "annotations": {GAME_CONTAINER_ANNOTATION: "game"},
            "deletionTimestamp": deleting.then_some("2030-01-01T00:00:00Z"),
        },
        "status": status,
    });
    serde_json::from_value::<PartialPod>(pod).unwrap().into()
}

fn exited(name: &str, code: i32, reason: &str) -> Value {
    json!([{"name": name, "state": {"terminated": {"exitCode": code, "reason": reason}}}])
}

fn disrupted(reason: &str) -> Value {
    json!([{"type": "DisruptionTarget", "status": "True", "reason": reason}])
}

#[test]
fn every_ending_has_its_reason() {
    let game = |code, reason| json!({"containerStatuses": exited("game", code, reason)});
    let failed = |field: &str, value: Value| json!({"phase": "Failed", field: value});
    let target = |reason| json!({"conditions": disrupted(reason)});
    let init = failed("initContainerStatuses", exited("maps", 1, "Error"));
    let orphan = failed("conditions", disrupted("DeletionByPodGC"));
    let helper = json!({"containerStatuses": exited("logs", 1, "Error")});
    let mut rejected = failed("reason", json!("Evicted"));
    rejected["message"] = json!("Pod was rejected: The node had condition: [DiskPressure]. ");
    for (deleting, status, expected) in [
        (false, rejected, Some("NodePressure")),
        (false, game(0, "Completed"), Some("Completed")),
        (false, game(1, "Error"), Some("Crashed")),
        (false, game(137, "OOMKilled"), Some("OOMKilled")),
        (false, game(128, "StartError"), Some("StartError")),
        (true, game(143, "Error"), Some("PodDeleted")),
        (false, helper, None),
        (false, init, Some("InitFailed")),
        (false, failed("reason", json!("Evicted")), Some("Evicted")),
        (false, failed("reason", json!("OutOfcpu")), Some("OutOfcpu")),
        (
            false,
            failed("reason", json!("Terminated")),
            Some("NodeShutdown"),
        ),
        (false, failed("message", json!("?")), Some("PodFailed")),
        (false, orphan, Some("NodeDeleted")),
        (true, target("PreemptionByScheduler"), Some("Preempted")),
        (true, target("EvictionByEvictionAPI"), Some("Evicted")),
        // The eviction may yet be called off.
        (false, target("EvictionByEvictionAPI"), None),
    ] {
        let word = summary(deleting, status.clone()).final_state();
        let reason = word.as_ref().map(|(_, cause)| cause.reason.as_str());
        assert_eq!(reason, expected, "{status}");
        let is_clean = matches!(word, Some((State::Shutdown, _)));
        assert_eq!(is_clean, expected == Some("Completed"), "{status}");
    }
}

#[test]
fn only_a_helper_that_exits_with_an_error_has_failed() {
    for (code, game_is_ready, failed, ready) in [
        (1, true, true, false),
        (0, true, false, true),
        (0, false, false, false),
    ] {
        let game = json!({"name": "game", "ready": game_is_ready, "state": {"running": {}}});
        let pod = summary(
            false,
            json!({"containerStatuses": [game, exited("logs", code, "")[0]]}),
        );
        assert_eq!((pod.helper_failure.is_some(), pod.ready), (failed, ready));
    }
    let crashed = summary(false, json!({"containerStatuses": exited("game", 1, "")}));
    assert_eq!(crashed.helper_failure, None);
}

#[test]
fn a_port_conflict_is_read_from_the_schedulers_verdict() {
    let ports = "node(s) didn't have free ports for the requested pod ports";
    for (message, expected) in [
        (
            format!("0/15 nodes are available: 12 {ports}, 3 Insufficient cpu."),
            Some(12),
        ),
        (
            format!("0/2 nodes are available: 2 Insufficient cpu. preemption: 1 {ports}"),
            None,
        ),
        ("no nodes available to schedule pods".to_owned(), None),
    ] {
        let verdict = json!({"type": "PodScheduled", "status": "False", "message": message});
        let summary = summary(false, json!({"conditions": [verdict]}));
        assert_eq!(
            summary.port_conflict.map(|it| it.nodes),
            expected,
            "{message}"
        );
        assert_eq!(summary.obstacle.unwrap().reason, "Unschedulable");
    }
}

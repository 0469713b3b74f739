//! The sandbox's node. The agent decides on pod status, so that must be what a kubelet reports.

use std::fs;

use anyhow::ensure;

use crate::harness::*;

const GAME: &str = "/status/containerStatuses/0";

fn pod(name: &str, restart_policy: &str, command: &[&str]) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {
            "nodeSelector": {"roadstead.dev/node": "process"},
            "restartPolicy": restart_policy,
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "game", "image": "unused", "command": command}],
        },
    })
}

/// Waits for a field of a pod in `eu` to have a value, and gives the pod.
async fn reaches(
    sandbox: &Sandbox,
    name: &str,
    pointer: &str,
    expected: impl Into<Value>,
) -> Value {
    let expected = expected.into();
    eventually(&format!("{name}{pointer} to be {expected}"), async || {
        let pod = sandbox.cluster("eu").try_get("Pod", name).await?;
        ensure!(pod.pointer(pointer) == Some(&expected), "{}", pod["status"]);
        Ok(pod)
    })
    .await
}

async fn first_line(sandbox: &Sandbox, name: &str) -> String {
    let path = sandbox.dir().join(format!(
        "logs/eu-pods/{}_{name}_game.log",
        sandbox.namespace
    ));
    eventually("the pod's first line", async || {
        let log = fs::read_to_string(&path)?;
        ensure!(log.contains('\n'), "{log:?}");
        Ok(log.lines().next().unwrap().to_owned())
    })
    .await
}

fn is_alive(pid: &str) -> bool {
    fs::read_link(format!("/proc/{pid}/cwd")).is_ok()
}

async fn dies(pid: &str) {
    eventually("the process to die", async || {
        ensure!(!is_alive(pid));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn containers_run_in_order_with_their_volumes_and_sidecars_stop_last() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let shell = |name: &str, script: &str| {
        json!({
            "name": name, "image": "unused", "command": ["sh", "-c", script],
            "volumeMounts": [{"name": "work", "mountPath": "/work"}, {"name": "in", "mountPath": "/in"}],
        })
    };
    let mut sidecar = shell(
        "sidecar",
        "sleep 0.3; echo sidecar >>/work/order; exec sleep 600",
    );
    sidecar["restartPolicy"] = json!("Always");
    sidecar["startupProbe"] = json!({"exec": {"command": ["grep", "sidecar", "/work/order"]}});
    let mut game = shell(
        "game",
        "test -s /in/token && echo $(cat /work/order) $(WORD) $POD_IP",
    );
    game["env"] =
        json!([{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "late", "key": "word"}}}]);
    let mut ordered = pod("ordered", "Never", &[]);
    ordered["spec"]["initContainers"] =
        json!([shell("init", "cat /in/word >/work/order"), sidecar]);
    ordered["spec"]["containers"] = json!([game]);
    ordered["spec"]["volumes"] = json!([
        {"name": "work", "emptyDir": {}},
        {"name": "in", "projected": {"sources": [
            {"secret": {"name": "late"}},
            {"serviceAccountToken": {"path": "token", "audience": "test"}},
        ]}},
    ]);
    eu.apply(ordered).await;

    let why = "/status/initContainerStatuses/0/state/waiting/message";
    reaches(
        &sandbox,
        "ordered",
        why,
        "volume in: Secret \"late\" not found",
    )
    .await;
    eu.apply(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "late"},
        "stringData": {"word": "open "},
    }))
    .await;

    let status = &reaches(&sandbox, "ordered", "/status/phase", "Succeeded").await["status"];
    let expected = format!("open sidecar open {}", text(&status["podIP"]));
    assert_eq!(first_line(&sandbox, "ordered").await, expected);
    assert_ne!(status["podIP"], status["hostIP"]);
    assert_eq!(
        status["initContainerStatuses"][1]["state"]["terminated"]["exitCode"],
        143
    );
}

#[tokio::test]
async fn failures_show_as_a_kubelet_shows_them() {
    let sandbox = Sandbox::shared().await;
    let crash = ["sh", "-c", "exit 3"];
    let mut unresponsive = pod("unresponsive", "Never", &["sleep", "600"]);
    unresponsive["spec"]["containers"][0]["livenessProbe"] =
        json!({"tcpSocket": {"port": 9}, "periodSeconds": 1, "failureThreshold": 1});
    let cases = [
        (
            pod("no-command", "Never", &[]),
            "Pending",
            "state/waiting/reason",
            json!("ErrImagePull"),
        ),
        (
            pod("not-found", "Never", &["/no/game"]),
            "Pending",
            "state/waiting/reason",
            json!("ErrImagePull"),
        ),
        (
            pod("crashed", "Never", &crash),
            "Failed",
            "state/terminated/exitCode",
            json!(3),
        ),
        (
            pod("looping", "Always", &crash),
            "Running",
            "state/waiting/reason",
            json!("CrashLoopBackOff"),
        ),
        (
            unresponsive,
            "Failed",
            "state/terminated/exitCode",
            json!(143),
        ),
    ];
    for (pod, ..) in &cases {
        sandbox.cluster("eu").apply(pod.clone()).await;
    }
    for (pod, phase, field, expected) in cases {
        let name = text(&pod["metadata"]["name"]);
        reaches(&sandbox, name, &format!("{GAME}/{field}"), expected).await;
        let pod = reaches(&sandbox, name, "/status/phase", phase).await;
        assert_eq!(condition(&pod, "PodScheduled")["status"], "True");
    }
}

#[tokio::test]
async fn deletion_kills_what_ignores_sigterm() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let script = "trap '' TERM; sleep 600 & echo $!; wait";
    eu.apply(pod("stubborn", "Always", &["sh", "-c", script]))
        .await;
    let grandchild = first_line(&sandbox, "stubborn").await;
    assert!(is_alive(&grandchild));
    eu.delete("Pod", "stubborn").await;
    eu.gone("Pod", "stubborn").await;
    dies(&grandchild).await;
}

#[tokio::test]
async fn pods_outlive_the_api_server_but_not_the_node() {
    let sandbox = Sandbox::exclusive().await;
    let eu = sandbox.cluster("eu");
    let signal = sandbox.dir().join(format!("state/{}", sandbox.namespace));
    let until_told = "echo; until [ -e \"$0\" ]; do sleep 0.1; done; rm \"$0\"";
    eu.apply(pod(
        "brief",
        "Never",
        &["sh", "-c", until_told, signal.to_str().unwrap()],
    ))
    .await;
    eu.apply(pod(
        "lasting",
        "Always",
        &["sh", "-c", "sleep 600 & echo $!; wait"],
    ))
    .await;
    first_line(&sandbox, "brief").await;
    let grandchild = first_line(&sandbox, "lasting").await;

    sandbox.kill("eu-apiserver").await;
    fs::write(&signal, "").unwrap();
    eventually("the brief pod to end", async || {
        ensure!(!signal.exists());
        Ok(())
    })
    .await;
    sandbox.start("eu-apiserver").await;
    reaches(&sandbox, "brief", "/status/phase", "Succeeded").await;
    reaches(&sandbox, "lasting", "/status/phase", "Running").await;
    assert!(is_alive(&grandchild));

    sandbox.kill("eu-node").await;
    dies(&grandchild).await;
    sandbox.start("eu-node").await;
    let pod = reaches(&sandbox, "lasting", &format!("{GAME}/restartCount"), 1).await;
    assert_eq!(
        pod.pointer(GAME).unwrap()["lastState"]["terminated"]["exitCode"],
        137
    );
}

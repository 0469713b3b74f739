//! A new template replaces idle servers without losing capacity or matches.

use anyhow::ensure;

use super::{allocate, reason_of, status_has};
use crate::harness::*;

fn build(number: u32) -> String {
    format!("85ffe8da-c82f-4035-86c5-{number:012}")
}

fn build_of(server: &Value) -> &str {
    text(&server["metadata"]["labels"]["roadstead.dev/build-id"])
}

#[tokio::test]
async fn a_rollout_ends_on_a_busy_fleet() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let mut spec = simulated_fleet(3, 10);
    spec["buildID"] = json!(build(1).to_uppercase());
    sandbox.fleet("eu", "arena", spec).await;
    let mut matches = Vec::new();
    for number in 0..7 {
        matches.push(allocate(&sandbox, &format!("match-{number}")).await);
    }
    for version in [2, 3] {
        let change = json!({"spec": {"buildID": build(version)}});
        eu.patch("Fleet", "arena", change).await;
        allocate(&sandbox, "brief").await;
        sandbox.agent("eu").release("brief").await.ok();
    }
    status_has(
        &sandbox,
        json!({"ready": 3, "updated": 3, "allocated": 7, "replicas": 10}),
    )
    .await;
    for server in sandbox.servers("eu", "arena", "Ready").await {
        assert_eq!(build_of(&server), build(3));
    }

    // This is what a game's call to Ready stores after its match.
    let reused = matches.pop().unwrap();
    assert_eq!(build_of(&eu.get("GameServer", &reused).await), build(1));
    let ready_again = json!({"status": {"state": "Ready", "claims": null}});
    eu.patch("GameServer", &reused, ready_again).await;
    eu.gone("GameServer", &reused).await;

    eu.patch("Fleet", "arena", json!({"spec": {"buffer": 0}}))
        .await;
    status_has(&sandbox, json!({"ready": 0, "allocated": 6, "replicas": 6})).await;
}

#[tokio::test]
async fn a_bad_build_stalls_while_the_old_one_serves() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let good = simulated_fleet(2, 10);
    sandbox.fleet("eu", "arena", good.clone()).await;
    let mut bad = good.clone();
    bad["template"]["spec"]["template"]["spec"]["nodeSelector"] = json!({"no": "such-node"});
    eu.apply(resource("Fleet", "arena", bad.clone())).await;
    reason_of(&sandbox, "arena", "Updated", "Unschedulable").await;
    assert_eq!(sandbox.servers("eu", "arena", "Ready").await.len(), 2);

    for id in ["more", "than", "the-buffer"] {
        allocate(&sandbox, id).await;
    }
    status_has(
        &sandbox,
        json!({"ready": 2, "starting": 1, "updated": 1, "allocated": 3}),
    )
    .await;

    eu.apply(resource("Fleet", "arena", good)).await;
    status_has(&sandbox, json!({"ready": 2, "starting": 0, "updated": 5})).await;
    reason_of(&sandbox, "arena", "Updated", "Updated").await;

    bad["strategy"] = json!({"type": "Recreate"});
    eu.apply(resource("Fleet", "arena", bad)).await;
    status_has(&sandbox, json!({"ready": 0, "starting": 2, "allocated": 3})).await;
}

#[tokio::test]
async fn failing_fleets_back_off_beside_a_healthy_one() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let quota = json!({"hard": {"pods": 0}, "scopes": ["Terminating"]});
    eu.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": quota}))
        .await;
    eventually("the quota to take effect", async || {
        ensure!(eu.get("ResourceQuota", "none").await["status"]["used"].is_object());
        Ok(())
    })
    .await;

    let crash = json!([{"name": "game", "image": "none", "command": ["false"]}]);
    let faults = [
        ("invalid", "dnsPolicy", json!("Guess"), "dnsPolicy"),
        (
            "over-quota",
            "activeDeadlineSeconds",
            json!(600),
            "exceeded quota",
        ),
        ("crashing", "containers", crash, "Crashed"),
    ];
    for (name, field, value, _) in &faults {
        let mut spec = simulated_fleet(1, 5);
        spec["crashesToMarkUnhealthy"] = json!(3);
        let pod = &mut spec["template"]["spec"]["template"]["spec"];
        pod["nodeSelector"]["roadstead.dev/node"] = json!("process");
        pod[field] = value.clone();
        eu.apply(resource("Fleet", name, spec)).await;
    }
    sandbox.fleet("eu", "arena", simulated_fleet(1, 5)).await;

    for (name, _, _, cause) in faults {
        let fleet = reason_of(&sandbox, name, "Healthy", "TooManyCrashes").await;
        let message = text(&condition(&fleet, "Ready")["message"]);
        assert!(message.contains(cause), "{message}");
        assert_eq!(fleet["status"]["crashes"], 3);
        let created = super::metric(&sandbox, name, "servers_created_total", &[]).await;
        assert_eq!(created, 3.0, "{name}");
        sandbox.fleet("eu", name, simulated_fleet(1, 5)).await;
        reason_of(&sandbox, name, "Healthy", "Healthy").await;
    }
}

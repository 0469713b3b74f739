//! AllocationPolicy: what its schema refuses, what its status says, and that routing follows it.

use anyhow::ensure;

use crate::harness::*;

async fn status_when(sandbox: &Sandbox, policy: &str, reason: &str) -> Value {
    eventually(&format!("policy {policy} to say {reason}"), async || {
        let found = sandbox
            .cluster("hub")
            .try_get("AllocationPolicy", policy)
            .await?;
        let ready = condition(&found, "Ready");
        let current = ready["observedGeneration"] == found["metadata"]["generation"];
        ensure!(current && ready["reason"] == reason, "{found}");
        Ok(found["status"].clone())
    })
    .await
}

#[tokio::test]
async fn a_bad_policy_is_refused_with_its_field() {
    let sandbox = Sandbox::shared().await;
    let term = |term: Value| json!([{"clusterSelector": {"matchExpressions": [term]}}]);
    let labels = |labels: Value| json!([{"clusterSelector": {"matchLabels": labels}}]);
    for (targets, complaint) in [
        (json!([]), "spec.targets: Invalid"),
        (json!([{}]), "spec.targets[0]: Invalid"),
        (
            json!([{"cluster": "eu", "clusterSelector": {}}]),
            "exactly one of",
        ),
        (
            json!([{"cluster": "eu"}, {"cluster": "eu"}]),
            "named only once",
        ),
        (json!([{"cluster": "EU"}]), "spec.targets[0].cluster:"),
        (
            json!([{"cluster": "eu", "weight": -1}]),
            "spec.targets[0].weight:",
        ),
        (
            json!([{"cluster": "eu", "weight": 1u64 << 32}]),
            "spec.targets[0].weight",
        ),
        (
            json!([{"cluster": "eu", "priority": -1}]),
            "spec.targets[0].priority:",
        ),
        (labels(json!({"a b": "c"})), "clusterSelector.matchLabels:"),
        (
            labels(json!({"a": "b c"})),
            "clusterSelector.matchLabels.a:",
        ),
        (term(json!({"key": "a", "operator": "Is"})), "[0].operator:"),
        (term(json!({"key": "a", "operator": "In"})), "[0].values:"),
        (
            term(json!({"key": "a", "operator": "Exists", "values": ["b"]})),
            "[0].values:",
        ),
        (
            term(json!({"key": "a/b/c", "operator": "Exists"})),
            "[0].key:",
        ),
    ] {
        let policy = json!({
            "apiVersion": "roadstead.dev/v1",
            "kind": "AllocationPolicy",
            "metadata": {"name": "bad"},
            "spec": {"targets": targets},
        });
        let refusal = sandbox.cluster("hub").try_apply(policy).await.unwrap_err();
        let refusal = format!("{refusal:#}");
        assert!(refusal.contains(complaint), "{targets}: {refusal}");
    }
}

#[tokio::test]
async fn status_and_routing_follow_an_edit() {
    let sandbox = Sandbox::shared().await;
    let hub = sandbox.hub(0);
    let request = json!({"fleet": "arena", "policy": "launch"});
    hub.allocate(request.clone())
        .await
        .refused(400, "NO_POLICY");

    let nobody = json!([{"cluster": "eu", "weight": 0}, {"cluster": "asia"}]);
    sandbox.policy("launch", json!({"targets": nobody})).await;
    let status = status_when(&sandbox, "launch", "AllMembersExcluded").await;
    let message = &status["conditions"][0]["message"];
    assert_eq!(message, "eu: WEIGHT_ZERO, asia: NOT_REGISTERED");

    // As many targets as are allowed, to show that the schema's rules can afford them.
    let mut targets = vec![json!({"cluster": "us"})];
    targets.extend((0..126).map(|index| json!({"cluster": format!("{index:043}")})));
    targets.push(json!({"clusterSelector": {}, "priority": 2}));
    sandbox.policy("launch", json!({"targets": targets})).await;
    let status = status_when(&sandbox, "launch", "MembersAdmitted").await;
    assert_eq!(status["summary"], "us > eu");
    let first = json!({"name": "us", "priority": 1, "weight": 100});
    assert_eq!(status["members"][0], first);

    sandbox.fleet("us", "arena", simulated_fleet(1, 1)).await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    assert_eq!(hub.allocate(request).await.ok()["cluster"], "us");
}

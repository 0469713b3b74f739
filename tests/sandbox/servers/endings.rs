use std::time::Duration;

use super::*;

fn game(state: Value) -> Value {
    json!([{"name": "game", "image": "x", "imageID": "", "ready": false, "restartCount": 0, "state": state}])
}

#[tokio::test]
async fn a_standalone_server_says_how_its_pod_failed() {
    let sandbox = Sandbox::shared().await;
    let pool = Pool::new(&sandbox);
    pool.add_node("a", PUBLIC).await;
    let waiting = |reason| {
        let scheduled =
            json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": LONG_AGO});
        json!({"conditions": [scheduled], "containerStatuses": game(json!({"waiting": {"reason": reason}}))})
    };
    let killed = game(json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}));
    let cases = [
        ("ImagePullBackOff", waiting("ImagePullBackOff")),
        (
            "CreateContainerConfigError",
            waiting("CreateContainerConfigError"),
        ),
        ("OOMKilled", json!({"containerStatuses": killed})),
        ("Evicted", json!({"phase": "Failed", "reason": "Evicted"})),
    ];
    for (reason, pod_status) in cases {
        let server = reason.to_lowercase();
        pool.eu
            .apply(resource("GameServer", &server, pool.server()))
            .await;
        status_with(pool.eu, &server, "address", json!(PUBLIC[0].1)).await;
        pool.eu.patch_status("Pod", &server, pod_status).await;
        let status = status_with(pool.eu, &server, "state", json!("Unhealthy")).await;
        assert_eq!(status["reason"], reason);
        // Only this one has a log to show.
        if reason != "OOMKilled" {
            pool.eu.gone("Pod", &server).await;
        }
    }

    let mut spec = process_fleet(0, 0)["template"]["spec"].take();
    let init = json!([{"name": "maps", "image": "x", "command": ["false"]}]);
    spec["template"]["spec"]["initContainers"] = init;
    pool.eu.apply(resource("GameServer", "init", spec)).await;
    status_with(pool.eu, "init", "reason", json!("InitFailed")).await;
    pool.remove_nodes().await;
}

#[tokio::test]
async fn a_standalone_server_is_allocated_by_its_labels_and_goes_with_its_match() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let mut spec = process_fleet(0, 0)["template"]["spec"].take();
    spec["counters"] = json!({"seats": {"capacity": 8}});
    spec["ports"] = json!([{"name": "game", "portPolicy": "Passthrough"}]);
    spec["template"]["spec"]["containers"][0]["args"] = json!(["--port=$(ROADSTEAD_PORT_GAME)"]);
    let mut server = resource("GameServer", "lobby", spec);
    server["metadata"]["labels"] = json!({"mode": "lobby"});
    eu.apply(server).await;
    let status = status_with(eu, "lobby", "state", json!("Ready")).await;
    assert_eq!(status["counters"]["seats"]["capacity"], 8);

    let request = json!({"selectors": [{"matchLabels": {"mode": "lobby"}}]});
    let allocation = sandbox.agent("eu").allocate(request).await.ok();
    assert_eq!(ping(&allocation).await, "PONG lobby");
    end_match(&allocation).await;
    eu.gone("GameServer", "lobby").await;
}

#[tokio::test]
async fn a_lost_nodes_idle_servers_are_replaced_and_its_match_ends_only_with_its_pod() {
    let sandbox = Sandbox::shared().await;
    let pool = Pool::new(&sandbox);
    let first = pool.add_node("a", PUBLIC).await;
    pool.add_fleet(1, pool.server()).await;
    pool.run_until_available(1).await;
    let live = allocate(&sandbox).await;
    let idle = pool.run_until_available(1).await.remove(0);

    // Without the node controller's taint, only a cordon keeps the scheduler off a lost node.
    let second = pool.add_node("b", PUBLIC).await;
    pool.set_ready(&first, "Unknown").await;
    pool.cordon(&first, true).await;
    pool.eu.gone("GameServer", name(&idle)).await;
    let replacement = pool.run_until_available(1).await.remove(0);
    assert_eq!(replacement["status"]["nodeName"], second);
    let status = status_with(pool.eu, &live, "withheld", json!("NodeNotReady")).await;
    assert_eq!(status["state"], "Allocated");

    pool.eu.delete("Node", &first).await;
    let status = status_with(pool.eu, &live, "withheld", json!("NodeDeleted")).await;
    assert_eq!(status["state"], "Allocated");
    pool.eu.delete("Pod", &live).await;
    pool.eu.gone("GameServer", &live).await;
    eventually("the match to be on record as lost", async || {
        let list = Reply::of(sandbox.hub(0).request(http::Method::GET, "/matches")).await?;
        ensure!(
            list.body["matches"][0]["outcome"] == "NODE_LOST",
            "{}",
            list.body
        );
        Ok(())
    })
    .await;
    pool.remove_nodes().await;
}

#[tokio::test]
async fn a_pod_that_is_stuck_terminating_is_replaced_at_once() {
    let sandbox = Sandbox::shared().await;
    let pool = Pool::new(&sandbox);
    pool.add_node("a", PUBLIC).await;
    let mut spec = pool.server();
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = json!(600);
    pool.add_fleet(1, spec).await;
    let stuck = pool.run_until_available(1).await.remove(0);
    pool.eu.delete("Pod", name(&stuck)).await;
    let status = status_with(pool.eu, name(&stuck), "state", json!("Unhealthy")).await;
    assert_eq!(status["reason"], "PodDeleted");
    assert_ne!(name(&pool.run_until_available(1).await[0]), name(&stuck));
    pool.remove_nodes().await;
}

#[tokio::test]
async fn a_server_says_that_a_webhook_holds_its_pod_up_and_outlasts_it() {
    const KIND: &str = "ValidatingWebhookConfiguration";
    let sandbox = Sandbox::shared().await;
    let (eu, namespace) = (sandbox.cluster("eu"), &sandbox.namespace);
    eu.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": KIND,
        "metadata": {"name": namespace},
        "webhooks": [{
            "name": "absent.example.com",
            "clientConfig": {"service": {"namespace": namespace, "name": "absent"}},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods", "configmaps"],
                "operations": ["CREATE", "UPDATE"],
            }],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }],
    }))
    .await;
    eventually("the webhook to be in force", async || {
        let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe"}});
        ensure!(eu.try_apply(probe).await.is_err());
        Ok(())
    })
    .await;

    eu.apply(resource("GameServer", "held", simulated_server()))
        .await;
    let status = status_with(eu, "held", "reason", json!("PodNotCreated")).await;
    assert!(text(&status["message"]).contains("absent.example.com"));
    eu.delete(KIND, namespace).await;
    status_with(eu, "held", "state", json!("Ready")).await;
}

#[tokio::test]
async fn a_pod_that_waits_for_a_node_is_left_in_peace() {
    let sandbox = Sandbox::shared().await;
    let pool = Pool::new(&sandbox);
    pool.eu
        .apply(resource("GameServer", "early", pool.server()))
        .await;
    status_with(pool.eu, "early", "reason", json!("Unschedulable")).await;
    let uid = pool.eu.get("Pod", "early").await["metadata"]["uid"].take();
    let is_the_same = async || {
        ensure!(pool.eu.try_get("Pod", "early").await?["metadata"]["uid"] == uid);
        Ok(())
    };
    consistently(Duration::from_secs(1), "the pod stays", is_the_same).await;
    pool.add_node("late", PUBLIC).await;
    let server = pool.run_until_available(1).await.remove(0);
    assert_eq!(server["status"]["reason"], Value::Null);
    assert_eq!(pool.eu.get("Pod", "early").await["metadata"]["uid"], uid);
    pool.remove_nodes().await;
}

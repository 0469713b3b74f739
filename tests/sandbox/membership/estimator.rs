//! The estimator's three objects, and the agent's certificate.

use std::time::Duration;

use super::*;

const ESTIMATOR: &str = "roadstead-estimator-eu";

async fn writes(sandbox: &Sandbox) -> f64 {
    let mut total = 0.0;
    for hub in ["hub-0", "hub-1"] {
        total += sandbox
            .metrics(hub)
            .await
            .sum("roadstead_hub_registration_writes_total", &[]);
    }
    total
}

/// Waits for the Deployment to have rolled out, and returns its only pod's name and restarts.
async fn rolled_out(hub: &Cluster) -> Value {
    eventually("one ready estimator", async || {
        let deployment = hub.try_get("Deployment", ESTIMATOR).await?;
        let status = &deployment["status"];
        ensure!(status["observedGeneration"] == deployment["metadata"]["generation"]);
        let counts = ["replicas", "updatedReplicas", "readyReplicas"];
        ensure!(counts.iter().all(|count| status[count] == 1), "{status}");
        let member = hub.try_get("MemberCluster", "eu").await?;
        ensure!(condition(&member, "EstimatorReady")["status"] == "True");
        let pods = hub.list("Pod", "roadstead.dev/estimator=eu").await;
        ensure!(pods.len() == 1, "{} pods", pods.len());
        let restarts = &pods[0]["status"]["containerStatuses"][0]["restartCount"];
        Ok(json!([pods[0]["metadata"]["name"], restarts]))
    })
    .await
}

#[tokio::test]
async fn drift_is_repaired_even_while_the_member_hangs() {
    let sandbox = Sandbox::exclusive().await;
    let hub = sandbox.cluster("hub").system();
    sandbox.cut("eu").await;
    let in_pod = |spec| json!({"spec": {"template": {"spec": spec}}});
    for (kind, patch, pointer) in [
        ("Deployment", json!({"spec": {"replicas": 0}}), "/spec"),
        (
            "Deployment",
            in_pod(json!({"nodeSelector": {"no": "node"}})),
            "/spec",
        ),
        (
            "Service",
            json!({"spec": {"selector": {"extra": "key"}}}),
            "/spec",
        ),
        ("Service", json!({"spec": {"type": "NodePort"}}), "/spec"),
        (
            "Service",
            json!({"metadata": {"labels": null}}),
            "/metadata/labels",
        ),
        (
            "Secret",
            json!({"data": {"kubeconfig": "eA==", "extra": "eA=="}}),
            "/data",
        ),
        (
            "Secret",
            json!({"immutable": true, "data": {"kubeconfig": null}}),
            "/data/kubeconfig",
        ),
    ] {
        let before = hub.get(kind, ESTIMATOR).await;
        let drifted = hub.patch(kind, ESTIMATOR, patch.clone()).await;
        assert_ne!(drifted.pointer(pointer), before.pointer(pointer));
        eventually(&format!("{kind} {patch} to be undone"), async || {
            ensure!(
                hub.try_get(kind, ESTIMATOR).await?.pointer(pointer) == before.pointer(pointer)
            );
            Ok(())
        })
        .await;
    }
    for kind in KINDS {
        hub.delete(kind, ESTIMATOR).await;
        eventually("it to be back", async || hub.try_get(kind, ESTIMATOR).await).await;
    }
    rolled_out(&hub).await;
}

#[tokio::test]
async fn at_rest_nothing_is_written_and_a_new_leader_changes_nothing() {
    let sandbox = Sandbox::exclusive().await;
    let hub = sandbox.cluster("hub").system();
    rolled_out(&hub).await;
    let state = async || {
        let certificate = sandbox
            .cluster("eu")
            .system()
            .get("Secret", "roadstead-agent-tls")
            .await;
        (estimator_objects(&hub, "eu").await, certificate)
    };
    let before = state().await;
    for process in ["hub-0", "hub-1"] {
        sandbox.stop(process).await;
        sandbox.start(process).await;
    }
    // The window is longer than the pause between probes.
    eventually("a quiet spell", async || {
        let count = writes(&sandbox).await;
        ensure!(count > 0.0, "the new leader has not started");
        tokio::time::sleep(Duration::from_secs(7)).await;
        ensure!(writes(&sandbox).await == count);
        Ok(())
    })
    .await;
    assert!(state().await == before);
}

#[tokio::test]
async fn the_running_estimator_follows_its_kubeconfig_but_not_a_slip() {
    let sandbox = Sandbox::exclusive().await;
    let (hub, eu) = (
        sandbox.cluster("hub").system(),
        sandbox.cluster("eu").system(),
    );
    let first_pod = rolled_out(&hub).await;
    let before = hub.get("Deployment", ESTIMATOR).await;

    let slip = json!({"data": {"kubeconfig": STANDARD.encode("users: [")}});
    hub.patch("Secret", "eu-kubeconfig", slip).await;
    has_reason(&hub, "eu", "KubeconfigMalformed").await;
    assert_eq!(
        hub.get("Deployment", ESTIMATOR).await["spec"],
        before["spec"]
    );
    sandbox.fleet("eu", "arena", simulated_fleet(1, 2)).await;
    sandbox
        .hub(0)
        .allocate(json!({"fleet": "arena"}))
        .await
        .ok();

    // A token depends on its account's uid, so a new account revokes the old one for good.
    eu.delete("ServiceAccount", ACCOUNT).await;
    eu.gone("Secret", ACCOUNT).await;
    sandbox.join("eu").await;
    has_reason(&hub, "eu", "Connected").await;
    let token = decoded(&eu.get("Secret", ACCOUNT).await, "token");
    let good = decoded(&hub.get("Secret", ESTIMATOR).await, "kubeconfig");
    assert!(good.contains(&token));
    let sees = async |fresh: f64, has_servers: bool| {
        // Well within the minute after which a node refreshes the files by itself.
        let patience = Duration::from_secs(30);
        eventually_within(patience, "the estimator to follow", async || {
            let metrics = crate::trust::estimator_metrics(&hub, "eu").await?;
            let read = |name: &str| metrics.sum(&format!("roadstead_estimator_{name}"), &[]);
            let seen = (read("fresh"), read("ready_servers") > 0.0);
            ensure!(seen == (fresh, has_servers), "{seen:?}");
            Ok(())
        })
        .await;
    };
    sees(1.0, true).await;

    // Another cluster, which does not answer.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut moved: Value = serde_json::from_str(&good).unwrap();
    moved["clusters"][0]["cluster"]["server"] =
        format!("https://{}", silent.local_addr().unwrap()).into();
    for (kubeconfig, fresh, has_servers) in [(moved.to_string(), 0.0, false), (good, 1.0, true)] {
        let patch = json!({"stringData": {"kubeconfig": kubeconfig}});
        hub.patch("Secret", "eu-kubeconfig", patch).await;
        sees(fresh, has_servers).await;
    }
    assert_eq!(rolled_out(&hub).await, first_pod);
    sandbox.join("eu").await;
    sandbox.settled().await;
}

#[tokio::test]
async fn a_damaged_agent_certificate_is_issued_again() {
    let sandbox = Sandbox::exclusive().await;
    let (hub, eu) = (
        sandbox.cluster("hub").system(),
        sandbox.cluster("eu").system(),
    );
    let name = "roadstead-agent-tls";
    let damaged = eu
        .patch("Secret", name, json!({"data": {"tls.key": "eA=="}}))
        .await;
    eventually("a new certificate", async || {
        ensure!(eu.get("Secret", name).await["data"]["tls.crt"] != damaged["data"]["tls.crt"]);
        Ok(())
    })
    .await;

    eu.delete("Secret", name).await;
    let stuck = has_reason(&hub, "eu", "MemberUnauthorized").await;
    assert!(text(&condition(&stuck, "Ready")["message"]).contains("roadstead join"));
    sandbox.join("eu").await;
    sandbox.settled().await;
}

#[tokio::test]
async fn the_estimators_pod_is_restricted_and_has_no_token() {
    let sandbox = Sandbox::shared().await;
    let hub = sandbox.cluster("hub");
    let deployment = hub.system().get("Deployment", ESTIMATOR).await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    hub.patch(
        "Namespace",
        &sandbox.namespace,
        json!({"metadata": {"labels": labels}}),
    )
    .await;

    let pods = hub.api("Pod").await.unwrap();
    let admit = async |spec: &Value| {
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        let dry_run = kube::api::PatchParams::apply("test").dry_run();
        pods.patch("a", &dry_run, &kube::api::Patch::Apply(pod))
            .await
    };
    let spec = &deployment["spec"]["template"]["spec"];
    let mut lax = spec.clone();
    lax["securityContext"] = json!({});
    eventually("the profile to be enforced", async || {
        ensure!(
            admit(&lax)
                .await
                .is_err_and(|error| error.to_string().contains("PodSecurity"))
        );
        Ok(())
    })
    .await;
    assert_eq!(
        admit(spec).await.unwrap().data["spec"]["volumes"],
        spec["volumes"]
    );
}

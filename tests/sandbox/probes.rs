//! What an operator expects of every role: probes, metrics, JSON logs and a clean stop.

use anyhow::{Context, ensure};

use crate::harness::*;

async fn assert_serves_ops(url: &str, own_metric_prefix: &str) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let client = client.build().unwrap();
    for path in ["/healthz", "/readyz"] {
        let reply = client.get(format!("{url}{path}")).send().await.unwrap();
        assert_eq!(reply.status(), 200, "{url}{path}");
    }
    let Metrics(metrics) = Metrics::scrape(url).await.unwrap();
    let mut lines = metrics.lines();
    assert!(
        lines.any(|line| line.starts_with(own_metric_prefix)),
        "{metrics}"
    );
    let scrape = client.get(format!("{url}/metrics"));
    let scrape = scrape.header("accept", "application/openmetrics-text;version=1.0.0");
    let open_metrics = scrape.send().await.unwrap().text().await.unwrap();
    assert!(open_metrics.ends_with("# EOF\n"), "{open_metrics}");
}

fn assert_is_structured(log: &str) {
    assert!(!log.is_empty());
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(
            entry["level"].is_string() && entry["message"].is_string(),
            "{line}"
        );
    }
}

#[tokio::test]
async fn hubs_and_agents_serve_probes_and_stop_cleanly() {
    let sandbox = Sandbox::exclusive().await;
    // A sidecar's stream is open, and must not hold up the agent.
    sandbox.fleet("eu", "arena", process_fleet(1, 1)).await;
    for (processes, prefix) in [
        (["hub-0", "hub-1"], "roadstead_hub_"),
        (["eu-agent-0", "eu-agent-1"], "roadstead_agent_"),
    ] {
        for process in processes {
            assert_serves_ops(&sandbox.manifest().ops[process], prefix).await;
        }
        // One of the two leads.
        for process in processes {
            sandbox.stop(process).await;
            let log = sandbox.log("supervisor");
            let mut entries = log.lines().rev().flat_map(serde_json::from_str::<Value>);
            let last = entries
                .find(|entry| entry["fields"]["name"] == process)
                .unwrap();
            assert_eq!(last["fields"]["status"], "exit status: 0", "{last}");
            assert_is_structured(&sandbox.log(process));
        }
    }
}

#[tokio::test]
async fn an_estimator_serves_probes_and_stops_cleanly() {
    let sandbox = Sandbox::exclusive().await;
    let hub = sandbox.cluster("hub").system();
    let pod = hub
        .list("Pod", "roadstead.dev/estimator=eu")
        .await
        .remove(0);
    let url = format!("http://{}:8080", text(&pod["status"]["podIP"]));
    assert_serves_ops(&url, "roadstead_estimator_fresh 1").await;
    assert_stops_cleanly(&sandbox, "hub", &pod, "containerStatuses").await;
}

#[tokio::test]
async fn a_sidecar_serves_probes_and_stops_cleanly() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    sandbox.fleet("eu", "arena", process_fleet(1, 1)).await;
    let pod = eventually("the pod to run", async || {
        let pod = eu.list("Pod", "").await.remove(0);
        ensure!(pod["status"]["phase"] == "Running", "{pod}");
        Ok(pod)
    })
    .await;
    let url = format!("http://{}:9359", text(&pod["status"]["podIP"]));
    assert_serves_ops(&url, "roadstead_sidecar_agent_connected 1").await;
    assert_stops_cleanly(&sandbox, "eu", &pod, "initContainerStatuses").await;
}

/// Deletes a pod, under a finalizer that keeps its last status to be read.
async fn assert_stops_cleanly(sandbox: &Sandbox, place: &str, pod: &Value, statuses: &str) {
    let (namespace, name) = (
        text(&pod["metadata"]["namespace"]),
        text(&pod["metadata"]["name"]),
    );
    let cluster = sandbox.cluster(place).in_namespace(namespace);
    let finalizers = |list: Value| json!({"metadata": {"finalizers": list}});
    cluster
        .patch("Pod", name, finalizers(json!(["example.com/test"])))
        .await;
    cluster.delete("Pod", name).await;
    let exit_code = eventually("the container to end", async || {
        let status = &cluster.get("Pod", name).await["status"][statuses][0];
        let exit_code = status["state"]["terminated"]["exitCode"].as_i64();
        exit_code.with_context(|| status.to_string())
    })
    .await;
    cluster.patch("Pod", name, finalizers(Value::Null)).await;
    assert_eq!(exit_code, 0);
    let container = text(&pod["status"][statuses][0]["name"]);
    assert_is_structured(&sandbox.log(&format!("{place}-pods/{namespace}_{name}_{container}")));
}

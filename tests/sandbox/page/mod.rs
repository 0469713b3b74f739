//! Who may see what on the hub's page. `hack/page` opens it in a browser.

mod monitoring;

use anyhow::ensure;
use reqwest::Method;

use crate::harness::*;

async fn get(api: &Api, path: &str) -> Reply {
    Reply::of(api.request_at(Method::GET, path)).await.unwrap()
}

#[tokio::test]
async fn a_viewer_sees_the_activity_of_its_namespace_at_any_replica_and_no_other() {
    let sandbox = Sandbox::shared().await;
    let (ours, theirs) = (&sandbox.namespace, format!("{}-b", sandbox.namespace));
    sandbox.create_namespace(&theirs).await;
    let (hub, cluster) = (sandbox.hub(0), sandbox.cluster("hub"));
    let token = cluster.token("viewer").await;
    let viewer = hub.with_token(&token);
    get(&viewer, "/ui/activity").await.refused(403, "FORBIDDEN");
    let stranger = hub.anonymous();
    (get(&stranger, "/ui/activity").await).refused(401, "UNAUTHENTICATED");
    get(&stranger, "/ui/").await.ok();

    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "viewer"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "roadstead-viewer"},
        "subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": ours}],
    });
    cluster.apply(binding).await;
    sandbox.fleet("us", "arena", simulated_fleet(1, 2)).await;
    let request = |id: &str| json!({"requestId": id, "fleet": "arena"});
    hub.allocate(request("our-match")).await.ok();
    let neighbour = sandbox.hub(1).in_namespace(&theirs);
    let refusal = neighbour.allocate(request("their-match"));
    refusal.await.refused(404, "NOT_FOUND");

    let path = format!("/ui/namespaces/{theirs}/activity");
    get(&viewer, &path).await.refused(403, "FORBIDDEN");
    eventually("the other replica's refusal", async || {
        let body = get(&hub, &path).await.ok();
        ensure!(body["points"][0]["failed"] == 1, "{body}");
        Ok(())
    })
    .await;
    for replica in [0, 1] {
        let viewer = sandbox.hub(replica).with_token(&token);
        let seen = eventually("a step with the request and a Ready server", async || {
            let Reply { status, body } = get(&viewer, "/ui/activity").await;
            ensure!(status == 200 && body["allReplicas"] == true, "{body}");
            let mut ready = body["ready"]["us"].as_array().into_iter().flatten();
            ensure!(ready.any(|count| count == 1), "{body}");
            ensure!(body["points"][0]["served"] == 1, "{body}");
            Ok(body)
        })
        .await;
        assert_eq!(seen["namespaces"], json!([ours]));
        assert_eq!(seen["busyNamespaces"], json!([ours]));
        assert_eq!(seen["ready"].as_object().unwrap().len(), 1, "{seen}");
        assert_eq!(seen["points"].as_array().unwrap().len(), 1, "{seen}");
        assert_eq!(seen["points"][0]["failed"], 0, "{seen}");
    }

    let forbidden = async || {
        let metrics = sandbox.metrics("hub-0").await;
        metrics.sum("roadstead_api_refusals_total", &[("reason", "FORBIDDEN")])
    };
    let before = forbidden().await;
    (viewer.allocate(request("another")).await).refused(403, "FORBIDDEN");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &token).unwrap();
    let mut over_grpc = roadstead(["release", "our-match", "-n", ours.as_str()]);
    over_grpc.args(["--server", &sandbox.manifest().hubs[0]]);
    over_grpc.arg("--ca").arg(&sandbox.manifest().ca);
    let said = run(over_grpc.arg("--token-file").arg(file.path())).await;
    assert!(said.failure().contains("FORBIDDEN"));
    assert!(forbidden().await >= before + 2.0);
    assert!(!sandbox.log("hub-0").contains(&token));
}

//! Mistaken requests, and callers without permission, get a clear error and change nothing.

use anyhow::ensure;
use reqwest::Method;
use tonic::Code;
use tonic_types::StatusExt;

use crate::harness::v1::allocation_service_client::AllocationServiceClient;
use crate::harness::*;

/// Every write to a server changes its version.
async fn versions(sandbox: &Sandbox) -> Vec<Value> {
    let servers = sandbox.cluster("eu").list("GameServer", "").await;
    let version = |server: &Value| server["metadata"]["resourceVersion"].clone();
    servers.iter().map(version).collect()
}

fn arena() -> Value {
    json!({"requestId": "match-81", "fleet": "arena"})
}

/// Lets the service account `matchmaker` allocate in the test's namespace.
async fn grant(cluster: &Cluster, namespace: &str) {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "matchmaker"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "roadstead-allocator"},
        "subjects": [{"kind": "ServiceAccount", "name": "matchmaker", "namespace": namespace}],
    });
    cluster.apply(binding).await;
}

async fn token_for(cluster: &Cluster, namespace: &str, audience: &str) -> String {
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/matchmaker/token");
    let body = json!({"spec": {"audiences": [audience]}})
        .to_string()
        .into_bytes();
    let request = http::Request::post(path).header("content-type", "application/json");
    let granted: Value = cluster
        .client
        .request(request.body(body).unwrap())
        .await
        .unwrap();
    text(&granted["status"]["token"]).into()
}

async fn until_status(api: &Api, status: u16) {
    eventually(&format!("the status {status}"), async || {
        let reply = api.get("match-81").await;
        ensure!(reply.status == status, "{}", reply.body);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_bad_request_names_its_field_and_changes_nothing() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let before = versions(&sandbox).await;
    let with = |field: &str, value: Value| json!({"fleet": "arena", field: value}).to_string();
    let padded = |bytes: usize| arena().to_string() + &" ".repeat(bytes);
    let cases = [
        (r#"{"fleet": "arena""#.into(), "body"),
        ("fleet=arena".into(), "body"),
        (padded(1 << 20), "body"),
        (padded(8 << 20), "body"),
        (with("flete", json!("arena")), "flete"),
        (with("requestId", json!("match 81")), "requestId"),
        (with("timeout", json!(10)), "timeout"),
        (with("selectors", json!("mode=duel")), "selectors"),
        (
            with("selectors", json!([{"matchLabels": {"mode=": "duel"}}])),
            "selectors[0].matchLabels",
        ),
        (
            with(
                "selectors",
                json!([{"matchExpressions": [{"key": "mode", "operator": "Like"}]}]),
            ),
            "selectors[0].matchExpressions[0].operator",
        ),
        (
            with(
                "metadata",
                json!({"labels": {"roadstead.dev/fleet": "other"}}),
            ),
            "metadata.labels",
        ),
    ];
    for api in [
        sandbox.hub(0),
        sandbox.hub(1).over_http1(),
        sandbox.agent("eu"),
    ] {
        for (body, field) in &cases {
            let request = api.request(Method::POST, "/allocations");
            let reply = Reply::of(request.body(body.clone())).await.unwrap();
            let reply = reply.refused(400, "INVALID_REQUEST");
            assert_eq!(
                reply.detail("BadRequest")["fieldViolations"][0]["field"],
                *field
            );
        }
    }
    assert_eq!(versions(&sandbox).await, before);
    sandbox.hub(0).allocate(arena()).await.ok();
}

#[tokio::test]
async fn grpc_refuses_the_same_mistakes() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let before = versions(&sandbox).await;
    let mut client = AllocationServiceClient::new(sandbox.hub(0).channel().await);
    let good = v1::AllocateRequest {
        namespace: sandbox.namespace.clone(),
        fleet: "arena".into(),
        ..Default::default()
    };
    let selector = v1::Selector {
        match_labels: [("a b".into(), "c".into())].into(),
        ..Default::default()
    };
    for (request, field) in [
        (
            v1::AllocateRequest {
                namespace: String::new(),
                ..good.clone()
            },
            "namespace",
        ),
        (
            v1::AllocateRequest {
                selectors: vec![selector],
                ..good.clone()
            },
            "selectors[0].matchLabels",
        ),
        (
            v1::AllocateRequest {
                policy: "x".repeat(8 << 20),
                ..good.clone()
            },
            "body",
        ),
    ] {
        let status = client.allocate(request).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
        assert_eq!(
            status.get_details_bad_request().unwrap().field_violations[0].field,
            field
        );
    }
    let mut stranger = AllocationServiceClient::new(sandbox.hub(0).anonymous().channel().await);
    assert_eq!(
        stranger.allocate(good.clone()).await.unwrap_err().code(),
        Code::Unauthenticated
    );
    assert_eq!(versions(&sandbox).await, before);
    client.allocate(good).await.unwrap();
}

#[tokio::test]
async fn the_largest_request_is_stored() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let labels: serde_json::Map<_, _> = (0..64)
        .map(|n| (format!("k{n:062}"), json!("v".repeat(63))))
        .collect();
    let note = "\u{1}".repeat((128 << 10) - "note".len());
    let body = json!({
        "requestId": "._-".repeat(42) + "Zz",
        "fleet": "arena",
        "metadata": {"labels": labels, "annotations": {"note": note}},
    });
    let reply = sandbox.hub(0).allocate(body).await.ok();
    let server = sandbox
        .cluster("eu")
        .get("GameServer", text(&reply["gameServer"]))
        .await;
    assert!(server["metadata"]["annotations"]["note"] == note);
    sandbox.hub(1).release(text(&reply["requestId"])).await.ok();
}

#[tokio::test]
async fn a_caller_without_credentials_or_a_grant_changes_nothing() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(2, 2)).await;
    sandbox.hub(0).allocate(arena()).await.ok();
    let before = versions(&sandbox).await;
    for (api, own, foreign) in [
        (sandbox.hub(0), "hub", "us"),
        (sandbox.agent("eu"), "eu", "hub"),
    ] {
        let ungranted = sandbox.cluster(own).token("matchmaker").await;
        let foreign = sandbox.cluster(foreign).token("matchmaker").await;
        let for_sidecars = token_for(
            sandbox.cluster(own),
            &sandbox.namespace,
            "roadstead.dev/sidecar",
        )
        .await;
        for (caller, status, reason) in [
            (api.anonymous(), 401, "UNAUTHENTICATED"),
            (api.with_token("mistyped"), 401, "UNAUTHENTICATED"),
            (api.with_token(&foreign), 401, "UNAUTHENTICATED"),
            (api.with_token(&for_sidecars), 401, "UNAUTHENTICATED"),
            (api.with_token(&ungranted), 403, "FORBIDDEN"),
        ] {
            caller
                .allocate(json!({"fleet": "arena"}))
                .await
                .refused(status, reason);
            caller.get("match-81").await.refused(status, reason);
            caller.release("match-81").await.refused(status, reason);
        }
        assert!(!sandbox.log("hub-0").contains(&ungranted));
    }
    assert_eq!(versions(&sandbox).await, before);
}

#[tokio::test]
async fn a_grant_holds_in_its_namespace_until_it_is_withdrawn() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let server = sandbox.hub(0).allocate(arena()).await.ok();
    let mut callers = Vec::new();
    for (api, name) in [(sandbox.hub(0), "hub"), (sandbox.agent("eu"), "eu")] {
        let cluster = sandbox.cluster(name);
        let plain = cluster.token("matchmaker").await;
        let narrow = token_for(cluster, &sandbox.namespace, "roadstead.dev/allocator").await;
        grant(cluster, &sandbox.namespace).await;
        for caller in [api.with_token(&plain), api.with_token(&narrow)] {
            until_status(&caller, 200).await;
            assert_eq!(caller.allocate(arena()).await.ok(), server);
            caller
                .in_namespace("default")
                .get("match-81")
                .await
                .refused(403, "FORBIDDEN");
            callers.push(caller);
        }
        cluster.delete("RoleBinding", "matchmaker").await;
    }
    for caller in &callers {
        until_status(caller, 403).await;
    }
}

//! A fleet keeps its buffer, and never at the cost of a match.

use anyhow::ensure;

use crate::harness::*;

#[tokio::test]
async fn a_server_is_small_and_has_a_port_a_pod_and_an_address() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let reply = sandbox
        .agent("eu")
        .allocate(json!({"fleet": "arena"}))
        .await
        .ok();

    let (eu, name) = (sandbox.cluster("eu"), text(&reply["gameServer"]));
    let (server, pod) = (eu.get("GameServer", name).await, eu.get("Pod", name).await);
    assert_eq!(server["metadata"]["managedFields"], Value::Null);
    assert_eq!(server["metadata"]["labels"]["agones.dev/fleet"], "arena");
    assert!(server.to_string().len() < 1000, "{server}");
    assert_eq!(
        pod["spec"]["containers"][0]["ports"][0]["hostPort"],
        reply["ports"][0]["port"]
    );
    let node = eu.get("Node", text(&pod["spec"]["nodeName"])).await;
    assert_eq!(node["status"]["addresses"][0]["address"], reply["address"]);
}

#[tokio::test]
async fn a_match_outlives_a_new_template_a_scale_down_and_its_fleet() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    sandbox.fleet("eu", "arena", simulated_fleet(3, 10)).await;
    let request = json!({"fleet": "arena", "requestId": "match"});
    let reply = sandbox.agent("eu").allocate(request.clone()).await.ok();
    let idle_servers = async |build: &str, count: usize| {
        eventually("the idle servers", async || {
            let all = eu.list("GameServer", "").await;
            let idle: Vec<_> = all
                .iter()
                .filter(|it| it["metadata"]["name"] != reply["gameServer"])
                .collect();
            let right = |it: &&Value| {
                it["status"]["state"] == "Ready" && it["metadata"]["labels"]["build"] == build
            };
            ensure!(idle.len() == count && idle.iter().all(right), "{idle:?}");
            Ok(())
        })
        .await;
    };

    let new_build = json!({"spec": {"template": {"metadata": {"labels": {"build": "2"}}}}});
    eu.patch("Fleet", "arena", new_build).await;
    idle_servers("2", 3).await;
    eu.patch("Fleet", "arena", json!({"spec": {"buffer": 1}}))
        .await;
    idle_servers("2", 1).await;
    eu.delete("Fleet", "arena").await;
    idle_servers("2", 0).await;
    assert_eq!(sandbox.agent("eu").allocate(request).await.ok(), reply);

    sandbox.agent("eu").release("match").await.ok();
    for kind in ["GameServer", "Pod", "ControllerRevision"] {
        eventually(kind, async || {
            let left = eu.list(kind, "").await;
            ensure!(left.is_empty(), "{left:?}");
            Ok(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_misspelt_pod_field_shows_on_the_fleet_until_it_is_corrected() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let mut spec = simulated_fleet(2, 4);
    spec["template"]["spec"]["template"]["spec"]["nodeSelektor"] = json!({});
    eu.apply(resource("Fleet", "arena", spec)).await;
    eventually("the cause on the fleet", async || {
        let fleet = eu.get("Fleet", "arena").await;
        let ready = condition(&fleet, "Ready");
        ensure!(
            ready["reason"] == "PodRefused" && text(&ready["message"]).contains("nodeSelektor"),
            "{ready}"
        );
        Ok(())
    })
    .await;
    sandbox.fleet("eu", "arena", simulated_fleet(2, 4)).await;
}

#[tokio::test]
async fn a_bad_fleet_is_refused_with_the_name_of_the_field() {
    let sandbox = Sandbox::shared().await;
    for (pointer, value, field) in [
        ("/spec/buffer", json!(5), "spec.buffer"),
        ("/spec/buffer", json!(-1), "spec.buffer"),
        (
            "/spec/template/spec/sdk",
            json!("Steam"),
            "spec.template.spec.sdk",
        ),
        (
            "/spec/template/spec/ports/0/containerPort",
            json!(70000),
            "containerPort",
        ),
        (
            "/spec/template/spec/template/spec/containers",
            json!([]),
            "containers",
        ),
        (
            "/spec/template/spec",
            json!({}),
            "spec.template.spec.template",
        ),
        ("/metadata/name", json!("a".repeat(53)), "metadata.name"),
    ] {
        let mut fleet = resource("Fleet", "arena", simulated_fleet(2, 4));
        *fleet.pointer_mut(pointer).unwrap() = value;
        let complaint = sandbox.cluster("eu").try_apply(fleet).await.unwrap_err();
        assert!(
            format!("{complaint:#}").contains(field),
            "{pointer}: {complaint:#}"
        );
    }
}

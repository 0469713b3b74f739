//! Estimates of room, checked against what the scheduler and the agent then do.

mod oracle;
mod random;

use std::fs;

use anyhow::{Context, ensure};
use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, ListParams, PostParams};
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

/// On the nodes that these tests add. Nothing runs on them, but the scheduler binds pods to them.
const POOL: &str = "estimates.test/pool";

fn node(name: &str, pool: &str, allocatable: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {POOL: pool}},
        "status": {
            "capacity": allocatable,
            "allocatable": allocatable,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn core(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

async fn try_create(cluster: &Cluster, object: Value) -> anyhow::Result<()> {
    let api = cluster.api(text(&object["kind"])).await?;
    api.create(&PostParams::default(), &serde_json::from_value(object)?)
        .await?;
    Ok(())
}

async fn create(cluster: &Cluster, object: Value) {
    try_create(cluster, object).await.unwrap();
}

async fn delete_all(cluster: &Cluster, kind: &str, selector: &str) {
    let (at_once, which) = (
        DeleteParams::default().grace_period(0),
        ListParams::default().labels(selector),
    );
    cluster
        .api(kind)
        .await
        .unwrap()
        .delete_collection(&at_once, &which)
        .await
        .unwrap();
}

async fn bound_once_decided(cluster: &Cluster, selector: &str) -> usize {
    eventually("the scheduler to decide on every pod", async || {
        let pods = cluster.list("Pod", selector).await;
        let is_bound = |pod: &&Value| pod["spec"]["nodeName"].is_string();
        let is_refused = |pod: &&Value| condition(pod, "PodScheduled")["reason"] == "Unschedulable";
        ensure!(pods.iter().all(|it| is_bound(&it) || is_refused(&it)));
        Ok(pods.iter().filter(is_bound).count())
    })
    .await
}

/// Later tests must not find these nodes, even if this one fails.
async fn with_own_nodes(cluster: &Cluster, test: impl Future<Output = ()>) {
    let outcome = std::panic::AssertUnwindSafe(test).catch_unwind().await;
    delete_all(cluster, "Node", POOL).await;
    if let Err(panic) = outcome {
        std::panic::resume_unwind(panic);
    }
}

async fn estimate(hub: &Api, request: &Value) -> Reply {
    Reply::of(hub.request(Method::POST, "/estimates").json(request))
        .await
        .unwrap()
}

/// Waits until a member's estimate is known and has the `expected` fields, and returns it.
async fn estimated(hub: &Api, request: &Value, member: &str, expected: Value) -> Value {
    eventually(&format!("{member} to estimate {expected}"), async || {
        let reply = estimate(hub, request).await;
        let mut members = reply.body["members"].as_array().into_iter().flatten();
        let own = members
            .find(|it| it["cluster"] == member)
            .with_context(|| format!("{reply:?}"))?;
        let mut fields = expected.as_object().unwrap().iter();
        ensure!(
            own["fits"].is_number() && fields.all(|(name, it)| own[name] == *it),
            "{own}"
        );
        Ok(own.clone())
    })
    .await
}

#[tokio::test]
async fn a_fleet_grows_by_its_estimate_and_no_further() {
    let sandbox = Sandbox::exclusive().await;
    let (eu, hub) = (sandbox.cluster("eu"), sandbox.hub(0));
    let fleet = |name: &str, buffer: u32, cpu: &str| {
        let mut spec = process_fleet(buffer, 50);
        let pod = &mut spec["template"]["spec"]["template"]["spec"];
        pod["nodeSelector"] = json!({POOL: name});
        pod["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
        resource("Fleet", name, spec)
    };
    with_own_nodes(eu, async {
        for name in ["small-1", "small-2"] {
            create(
                eu,
                node(
                    name,
                    "arena",
                    json!({"cpu": "1", "memory": "1Gi", "pods": "9"}),
                ),
            )
            .await;
        }
        // Four would fit on a node but for the sidecar's 10m.
        let arena = json!({"fleet": "arena"});
        eu.apply(fleet("arena", 0, "245m")).await;
        let expected = json!({
            "ready": 0, "fits": 6, "limitedBy": "cpu", "stuck": 0, "belowMaxReplicas": 50,
            "unlimitedWithMoreNodes": true, "upperBound": null,
        });
        estimated(&hub, &arena, "eu", expected).await;

        // Reserved room is the fleet's alone, in the estimate and under the scheduler.
        let until = (Timestamp::now() + SignedDuration::from_hours(1)).to_string();
        let launch = json!({"fleet": "arena", "servers": 2, "until": until});
        eu.apply(resource("CapacityReservation", "launch", launch))
            .await;
        estimated(&hub, &arena, "eu", json!({"fits": 6, "reserved": 2})).await;
        let container =
            json!({"name": "a", "image": "none", "resources": {"requests": {"cpu": "255m"}}});
        let rival = json!({"nodeSelector": {POOL: "arena"}, "containers": [container]});
        let expected = json!({"fits": 4, "reserved": null});
        estimated(&hub, &json!({"pod": {"spec": rival}}), "eu", expected).await;
        for number in 0..5 {
            let mut pod = core("Pod", &format!("rival-{number}"), rival.clone());
            pod["metadata"]["labels"] = json!({"app": "rival"});
            create(eu, pod).await;
        }
        assert_eq!(bound_once_decided(eu, "app=rival").await, 4);
        estimated(&hub, &arena, "eu", json!({"fits": 2, "reserved": 2})).await;
        delete_all(eu, "Pod", "app=rival").await;

        eu.apply(fleet("arena", 8, "245m")).await;
        let expected = json!({"fits": 0, "stuck": 2, "reserved": null, "upperBound": null});
        estimated(&hub, &arena, "eu", expected).await;
        eventually("six servers on nodes", async || {
            let pods = eu.list("Pod", "roadstead.dev/fleet=arena").await;
            let bound = pods
                .iter()
                .filter(|it| it["spec"]["nodeName"].is_string())
                .count();
            ensure!(bound == 6, "{bound}");
            Ok(())
        })
        .await;

        create(
            eu,
            node(
                "vast",
                "lobby",
                json!({"cpu": "999", "memory": "1Ti", "pods": "5000"}),
            ),
        )
        .await;
        eu.apply(fleet("lobby", 0, "1m")).await;
        let expected = json!({"fits": 1001, "limitedBy": "hostPorts"});
        estimated(&hub, &json!({"fleet": "lobby"}), "eu", expected).await;
    })
    .await;
}

#[tokio::test]
async fn the_command_shows_each_member_and_refuses_bad_input() {
    let sandbox = Sandbox::shared().await;
    let (hub, arena) = (sandbox.hub(0), json!({"fleet": "arena"}));
    let quota = core("ResourceQuota", "launch", json!({"hard": {"pods": "5"}}));
    sandbox.fleet("eu", "arena", simulated_fleet(2, 4)).await;
    sandbox.cluster("eu").apply(quota).await;
    let expected = json!({"ready": 2, "fits": 3, "limitedBy": "quota", "withMoreNodes": 3});
    estimated(&hub, &arena, "eu", expected.clone()).await;

    let run = async |args: &[&str]| {
        sandbox
            .cli(&[&["estimate", "-n", &sandbox.namespace], args].concat())
            .await
    };
    let pod = tempfile::NamedTempFile::new().unwrap();
    let write_pod = |cpu: &str| {
        let container = format!(
            "{{name: a, ports: [{{containerPort: 80}}], resources: {{requests: {{cpu: {cpu}}}}}}}"
        );
        fs::write(
            &pod,
            format!("kind: Pod\nspec:\n  containers: [{container}]"),
        )
        .unwrap();
    };
    let of_pod = ["--pod", pod.path().to_str().unwrap(), "-o", "json"];
    // A busy machine may keep an estimator past its deadline.
    eventually("the command's answers", async || {
        let members = &run(&["arena", "-o", "json"]).await.json()["members"];
        let told = [0, 1].map(|index| {
            ["cluster", "ready", "fits", "limitedBy"].map(|key| members[index].get(key))
        });
        ensure!(
            json!(told) == json!([["eu", 2, 3, "quota"], ["us", 0, null, "noFleet"]]),
            "{members}"
        );
        let table = run(&["arena"]).await.ok();
        ensure!(
            table.contains("the ResourceQuota launch has pods for 3 more; maxReplicas allows 2"),
            "{table}"
        );
        let missing = run(&["lobby"]).await;
        ensure!(
            missing.stderr.contains("no member has the fleet lobby"),
            "{missing:?}"
        );

        write_pod("2000");
        let us = &run(&of_pod).await.json()["members"][1];
        ensure!(us["fits"] == 0 && us["limitedBy"] == "cpu", "{us}");
        write_pod("lots");
        let refused = run(&of_pod).await;
        ensure!(
            refused
                .stderr
                .contains("pod.spec.containers[0].resources.requests"),
            "{refused:?}"
        );
        Ok(())
    })
    .await;
    estimate(&hub, &json!({}))
        .await
        .refused(400, "INVALID_REQUEST");
    estimate(&sandbox.agent("eu"), &arena)
        .await
        .refused(400, "NO_POLICY");
}

/// The estimator of one of this sandbox's members, frozen until this is dropped.
struct Hung(Pid);

impl Hung {
    fn estimator(sandbox: &Sandbox, member: &str) -> Self {
        let marks = [
            format!("\0estimator\0--member\0{member}\0"),
            format!("{}/", sandbox.dir().display()),
        ];
        let mut own = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| {
                let line = fs::read_to_string(entry.path().join("cmdline")).ok()?;
                let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
                pid.filter(|_| marks.iter().all(|it| line.contains(it)))
            });
        let pid = own.next().expect("the estimator runs");
        kill_process(pid, Signal::STOP).unwrap();
        Self(pid)
    }
}

impl Drop for Hung {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

#[tokio::test]
async fn a_hung_estimator_is_unknown_with_its_age_and_the_others_answer() {
    let sandbox = Sandbox::exclusive().await;
    let (hub, arena) = (sandbox.hub(0), json!({"fleet": "arena"}));
    for member in ["eu", "us"] {
        sandbox.fleet(member, "arena", simulated_fleet(1, 2)).await;
        estimated(&hub, &arena, member, json!({"ready": 1})).await;
    }
    let hung = Hung::estimator(&sandbox, "eu");
    eventually("the hub to stop asking it", async || {
        let members = &estimate(&hub, &arena).await.ok()["members"];
        let (eu, us) = (&members[0], &members[1]);
        assert!(eu["fits"].is_null() && eu["limitedBy"] == "unknown", "{eu}");
        ensure!(
            eu["message"] == "the estimator is not connected" && us["fits"].is_number(),
            "{members}"
        );
        let age: f64 = text(&eu["age"]).trim_end_matches('s').parse()?;
        ensure!(eu["ready"].is_null() && age >= 3.0, "{eu}");
        Ok(())
    })
    .await;
    hub.allocate(arena.clone()).await.ok();
    drop(hung);
    estimated(&hub, &arena, "eu", json!({})).await;
}

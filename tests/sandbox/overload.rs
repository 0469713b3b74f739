//! Overload slows a member and costs it no server. `hack/bench overload` measures how much.

use std::cell::Cell;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, interval};
use tokio_stream::wrappers::IntervalStream;

use crate::faults::{agents, insist};
use crate::harness::*;
use crate::sdk::ready_game;

#[tokio::test]
async fn a_line_of_callers_who_keep_timing_out_takes_the_servers_that_come() {
    const SERVERS: usize = 20;
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(0, 0)).await;
    let (hub, timed_out) = (sandbox.hub(0), Cell::new(0));
    let request = json!({"fleet": "arena", "waitForCapacity": true, "timeout": "3s"});
    let call = async |_| {
        let status = hub.allocate(request.clone()).await.status;
        timed_out.update(|count| count + usize::from(status != 200));
        status
    };
    let arrivals = IntervalStream::new(interval(Duration::from_secs(1) / 30)).take(30 * 30);
    let served = (arrivals.map(call).buffer_unordered(usize::MAX))
        .filter(|status| std::future::ready(*status == 200))
        .take(SERVERS)
        .count();
    let supply = async {
        eventually("the front of the line to time out", async || {
            anyhow::ensure!(timed_out.get() >= 30);
            Ok(())
        })
        .await;
        let size = json!({"spec": {"buffer": SERVERS, "maxReplicas": SERVERS}});
        sandbox.cluster("eu").patch("Fleet", "arena", size).await;
    };
    assert_eq!(tokio::join!(served, supply).0, SERVERS);
}

#[tokio::test]
async fn requests_that_cannot_be_stored_in_time_are_refused_before_they_take_a_server() {
    const WRITES_AT_ONCE: usize = 32;
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(61, 61)).await;
    let [leader, _] = agents(&sandbox).await;
    let agent = sandbox.replica(leader);
    // This fills the cache of permissions.
    insist(&agent, "first").await;

    // The patient ones take every turn, unless some of the hurried get there first.
    sandbox.pause("eu-etcd");
    let call = |timeout| agent.allocate(json!({"fleet": "arena", "timeout": timeout}));
    let patient = (0..WRITES_AT_ONCE).map(|_| call("60s"));
    let mut calls: FuturesUnordered<_> = patient.chain((0..28).map(|_| call("3s"))).collect();
    let refusal = calls.next().await.unwrap();
    sandbox.resume("eu-etcd");
    refusal.refused(503, "OVERLOADED");

    let rest: Vec<Reply> = calls.collect().await;
    let served = 1 + rest.iter().filter(|reply| reply.status == 200).count();
    assert!(served > WRITES_AT_ONCE, "{rest:?}");
    assert_eq!(
        sandbox.servers("eu", "arena", "Allocated").await.len(),
        served
    );
    assert_eq!(
        sandbox.servers("eu", "arena", "Ready").await.len(),
        61 - served
    );
}

#[tokio::test]
async fn the_api_server_gives_each_roles_lease_the_priority_of_an_election() {
    let sandbox = Sandbox::shared().await;
    for (cluster, role) in [("eu", "roadstead-agent"), ("hub", "roadstead-hub")] {
        let kubeconfig = sandbox
            .dir()
            .join(format!("state/{cluster}/account.kubeconfig"));
        let client = Cluster::connect(&kubeconfig, "roadstead-system")
            .await
            .client;
        let path =
            format!("/apis/coordination.k8s.io/v1/namespaces/roadstead-system/leases/{role}");
        let request = http::Request::get(path).body(kube::client::Body::empty());
        let reply = client.send(request.unwrap()).await.unwrap();
        let levels = sandbox.cluster(cluster);
        let level = levels
            .get("PriorityLevelConfiguration", "leader-election")
            .await;
        assert_eq!(
            reply.headers()["x-kubernetes-pf-prioritylevel-uid"],
            text(&level["metadata"]["uid"])
        );
    }
}

#[tokio::test]
async fn a_game_that_keeps_rewriting_a_large_annotation_is_paced_and_loses_nothing() {
    let sandbox = Sandbox::shared().await;
    let game = ready_game(&sandbox, json!({})).await;
    let generation = async || {
        game.stored().await["metadata"]["generation"]
            .as_u64()
            .unwrap()
    };
    let (before, began) = (generation().await, Instant::now());

    let (mut ticks, mut value) = (interval(Duration::from_millis(100)), String::new());
    for number in 0..40 {
        ticks.tick().await;
        value = format!("{number}{}", "x".repeat(120 * 1024));
        let annotation = json!({"key": "state", "value": value});
        game.send("PUT /metadata/annotation", annotation).await.ok();
    }
    game.until_stored("/metadata/annotations/agones.dev~1sdk-state", json!(value))
        .await;
    // At 32 KiB a second each write takes 3.75 s, after a head start.
    let (writes, seconds) = (generation().await - before, began.elapsed().as_secs());
    assert!(writes <= 3 + seconds / 3, "{writes} writes in {seconds} s");
}

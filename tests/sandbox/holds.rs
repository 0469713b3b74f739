//! Holds: commit, release and expiry.

use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use reqwest::Method;

use crate::harness::v1::allocation_service_client::AllocationServiceClient;
use crate::harness::*;
use crate::seats::{seats, stored, with_seats};

fn hold(id: &str, time: &str) -> Value {
    json!({
        "requestId": id,
        "fleet": "arena",
        "holdFor": time,
        "metadata": {"labels": {"map": "dust"}, "annotations": {"rules": "none"}},
    })
}

async fn until_ready(sandbox: &Sandbox, held: &Value) {
    eventually("the held server to be Ready again", async || {
        let status = stored(sandbox, held).await;
        ensure!(status["state"] == "Ready", "{status}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_game_sees_nothing_until_the_commit() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", process_fleet(1, 1)).await;
    let hubs = [sandbox.hub(0), sandbox.hub(1)];
    let held = hubs[0].allocate(hold("match", "300s")).await.ok();
    assert_eq!(
        (
            text(&held["state"]),
            text(&held["metadata"]["labels"]["map"])
        ),
        ("HELD", "dust")
    );
    assert!(held["expireTime"].is_string(), "{held}");
    assert_eq!(hubs[1].allocate(hold("match", "9s")).await.ok(), held);
    assert_eq!(hubs[1].get("match").await.ok(), held);
    hubs[1]
        .allocate(hold("rival", "9s"))
        .await
        .refused(429, "NO_CAPACITY");
    assert_eq!(stored(&sandbox, &held).await["state"], "Held");
    assert_eq!(ask(&held, "STATE").await, "STATE Ready");

    let committed = hubs[1].commit(&held).await.ok();
    assert_eq!(
        (text(&committed["state"]), &committed["expireTime"]),
        ("ALLOCATED", &Value::Null)
    );
    for api in [&hubs[0], &sandbox.agent("eu")] {
        assert_eq!(api.commit(&held).await.ok(), committed);
    }
    eventually("the game to learn of its match", async || {
        let state = try_ask(&held, "STATE").await?;
        ensure!(state == "STATE Allocated", "{state}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_hold_that_expires_or_is_released_leaves_the_server_as_it_was() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let hub = sandbox.hub(0);
    let server = async || {
        let mut server = sandbox.servers("eu", "arena", "Ready").await.remove(0);
        // The server keeps only a note of how each hold ended, for its record.
        server["status"]["endedClaims"] = Value::Null;
        let metadata = &server["metadata"];
        json!([
            metadata["uid"],
            metadata["labels"],
            metadata["annotations"],
            server["status"]
        ])
    };
    let before = server().await;

    let expired = hub.allocate(hold("match", "0.3s")).await.ok();
    until_ready(&sandbox, &expired).await;
    hub.commit(&expired).await.refused(404, "NOT_FOUND");
    assert_eq!(server().await, before);

    let released = hub.allocate(hold("match", "300s")).await.ok();
    assert_eq!(hub.release("match").await.ok()["state"], "RELEASED");
    hub.commit(&released).await.refused(404, "NOT_FOUND");
    assert_eq!(server().await, before);
}

#[tokio::test]
async fn commits_around_the_expiry_agree_with_what_is_stored() {
    let sandbox = Sandbox::shared().await;
    sandbox
        .fleet("us", "arena", with_seats(simulated_fleet(1, 1), 100))
        .await;
    let agent = sandbox.agent("us");
    let host = agent.allocate(seats("host", 1)).await.ok();
    let race = async |n: u64| {
        let mut body = seats(&format!("guest-{n}"), 1);
        body["holdFor"] = json!("0.5s");
        let held = agent.allocate(body).await.ok();
        tokio::time::sleep(Duration::from_millis(20 * n)).await;
        let (one, other) = tokio::join!(agent.commit(&held), agent.commit(&held));
        assert!(matches!(one.status, 200 | 404), "{one:?}");
        assert_eq!(one.status, other.status);
        u64::from(one.status == 200)
    };
    let committed: u64 = join_all((0..40).map(race)).await.into_iter().sum();
    assert!(committed < 40);
    assert_eq!(
        stored(&sandbox, &host).await["counters"]["seats"]["count"],
        1 + committed
    );
}

#[tokio::test]
async fn holds_outlive_their_leader() {
    let sandbox = Sandbox::exclusive().await;
    sandbox
        .fleet("eu", "arena", with_seats(simulated_fleet(2, 2), 4))
        .await;
    let agent = sandbox.agent("eu");
    let mut seat = seats("kept", 3);
    seat["holdFor"] = json!("300s");
    let kept = sandbox.hub(1).allocate(seat).await.ok();
    let dropped = agent.allocate(hold("dropped", "2s")).await.ok();

    tokio::join!(sandbox.stop("eu-agent-0"), sandbox.stop("eu-agent-1"));
    tokio::join!(sandbox.start("eu-agent-0"), sandbox.start("eu-agent-1"));
    sandbox.settled().await;
    until_ready(&sandbox, &dropped).await;

    let mut client = AllocationServiceClient::new(sandbox.hub(0).channel().await);
    let commit = v1::CommitRequest {
        namespace: sandbox.namespace.clone(),
        request_id: "kept".into(),
        cluster: "eu".into(),
        game_server: text(&kept["gameServer"]).into(),
    };
    let reply = client.commit(commit).await.unwrap().into_inner();
    assert_eq!(
        (reply.state(), reply.counters["seats"].count),
        (v1::allocation::State::Allocated, Some(3))
    );
}

#[tokio::test]
async fn a_commit_must_name_its_server() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(2, 2)).await;
    let hub = sandbox.hub(0);
    let held = hub.allocate(hold("match", "300s")).await.ok();
    let other = &hub.allocate(hold("other", "300s")).await.ok()["gameServer"];
    for (body, status, reason) in [
        (json!({"cluster": "eu"}), 400, "INVALID_REQUEST"),
        (
            json!({"cluster": "eu", "gameServer": "../x"}),
            400,
            "INVALID_REQUEST",
        ),
        (
            json!({"cluster": "eu", "gameServer": other, "requestId": "other"}),
            400,
            "INVALID_REQUEST",
        ),
        (
            json!({"cluster": "eu", "gameServer": other}),
            404,
            "NOT_FOUND",
        ),
        (
            json!({"cluster": "us", "gameServer": held["gameServer"]}),
            404,
            "NOT_FOUND",
        ),
    ] {
        let request = hub.request(Method::POST, "/allocations/match:commit");
        Reply::of(request.json(&body))
            .await
            .unwrap()
            .refused(status, reason);
    }
    assert_eq!(sandbox.servers("eu", "arena", "Held").await.len(), 2);
}

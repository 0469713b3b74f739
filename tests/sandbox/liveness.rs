//! Only a server that is alive is given out, and one that never will be makes way for another.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::sleep;

use crate::faults::{agents, insist};
use crate::harness::*;
use crate::sdk::{SEATS, one_seat, ready_game};

/// The spans that the manual promises, so these tests wait for the time and not for a condition.
const SIDECAR_LEASE: Duration = Duration::from_secs(3);
const NODE_LEASE: Duration = Duration::from_secs(14);

#[tokio::test]
async fn the_servers_of_a_dead_node_are_passed_over() {
    let sandbox = Sandbox::exclusive().await;
    for member in ["eu", "us"] {
        sandbox.fleet(member, "arena", process_fleet(2, 2)).await;
        sandbox.fleet(member, "plain", simulated_fleet(2, 2)).await;
    }
    sandbox.kill("eu-node").await;

    let hub = sandbox.hub(0);
    for (fleet, wait) in [
        ("arena", SIDECAR_LEASE),
        ("plain", NODE_LEASE - SIDECAR_LEASE),
    ] {
        sleep(wait).await;
        for _ in 0..2 {
            let answer = hub.allocate(json!({"fleet": fleet})).await.ok();
            assert_eq!(answer["cluster"], "us", "{fleet}");
        }
        assert_eq!(sandbox.servers("eu", fleet, "Ready").await.len(), 2);
    }
}

#[tokio::test]
async fn a_frozen_server_is_passed_over_without_a_write_and_is_replaced_in_the_end() {
    let sandbox = Sandbox::shared().await;
    let game = ready_game(&sandbox, json!({})).await;
    let (sidecar, agent, before) = (
        game.sidecar().await,
        sandbox.agent("eu"),
        game.stored().await,
    );
    let hold = json!({"fleet": "arena", "requestId": "hold", "holdFor": "60s"});

    let frozen = sidecar.freeze();
    sleep(SIDECAR_LEASE).await;
    assert_ne!(agent.allocate(hold.clone()).await.status, 200);
    assert_eq!(game.stored().await, before);
    drop(frozen);
    eventually("the server to be on offer again", async || {
        let reply = agent.allocate(hold.clone()).await;
        ensure!(reply.status == 200, "{}", reply.body);
        Ok(())
    })
    .await;
    agent.release("hold").await.ok();

    let _frozen = sidecar.freeze();
    eventually("a replacement", async || {
        let starting = sandbox.servers("eu", "arena", "Starting").await;
        ensure!(starting.len() == 1, "{starting:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_seat_that_the_sidecar_has_not_seen_is_not_sold() {
    let sandbox = Sandbox::shared().await;
    let game = ready_game(&sandbox, json!({"counters": {"seats": {"capacity": 2}}})).await;
    game.call("/allocate").await;

    // Its lease has seconds to run.
    let _frozen = game.sidecar().await.freeze();
    assert_ne!(
        sandbox.agent("eu").allocate(one_seat("a")).await.status,
        200
    );
    let status = game.stored().await["status"].take();
    assert_eq!(status["counters"]["seats"]["count"], 0);
    assert_eq!(status["state"], "Allocated");
}

#[tokio::test]
async fn a_sidecar_that_is_cut_off_and_the_agent_do_not_give_away_the_same_seats() {
    let sandbox = Sandbox::exclusive().await;
    let game = ready_game(&sandbox, json!({"counters": {"seats": {"capacity": 2}}})).await;
    game.call("/allocate").await;
    let sidecar = game.sidecar().await;
    let token = fs::read(sidecar.token_file()).unwrap();
    fs::write(sidecar.token_file(), "refused").unwrap();
    for replica in agents(&sandbox).await {
        sandbox.stop(replica).await;
        sandbox.start(replica).await;
    }
    sidecar.until_it_has("agent_connected", 0.0).await;

    for id in ["a", "b"] {
        assert_ne!(sandbox.agent("eu").allocate(one_seat(id)).await.status, 200);
        game.send(SEATS, json!({"countDiff": 1})).await.ok();
    }
    fs::write(sidecar.token_file(), token).unwrap();
    game.until_stored("/status/counters/seats/count", json!(2))
        .await;
    sidecar.until_it_has("overruled_calls_total", 0.0).await;
}

/// Beside the game runs a helper that exits with the code in this file, once there is one.
fn with_helper(mut fleet: Value, folder: &Path) -> Value {
    let script =
        r#"until test -s "$0/$HOSTNAME"; do sleep 0.1; done; exit "$(cat "$0/$HOSTNAME")""#;
    let helper =
        json!({"name": "helper", "image": "x", "command": ["/bin/sh", "-c", script, folder]});
    let containers = &mut fleet["template"]["spec"]["template"]["spec"]["containers"];
    containers.as_array_mut().unwrap().push(helper);
    fleet
}

#[tokio::test]
async fn a_crashed_helper_ends_an_idle_server_and_no_match() {
    let (sandbox, folder) = (Sandbox::shared().await, tempfile::tempdir().unwrap());
    let (eu, agent) = (sandbox.cluster("eu"), sandbox.agent("eu"));
    let fleet = with_helper(process_fleet(2, 3), folder.path());
    sandbox.fleet("eu", "arena", fleet).await;
    let playing = insist(&agent, "playing").await;
    let idle = eventually("the buffer to be refilled", async || {
        let ready = sandbox.servers("eu", "arena", "Ready").await;
        ensure!(ready.len() == 2);
        Ok(ready)
    })
    .await;
    let [completes, crashes] = [0, 1].map(|at| text(&idle[at]["metadata"]["name"]));

    for (server, code) in [(text(&playing["gameServer"]), 1), (completes, 0)] {
        fs::write(folder.path().join(server), code.to_string()).unwrap();
        eventually("the helper to exit", async || {
            let pod = eu.try_get("Pod", server).await?;
            let mut containers = pod["status"]["containerStatuses"]
                .as_array()
                .unwrap()
                .iter();
            ensure!(containers.any(|it| it["state"]["terminated"]["exitCode"] == code));
            Ok(())
        })
        .await;
    }
    fs::write(folder.path().join(crashes), "1").unwrap();
    eventually("the idle server to fail", async || {
        let status = eu.try_get("GameServer", crashes).await?["status"].take();
        ensure!(status["reason"] == "HelperFailed", "{status}");
        Ok(())
    })
    .await;
    assert_eq!(
        eu.get("GameServer", completes).await["status"]["state"],
        "Ready"
    );
    assert_eq!(
        agent.get("playing").await.ok()["gameServer"],
        playing["gameServer"]
    );
}

#[tokio::test]
async fn a_game_that_runs_and_never_calls_ready_meets_its_own_start_deadline() {
    let sandbox = Sandbox::shared().await;
    let mut spec = process_fleet(0, 0)["template"]["spec"].take();
    spec["health"] = json!({"disabled": true});
    spec["startTimeoutSeconds"] = json!(5);
    spec["template"]["spec"]["containers"][0]["command"] = json!(["sleep", "600"]);
    let eu = sandbox.cluster("eu");
    eu.apply(resource("GameServer", "mute", spec)).await;
    eventually("the server to be given up", async || {
        let status = eu.try_get("GameServer", "mute").await?["status"].take();
        ensure!(
            status["state"] == "Unhealthy" && status["reason"] == "StartTimeout",
            "{status}"
        );
        Ok(())
    })
    .await;
}

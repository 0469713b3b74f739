//! The life of a match: a real game, its sidecar and the agent.

use std::time::Duration;

use anyhow::ensure;

use crate::harness::*;
use crate::sdk::puppet::{self, Puppet};

const AGENTS: [&str; 2] = ["eu-agent-0", "eu-agent-1"];

async fn allocate(sandbox: &Sandbox, request_id: &str) -> Value {
    let request = json!({"requestId": request_id, "fleet": "arena"});
    sandbox.hub(0).allocate(request).await.ok()
}

async fn assert_plays(server: &Value) {
    assert_eq!(
        ping(server).await,
        format!("PONG {}", text(&server["gameServer"]))
    );
}

async fn until_gone(sandbox: &Sandbox, name: &str) {
    sandbox.cluster("eu").gone("GameServer", name).await;
    sandbox.cluster("eu").gone("Pod", name).await;
}

/// Waits until the fleet has exactly one Ready server.
async fn spare(sandbox: &Sandbox) -> Value {
    eventually("one Ready server", async || {
        let mut ready = sandbox.servers("eu", "arena", "Ready").await;
        ready.retain(|server| server["status"]["address"].is_string());
        ensure!(ready.len() == 1, "{ready:?}");
        // The fleet's status shows that the leader knows of it too.
        let fleet = sandbox.cluster("eu").get("Fleet", "arena").await;
        ensure!(fleet["status"]["ready"] == 1, "{fleet}");
        Ok(ready.remove(0))
    })
    .await
}

#[tokio::test]
async fn a_match_that_ends_is_replaced() {
    let sandbox = Sandbox::shared().await;
    // With room for one server, each new one can only be a replacement.
    sandbox.fleet("eu", "arena", process_fleet(1, 1)).await;

    let first = allocate(&sandbox, "match").await;
    end_match(&first).await;
    until_gone(&sandbox, text(&first["gameServer"])).await;
    sandbox.hub(1).get("match").await.refused(404, "NOT_FOUND");
    spare(&sandbox).await;

    // The request id is free again.
    let second = allocate(&sandbox, "match").await;
    assert_ne!(second["gameServer"], first["gameServer"]);
    assert_plays(&second).await;
    sandbox.hub(1).release("match").await.ok();
    until_gone(&sandbox, text(&second["gameServer"])).await;
    spare(&sandbox).await;
    assert_plays(&allocate(&sandbox, "match").await).await;
}

#[tokio::test]
async fn restarting_both_agents_loses_nothing() {
    let sandbox = Sandbox::exclusive().await;
    let eu = sandbox.cluster("eu");
    sandbox.fleet("eu", "arena", process_fleet(3, 3)).await;
    let (lasting, ending) = (
        allocate(&sandbox, "lasts").await,
        allocate(&sandbox, "ends").await,
    );
    let name = text(&lasting["gameServer"]);
    let before = eu.get("GameServer", name).await;
    let pod = eu.get("Pod", name).await;
    let idle = spare(&sandbox).await;

    sandbox.stop(AGENTS[0]).await;
    sandbox.kill(AGENTS[1]).await;
    assert_plays(&lasting).await;
    // This game stays up until its Shutdown is stored, so only that call can end it.
    end_match(&ending).await;
    let ending = text(&ending["gameServer"]);
    until_sidecar_has(&eu.get("Pod", ending).await, "pending_calls", 1.0).await;
    until_sidecar_has(&pod, "agent_connected", 0.0).await;

    tokio::join!(sandbox.start(AGENTS[0]), sandbox.start(AGENTS[1]));
    sandbox.settled().await;
    until_gone(&sandbox, ending).await;
    until_sidecar_has(&pod, "agent_connected", 1.0).await;
    assert_eq!(eu.get("GameServer", name).await, before);
    assert_eq!(eu.get("Pod", name).await["status"], pod["status"]);
    assert_eq!(sandbox.hub(1).get("lasts").await.ok(), lasting);
    assert_eq!(allocate(&sandbox, "lasts").await, lasting);
    assert_plays(&lasting).await;
    assert_eq!(
        eu.get("GameServer", text(&idle["metadata"]["name"])).await,
        idle
    );
    assert_plays(&allocate(&sandbox, "next").await).await;
}

async fn until_sidecar_has(pod: &Value, gauge: &str, value: f64) {
    let url = format!("http://{}:9359", text(&pod["status"]["podIP"]));
    puppet::until_sidecar_has(&url, gauge, value).await;
}

#[tokio::test]
async fn a_game_sees_its_allocation_and_can_offer_itself_again() {
    let sandbox = Sandbox::shared().await;
    let game = Puppet::start(&sandbox, json!({})).await;
    game.until_it_sees("Scheduled").await;
    for map in ["dust", "ice"] {
        game.call("/ready").await;
        game.until_it_sees("Ready").await;
        spare(&sandbox).await;
        // Another body under the same id would be refused, had Ready not freed the id.
        let metadata = json!({"annotations": {"map": map}});
        let request = json!({"requestId": "match", "fleet": "arena", "metadata": metadata});
        let server = sandbox.hub(0).allocate(request).await.ok();
        assert_eq!(server["gameServer"], game.name);

        let view = game.until_it_sees("Allocated").await;
        assert_eq!(view["object_meta"]["annotations"]["map"], map);
        assert_eq!(view["status"]["address"], server["address"]);
        assert_eq!(
            view["status"]["ports"][0]["port"],
            server["ports"][0]["port"]
        );
    }
}

#[tokio::test]
async fn a_game_that_stops_pinging_turns_unhealthy_and_is_replaced() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let health = json!({"initialDelaySeconds": 0, "periodSeconds": 1, "failureThreshold": 8});
    let game = Puppet::start(&sandbox, json!({"health": health})).await;
    game.call("/ready").await;
    consistently(
        Duration::from_secs(10),
        "a game that pings lives",
        async || {
            game.call("/health").await;
            let view = game.view().await;
            ensure!(view["status"]["state"] != "Unhealthy", "{view}");
            Ok(())
        },
    )
    .await;

    game.until_stored("/status/state", json!("Unhealthy")).await;
    eventually("the game to be stopped", async || {
        let status = eu.try_get("Pod", &game.name).await?["status"].take();
        ensure!(status["phase"] == "Failed", "{status}");
        Ok(())
    })
    .await;
    assert_eq!(game.stored().await["status"]["reason"], "MissedHealthPings");
    eventually("a replacement", async || {
        ensure!(sandbox.servers("eu", "arena", "Starting").await.len() == 1);
        Ok(())
    })
    .await;
}

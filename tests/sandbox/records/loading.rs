//! Replies that wait until the game has loaded its match.

use anyhow::ensure;
use futures::future::join_all;
use reqwest::Method;

use crate::aggregated;
use crate::harness::*;
use crate::sdk::puppet::Puppet;

/// A fleet of demo games with these limits and flags, and the counter `seats`.
pub fn limited_fleet(size: u32, limits: Value, flags: &[&str]) -> Value {
    let mut fleet = process_fleet(size, size);
    let server = &mut fleet["template"]["spec"];
    server["match"] = limits;
    server["counters"] = json!({"seats": {"capacity": 8}});
    server["template"]["spec"]["containers"][0]["args"] = json!(flags);
    fleet
}

/// Waits until the id's latest record has this outcome.
pub async fn until_outcome(sandbox: &Sandbox, id: &str, outcome: &str) {
    eventually(&format!("{id} to end as {outcome}"), async || {
        let request = sandbox
            .hub(1)
            .request(Method::GET, &format!("/matches/{id}"));
        let record = Reply::of(request).await?.body;
        ensure!(record["outcome"] == outcome, "{record}");
        Ok(())
    })
    .await;
}

/// The game answers `LOADING` to a player who comes too early.
async fn assert_loaded(sandbox: &Sandbox, name: &Value) {
    let server = sandbox.cluster("eu").get("GameServer", text(name)).await;
    let pong = format!("PONG {}", text(name));
    assert_eq!(ping(&server["status"]).await, pong);
}

async fn until_allocated(sandbox: &Sandbox, fleet: &str) -> Value {
    eventually("a server to be taken", async || {
        let mut servers = sandbox.servers("eu", fleet, "Allocated").await;
        servers.pop().ok_or_else(|| anyhow::anyhow!("none is"))
    })
    .await
}

#[tokio::test]
async fn every_way_to_ask_waits_for_the_game() {
    let sandbox = Sandbox::shared().await;
    let (hub, agent) = (sandbox.hub(0), sandbox.agent("eu"));
    let limits = json!({"loadTimeoutSeconds": 60});
    let fleet = |size| limited_fleet(size, limits.clone(), &["--load-seconds", "2"]);
    tokio::join!(
        sandbox.fleet("eu", "arena", fleet(6)),
        sandbox.fleet("eu", "lobby", fleet(1)),
    );
    let allocate = async |api: Api, request: Value| {
        let server = api.allocate(request).await.ok();
        assert_loaded(&sandbox, &server["gameServer"]).await;
        server
    };
    let with_retries = async |id: &str, replicas: [&str; 2]| {
        let request = json!({"requestId": id, "fleet": "arena"});
        let calls = replicas.map(|it| allocate(sandbox.replica(it), request.clone()));
        let servers = join_all(calls).await;
        assert_eq!(servers[0]["gameServer"], servers[1]["gameServer"]);
    };
    let with_hold = async |api: &Api, id: &str| {
        let request = json!({"requestId": id, "fleet": "arena", "holdFor": "60s"});
        let held = api.allocate(request).await.ok();
        assert_eq!(ping(&held).await, "LOADING");
        assert_loaded(&sandbox, &api.commit(&held).await.ok()["gameServer"]).await;
    };
    let as_agones = async {
        let selectors = json!([{"matchLabels": {"agones.dev/fleet": "arena"}}]);
        let body = json!({"namespace": sandbox.namespace, "gameServerSelectors": selectors});
        let request = hub.request_at(Method::POST, "/gameserverallocation");
        let server = Reply::of(request.json(&body)).await.unwrap().ok();
        assert_loaded(&sandbox, &server["gameServerName"]).await;
    };
    let through_kubernetes = async {
        let object = aggregated::allocation("allocation.agones.dev", Some("k"), "arena");
        let create = async || {
            Ok(aggregated::create(sandbox.cluster("eu"), &sandbox.namespace, &object).await?)
        };
        let created = eventually("the API to be served", create).await;
        assert_loaded(&sandbox, &created["status"]["gameServerName"]).await;
    };
    let seats_and_a_second_match = async {
        let seat = |id: &str| {
            let request = json!({
                "requestId": id,
                "fleet": "lobby",
                "selectors": [{"gameServerState": "ALLOCATED"}, {}],
                "counters": {"seats": {"action": "Increment", "amount": 1}},
            });
            allocate(hub.clone(), request)
        };
        let joins_early = async {
            until_allocated(&sandbox, "lobby").await;
            seat("s2").await
        };
        let (lobby, _) = tokio::join!(seat("s1"), joins_early);
        // The game gives its word once for each match, so this would otherwise wait in vain.
        seat("s3").await;
        assert_eq!(sandbox.ask_once(&lobby, "READY").await, "OK");
        sandbox.ready_servers("eu", "lobby", 1).await;
        assert_eq!(seat("s4").await["gameServer"], lobby["gameServer"]);
    };
    tokio::join!(
        with_retries("a", ["hub-0", "hub-1"]),
        with_retries("b", ["eu-agent-0", "eu-agent-1"]),
        with_hold(&hub, "c"),
        with_hold(&agent, "d"),
        as_agones,
        through_kubernetes,
        seats_and_a_second_match,
    );
}

#[tokio::test]
async fn a_silent_server_is_ended_and_a_slow_one_is_waited_for() {
    let sandbox = Sandbox::shared().await;
    let (hub, agent, eu) = (sandbox.hub(0), sandbox.agent("eu"), sandbox.cluster("eu"));
    let silent = |size| limited_fleet(size, json!({"loadTimeoutSeconds": 2}), &[]);
    let quick = limited_fleet(1, json!({"loadTimeoutSeconds": 30}), &["--load-seconds=0"]);
    let slow = limited_fleet(4, json!({"loadTimeoutSeconds": 30}), &["--load-seconds=11"]);
    let in_mode = |mut fleet: Value, mode: &str| {
        fleet["template"]["metadata"] = json!({"labels": {"mode": mode}});
        fleet
    };
    tokio::join!(
        sandbox.fleet("eu", "silent", in_mode(silent(1), "first")),
        sandbox.fleet("eu", "quick", in_mode(quick.clone(), "second")),
        sandbox.fleet("eu", "mute", silent(1)),
        sandbox.fleet("us", "mute", quick),
        sandbox.fleet("eu", "held", silent(1)),
        sandbox.fleet("eu", "slow", slow),
    );
    let until_not_loaded = async |fleet: &str| {
        eventually("the fleet to count a failure", async || {
            let status = eu.try_get("Fleet", fleet).await?["status"].take();
            ensure!(status["crashes"].as_u64() >= Some(1), "{status}");
            Ok(())
        })
        .await;
    };
    let another_server = async {
        // The fleet of the silent server starts no other.
        let patch = json!({"spec": {"crashesToMarkUnhealthy": 1}});
        eu.patch("Fleet", "silent", patch).await;
        let selectors = ["first", "second"].map(|it| json!({"matchLabels": {"mode": it}}));
        let server = agent.allocate(json!({"selectors": selectors})).await.ok();
        assert!(
            text(&server["gameServer"]).starts_with("quick-"),
            "{server}"
        );
        until_not_loaded("silent").await;
    };
    let another_member = async {
        let request = json!({"requestId": "a", "fleet": "mute", "preferredRegions": ["eu-west"]});
        assert_eq!(hub.allocate(request).await.ok()["cluster"], "us");
        until_not_loaded("mute").await;
        eventually("the record to tell of both servers", async || {
            let record = Reply::of(hub.request(Method::GET, "/matches/a"))
                .await?
                .body;
            ensure!(record["state"] == "ALLOCATED", "{record}");
            ensure!(
                record["decision"]["attempts"][0]["outcome"] == "NOT_LOADED",
                "{record}"
            );
            Ok(())
        })
        .await;
    };
    let no_commit = async {
        let request = json!({"requestId": "b", "fleet": "held", "holdFor": "60s"});
        let held = hub.allocate(request).await.ok();
        let refusal = hub.commit(&held).await.refused(404, "NOT_FOUND");
        assert!(text(&refusal.body["message"]).contains("before its game had loaded"));
        until_outcome(&sandbox, "b", "NOT_LOADED").await;
    };
    let beyond_the_default_timeout = async |api: &Api, id: &str| {
        let request = json!({"requestId": id, "fleet": "slow"});
        let server = api.allocate(request).await.ok();
        assert_loaded(&sandbox, &server["gameServer"]).await;
    };
    let out_of_time = async |api: &Api, id: &str| {
        let metadata = json!({"labels": {"call": id}});
        let request =
            json!({"requestId": id, "fleet": "slow", "timeout": "4s", "metadata": metadata});
        api.allocate(request).await.refused(504, "DEADLINE");
        eventually("the server to be reclaimed", async || {
            let servers = eu.list("GameServer", &format!("call={id}")).await;
            ensure!(servers.is_empty(), "{servers:?}");
            Ok(())
        })
        .await;
    };
    tokio::join!(
        another_server,
        another_member,
        no_commit,
        beyond_the_default_timeout(&hub, "e"),
        beyond_the_default_timeout(&agent, "f"),
        out_of_time(&hub, "c"),
        out_of_time(&agent, "d"),
    );
}

#[tokio::test]
async fn a_load_whose_agent_dies_is_reclaimed_and_a_finished_one_is_not() {
    let sandbox = Sandbox::exclusive().await;
    let fleet = |flag| limited_fleet(1, json!({"loadTimeoutSeconds": 290}), &[flag]);
    sandbox
        .fleet("eu", "quick", fleet("--load-seconds=1"))
        .await;
    sandbox
        .fleet("eu", "arena", fleet("--load-seconds=5"))
        .await;
    let agent = sandbox.replica("eu-agent-0");
    let request = json!({"requestId": "answered", "fleet": "quick"});
    let answered = agent.allocate(request).await.ok();

    let request = json!({"requestId": "lost", "fleet": "arena"});
    tokio::select! {
        _ = agent.allocate(request) => panic!("the reply did not wait for the game"),
        _ = async {
            until_allocated(&sandbox, "arena").await;
            // A paused replica cannot notice that its caller hangs up.
            sandbox.pause("eu-agent-0");
        } => {}
    }
    sandbox.kill("eu-agent-0").await;
    eventually("the server to be reclaimed", async || {
        ensure!(sandbox.servers("eu", "arena", "Allocated").await.is_empty());
        Ok(())
    })
    .await;
    assert_loaded(&sandbox, &answered["gameServer"]).await;
    sandbox.start("eu-agent-0").await;
}

#[tokio::test]
async fn a_playfab_game_has_loaded_when_it_is_active_and_is_warned_of_maintenance() {
    let sandbox = Sandbox::shared().await;
    let (mut fleet, build) = (process_fleet(1, 1), uuid::Uuid::new_v4().to_string());
    fleet["buildID"] = json!(build);
    let limits = json!({"loadTimeoutSeconds": 60, "emptySeconds": 1});
    let game = Puppet::start_in(&sandbox, fleet, json!({"sdk": "PlayFab", "match": limits})).await;
    let path = format!("PATCH /v1/sessionHosts/{}", game.name);
    let until_told = async |state: &str, players: Value, test: fn(&Value) -> bool| {
        eventually("the answer to a heartbeat", async || {
            let body = json!({"CurrentGameState": state, "CurrentPlayers": players});
            let reply = game.send(&path, body).await.ok();
            ensure!(test(&reply), "{reply}");
            Ok(reply)
        })
        .await
    };
    until_told("StandingBy", Value::Null, |_| true).await;
    sandbox.ready_servers("eu", "arena", 1).await;

    let order = json!({"sessionID": uuid::Uuid::new_v4().to_string(), "buildID": build});
    let request = (sandbox.agent("eu")).request_at(Method::POST, "/api/v1/allocate");
    let reply = tokio::spawn(Reply::of(request.json(&order)));
    until_told("StandingBy", Value::Null, |it| it["operation"] == "Active").await;
    consistently(std::time::Duration::from_secs(1), "it waits", async || {
        ensure!(!reply.is_finished());
        Ok(())
    })
    .await;
    let is_warned = |it: &Value| it["nextScheduledMaintenanceUtc"].is_string();
    let warning = until_told("Active", Value::Null, is_warned).await;
    reply.await.unwrap().unwrap().ok();
    let time = text(&warning["nextScheduledMaintenanceUtc"]);
    assert!(time.len() == 20 && time.parse::<jiff::Timestamp>().unwrap() > jiff::Timestamp::now());

    let player = json!([{"PlayerId": "a"}]);
    until_told("Active", player, |it| {
        it["nextScheduledMaintenanceUtc"].is_null()
    })
    .await;
}

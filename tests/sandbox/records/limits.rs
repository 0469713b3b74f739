//! Limits on matches that are empty, or last too long.

use std::time::Duration;

use anyhow::ensure;
use futures::StreamExt;
use jiff::Timestamp;
use kube::runtime::{WatchStreamExt, watcher};

use super::loading::{limited_fleet, until_outcome};
use crate::harness::*;
use crate::sdk::ready_game;

fn with_grace(mut fleet: Value, seconds: u32) -> Value {
    fleet["template"]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(seconds);
    fleet
}

fn empty_for(seconds: u32) -> Value {
    json!({"emptySeconds": seconds, "players": {"counter": "seats"}})
}

/// Begins to watch a server. The result gives the reason for which it ends, and when that was seen.
async fn ending(
    sandbox: &Sandbox,
    name: &str,
) -> impl Future<Output = (String, Timestamp)> + use<> {
    let api = sandbox.cluster("eu").api("GameServer").await.unwrap();
    let only = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut versions = watcher(api, only)
        .default_backoff()
        .touched_objects()
        .boxed();
    let mut last = versions.next().await;
    let mut seen = tokio::spawn(async move {
        loop {
            if let Some(Ok(server)) = &last
                && let Some(reason) = server.data["status"]["reason"].as_str()
            {
                return (reason.to_owned(), Timestamp::now());
            }
            last = versions.next().await;
        }
    });
    async move { eventually("the server to end", async || Ok((&mut seen).await?)).await }
}

async fn until_answer(server: &Value, message: &str, expected: &str) {
    eventually(&format!("the answer {expected}"), async || {
        let answer = try_ask(server, message).await?;
        ensure!(answer == expected, "{answer}");
        Ok(())
    })
    .await;
}

async fn clocks(sandbox: &Sandbox, server: &Value) -> Value {
    let name = text(&server["gameServer"]);
    sandbox.cluster("eu").get("GameServer", name).await["status"]["match"].take()
}

fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

#[tokio::test]
async fn a_forgotten_match_is_warned_and_then_ended() {
    let sandbox = Sandbox::shared().await;
    let start = async |name: &str, fleet: Value| {
        sandbox.fleet("eu", name, fleet).await;
        let ready = sandbox.servers("eu", name, "Ready").await;
        let ended = ending(&sandbox, text(&ready[0]["metadata"]["name"])).await;
        let request = json!({"requestId": name, "fleet": name});
        (ended, sandbox.hub(0).allocate(request).await.ok())
    };
    let empty = async {
        let fleet = with_grace(limited_fleet(1, empty_for(1), &[]), 6);
        let (ended, server) = start("empty", fleet).await;
        until_answer(&server, "DRAIN", "DRAIN TimeLimit").await;
        let first = time(&clocks(&sandbox, &server).await["warning"]["endTime"]);
        assert_eq!(sandbox.ask_once(&server, "COUNT seats 1").await, "COUNT 1");
        until_answer(&server, "DRAIN", "DRAIN").await;
        let left = Duration::try_from(Timestamp::now().duration_until(first)).unwrap_or_default();
        consistently(left + Duration::from_secs(1), "it plays on", async || {
            ensure!(ask(&server, "STATE").await == "STATE Allocated");
            Ok(())
        })
        .await;
        let emptied = Timestamp::now();
        sandbox.ask_once(&server, "COUNT seats -1").await;
        let (reason, at) = ended.await;
        assert_eq!(reason, "Empty");
        assert!(at >= emptied + Duration::from_secs(1 + 6));
        until_outcome(&sandbox, "empty", "EMPTY").await;
    };
    let leaves_when_warned = async {
        let fleet = limited_fleet(1, json!({"maxSeconds": 2}), &["--exit-on-drain"]);
        let (ended, _) = start("polite", with_grace(fleet, 600)).await;
        assert_eq!(ended.await.0, "TooLong");
        until_outcome(&sandbox, "polite", "TOO_LONG").await;
    };
    let second_match = async {
        let fleet = with_grace(limited_fleet(1, json!({"maxSeconds": 2}), &[]), 6);
        let (ended, server) = start("reused", fleet).await;
        until_answer(&server, "DRAIN", "DRAIN TimeLimit").await;
        sandbox.ask_once(&server, "READY").await;
        until_answer(&server, "DRAIN", "DRAIN").await;
        let request = json!({"requestId": "again", "fleet": "reused", "waitForCapacity": true});
        let second = sandbox.hub(0).allocate(request).await.ok();
        assert_eq!(second["gameServer"], server["gameServer"]);
        let (reason, at) = ended.await;
        assert_eq!(reason, "TooLong");
        assert!(at >= time(&second["startTime"]) + Duration::from_secs(2 + 6));
        until_outcome(&sandbox, "reused", "TOO_LONG").await;
    };
    let without_sdk = async {
        let mut fleet = simulated_fleet(1, 1);
        fleet["template"]["spec"]["match"] = json!({"maxSeconds": 2});
        let (ended, _) = start("plain", with_grace(fleet, 600)).await;
        assert_eq!(ended.await.0, "TooLong");
    };
    let silent_sidecar = async {
        let mut pod = process_fleet(1, 1)["template"]["spec"]["template"].take();
        pod["spec"]["terminationGracePeriodSeconds"] = json!(0);
        let counters = json!({"seats": {"capacity": 8}});
        let fields = json!({"match": empty_for(3), "counters": counters, "template": pod});
        let game = ready_game(&sandbox, fields).await;
        let (ended, sidecar) = (ending(&sandbox, &game.name).await, game.sidecar().await);
        sandbox
            .hub(0)
            .allocate(json!({"requestId": "arena", "fleet": "arena"}))
            .await
            .ok();
        let frozen = sidecar.freeze();
        consistently(Duration::from_secs(6), "it is spared", async || {
            let status = game.stored().await["status"].take();
            ensure!(status["state"] == "Allocated", "{status}");
            Ok(())
        })
        .await;
        drop(frozen);
        assert_eq!(ended.await.0, "Empty");
    };
    tokio::join!(
        empty,
        leaves_when_warned,
        second_match,
        without_sdk,
        silent_sidecar
    );
}

#[tokio::test]
async fn the_clocks_survive_a_change_of_leader() {
    let sandbox = Sandbox::exclusive().await;
    let cases = [
        ("empty", empty_for(6), "Empty"),
        ("long", json!({"maxSeconds": 6}), "TooLong"),
        ("silent", json!({"loadTimeoutSeconds": 8}), "NotLoaded"),
    ];
    let begin = async |(fleet, limits, reason): (&'static str, Value, &'static str)| {
        let spec = with_grace(limited_fleet(1, limits, &[]), 2);
        sandbox.fleet("eu", fleet, spec).await;
        let request = json!({"requestId": fleet, "fleet": fleet, "holdFor": "60s"});
        let held = sandbox.hub(0).allocate(request).await.ok();
        let ended = ending(&sandbox, text(&held["gameServer"])).await;
        (held, ended, reason)
    };
    let servers = futures::future::join_all(cases.map(begin)).await;
    let mut starts = Vec::new();
    for (held, ..) in &servers {
        // Nothing takes a commit back, so only the leader can end the silent one.
        let (hub, hold) = (sandbox.hub(0), held.clone());
        let commit = tokio::spawn(async move { hub.commit(&hold).await });
        let start = eventually("the match to begin", async || {
            let start = clocks(&sandbox, held).await["startTime"].take();
            ensure!(start.is_string());
            Ok(start)
        });
        starts.push(start.await);
        commit.abort();
    }
    for agent in ["eu-agent-0", "eu-agent-1"] {
        sandbox.stop(agent).await;
        sandbox.start(agent).await;
    }
    for ((held, ended, expected), start) in servers.into_iter().zip(starts) {
        let stored = sandbox
            .cluster("eu")
            .find("GameServer", text(&held["gameServer"]));
        let kept = stored.await.unwrap_or_default()["status"]["match"]["startTime"].take();
        assert!(kept.is_null() || kept == start, "{kept}");
        let (reason, at) = ended.await;
        assert_eq!(reason, expected);
        assert!(at >= time(&start) + Duration::from_secs(8));
    }
}

#[tokio::test]
async fn limits_that_cannot_work_are_refused_and_others_reach_the_members() {
    let sandbox = Sandbox::shared().await;
    let fleet = |sdk: &str, limits: Value| {
        let mut fleet = limited_fleet(1, limits, &[]);
        (fleet["buffer"], fleet["template"]["spec"]["sdk"]) = (json!(0), json!(sdk));
        fleet
    };
    let (hub, eu) = (sandbox.cluster("hub"), sandbox.cluster("eu"));
    let both = json!({"list": "a", "counter": "seats"});
    for (sdk, limits, field) in [
        (
            "None",
            json!({"loadTimeoutSeconds": 5}),
            "loadTimeoutSeconds",
        ),
        ("None", empty_for(5), "emptySeconds"),
        ("Agones", json!({"emptySeconds": 5}), "players"),
        ("Agones", json!({"players": {}}), "players"),
        ("Agones", json!({"players": both}), "players"),
        (
            "Agones",
            json!({"players": {"list": "seats"}}),
            "players.list",
        ),
        (
            "Agones",
            json!({"players": {"counter": "a"}}),
            "players.counter",
        ),
        ("Agones", json!({"maxSeconds": 0}), "maxSeconds"),
    ] {
        let spec = fleet(sdk, limits);
        let federated = resource("FederatedFleet", "bad", json!({"fleet": spec}));
        for (cluster, object) in [(eu, resource("Fleet", "bad", spec)), (hub, federated)] {
            let error = format!("{:#}", cluster.try_apply(object).await.unwrap_err());
            assert!(error.contains(&format!("spec.match.{field}:")), "{error}");
        }
    }

    let mut limits = empty_for(120);
    (limits["loadTimeoutSeconds"], limits["maxSeconds"]) = (json!(20), json!(7200));
    let spec = json!({"fleet": fleet("Agones", limits.clone())});
    hub.apply(resource("FederatedFleet", "arena", spec)).await;
    eventually("the member to have the limits", async || {
        let fleet = eu.try_get("Fleet", "arena").await?;
        ensure!(
            fleet["spec"]["template"]["spec"]["match"] == limits,
            "{fleet}"
        );
        Ok(())
    })
    .await;
}

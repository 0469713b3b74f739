//! Builds whose matches fail, and builds whose matches do not.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::*;

const MATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Starts matches at a steady rate until `done`, and lets each game that lives end its own.
/// No request may be refused. Returns the builds that the matches met.
async fn play_until<T>(
    api: &Api,
    request: Value,
    done: impl Future<Output = T>,
) -> (T, Vec<String>) {
    let (mut done, mut games) = (std::pin::pin!(done), FuturesUnordered::new());
    let (mut builds, mut ticks) = (Vec::new(), tokio::time::interval(MATCH_INTERVAL));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let play = async |server: Value| {
        for _ in 0..3 {
            if try_ask(&server, "STATE")
                .await
                .is_ok_and(|it| it == "STATE Allocated")
            {
                tokio::time::sleep(MATCH_INTERVAL).await;
                let _ = try_ask(&server, "EXIT").await;
                return;
            }
        }
    };
    loop {
        tokio::select! {
            outcome = &mut done => return (outcome, builds),
            Some(()) = games.next() => {}
            _ = ticks.tick() => {
                let server = api.allocate(request.clone()).await.ok();
                builds.push(build_of(&server).to_owned());
                games.push(play(server));
            }
        }
    }
}

async fn build_in(sandbox: &Sandbox, member: &str) -> String {
    let fleet = sandbox.cluster(member).get("Fleet", "arena").await;
    build_of(&fleet["spec"]["template"]).into()
}

fn count(builds: &[String], name: &str) -> usize {
    builds.iter().filter(|it| *it == name).count()
}

#[tokio::test]
async fn by_default_a_crashing_build_reaches_one_member_and_is_rolled_back_for_good() {
    let sandbox = Sandbox::exclusive().await;
    let hub = sandbox.hub(0);
    let spec = |fleet| json!({"floor": 6, "fleet": fleet});
    federate(&sandbox, spec(build(12, "good", &[]))).await;
    let stable = until_phase(&sandbox, "Stable").await["status"]["revision"].take();
    let first = hub.allocate(json!({"fleet": "arena"})).await.ok();
    assert_eq!(first["revision"], stable);
    until(&sandbox, "the match", |it| it["status"]["allocated"] == 1).await;

    federate(&sandbox, spec(build(12, "bad", &["--crash"]))).await;
    let rolled_back = async {
        let spares_us = async |it: &Value| {
            assert_eq!(build_in(&sandbox, "us").await, "good");
            let rollout = &it["status"]["rollout"];
            rollout["phase"] == "RolledBack" && rollout["revisions"][0]["ready"] == 0
        };
        eventually("a rollback", async || {
            let it = sandbox.cluster("hub").try_get(KIND, "arena").await?;
            ensure!(spares_us(&it).await, "{}", it["status"]);
            Ok(it)
        })
        .await
    };
    let (federated, builds) = play_until(&hub, json!({"fleet": "arena"}), rolled_back).await;
    println!("the bad build met {} matches", count(&builds, "bad"));
    assert!((3..=20).contains(&count(&builds, "bad")), "{builds:?}");
    let rollout = &federated["status"]["rollout"];
    assert_eq!(rollout["stable"]["name"], stable);
    assert!(
        rollout["revisions"][0]["failed"].as_u64() >= Some(3),
        "{rollout}"
    );
    let status = until_problem(&sandbox, "ROLLED_BACK").await;
    assert_eq!(status["rollouts"][0]["revisions"][0]["failing"], true);
    let series = format!(
        "roadstead_hub_fleet_rolled_back{{namespace=\"{}\",fleet=\"arena\"}} 1",
        sandbox.namespace
    );
    assert!(sandbox.metrics("hub-1").await.0.contains(&series));

    for replica in ["hub-0", "hub-1"] {
        sandbox.stop(replica).await;
        sandbox.start(replica).await;
    }
    federate(&sandbox, spec(build(5, "bad", &["--crash"]))).await;
    until_phase(&sandbox, "RolledBack").await;
    for member in ["eu", "us"] {
        assert_eq!(build_in(&sandbox, member).await, "good");
    }
    assert_eq!(
        ping(&first).await,
        format!("PONG {}", text(&first["gameServer"]))
    );
}

#[tokio::test]
async fn a_fleet_without_a_hub_gives_up_a_crashing_build_by_itself() {
    let sandbox = Sandbox::shared().await;
    let (agent, eu) = (sandbox.agent("eu"), sandbox.cluster("eu"));
    sandbox.fleet("eu", "arena", build(3, "good", &[])).await;
    agent.allocate(json!({"fleet": "arena"})).await.ok();
    let stable = eu.get("Fleet", "arena").await["status"]["revision"].take();
    (eu.apply(resource("Fleet", "arena", build(3, "bad", &["--crash"])))).await;
    let given_up = eventually("the stable revision to take over", async || {
        let fleet = eu.try_get("Fleet", "arena").await?;
        let (status, healthy) = (&fleet["status"], condition(&fleet, "Healthy"));
        ensure!(
            healthy["reason"] == "MatchesFailing" && status["updated"] == 0,
            "{status}"
        );
        Ok(fleet)
    });
    // A busy machine may start servers more slowly than they are taken.
    let request = json!({"fleet": "arena", "waitForCapacity": true, "timeout": "60s"});
    let (fleet, builds) = play_until(&agent, request, given_up).await;
    assert!(count(&builds, "bad") <= 20, "{builds:?}");
    assert_eq!(fleet["status"]["stableRevision"], stable);
    until_problem(&sandbox, "MATCHES_FAILING").await;
    sandbox.ready_servers("eu", "arena", 3).await;
    let next = agent.allocate(json!({"fleet": "arena"})).await.ok();
    assert_eq!(build_of(&next), "good");
}

#[tokio::test]
async fn a_canary_gets_its_share_of_the_matches() {
    let sandbox = Sandbox::shared().await;
    let spec = |name: &str| {
        let mut fleet = simulated_fleet(20, 200);
        fleet["template"]["metadata"] = json!({"labels": {"build": name}});
        json!({"fleet": fleet, "canary": {"steps": [{"percent": 25, "matches": 1000}]}})
    };
    federate(&sandbox, spec("old")).await;
    until_phase(&sandbox, "Stable").await;
    federate(&sandbox, spec("new")).await;
    let mut builds = Vec::new();
    for round in 0..8 {
        let is_full = |it: &Value| {
            let revisions = &it["status"]["rollout"]["revisions"];
            (&revisions[0]["ready"], &revisions[1]["ready"]) == (&json!(5), &json!(20))
                && it["status"]["allocated"] == round * 5
        };
        until(&sandbox, "both buffers", is_full).await;
        for number in 0..5 {
            let id = format!("match-{round}{number}");
            let request = json!({"fleet": "arena", "requestId": id, "waitForCapacity": true});
            builds.push(build_of(&sandbox.hub(0).allocate(request).await.ok()).to_owned());
        }
    }
    assert!((5..=15).contains(&count(&builds, "new")), "{builds:?}");
}

#[tokio::test]
async fn a_tripped_crash_threshold_shows_at_the_hub() {
    let sandbox = Sandbox::shared().await;
    let mut fleet = build(2, "bad", &["--crash"]);
    fleet["crashesToMarkUnhealthy"] = json!(1);
    federate(&sandbox, json!({"fleet": fleet})).await;
    until_phase(&sandbox, "Stable").await;
    sandbox
        .hub(0)
        .allocate(json!({"fleet": "arena"}))
        .await
        .ok();
    let says_so = |it: &Value| {
        (["Ready", "Healthy"].iter()).all(|kind| condition(it, kind)["reason"] == "TooManyCrashes")
    };
    until(&sandbox, "TooManyCrashes", says_so).await;
    until_problem(&sandbox, "TOO_MANY_CRASHES").await;
}

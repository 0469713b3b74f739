//! A member goes on allocating, and gives no server twice, while its agents' leader changes.

mod frozen_watch;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::{join_all, select_all};
use tokio::time::timeout;

use crate::harness::*;

/// The names of the leader and the follower in `eu`.
pub async fn agents(sandbox: &Sandbox) -> [&'static str; 2] {
    let system = sandbox.cluster("eu").system();
    eventually("an agent to lead", async || {
        let lease = system.try_get("Lease", "roadstead-agent").await?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let mut agents = ["eu-agent-0", "eu-agent-1"];
        let leads = |name: &str| sandbox.manifest().replicas[name] == format!("https://{holder}");
        agents.sort_by_key(|name| !leads(name));
        ensure!(leads(agents[0]), "{lease}");
        Ok(agents)
    })
    .await
}

fn request(id: &str) -> Value {
    json!({"fleet": "arena", "requestId": id, "timeout": "60s"})
}

/// Retries as a matchmaker would.
pub async fn insist(api: &Api, id: &str) -> Value {
    eventually(&format!("a server for {id}"), async || {
        let reply = api.allocate(request(id)).await;
        ensure!(reply.status == 200, "{}", reply.body);
        Ok(reply.body)
    })
    .await
}

/// Waits until the matches in `eu` are these answers and no others.
async fn assert_matches(sandbox: &Sandbox, answers: &[Value]) {
    let told: BTreeMap<_, _> = (answers.iter())
        .map(|it| (text(&it["gameServer"]), text(&it["requestId"])))
        .collect();
    assert_eq!(told.len(), answers.len(), "{answers:?}");
    eventually("the cluster to agree with the answers", async || {
        let servers = sandbox.servers("eu", "arena", "Allocated").await;
        let stored = servers.iter().map(|it| {
            let claim = &it["status"]["claims"][0];
            (text(&it["metadata"]["name"]), text(&claim["requestId"]))
        });
        let stored: BTreeMap<_, _> = stored.collect();
        ensure!(stored == told, "{stored:?} is not {told:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_planned_handover_under_load_fails_no_request() {
    hand_over_under_load(simulated_fleet(12, 12)).await;
}

#[tokio::test]
async fn a_planned_handover_leaves_servers_with_sidecars_on_offer() {
    hand_over_under_load(process_fleet(4, 4)).await;
}

async fn hand_over_under_load(fleet: Value) {
    let sandbox = Sandbox::exclusive().await;
    // Only `eu` has the fleet, so no other member can hide a failure.
    sandbox.fleet("eu", "arena", fleet).await;
    let [leader, follower] = agents(&sandbox).await;
    let callers = [sandbox.hub(0), sandbox.hub(1), sandbox.replica(follower)];
    let rounds = callers.each_ref().map(|_| Cell::new(0));
    let done = Cell::new(false);

    // A released hold leaves its server Ready, so a few servers bear any number of requests.
    let load = (0..callers.len()).map(async |caller| {
        while !done.get() {
            let id = format!("{caller}-{}", rounds[caller].get());
            let mut hold = request(&id);
            hold["holdFor"] = "60s".into();
            let first = callers[caller].allocate(hold.clone()).await.ok();
            let again = callers[caller].allocate(hold).await.ok();
            assert_eq!(again["gameServer"], first["gameServer"]);
            callers[caller].release(&id).await.ok();
            rounds[caller].update(|count| count + 1);
        }
    });
    let more_rounds = async || {
        let before = rounds.each_ref().map(Cell::get);
        eventually("every caller to be served", async || {
            ensure!((rounds.iter().zip(before)).all(|(now, before)| now.get() > before + 1));
            Ok(())
        })
        .await;
    };
    let handover = async {
        more_rounds().await;
        sandbox.stop(leader).await;
        more_rounds().await;
        done.set(true);
    };
    tokio::join!(join_all(load), handover);
    assert_eq!(agents(&sandbox).await[0], follower);
}

#[tokio::test]
async fn a_member_whose_leader_is_killed_is_passed_over_until_it_has_another() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(2, 2)).await;
    sandbox.fleet("us", "arena", simulated_fleet(1, 1)).await;
    let hub = sandbox.hub(0);
    let before = insist(&hub, "before").await;
    let [leader, follower] = agents(&sandbox).await;

    sandbox.kill(leader).await;
    assert_eq!(hub.allocate(request("during")).await.ok()["cluster"], "us");
    let after = insist(&hub, "after").await;
    assert_eq!(agents(&sandbox).await[0], follower);
    assert_eq!(insist(&hub, "before").await, before);
    assert_matches(&sandbox, &[before, after]).await;
}

#[tokio::test]
async fn a_paused_leader_that_wakes_gives_no_server_twice() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(5, 5)).await;
    let [leader, follower] = agents(&sandbox).await;
    let (old, new) = (sandbox.replica(leader), sandbox.replica(follower));
    // This opens the connection in which calls wait for the sleeper.
    old.get("unknown").await.refused(404, "NOT_FOUND");

    sandbox.pause(leader);
    let asleep = join_all(["both", "old-0", "old-1"].map(|id| insist(&old, id)));
    let awake = async {
        // The sleeper still takes these servers for Ready.
        let answers = join_all(["both", "new-0", "new-1"].map(|id| insist(&new, id))).await;
        sandbox.resume(leader);
        answers
    };
    let (mut answers, from_successor) = tokio::join!(asleep, awake);
    assert_eq!(answers.remove(0), from_successor[0]);
    answers.extend(from_successor);
    assert_matches(&sandbox, &answers).await;
}

#[tokio::test]
async fn a_replica_that_starts_as_the_lease_is_deleted_leads_in_a_later_epoch() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(3, 3)).await;
    let [leader, newcomer] = agents(&sandbox).await;
    let (old, new) = (sandbox.replica(leader), sandbox.replica(newcomer));
    let before = insist(&old, "before").await;

    sandbox.stop(newcomer).await;
    // Asleep, the leader cannot be the one that makes the next Lease.
    sandbox.pause(leader);
    let eu = sandbox.cluster("eu");
    eu.system().delete("Lease", "roadstead-agent").await;
    sandbox.start(newcomer).await;
    let after = insist(&new, "after").await;
    sandbox.resume(leader);

    let epoch = async |answer: &Value| {
        let server = eu.get("GameServer", text(&answer["gameServer"])).await;
        let attempt = &server["status"]["claims"][0]["attempts"][0];
        attempt["epoch"].as_u64().unwrap()
    };
    assert!(epoch(&after).await > epoch(&before).await);
    let woken = insist(&old, "woken").await;
    assert_matches(&sandbox, &[before, after, woken]).await;
}

#[tokio::test]
async fn an_agent_that_starts_while_its_api_server_is_down_waits_for_it() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let [_, agent] = agents(&sandbox).await;
    sandbox.stop(agent).await;
    sandbox.kill("eu-apiserver").await;
    let tries = || {
        sandbox
            .log(agent)
            .matches("waiting for certificates")
            .count()
    };
    let earlier = tries();

    sandbox.start_unready(agent).await;
    let process = eventually("the agent to run", async || {
        sandbox.pid(agent).context("it has no process")
    })
    .await;
    eventually("the agent to have tried three times", async || {
        ensure!(tries() >= earlier + 3);
        Ok(())
    })
    .await;
    sandbox.start("eu-apiserver").await;
    sandbox.start(agent).await;
    insist(&sandbox.replica(agent), "match").await;
    assert_eq!(sandbox.pid(agent), Some(process));
}

#[tokio::test]
async fn a_repeated_release_is_not_confirmed_until_it_is_stored() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let agent = sandbox.agent("eu");
    insist(&agent, "match").await;
    // This fills the cache of permissions.
    agent.release("unknown").await.refused(404, "NOT_FOUND");
    let is_confirmed = |status| matches!(status, 200 | 404);

    sandbox.pause("eu-etcd");
    let releases = select_all([(); 2].map(|()| Box::pin(agent.release("match"))));
    if let Ok((reply, ..)) = timeout(Duration::from_secs(1), releases).await {
        assert!(!is_confirmed(reply.status), "{}", reply.body);
    }
    sandbox.resume("eu-etcd");
    eventually("a release to be confirmed", async || {
        let reply = agent.release("match").await;
        ensure!(is_confirmed(reply.status), "{}", reply.body);
        Ok(())
    })
    .await;
    assert_matches(&sandbox, &[]).await;
}

#[tokio::test]
async fn a_member_allocates_and_refills_with_the_hub_down() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 3)).await;
    let before = insist(&sandbox.hub(0), "before").await;

    sandbox.cut("eu").await;
    tokio::join!(sandbox.kill("hub-0"), sandbox.kill("hub-1"));
    let agent = sandbox.agent("eu");
    assert_eq!(agent.allocate(request("before")).await.ok(), before);
    let answers = [before, insist(&agent, "a").await, insist(&agent, "b").await];
    assert_matches(&sandbox, &answers).await;
}

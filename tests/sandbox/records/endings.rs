//! Each way in which a match can end, and the evidence that a failure leaves in its member.

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;
use crate::sdk::puppet::Puppet;

const SECRET: &str = "password=hunter2";

/// Demo games that log a secret, and are unhealthy after five silent seconds.
fn talkative_fleet(buffer: u32, max_replicas: u32) -> Value {
    let mut fleet = process_fleet(buffer, max_replicas);
    let server = &mut fleet["template"]["spec"];
    server["health"] = json!({"initialDelaySeconds": 5, "periodSeconds": 1, "failureThreshold": 5});
    let pod = &mut server["template"]["spec"];
    pod["terminationGracePeriodSeconds"] = json!(2);
    let script = format!(r#"echo {SECRET}; exec "$0" demo-game"#);
    pod["containers"][0]["command"] = json!(["sh", "-c", script, env!("CARGO_BIN_EXE_roadstead")]);
    fleet
}

/// Starts the fleet `arena`, and lets the test's caller read the log lines in its records.
async fn start(sandbox: &Sandbox, fleet: Value) {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "logs"},
        "roleRef": {"kind": "ClusterRole", "name": "roadstead-log-reader"},
        "subjects": [{"kind": "User", "name": "matchmaker"}],
    });
    sandbox.cluster("hub").apply(binding).await;
    sandbox.fleet("eu", "arena", fleet).await;
}

async fn allocate(sandbox: &Sandbox, id: &str, mut request: Value) -> Value {
    request["requestId"] = json!(id);
    eventually(&format!("a server for {id}"), async || {
        let reply = sandbox.hub(0).allocate(request.clone()).await;
        ensure!(reply.status == 200, "{}", reply.body);
        Ok(reply.body)
    })
    .await
}

async fn play(sandbox: &Sandbox, id: &str) -> Value {
    allocate(sandbox, id, json!({"fleet": "arena"})).await
}

fn name(server: &Value) -> &str {
    text(&server["gameServer"])
}

async fn game_process(sandbox: &Sandbox, server: &Value) -> Pid {
    eventually("the game's process", async || {
        let pod = sandbox.cluster("eu").try_get("Pod", name(server)).await?;
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let pid = id.and_then(|id| Pid::from_raw(id.strip_prefix("process://")?.parse().ok()?));
        pid.ok_or_else(|| anyhow::anyhow!("{pod}"))
    })
    .await
}

async fn signal(sandbox: &Sandbox, server: &Value, signal: Signal) {
    kill_process(game_process(sandbox, server).await, signal).unwrap();
}

/// Waits for the match to end, and gives its record.
async fn ended(sandbox: &Sandbox, id: &str, outcome: &str) -> Value {
    let (hub, path) = (sandbox.hub(1), format!("/matches/{id}"));
    let record = eventually(&format!("{id} to end"), async || {
        let record = Reply::of(hub.request(Method::GET, &path)).await?.body;
        ensure!(record["state"] == "ENDED", "{record}");
        Ok(record)
    })
    .await;
    assert_eq!(record["outcome"], outcome, "{record}");
    record
}

async fn until_reason(sandbox: &Sandbox, server: &Value, reason: &str) {
    eventually(&format!("the reason {reason}"), async || {
        let stored = (sandbox.cluster("eu").try_get("GameServer", name(server))).await?;
        ensure!(stored["status"]["reason"] == reason, "{stored}");
        Ok(())
    })
    .await;
}

/// Waits until the pods that have finished are exactly those of these servers.
async fn until_kept(sandbox: &Sandbox, servers: &[Value]) {
    let mut expected = Vec::from_iter(servers.iter().map(name));
    expected.sort_unstable();
    eventually(&format!("the pods {expected:?} to be kept"), async || {
        let pods = sandbox.cluster("eu").list("Pod", "").await;
        let failed = pods.iter().filter(|it| it["status"]["phase"] == "Failed");
        let kept = Vec::from_iter(failed.map(|it| text(&it["metadata"]["name"])));
        ensure!(kept == expected, "{kept:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn each_end_of_a_server_has_its_outcome() {
    let sandbox = &Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    let mut fleet = talkative_fleet(6, 6);
    fleet["template"]["spec"]["eviction"] = json!({"safe": "Always"});
    start(sandbox, fleet).await;

    let shut_down = async {
        let server = play(sandbox, "shut-down").await;
        end_match(&server).await;
        let record = ended(sandbox, "shut-down", "COMPLETED").await;
        for field in ["gameServer", "nodeName", "revision", "startTime"] {
            assert_eq!(record[field], server[field], "{field}");
        }
        assert!(record["endTime"].is_string(), "{record}");
        eu.gone("GameServer", name(&server)).await;
    };
    let exited = async {
        signal(sandbox, &play(sandbox, "exited").await, Signal::TERM).await;
        assert_eq!(ended(sandbox, "exited", "COMPLETED").await["exitCode"], 0);
    };
    let hung = async {
        let server = play(sandbox, "hung").await;
        signal(sandbox, &server, Signal::STOP).await;
        let record = ended(sandbox, "hung", "UNHEALTHY").await;
        assert!(text(&record["logTail"]).contains(SECRET), "{record}");
        assert_eq!(record["exitCode"], Value::Null);
        until_kept(sandbox, &[server]).await;
    };
    let evicted = async {
        let server = play(sandbox, "evicted").await;
        assert_eq!(eu.evict(name(&server)).await, Ok(()));
        ended(sandbox, "evicted", "EVICTED").await;
    };
    let deleted = async |id, kind| {
        eu.delete(kind, name(&play(sandbox, id).await)).await;
        ended(sandbox, id, "DELETED").await;
    };
    let (pod, server) = (deleted("pod", "Pod"), deleted("server", "GameServer"));
    tokio::join!(shut_down, exited, hung, evicted, pod, server);
}

#[tokio::test]
async fn matches_holds_and_seats_end_on_a_server_that_lives_on() {
    let sandbox = &Sandbox::shared().await;
    let game = Puppet::start(sandbox, json!({"counters": {"seats": {"capacity": 4}}})).await;
    game.call("/ready").await;
    let hold = |time| json!({"fleet": "arena", "holdFor": time});
    allocate(sandbox, "expired", hold("1s")).await;
    ended(sandbox, "expired", "HOLD_EXPIRED").await;
    allocate(sandbox, "unwanted", hold("60s")).await;
    sandbox.hub(0).release("unwanted").await.ok();
    ended(sandbox, "unwanted", "RELEASED").await;

    let seat = json!({
        "fleet": "arena",
        "selectors": [{"gameServerState": "Allocated"}, {}],
        "counters": {"seats": {"action": "Increment", "amount": 1}},
    });
    for id in ["leaves", "stays"] {
        allocate(sandbox, id, seat.clone()).await;
    }
    sandbox.hub(0).release("leaves").await.ok();
    ended(sandbox, "leaves", "RELEASED").await;
    eventually("the game to see the last seat sold", async || {
        let stamp = "agones.dev/last-allocated";
        let (seen, stored) = (game.view().await, game.stored().await);
        ensure!(
            seen["object_meta"]["annotations"][stamp] == stored["metadata"]["annotations"][stamp]
        );
        Ok(())
    })
    .await;
    let result = json!({"key": "result", "value": "3:1"});
    game.send("PUT /metadata/annotation", result).await.ok();
    game.call("/ready").await;
    let record = ended(sandbox, "stays", "COMPLETED").await;
    assert_eq!(record["annotations"]["agones.dev/sdk-result"], "3:1");
    assert_eq!(record["gameServer"], game.name);
}

#[tokio::test]
async fn a_crash_leaves_an_event_a_log_line_and_for_a_while_its_pod() {
    let sandbox = &Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    // Each replacement needs the place and the host port of the server before it.
    let mut fleet = talkative_fleet(1, 1);
    let port = &mut fleet["template"]["spec"]["ports"][0];
    (port["portPolicy"], port["hostPort"]) = (json!("Static"), json!(17_431));
    start(sandbox, fleet).await;
    let mut servers = Vec::new();
    for number in 0..4 {
        let id = format!("crash-{number}");
        servers.push(play(sandbox, &id).await);
        signal(sandbox, &servers[number], Signal::KILL).await;
        let record = ended(sandbox, &id, "CRASHED").await;
        assert_eq!(record["exitCode"], 137);
        assert!(text(&record["logTail"]).contains(SECRET), "{record}");
    }
    until_kept(sandbox, &servers[1..]).await;

    let (events, logs) = eventually("the last crash to be reported", async || {
        let logs = sandbox.log("eu-agent-0") + &sandbox.log("eu-agent-1");
        let words = [
            "a server has failed",
            name(&servers[3]),
            "crash-3",
            "code 137",
        ];
        ensure!((logs.lines()).any(|line| words.iter().all(|it| line.contains(it))));
        Ok((eu.list("Event", "").await, logs))
    })
    .await;
    let is_its_own = |it: &&Value| {
        let object = &it["involvedObject"];
        object["kind"] == "GameServer" && object["name"] == name(&servers[3])
    };
    let event = events.iter().find(is_its_own).unwrap();
    let message = "The server failed with the request crash-3: the game exited with code 137";
    assert_eq!([&event["reason"], &event["message"]], ["Crashed", message]);
    let fleet = eu.get("Fleet", "arena").await;
    let shown = json!([events, eu.list("GameServer", "").await, fleet["status"]]);
    assert!(!logs.contains(SECRET) && !shown.to_string().contains(SECRET));

    // A kept pod goes with a drain, with time, or with its fleet.
    assert_eq!(eu.evict(name(&servers[1])).await, Ok(()));
    eu.gone("GameServer", name(&servers[1])).await;
    let long_ago = json!({"status": {"endTime": "2020-01-01T00:00:00Z"}});
    eu.patch("GameServer", name(&servers[2]), long_ago).await;
    until_kept(sandbox, &servers[3..]).await;
    eu.delete("Fleet", "arena").await;
    eu.gone("GameServer", name(&servers[3])).await;
}

#[tokio::test]
async fn endings_outlast_a_cut_a_change_of_leader_and_the_death_of_both_agents() {
    let sandbox = &Sandbox::exclusive().await;
    let eu = sandbox.cluster("eu");
    start(sandbox, talkative_fleet(3, 3)).await;
    let crashed = play(sandbox, "crashed").await;
    let (clean, deleted) = (play(sandbox, "clean").await, play(sandbox, "deleted").await);
    sandbox.cut("eu").await;

    end_match(&clean).await;
    eu.gone("GameServer", name(&clean)).await;

    // The node is slow to tell of the crash, so the sidecar's word comes first.
    let process = game_process(sandbox, &crashed).await;
    sandbox.pause("eu-node");
    kill_process(process, Signal::KILL).unwrap();
    until_reason(sandbox, &crashed, "MissedHealthPings").await;
    sandbox.resume("eu-node");
    until_reason(sandbox, &crashed, "Crashed").await;

    // The leader never hears of this one, and nothing is left of it in the cluster.
    let [leader, follower] = crate::faults::agents(sandbox).await;
    sandbox.kill(leader).await;
    eu.delete("GameServer", name(&deleted)).await;
    let saved = async || {
        let mut secrets = eu.system().list("Secret", "").await;
        secrets.retain(|it| text(&it["metadata"]["name"]).starts_with("roadstead-endings-"));
        secrets
    };
    eventually("the successor to save the ending", async || {
        let decode = |it: &Value| STANDARD.decode(text(&it["data"]["endings"])).unwrap();
        let bytes = Vec::from_iter(saved().await.iter().flat_map(decode));
        ensure!(String::from_utf8_lossy(&bytes).contains(name(&deleted)));
        Ok(())
    })
    .await;
    sandbox.kill(follower).await;
    tokio::join!(sandbox.start(leader), sandbox.start(follower));

    sandbox.heal("eu").await;
    let record = ended(sandbox, "crashed", "CRASHED").await;
    assert_eq!(record["exitCode"], 137);
    assert!(text(&record["logTail"]).contains(SECRET), "{record}");
    ended(sandbox, "clean", "COMPLETED").await;
    ended(sandbox, "deleted", "DELETED").await;
    until_kept(sandbox, &[crashed]).await;
    eventually("the saved endings to be deleted", async || {
        ensure!(saved().await.is_empty());
        Ok(())
    })
    .await;
}

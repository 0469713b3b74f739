//! Shared servers, counters and lists, and the order of allocation.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use futures::future::join_all;

use crate::harness::*;

pub fn with_seats(mut fleet: Value, capacity: u32) -> Value {
    fleet["template"]["spec"]["counters"] = json!({"seats": {"capacity": capacity}});
    fleet["template"]["spec"]["lists"] = json!({"players": {"capacity": 2}});
    fleet
}

/// Takes seats in a match, or else begins one.
pub fn seats(id: &str, amount: u32) -> Value {
    json!({
        "requestId": id,
        "fleet": "arena",
        "timeout": "60s",
        "selectors": [{"gameServerState": "Allocated"}, {"gameServerState": "Ready"}],
        "counters": {"seats": {"action": "Increment", "amount": amount}},
    })
}

/// The status that the API server holds for a reply's server.
pub async fn stored(sandbox: &Sandbox, reply: &Value) -> Value {
    let cluster = sandbox.cluster(text(&reply["cluster"]));
    cluster.get("GameServer", text(&reply["gameServer"])).await["status"].take()
}

#[tokio::test]
async fn a_burst_fills_one_server_while_its_game_counts_too() {
    const WALK_INS: usize = 5;
    let sandbox = Sandbox::exclusive().await;
    sandbox
        .fleet("eu", "arena", with_seats(process_fleet(2, 2), 300))
        .await;
    let hubs = [sandbox.hub(0), sandbox.hub(1)];
    let first = hubs[0].allocate(seats("seat-0", 1)).await.ok();
    ping(&first).await;

    let burst = join_all((1..301).map(|n| hubs[n % 2].allocate(seats(&format!("seat-{n}"), 1))));
    let walk_ins = async {
        let mut seated = 0;
        for _ in 0..WALK_INS {
            let answer = sandbox.ask_once(&first, "COUNT seats 1").await;
            seated += usize::from(answer.starts_with("COUNT"));
        }
        seated
    };
    let (replies, seated) = tokio::join!(burst, walk_ins);
    let replies = replies.into_iter().map(Reply::ok);
    let (beside, overflow): (Vec<_>, Vec<_>) =
        replies.partition(|reply| reply["gameServer"] == first["gameServer"]);
    assert_eq!(
        (1 + beside.len() + seated, overflow.len()),
        (300, 1 + seated)
    );
    for (reply, count) in [(&first, 300), (&overflow[0], overflow.len())] {
        assert_eq!(
            stored(&sandbox, reply).await["counters"]["seats"]["count"],
            count
        );
    }
}

#[tokio::test]
async fn seats_apply_whole_count_once_and_are_given_back() {
    let sandbox = Sandbox::shared().await;
    sandbox
        .fleet("eu", "arena", with_seats(simulated_fleet(2, 2), 4))
        .await;
    let hubs = [sandbox.hub(0), sandbox.hub(1)];
    let party = |id: &str, amount, players: &[&str]| {
        let mut body = seats(id, amount);
        body["lists"] = json!({"players": {"addValues": players}});
        body
    };
    let host = hubs[0].allocate(party("host", 1, &["ana"])).await.ok();
    for hub in &hubs {
        let guest = hub.allocate(party("guest", 2, &["bo"])).await.ok();
        assert_eq!(guest["gameServer"], host["gameServer"]);
        assert_eq!(
            guest["counters"]["seats"],
            json!({"count": "3", "capacity": "4"})
        );
        assert_eq!(guest["lists"]["players"]["values"], json!(["ana", "bo"]));
    }
    let more = hubs[0].allocate(party("guest", 3, &["bo"])).await;
    more.refused(409, "REQUEST_ID_REUSED");

    // The counter has room for it, and the list has none.
    let alone = hubs[0].allocate(party("alone", 1, &["cy"])).await.ok();
    assert_ne!(alone["gameServer"], host["gameServer"]);
    hubs[0]
        .allocate(seats("crowd", 4))
        .await
        .refused(429, "NO_CAPACITY");

    hubs[1].release("host").await.ok();
    let status = stored(&sandbox, &host).await;
    assert_eq!(status["state"], "Allocated");
    assert_eq!(status["counters"]["seats"]["count"], 2);
    assert_eq!(status["lists"]["players"]["values"], json!(["bo"]));
    hubs[1].release("alone").await.ok();
    sandbox
        .cluster("eu")
        .gone("GameServer", text(&alone["gameServer"]))
        .await;
}

#[tokio::test]
async fn priorities_choose_among_matches() {
    let sandbox = Sandbox::shared().await;
    sandbox
        .fleet("eu", "arena", with_seats(simulated_fleet(2, 2), 10))
        .await;
    let agent = sandbox.agent("eu");
    let fuller = agent.allocate(seats("fuller", 7)).await.ok();
    let emptier = agent.allocate(seats("emptier", 4)).await.ok();
    for (order, expected) in [("Ascending", fuller), ("Descending", emptier)] {
        let mut body = seats(order, 1);
        body["scheduling"] = json!("Distributed");
        body["priorities"] = json!([{"type": "Counter", "key": "seats", "order": order}]);
        assert_eq!(
            agent.allocate(body).await.ok()["gameServer"],
            expected["gameServer"]
        );
    }
}

/// A node's load counts every namespace, so no other test may run.
#[tokio::test]
async fn the_request_s_scheduling_goes_before_the_fleet_s() {
    let sandbox = Sandbox::exclusive().await;
    let mut fleet = simulated_fleet(12, 12);
    fleet["template"]["spec"]["scheduling"] = json!("Distributed");
    sandbox.fleet("us", "arena", fleet).await;
    let agent = sandbox.agent("us");
    let node = async |body: Value| text(&agent.allocate(body).await.ok()["nodeName"]).to_owned();

    let first = node(json!({"fleet": "arena"})).await;
    assert_eq!(
        node(json!({"fleet": "arena", "scheduling": "Packed"})).await,
        first
    );
    assert_ne!(node(json!({"fleet": "arena"})).await, first);

    let mut created = BTreeMap::new();
    for server in sandbox.servers("us", "arena", "Ready").await {
        let fact = |name: &str| text(&server["status"][name]).to_owned();
        created.insert(fact("nodeName"), fact("nodeCreated"));
    }
    let newest = node(json!({"fleet": "arena", "scheduling": "NewestNode"})).await;
    assert_eq!(created.get(&newest), created.values().max());
}

#[tokio::test]
async fn agent_replicas_do_not_fight_over_servers() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("us", "arena", simulated_fleet(50, 50)).await;
    let apis = [
        sandbox.replica("us-agent-0"),
        sandbox.replica("us-agent-1"),
        sandbox.hub(0),
    ];
    let ask = |n: usize| apis[n % 3].allocate(json!({"fleet": "arena", "timeout": "60s"}));
    let replies = join_all((0..50).map(ask)).await.into_iter();
    let servers: BTreeSet<_> = replies
        .map(|it| it.ok()["gameServer"].to_string())
        .collect();
    assert_eq!(servers.len(), 50);
    for n in 0..3 {
        ask(n).await.refused(429, "NO_CAPACITY");
    }
    eventually("the agents to count the allocations", async || {
        let mut counted = 0.0;
        for replica in ["us-agent-0", "us-agent-1"] {
            let metrics = sandbox.metrics(replica).await;
            counted += metrics.sum("roadstead_agent_allocations_total", &[("outcome", "OK")]);
        }
        ensure!(counted >= 50.0, "{counted}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_request_that_waits_at_an_agent_starts_a_server() {
    let sandbox = Sandbox::shared().await;
    sandbox
        .fleet("eu", "arena", with_seats(simulated_fleet(0, 4), 8))
        .await;
    let mut body = seats("patient", 1);
    sandbox
        .agent("eu")
        .allocate(body.clone())
        .await
        .refused(429, "NO_CAPACITY");
    body["waitForCapacity"] = json!(true);
    let reply = sandbox.agent("eu").allocate(body).await.ok();
    assert_eq!(reply["counters"]["seats"]["count"], "1");
}

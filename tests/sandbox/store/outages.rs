//! A store of three members loses one at a time, and then all of them.

use tokio::time::Instant;

use super::*;

const MEMBERS: [&str; 3] = ["store-0", "store-1", "store-2"];
/// The hub waits this long for a store member, so a quicker call did not wait for a dead one.
const PROMPT: Duration = Duration::from_secs(1);
/// The first calls wait 2 s for an election, and the machine may be busy.
const REFUSAL_LIMIT: Duration = Duration::from_secs(4);

/// One scenario, since starting the sandbox is what takes the time.
#[tokio::test]
async fn the_store_loses_each_member_and_then_all() {
    let sandbox = Sandbox::private(Options {
        members: vec!["eu"],
        store_members: 3,
        ..Options::default()
    })
    .await;
    sandbox.fleet("eu", "arena", simulated_fleet(3, 3)).await;
    let live = sandbox.hub(0).allocate(request("live")).await.ok();
    let identity = async || {
        let system = sandbox.cluster("hub").system();
        system.get("ConfigMap", "roadstead-store").await["data"].take()
    };
    let before = identity().await;

    // The later rounds have a majority only if the wiped member has rejoined.
    sandbox.stop(MEMBERS[0]).await;
    serves_as_before(&sandbox, &live, "stopped").await;
    sandbox.start_wiped(MEMBERS[0]).await;
    sandbox.settled().await;

    sandbox.kill(MEMBERS[1]).await;
    serves_as_before(&sandbox, &live, "killed").await;
    sandbox.start(MEMBERS[1]).await;
    sandbox.settled().await;

    sandbox.pause(MEMBERS[2]);
    serves_as_before(&sandbox, &live, "paused").await;
    sandbox.resume(MEMBERS[2]);
    sandbox.settled().await;

    serves_only_calls_without_an_id_until_it_is_back(&sandbox, live).await;
    assert_eq!(identity().await, before, "the store was rebuilt");
}

async fn serves_as_before(sandbox: &Sandbox, live: &Value, round: &str) {
    sandbox.hubs_report("store_members_up", 2).await;
    // This waits for the election.
    assert_is_known(sandbox, live).await;
    for (replica, hub) in hubs(sandbox).iter().enumerate() {
        let mut times = Vec::new();
        for number in 0..10 {
            let id = format!("{round}-{replica}-{number}");
            // A released hold leaves its server Ready, so one server bears every request.
            let mut hold = request(&id);
            hold["holdFor"] = json!("60s");
            let sent = Instant::now();
            hub.allocate(hold).await.ok();
            times.push(sent.elapsed());
            hub.release(&id).await.ok();
        }
        // Two slow calls are put down to the machine. Asking the members in turn would make three.
        times.sort();
        assert!(times[7] < PROMPT, "with a member {round}: {times:?}");
    }
}

async fn serves_only_calls_without_an_id_until_it_is_back(sandbox: &Sandbox, live: Value) {
    let [first, second] = hubs(sandbox);
    join_all(MEMBERS.map(|member| sandbox.kill(member))).await;
    for limit in [REFUSAL_LIMIT, PROMPT] {
        let sent = Instant::now();
        let mut patient = request("new");
        patient["timeout"] = json!("30s");
        let replies = tokio::join!(
            first.allocate(patient),
            second.get("live"),
            first.release("live")
        );
        for reply in <[Reply; 3]>::from(replies) {
            reply.refused(503, "UNREACHABLE");
        }
        assert!(sent.elapsed() < limit, "{:?}", sent.elapsed());
        sandbox.hubs_report("store_up", 0).await;
    }
    let unnamed = first.allocate(json!({"fleet": "arena"})).await.ok();

    // The store never hears of that match from the replica that gave it out.
    sandbox.kill("hub-0").await;
    join_all(MEMBERS.map(|member| sandbox.start(member))).await;
    sandbox.hub_reports("hub-1", "store_up", 1).await;
    let id = text(&unnamed["requestId"]);
    assert_eq!(second.get(id).await.ok(), unnamed);
    assert_eq!(second.get("live").await.ok(), live);
    assert_eq!(second.release(id).await.ok()["state"], "RELEASED");
    matches_are(sandbox, &[live]).await.unwrap();
    second.get(id).await.refused(404, "NOT_FOUND");
}

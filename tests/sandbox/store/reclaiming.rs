//! A server whose address no caller got is reclaimed, though the replica that asked for it has died.

use reqwest::Method;
use tokio::time::sleep;

use super::*;

/// Promise 3 of `docs/guarantees.md`.
const RECLAIM_LIMIT: Duration = Duration::from_secs(10);
/// A replica that dies within 50 ms of sending an attempt cannot be told from one that has replied.
/// This leaves it time to store that the answer is overdue.
const UNTIL_OVERDUE_IS_STORED: Duration = Duration::from_millis(150);

/// Opens the connection and fills the cache of permissions, so that the next call is quick.
async fn warm_up(hub: &Api) {
    let reply = hub.allocate(json!({"fleet": "absent"})).await;
    reply.refused(404, "NOT_FOUND");
}

async fn wait_until_allocated(sandbox: &Sandbox, count: usize) {
    eventually(&format!("{count} Allocated servers"), async || {
        let found = sandbox.servers("eu", "arena", "Allocated").await.len();
        ensure!(found == count, "there are {found}");
        Ok(())
    })
    .await;
}

/// Kills `hub-0` while two calls, with an id and without, wait for answers that `eu` has sent.
/// Returns false if the hub gave up on `eu` first, as it may on a slow machine.
async fn kill_during_calls(sandbox: &Sandbox) -> bool {
    let hub = sandbox.hub(0);
    warm_up(&hub).await;
    sandbox.cut_replies("eu").await;
    let send = |body| Reply::of(hub.request(Method::POST, "/allocations").json(&body));
    let freeze = async {
        wait_until_allocated(sandbox, 3).await;
        sleep(UNTIL_OVERDUE_IS_STORED).await;
        // The signal is immediate, where the command that kills takes a moment to start.
        sandbox.pause("hub-0");
    };
    tokio::select! {
        _ = send(request("lost")) => return false,
        _ = send(json!({"fleet": "arena"})) => return false,
        () = freeze => {}
    }
    sandbox.kill("hub-0").await;
    true
}

#[tokio::test]
async fn the_servers_of_a_replica_that_was_killed_mid_call_are_reclaimed() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", simulated_fleet(2, 3)).await;
    let live = [sandbox.hub(0).allocate(request("live")).await.ok()];
    for tries in 1.. {
        sandbox.ready_servers("eu", "arena", 2).await;
        if kill_during_calls(&sandbox).await {
            break;
        }
        assert!(
            tries < 5,
            "the hub always gave up before it could be killed"
        );
        sandbox.heal("eu").await;
        sandbox.settled().await;
        wait_for_matches(&sandbox, &live).await;
    }

    sandbox.heal("eu").await;
    let reclaimed = async || matches_are(&sandbox, &live).await;
    eventually_within(RECLAIM_LIMIT, "both servers to be reclaimed", reclaimed).await;
    let survivor = sandbox.hub(1);
    survivor.get("lost").await.refused(404, "NOT_FOUND");
    assert_eq!(survivor.get("live").await.ok(), live[0]);
}

/// Leaves a server allocated in `eu` whose caller was refused, and `eu` cut off.
async fn refuse_a_caller(sandbox: &Sandbox, live: &[Value]) {
    let hub = sandbox.hub(0);
    for _ in 0..5 {
        if let Ok(refusal) = sandbox.lose_reply(2, hub.allocate(request("lost"))).await {
            refusal.refused(429, "NO_CAPACITY");
            return;
        }
        sandbox.heal("eu").await;
        sandbox.settled().await;
        wait_for_matches(sandbox, live).await;
        sandbox.ready_servers("eu", "arena", 1).await;
    }
    panic!("the hub always gave up on eu before a reply could be lost");
}

#[tokio::test]
async fn a_refused_callers_server_is_reclaimed_though_both_hubs_were_killed() {
    let sandbox = Sandbox::exclusive().await;
    arenas(&sandbox, 2, 0).await;
    let live = [sandbox.hub(0).allocate(request("live")).await.ok()];
    refuse_a_caller(&sandbox, &live).await;
    tokio::join!(sandbox.kill("hub-0"), sandbox.kill("hub-1"));
    sandbox.heal("eu").await;
    wait_until_allocated(&sandbox, 2).await;

    sandbox.start("hub-1").await;
    let reclaimed = async || matches_are(&sandbox, &live).await;
    eventually_within(RECLAIM_LIMIT, "the server to be reclaimed", reclaimed).await;
}

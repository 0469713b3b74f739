//! A store that has lost its data is rebuilt from the members, and no match ends.

use super::*;

async fn wipe(sandbox: &Sandbox) {
    sandbox.kill("store-0").await;
    sandbox.start_wiped("store-0").await;
}

#[tokio::test]
async fn a_wiped_store_gives_the_same_servers() {
    let sandbox = Sandbox::exclusive().await;
    arenas(&sandbox, 2, 3).await;
    let hub = sandbox.hub(0);
    let mut answers = Vec::new();
    for body in [request("near"), json!({"fleet": "arena"}), request("far")] {
        answers.push(hub.allocate(body).await.ok());
    }
    assert_eq!(answers[2]["cluster"], "us");
    // From now on a retry that is taken for a new request gets a server in `eu`.
    let more = json!({"spec": {"maxReplicas": 4}});
    sandbox.cluster("eu").patch("Fleet", "arena", more).await;
    sandbox.ready_servers("eu", "arena", 2).await;

    wipe(&sandbox).await;
    // These calls begin before the rebuild. Nothing asks about the first match until later.
    assert_is_known(&sandbox, &answers[2]).await;
    assert_is_known(&sandbox, &answers[1]).await;
    assert_matches_last(&sandbox, &answers).await;
    assert_is_known(&sandbox, &answers[0]).await;

    sandbox.settled().await;
    hub.get("unknown").await.refused(404, "NOT_FOUND");
    hub.release("far").await.ok();
    matches_are(&sandbox, &answers[..2]).await.unwrap();
}

#[tokio::test]
async fn a_rebuild_waits_for_a_dark_member_unless_it_is_told_not_to() {
    let sandbox = Sandbox::exclusive().await;
    arenas(&sandbox, 1, 3).await;
    let [hub, other] = hubs(&sandbox);
    let dark = hub.allocate(request("dark")).await.ok();
    let lit = hub.allocate(request("lit")).await.ok();
    assert_eq!([&dark["cluster"], &lit["cluster"]], ["eu", "us"]);

    sandbox.cut("eu").await;
    wipe(&sandbox).await;
    sandbox.hubs_report("store_rebuilding_members", 1).await;
    // Calls with one id take turns at a replica, so this one could spend its time behind another.
    let retry = hub.allocate(brief_request("dark")).await;
    retry.refused(503, "UNREACHABLE");
    let replies = tokio::join!(
        other.allocate(brief_request("new")),
        other.get("dark"),
        hub.release("dark"),
        // What `us` has under this id could be an abandoned attempt for a match in `eu`.
        other.get("lit"),
    );
    for reply in <[Reply; 4]>::from(replies) {
        reply.refused(503, "UNREACHABLE");
    }
    let unnamed = hub.allocate(json!({"fleet": "arena"})).await.ok();
    let said = sandbox
        .cli(&["status", "-n", &sandbox.namespace])
        .await
        .ok();
    assert!(said.contains(SKIP_REBUILD), "{said}");

    let waiver = json!({"metadata": {"annotations": {SKIP_REBUILD: "true"}}});
    sandbox
        .cluster("hub")
        .patch("MemberCluster", "eu", waiver)
        .await;
    let new = once_reachable(async || other.allocate(request("new")).await).await;
    assert_eq!(new["cluster"], "us");
    assert_is_known(&sandbox, &lit).await;

    sandbox.heal("eu").await;
    sandbox.settled().await;
    let answers = [dark, lit, unnamed, new];
    assert_matches_last(&sandbox, &answers).await;
    // The member is listed once it is back, though nothing waits for that any more.
    eventually("the match in eu to be found", async || {
        let reply = hub.get("dark").await;
        ensure!(reply.body == answers[0], "{reply:?}");
        Ok(())
    })
    .await;
}

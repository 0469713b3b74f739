//! Both replicas agree on which server an id has, and neither guesses while its member is cut off.

use reqwest::Method;

use super::etcd::has_record;
use super::*;

#[tokio::test]
async fn ids_sent_to_both_replicas_get_one_server_as_a_member_runs_low() {
    let sandbox = Sandbox::shared().await;
    // `eu` keeps running out and refilling, so it can refuse one replica and serve the other.
    sandbox.fleet("eu", "arena", simulated_fleet(2, 40)).await;
    sandbox.fleet("us", "arena", simulated_fleet(38, 38)).await;
    let hubs = hubs(&sandbox);
    let at_both = async |id: String| {
        let (one, other) = tokio::join!(
            hubs[0].allocate(request(&id)),
            hubs[1].allocate(request(&id))
        );
        let answer = one.ok();
        assert_eq!(other.ok(), answer);
        answer
    };
    let mut answers = Vec::new();
    for wave in 0..10 {
        eventually("eu to have a server", async || {
            ensure!(!sandbox.servers("eu", "arena", "Ready").await.is_empty());
            Ok(())
        })
        .await;
        answers.extend(join_all((0..4).map(|n| at_both(format!("{wave}-{n}")))).await);
    }
    let members: BTreeSet<_> = answers.iter().map(|it| text(&it["cluster"])).collect();
    assert_eq!(members, ["eu", "us"].into());
    wait_for_matches(&sandbox, &answers).await;
}

#[tokio::test]
async fn a_match_at_a_cut_member_is_neither_denied_nor_given_a_second_server() {
    let sandbox = Sandbox::exclusive().await;
    arenas(&sandbox, 2, 2).await;
    let [first, second] = hubs(&sandbox);
    let kept = first.allocate(request("kept")).await.ok();
    first.allocate(request("released")).await.ok();

    sandbox.cut("eu").await;
    let (got, released) = tokio::join!(second.get("kept"), second.release("released"));
    got.refused(503, "UNREACHABLE");
    released.refused(503, "UNREACHABLE");

    // The estimators are pods of this node. After this, no process that the retry meets has ever
    // heard of the match.
    tokio::join!(sandbox.stop("hub-1"), sandbox.stop("hub-node"));
    tokio::join!(sandbox.start("hub-1"), sandbox.start("hub-node"));
    sandbox.hub_reports("hub-1", "estimate_fresh", 1).await;
    let restarted = sandbox.hub(1);
    let elsewhere = restarted.allocate(request("new")).await.ok();
    assert_eq!(elsewhere["cluster"], "us");
    let retry = restarted.allocate(brief_request("kept")).await;
    retry.refused(503, "UNREACHABLE");

    sandbox.heal("eu").await;
    sandbox.settled().await;
    // The first release may have arrived by now.
    let again = restarted.release("released").await;
    assert!(matches!(again.status, 200 | 404), "{again:?}");
    assert_is_known(&sandbox, &kept).await;
    matches_are(&sandbox, &[kept, elsewhere]).await.unwrap();
}

#[tokio::test]
async fn a_replica_that_is_cut_off_alone_agrees_with_the_other() {
    let sandbox = Sandbox::exclusive().await;
    arenas(&sandbox, 3, 2).await;
    let [cut, whole] = hubs(&sandbox);

    sandbox.cut_from("hub-0", "eu").await;
    sandbox.hub_reports("hub-0", "member_up", 1).await;
    let near = whole.allocate(request("near")).await.ok();
    let far = cut.allocate(request("far")).await.ok();
    assert_eq!([&near["cluster"], &far["cluster"]], ["eu", "us"]);
    assert_eq!(whole.allocate(request("far")).await.ok(), far);
    let retry = cut.allocate(brief_request("near")).await;
    retry.refused(503, "UNREACHABLE");
    sandbox.heal("eu").await;
    sandbox.settled().await;

    sandbox.cut_from("hub-0", "store").await;
    let refused = cut.allocate(request("late")).await;
    refused.refused(503, "UNREACHABLE");
    let late = whole.allocate(request("late")).await.ok();
    // The write that was held up now reaches the store.
    sandbox.heal("store").await;
    let answers = [near, far, late];
    for answer in &answers {
        assert_is_known(&sandbox, answer).await;
    }
    wait_for_matches(&sandbox, &answers).await;
}

#[tokio::test]
async fn gets_and_retries_write_nothing_to_the_server() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let hubs = hubs(&sandbox);
    let answer = hubs[0].allocate(request("match")).await.ok();
    let (eu, name) = (sandbox.cluster("eu"), text(&answer["gameServer"]));
    let before = eu.get("GameServer", name).await;
    for hub in hubs.iter().cycle().take(40) {
        assert_eq!(hub.get("match").await.ok(), answer);
        assert_eq!(hub.allocate(request("match")).await.ok(), answer);
    }
    // This includes the resourceVersion.
    assert_eq!(eu.get("GameServer", name).await, before);
}

#[tokio::test]
async fn a_match_that_ends_by_itself_loses_its_record() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.fleet("eu", "arena", process_fleet(1, 1)).await;
    let answer = sandbox.hub(0).allocate(request("match")).await.ok();
    assert!(has_record(&sandbox, "match").await);

    end_match(&answer).await;
    // A get would remove the record itself, so this reads the store.
    eventually_within(Duration::from_secs(30), "the record to go", async || {
        ensure!(!has_record(&sandbox, "match").await);
        Ok(())
    })
    .await;
    sandbox.cut("eu").await;
    for hub in hubs(&sandbox) {
        hub.get("match").await.refused(404, "NOT_FOUND");
        hub.release("match").await.refused(404, "NOT_FOUND");
    }
}

#[tokio::test]
async fn a_thundernetes_session_gets_one_server_across_namespaces() {
    const SESSIONS: usize = 12;
    let sandbox = Sandbox::shared().await;
    // Builds are searched in every namespace, so no other scenario may have this one.
    let build = uuid::Uuid::new_v4().to_string();
    let later = format!("{}-b", sandbox.namespace);
    sandbox.create_namespace(&later).await;
    // The first namespace keeps running out and refilling, and cannot serve every session.
    let (mut scarce, mut ample) = (simulated_fleet(1, 6), simulated_fleet(12, 12));
    (scarce["buildID"], ample["buildID"]) = (json!(build), json!(build));
    let us = sandbox.cluster("us").in_namespace(&later);
    us.apply(resource("Fleet", "arena", ample)).await;
    sandbox.fleet("eu", "arena", scarce).await;

    let hubs = hubs(&sandbox);
    let served = async |hub: &Api, body: &Value| {
        eventually("the hub to know the build and find a server", async || {
            let reply =
                Reply::of(hub.request_at(Method::POST, "/api/v1/allocate").json(body)).await?;
            ensure!(reply.status == 200, "{reply:?}");
            Ok(reply.body)
        })
        .await
    };
    let session = async |_| {
        let body = json!({"sessionID": uuid::Uuid::new_v4().to_string(), "buildID": build});
        let (one, other) = tokio::join!(served(&hubs[0], &body), served(&hubs[1], &body));
        assert_eq!(one, other);
    };
    for _ in 0..SESSIONS / 2 {
        join_all((0..2).map(&session)).await;
    }
    eventually("one match for each session", async || {
        let first = sandbox.servers("eu", "arena", "Allocated").await.len();
        let mut second = us.list("GameServer", "").await;
        second.retain(|it| it["status"]["state"] == "Allocated");
        let counts = [first, second.len()];
        ensure!(counts.iter().sum::<usize>() == SESSIONS, "{counts:?}");
        assert!(!counts.contains(&0), "{counts:?}");
        Ok(())
    })
    .await;
}

use super::*;

/// `us` holds the id `a`, and `eu`, which is preferred, has room again.
async fn spilled() -> (Fake, Fake, Replica) {
    let (eu, us, hub) = world(0, 5).await;
    assert_eq!(hub.allocate("a").await, "us-1");
    eu.state.lock().ready = 5;
    hub.catch_up();
    (eu, us, hub)
}

#[tokio::test(start_paused = true)]
async fn any_replica_finds_the_server_at_once_and_asks_no_other_member() {
    let (eu, us, hub) = world(0, 5).await;
    let other = hub.sibling(&[&eu, &us]).await;
    other.lose_estimators();
    assert_eq!(hub.allocate("a").await, "us-1");
    eu.state.lock().ready = 5;
    assert_eq!(other.allocate("a").await, "us-1");
    assert_eq!(other.get("a").await, "us-1");
    let changed = other.send(for_fleet("a", "lobby"), TIMEOUT).await;
    assert_eq!(changed, "REQUEST_ID_REUSED us=REQUEST_ID_REUSED");
    assert_eq!(other.release("a").await, "us-1");
    assert_eq!(hub.get("a").await, "NOT_FOUND");
    assert_eq!((eu.calls(), us.matches()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn gets_and_retries_write_nothing_anywhere() {
    let (eu, us, hub) = spilled().await;
    let other = hub.sibling(&[&eu, &us]).await;
    let revision = hub.connections.cluster.etcd.revision();
    for replica in [&hub, &other].repeat(20) {
        assert_eq!(replica.get("a").await, "us-1");
        assert_eq!(replica.allocate("a").await, "us-1");
        assert_eq!(replica.get("unknown").await, "NOT_FOUND");
    }
    assert_eq!(us.state.lock().claims[&key("a")].attempts.len(), 1);
    assert_eq!(hub.connections.cluster.etcd.revision(), revision);
}

#[tokio::test(start_paused = true)]
async fn one_id_at_two_replicas_that_prefer_different_members_gets_one_server() {
    for delay in [0, 100, 2000].map(Duration::from_millis) {
        let (eu, us, hub) = world(50, 50).await;
        let other = hub.sibling(&[&us, &eu]).await;
        eu.set_fault(Fault::Slow(delay));
        let both = (0..50).map(async |id| {
            let id = id.to_string();
            tokio::join!(hub.allocate(&id), other.allocate(&id))
        });
        for (first, second) in join_all(both).await {
            assert_eq!(first, second);
        }
        assert_eq!(eu.matches() + us.matches(), 50, "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_holder_is_not_failed_over_or_denied_even_by_a_new_replica() {
    let (eu, us, hub) = spilled().await;
    us.cut(Fault::Swallow);
    let other = hub.sibling(&[&eu, &us]).await;
    for replica in [&hub, &other] {
        assert_eq!(replica.allocate("a").await, "UNREACHABLE us=UNREACHABLE");
        assert_eq!(replica.get("a").await, "UNREACHABLE us=UNREACHABLE");
        assert_eq!(replica.release("a").await, "UNREACHABLE us=UNREACHABLE");
    }
    us.heal();
    assert_eq!((&*other.get("a").await, eu.calls()), ("us-1", 0));
}

#[tokio::test(start_paused = true)]
async fn a_cordoned_member_answers_retries_and_takes_no_new_match() {
    let (_eu, us, hub) = spilled().await;
    hub.edit("us", |us| us.spec.cordoned = true);
    assert_eq!(hub.allocate("a").await, "us-1");
    us.state.lock().claims.clear();
    assert_eq!(hub.allocate("a").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn a_match_that_has_ended_loses_its_record_with_or_without_the_stream() {
    for (is_seen, time) in [(true, SECOND), (false, SECOND * 31)] {
        let (_eu, us, hub) = spilled().await;
        hub.edit("eu", |eu| eu.spec.cordoned = true);
        assert_eq!(hub.allocate("b").await, "us-2");
        match is_seen {
            true => hub.see_end(&us, "a"),
            false => drop(us.state.lock().claims.remove(&key("a"))),
        }
        sleep(time).await;
        assert_eq!(hub.stored_keys(), ["/roadstead/ids/games/b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_members_stream_cannot_end_anothers_match() {
    let (eu, _us, hub) = spilled().await;
    hub.see_end(&eu, "a");
    sleep(SECOND).await;
    assert_eq!((&*hub.get("a").await, eu.calls()), ("us-1", 0));
}

#[tokio::test(start_paused = true)]
async fn a_release_whose_reply_is_lost_succeeds_and_spares_the_next_match() {
    let (eu, us, hub) = spilled().await;
    let other = hub.sibling(&[&eu, &us]).await;
    us.set_fault(Fault::BreakReplies);
    let reuse = async {
        sleep(ROUND_TRIP / 2).await;
        us.heal();
        other.allocate("a").await
    };
    let said = tokio::join!(hub.release("a"), reuse);
    assert_eq!(said, ("us-1".into(), "eu-1".into()));
    assert_eq!((eu.matches(), us.matches()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_id_whose_member_is_unknown_is_free_only_once_the_api_server_says_that_it_has_left() {
    let (eu, _us, hub) = spilled().await;
    let lagging = hub.sibling(&[&eu]).await;
    let names = &hub.connections.cluster.member_names;
    for listed in [None, Some(["eu".into(), "us".into()].into())] {
        *names.lock() = listed;
        sleep(SECOND * 100).await;
        assert_eq!(lagging.get("a").await, "UNREACHABLE us=UNREACHABLE");
    }
    assert_eq!(hub.get("a").await, "us-1");
    *names.lock() = Some(["eu".into()].into());
    assert_eq!(lagging.allocate("a").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn a_member_cannot_answer_a_request_that_the_id_is_not_bound_for() {
    let (eu, _us, hub) = world(0, 0).await;
    eu.set_fault(Fault::IgnoreRepeats);
    eu.state.lock().ready = 1;
    let abandoned = roadstead_model::allocation::Attempt::unrecorded();
    eu.allocate(request("a"), abandoned).await.unwrap();
    let behind = Request {
        behind_others: true,
        ..request("a")
    };
    assert!(hub.send(behind, TIMEOUT).await.starts_with("NO_CAPACITY"));
    sleep(SECOND).await;
    assert_eq!(eu.state.lock().claims[&key("a")].attempts, [""]);
}

#[tokio::test(start_paused = true)]
async fn an_id_is_refused_while_another_namespace_has_it() {
    let (eu, _us, hub) = spilled().await;
    hub.set_policy("studio", json!({"targets": [{"cluster": "eu"}]}));
    let session = Request {
        namespace: "studio".into(),
        other_namespaces: vec!["games".into()],
        ..request("a")
    };
    assert_eq!(
        hub.send(session.clone(), TIMEOUT).await,
        "REQUEST_ID_REUSED"
    );
    hub.release("a").await;
    sleep(SECOND).await;
    assert_eq!(
        (eu.calls(), &*hub.send(session, TIMEOUT).await),
        (0, "eu-1")
    );
}

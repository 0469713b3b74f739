use super::*;

#[tokio::test(start_paused = true)]
async fn a_full_member_spills_and_a_full_federation_says_so_at_once() {
    let (_eu, _us, hub) = world(1, 1).await;
    assert_eq!(hub.allocate("a").await, "eu-1");
    assert_eq!(hub.allocate("b").await, "us-1");
    let (told, took) = timed(hub.allocate("c")).await;
    assert_eq!(told, "NO_CAPACITY eu=NO_CAPACITY us=NO_CAPACITY");
    assert_eq!(took, ROUND_TRIP * 2);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_looks_empty_is_asked_last_but_is_asked() {
    let (eu, _us, hub) = world(0, 1).await;
    eu.state.lock().ready = 1;
    assert_eq!(hub.allocate("a").await, "us-1");
    assert_eq!(hub.allocate("b").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn a_dead_member_costs_the_first_requests_under_a_second_and_rejoins() {
    let (eu, _us, hub) = world(5, 201).await;
    eu.cut(Fault::Swallow);
    let burst = (0..200).map(|id| hub.send(request(&id.to_string()), SECOND * 2));
    let (told, took) = timed(join_all(burst)).await;
    assert!(told.iter().all(|it| it.starts_with("us-")), "{told:?}");
    assert!(took < SECOND, "{took:?}");
    assert_eq!(
        timed(hub.allocate("later")).await,
        ("us-201".into(), ROUND_TRIP)
    );

    eu.heal();
    assert_eq!(hub.allocate("healed").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn a_short_silence_moves_a_request_only_if_another_member_shows_a_server() {
    let (silence, answer) = (Duration::from_millis(300), Duration::from_millis(600));
    for (ready_in_us, expected) in [(2, ("us-1", silence)), (0, ("eu-1", answer))] {
        let (eu, _us, hub) = world(5, ready_in_us).await;
        eu.set_fault(Fault::Slow(answer));
        let fall_silent = async {
            sleep(silence).await;
            eu.silent.send_replace(true);
        };
        let ((told, took), ()) = tokio::join!(timed(hub.allocate("a")), fall_silent);
        assert_eq!((&*told, took - ROUND_TRIP), expected);
        let connection = hub.federation.borrow().members["eu"].connection.clone();
        assert_eq!(connection.health(), roadstead_model::routing::Health::Up);
        if ready_in_us > 0 {
            assert_eq!(timed(hub.allocate("b")).await, ("us-2".into(), ROUND_TRIP));
            assert_eq!(eu.asked(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_a_dead_member_when_another_has_answered() {
    let (eu, _us, hub) = world(1, 0).await;
    eu.set_up(false);
    for (request, expected) in [
        (request("a"), "NO_CAPACITY eu=UNREACHABLE us=NO_CAPACITY"),
        (
            for_fleet("b", "typo"),
            "NOT_FOUND eu=UNREACHABLE us=NOT_FOUND",
        ),
    ] {
        assert_eq!(
            timed(hub.send(request, TIMEOUT)).await,
            (expected.into(), ROUND_TRIP)
        );
    }
    assert_eq!(hub.get("c").await, "NOT_FOUND");
}

#[tokio::test(start_paused = true)]
async fn with_every_member_down_it_tries_until_the_deadline() {
    let (eu, us, hub) = world(1, 1).await;
    eu.set_up(false);
    us.set_up(false);
    let (told, took) = timed(hub.allocate("a")).await;
    assert_eq!(told, "UNREACHABLE eu=UNREACHABLE us=UNREACHABLE");
    assert!((TIMEOUT - SECOND..TIMEOUT).contains(&took), "{took:?}");

    let recover = async {
        sleep(SECOND * 6).await;
        us.heal();
    };
    assert_eq!(tokio::join!(hub.allocate("a"), recover).0, "us-1");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_pongs_but_finishes_nothing_is_passed_over_for_a_while() {
    let (eu, _us, hub) = world(5, 5).await;
    eu.set_fault(Fault::Swallow);
    assert_eq!(hub.send(request("a"), SECOND * 2).await, "us-1");
    assert_eq!(timed(hub.allocate("b")).await, ("us-2".into(), ROUND_TRIP));

    // One request finds out whether it is over, and only one that has time to spare.
    sleep(SECOND * 5).await;
    assert_eq!(timed(hub.send(request("c"), SECOND)).await.1, ROUND_TRIP);
    let (trial, other) = tokio::join!(biased; hub.allocate("d"), hub.allocate("e"));
    assert_eq!((&*trial, &*other, eu.asked()), ("us-5", "us-4", 2));

    eu.heal();
    sleep(SECOND * 5).await;
    assert_eq!(hub.allocate("f").await, "eu-1");
    assert_eq!(hub.allocate("g").await, "eu-2");
}

#[tokio::test(start_paused = true)]
async fn a_slow_distant_member_is_not_taken_for_dead() {
    let (eu, us, hub) = world(5, 5).await;
    for (id, delay, timeout) in [("a", 900, SECOND), ("b", 2900, TIMEOUT)] {
        eu.set_fault(Fault::Slow(Duration::from_millis(delay)));
        assert!(hub.send(request(id), timeout).await.starts_with("eu-"));
    }
    assert_eq!((us.asked(), hub.metrics.revocations_pending.get()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_member_with_seats_and_no_ready_server_keeps_its_turn() {
    let (eu, _us, hub) = world(0, 5).await;
    eu.state.lock().seats = 1;
    hub.catch_up();
    assert_eq!(hub.send(for_seat("a"), TIMEOUT).await, "eu-lobby");
    hub.catch_up();
    assert_eq!(hub.send(for_seat("b"), TIMEOUT).await, "us-1");
    assert_eq!(hub.send(for_seat("a"), TIMEOUT).await, "eu-lobby");
    assert_eq!(eu.asked(), 2);
}

#[tokio::test(start_paused = true)]
async fn requests_follow_a_fleet_that_moves_among_five_members() {
    let members = ["a", "b", "c", "d", "e"].map(|name| Fake::new(name, 0));
    let hub = Replica::new(&members.each_ref()).await;
    for (id, home) in [("first", &members[3]), ("moved", &members[1])] {
        for member in &members {
            member.state.lock().lacks_fleet = member.name != home.name;
        }
        home.state.lock().ready = 1;
        hub.catch_up();
        let expected = (format!("{}-1", home.name), ROUND_TRIP);
        assert_eq!(timed(hub.allocate(id)).await, expected);
    }
    assert!(
        hub.allocate("full")
            .await
            .starts_with("NO_CAPACITY a=NOT_FOUND b=NO_CAPACITY")
    );
    assert!(
        hub.send(for_fleet("typo", "typo"), TIMEOUT)
            .await
            .starts_with("NOT_FOUND")
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_member_keeps_its_burst() {
    let (eu, us, hub) = world(8, 8).await;
    let queued = (1..=8).map(async |target| {
        sleep(ROUND_TRIP * target).await;
        eu.set_fault(Fault::Delay(SECOND * target));
        hub.allocate(&target.to_string()).await
    });
    join_all(queued).await;
    assert_eq!((eu.matches(), us.asked()), (8, 0));
}

#[tokio::test(start_paused = true)]
async fn the_last_member_is_waited_for_until_the_deadline_and_no_longer() {
    let (eu, us, hub) = world(1, 1).await;
    eu.state.lock().ready = 0;
    us.set_fault(Fault::Swallow);
    let expected = "DEADLINE eu=NO_CAPACITY us=DEADLINE";
    assert_eq!(timed(hub.allocate("b")).await, (expected.into(), TIMEOUT));
}

#[tokio::test(start_paused = true)]
async fn invalid_input_is_not_retried() {
    let (eu, us, hub) = world(1, 1).await;
    eu.set_fault(Fault::Refuse(Reason::InvalidRequest));
    assert_eq!(
        hub.allocate("a").await,
        "INVALID_REQUEST eu=INVALID_REQUEST"
    );
    assert_eq!((eu.asked(), us.asked()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn retries_at_a_struggling_member_stay_within_the_budget() {
    let eu = Fake::new("eu", 1);
    let hub = Replica::new(&[&eu]).await;
    eu.set_fault(Fault::Refuse(Reason::Overloaded));
    let burst = (0..1000).map(|id| hub.send(request(&id.to_string()), SECOND * 5));
    let (told, took) = timed(join_all(burst)).await;
    assert!(told.iter().all(|it| it == "OVERLOADED eu=OVERLOADED"));
    assert!(took < SECOND / 2, "{took:?}");
    assert!((1001..=1700).contains(&eu.asked()), "{}", eu.asked());
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_is_missing_or_admits_nobody_is_named() {
    let (eu, us, hub) = world(1, 1).await;
    let mut elsewhere = request("a");
    elsewhere.policy = "absent".into();
    assert_eq!(hub.send(elsewhere, TIMEOUT).await, "NO_POLICY");

    hub.edit("eu", |eu| eu.spec.cordoned = true);
    hub.edit("us", |us| us.spec.namespaces = Some(Default::default()));
    let expected = "NO_POLICY eu=CORDONED us=NAMESPACE_NOT_MAPPED";
    assert_eq!(hub.allocate("a").await, expected);
    assert_eq!(eu.asked() + us.asked(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_member_hears_its_own_namespace_and_the_reply_names_the_member() {
    let (eu, us, hub) = world(1, 0).await;
    us.set_up(false);
    hub.edit("eu", |eu| {
        eu.spec.region = "eu-west".into();
        eu.spec.namespaces = Some([("games".into(), "studio".into())].into());
    });
    let allocation = hub.perform(Operation::Allocate(request("a")), TIMEOUT);
    let allocation = allocation.await.unwrap();
    assert_eq!(
        (&*allocation.cluster, &*allocation.region),
        ("eu", "eu-west")
    );
    let stored = eu.state.lock().claims.keys().next().unwrap().to_string();
    assert_eq!(stored, "studio/a");
    assert_eq!(hub.release("a").await, "eu-1");
}

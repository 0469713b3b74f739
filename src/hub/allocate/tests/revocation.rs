use super::*;

/// `eu` took a server for the id `a` and was not heard, so the caller got one from `us`.
async fn lost_reply() -> (Fake, Fake, Replica) {
    let (eu, us, hub) = world(5, 5).await;
    eu.cut(Fault::LoseReplies);
    assert_eq!(hub.allocate("a").await, "us-1");
    assert_eq!(eu.matches(), 1);
    (eu, us, hub)
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_server_is_reclaimed_however_long_its_member_is_away() {
    let (eu, us, hub) = lost_reply().await;
    sleep(SECOND * 3600).await;
    eu.heal();
    sleep(SECOND).await;
    assert_eq!((eu.matches(), us.matches()), (0, 1));
    sleep(SECOND * 20).await;
    assert_eq!(hub.metrics.revocations_pending.get(), 0);
    assert_eq!(hub.metrics.revocations_settled.get(), 1);
    assert_eq!(hub.stored_keys(), ["/roadstead/ids/games/a"]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_lands_after_its_revocation_is_still_reclaimed() {
    let (eu, _us, hub) = world(5, 5).await;
    eu.set_fault(Fault::Delay(SECOND * 14));
    assert_eq!(hub.allocate("a").await, "us-1");
    sleep(SECOND * 15).await;
    assert_eq!(eu.state.lock().ready, 4, "the attempt landed");
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_hangs_up_leaks_nothing() {
    let (eu, _us, hub) = world(5, 5).await;
    let hung_up = tokio::time::timeout(ROUND_TRIP / 2, hub.allocate("a")).await;
    assert!(hung_up.is_err());
    assert_eq!(eu.matches(), 1);
    sleep(SECOND).await;
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn after_broken_replies_the_only_member_ends_with_one_match() {
    let eu = Fake::new("eu", 100);
    let hub = Replica::new(&[&eu]).await;
    eu.set_fault(Fault::BreakReplies);
    let recover = async {
        sleep(SECOND * 5).await;
        eu.heal();
    };
    let (server, ()) = tokio::join!(hub.allocate("a"), recover);
    sleep(SECOND * 30).await;
    assert_eq!(eu.matches(), 1);
    assert_eq!(hub.get("a").await, server);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_needs_no_revocation() {
    let (_eu, _us, hub) = world(0, 0).await;
    hub.allocate("a").await;
    hub.get("a").await;
    assert_eq!(hub.metrics.revocations_pending.get(), 0);
    assert_eq!(hub.stored_keys(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_seat_is_given_back_and_the_other_players_stay() {
    let (eu, us, hub) = world(0, 0).await;
    (eu.state.lock().seats, us.state.lock().seats) = (8, 8);
    hub.catch_up();
    assert_eq!(hub.send(for_seat("first"), TIMEOUT).await, "eu-lobby");
    eu.cut(Fault::LoseReplies);
    for _ in 0..2 {
        assert_eq!(hub.send(for_seat("lost"), TIMEOUT).await, "us-lobby");
    }
    assert_eq!(eu.state.lock().seats, 6);
    eu.heal();
    sleep(SECOND).await;
    assert_eq!((eu.state.lock().seats, us.state.lock().seats), (7, 7));
    assert_eq!(hub.get("first").await, "eu-lobby");
}

#[tokio::test(start_paused = true)]
async fn another_replica_finishes_the_job_even_after_the_winning_match_ends() {
    let (eu, us, hub) = lost_reply().await;
    // Only the new replica's link comes back.
    let eu_again = second_link(&eu);
    eu_again.set_up(false);
    let other = hub.sibling(&[&eu_again, &us]).await;
    assert_eq!(other.allocate("a").await, "us-1");
    assert_eq!(other.release("a").await, "us-1");
    assert_eq!(other.get("a").await, "NOT_FOUND");
    eu_again.heal();
    sleep(SECOND).await;
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_at_another_replica_that_got_the_very_server_keeps_it() {
    let (eu, us, hub) = world(5, 0).await;
    let eu_again = second_link(&eu);
    let other = hub.sibling(&[&eu_again, &us]).await;
    eu.cut(Fault::LoseReplies);
    assert!(hub.allocate("a").await.starts_with("NO_CAPACITY"));
    sleep(ROUND_TRIP).await;
    eu_again.heal();
    assert_eq!(other.allocate("a").await, "eu-1");
    eu.heal();
    sleep(SECOND * 30).await;
    assert_eq!((&*hub.get("a").await, eu.matches()), ("eu-1", 1));
}

/// A replica dies this long after it has sent `request` to `eu`, which takes a server. Returns the
/// replica that lives on.
async fn die_waiting(request: Request, waited: Duration) -> (Fake, Replica) {
    let (eu, us, hub) = world(5, 5).await;
    let doomed = hub.sibling(&[&second_link(&eu), &second_link(&us)]).await;
    eu.set_fault(Fault::LoseReplies);
    tokio::select! {
        said = doomed.send(request, TIMEOUT) => panic!("{said}"),
        () = async { sleep(waited).await; doomed.kill() } => {}
    }
    eu.heal();
    assert_eq!(eu.matches(), 1);
    (eu, hub)
}

#[tokio::test(start_paused = true)]
async fn the_server_of_a_replica_that_died_waiting_is_reclaimed() {
    for request in [request("a"), without_id()] {
        let (eu, hub) = die_waiting(request, SECOND / 10).await;
        sleep(SECOND * 5).await;
        assert_eq!(eu.matches(), 0);
        sleep(SECOND * 20).await;
        assert_eq!(hub.stored_keys(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn at_a_slow_member_a_replica_that_dies_at_once_leaks_nothing() {
    let (eu, us, hub) = world(5, 5).await;
    let doomed = hub.sibling(&[&second_link(&eu), &second_link(&us)]).await;
    eu.set_fault(Fault::Slow(SECOND / 10));
    assert_eq!(doomed.allocate("slow").await, "eu-1");
    sleep(SECOND).await;
    eu.set_fault(Fault::LoseReplies);
    tokio::select! {
        said = doomed.allocate("a") => panic!("{said}"),
        () = async { sleep(ROUND_TRIP * 2).await; doomed.kill() } => {}
    }
    eu.heal();
    assert_eq!(eu.matches(), 2);
    sleep(SECOND * 5).await;
    assert_eq!((&*hub.get("slow").await, eu.matches()), ("eu-1", 1));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_takes_a_dead_replicas_attempt_over_revokes_it_before_the_store_can_forget() {
    let (eu, hub) = die_waiting(request("a"), SECOND / 10).await;
    assert_eq!(hub.release("a").await, "NOT_FOUND");
    hub.connections.cluster.etcd.wipe();
    sleep(SECOND * 5).await;
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_hears_nobody_still_sends_its_revocation() {
    let (eu, _us, hub) = world(5, 0).await;
    hub.cut_from_store(true);
    eu.cut(Fault::OneWay);
    hub.send(without_id(), SECOND * 2).await;
    sleep(ROUND_TRIP).await;
    assert_eq!((eu.asked(), eu.matches()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_a_dead_replica_may_have_disclosed_is_kept_for_its_id() {
    let (eu, hub) = die_waiting(request("a"), ROUND_TRIP).await;
    sleep(SECOND * 100).await;
    hub.edit("eu", |eu| eu.spec.cordoned = true);
    assert_eq!(hub.allocate("a").await, "eu-1");
    sleep(SECOND * 100).await;
    assert_eq!((&*hub.release("a").await, eu.matches()), ("eu-1", 0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_about_a_second_for_a_dead_replicas_attempt() {
    for waited in [ROUND_TRIP, SECOND / 10] {
        let (eu, hub) = die_waiting(request("a"), waited).await;
        let (said, took) = timed(hub.allocate("a")).await;
        assert!(took < SECOND * 3 / 2, "{took:?}");
        sleep(SECOND * 30).await;
        assert_eq!((hub.get("a").await, eu.matches()), (said, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_is_not_used_once_another_replica_has_moved_the_id() {
    // The first of these is cut off before it can store that its attempt is overdue.
    for cut_after in [ROUND_TRIP, SECOND / 10] {
        let (eu, us, hub) = world(5, 5).await;
        let other = hub.sibling(&[&us, &second_link(&eu)]).await;
        eu.set_fault(Fault::Delay(SECOND * 5 / 2));
        let overtake = async {
            sleep(cut_after).await;
            hub.cut_from_store(true);
            let said = other.allocate("a").await;
            hub.cut_from_store(false);
            said
        };
        let said = tokio::join!(hub.allocate("a"), overtake);
        assert_eq!(said, ("us-1".into(), "us-1".into()));
        sleep(SECOND * 5).await;
        assert_eq!((eu.matches(), us.matches()), (0, 1));
    }
}

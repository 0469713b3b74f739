use super::*;

/// `us` holds the id `a`, and `eu`, which is preferred, has room again.
async fn spilled() -> (Fake, Fake, Replica) {
    let (eu, us, hub) = world(0, 5);
    assert_eq!(hub.allocate("a").await, "us-1");
    eu.state.lock().ready = 5;
    (eu, us, hub)
}

#[tokio::test(start_paused = true)]
async fn a_retry_gets_its_server_before_any_stream_shows_it() {
    let (eu, us, hub) = world(1, 5);
    assert_eq!(hub.allocate("first").await, "eu-1");
    assert_eq!(hub.allocate("a").await, "us-1");
    assert_eq!(hub.release("first").await, "eu-1");
    eu.state.lock().ready = 1;
    assert_eq!(hub.allocate("a").await, "us-1");
    assert_eq!(us.matches(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_retry_at_another_replica_follows_the_stream() {
    let (eu, us, _hub) = spilled().await;
    let other = Replica::new(&[&eu, &us]);
    assert_eq!(other.allocate("a").await, "us-1");
    let changed = other.send(for_fleet("a", "lobby"), TIMEOUT).await;
    assert_eq!(changed, "REQUEST_ID_REUSED us=REQUEST_ID_REUSED");
    sleep(SECOND * 30).await;
    assert_eq!((eu.asked(), us.matches()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn without_estimators_a_retry_is_found_by_asking() {
    let (eu, us, hub) = world(0, 5);
    let other = Replica::new(&[&eu, &us]);
    other.lose_estimators();
    assert_eq!(hub.allocate("a").await, "us-1");
    eu.state.lock().ready = 5;
    assert_eq!(other.allocate("a").await, "us-1");
    assert_eq!(other.allocate("b").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_with_one_id_get_one_server() {
    let (eu, us, hub) = world(5, 5);
    eu.set_fault(Fault::Refuse(Reason::NoCapacity));
    let later = async {
        sleep(ROUND_TRIP / 2).await;
        eu.heal();
        hub.allocate("a").await
    };
    assert_eq!(
        tokio::join!(hub.allocate("a"), later),
        ("us-1".into(), "us-1".into())
    );
    assert_eq!((eu.matches(), us.matches()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_silent_holder_is_not_failed_over() {
    let (eu, us, hub) = spilled().await;
    hub.catch_up();
    us.cut(Fault::LoseReplies);
    assert_eq!(hub.allocate("a").await, "UNREACHABLE us=UNREACHABLE");
    assert_eq!(hub.get("a").await, "UNREACHABLE us=UNREACHABLE");
    assert_eq!(hub.release("a").await, "UNREACHABLE us=UNREACHABLE");
    assert_eq!(eu.asked(), 0);

    us.heal();
    sleep(SECOND * 30).await;
    assert_eq!(hub.get("a").await, "us-1");
}

#[tokio::test(start_paused = true)]
async fn a_cordoned_member_answers_retries_and_takes_no_new_match() {
    let (_eu, us, hub) = spilled().await;
    hub.catch_up();
    hub.edit("us", |us| us.spec.cordoned = true);
    assert_eq!(hub.allocate("a").await, "us-1");

    // The match ends, and no stream has said so yet.
    us.state.lock().claims.clear();
    assert_eq!(hub.allocate("a").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn an_id_is_free_once_the_stream_shows_its_match_has_ended() {
    let (_eu, us, hub) = spilled().await;
    hub.catch_up();
    sleep(SECOND).await;
    us.state.lock().claims.clear();
    hub.catch_up();
    us.set_up(false);
    assert_eq!(hub.allocate("a").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_forgotten_with_its_own_claim_and_not_with_an_earlier_one() {
    for (is_own, expected) in [(true, "eu-1"), (false, "UNREACHABLE us=UNREACHABLE")] {
        let (_eu, us, hub) = spilled().await;
        let mut update = us.snapshot();
        if !is_own {
            update.claims[0].attempts = vec!["earlier".into()];
        }
        hub.glimpse("us", update);
        sleep(SECOND).await;
        us.set_up(false);
        assert_eq!(hub.allocate("a").await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_claim_at_the_first_member_takes_no_second_server() {
    for streams_show_the_match in [true, false] {
        let (eu, us, hub) = world(1, 1);
        assert_eq!(hub.allocate("a").await, "eu-1");
        let other = Replica::new(&[&eu, &us]);
        assert_eq!(hub.release("a").await, "eu-1");
        assert_eq!(hub.allocate("a").await, "us-1");
        eu.state.lock().ready = 1;
        match streams_show_the_match {
            true => other.catch_up_with(&us),
            false => other.lose_estimators(),
        }
        assert_eq!(other.allocate("a").await, "us-1");
        assert_eq!(eu.matches(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_that_fails_at_a_stale_claim_still_asks_an_unwatched_member() {
    let (eu, us, hub) = world(1, 1);
    assert_eq!(hub.allocate("a").await, "eu-1");
    let other = Replica::new(&[&eu, &us]);
    other.lose_estimators();
    assert_eq!(hub.release("a").await, "eu-1");
    assert_eq!(hub.allocate("a").await, "us-1");
    eu.set_fault(Fault::BreakReplies);
    let mend = async {
        sleep(SECOND).await;
        eu.heal();
    };
    assert_eq!(tokio::join!(other.release("a"), mend).0, "us-1");
    assert_eq!(us.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_at_the_first_member_and_only_holder_is_one_call() {
    let (eu, _us, hub) = world(5, 5);
    for _ in 0..2 {
        assert_eq!(hub.allocate("a").await, "eu-1");
    }
    assert_eq!(eu.snapshot().claims[0].attempts.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn get_and_release_need_no_hint() {
    let (eu, us, hub) = world(0, 1);
    let other = Replica::new(&[&eu, &us]);
    hub.allocate("a").await;
    assert_eq!(other.release("a").await, "us-1");
    assert_eq!(hub.get("a").await, "NOT_FOUND eu=NOT_FOUND us=NOT_FOUND");

    us.state.lock().ready = 1;
    hub.allocate("b").await;
    assert_eq!(other.get("b").await, "us-2");
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_from_before_the_stream_is_counted_and_left_alone() {
    let (eu, us, hub) = world(0, 1);
    eu.state.lock().ready = 1;
    let other = Replica::new(&[&eu, &us]);
    assert_eq!(hub.allocate("a").await, "us-1");
    assert_eq!(other.allocate("a").await, "eu-1");
    hub.catch_up();
    sleep(SECOND * 30).await;
    assert_eq!(hub.metrics.duplicates.get(), 1);
    assert_eq!((eu.matches(), us.matches()), (1, 1));

    us.set_up(false);
    assert_eq!(hub.release("a").await, "UNREACHABLE us=UNREACHABLE");
    us.heal();
    assert_eq!(hub.release("a").await, "us-1");
    assert_eq!((eu.matches(), us.matches()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn without_estimators_a_slow_holder_is_waited_for() {
    let (eu, us, hub) = world(0, 5);
    let other = Replica::new(&[&eu, &us]);
    other.lose_estimators();
    assert_eq!(hub.allocate("a").await, "us-1");
    eu.state.lock().ready = 5;
    us.set_fault(Fault::Slow(SECOND));
    assert_eq!(other.allocate("a").await, "us-1");
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_release_whose_reply_is_lost_still_succeeds() {
    let (_eu, us, hub) = spilled().await;
    us.set_fault(Fault::BreakReplies);
    let mend = async {
        sleep(ROUND_TRIP * 2).await;
        us.heal();
    };
    let (said, ()) = tokio::join!(hub.release("a"), mend);
    assert_eq!((&*said, us.matches()), ("", 0));
}

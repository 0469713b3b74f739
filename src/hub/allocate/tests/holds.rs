use super::*;

fn hold(request_id: &str) -> Request {
    Request {
        hold_for: Some(SECOND * 60),
        ..request(request_id)
    }
}

/// `eu` holds a server for the id `a`, and the stream has shown that.
async fn held() -> (Fake, Fake, Replica) {
    let (eu, us, hub) = world(5, 5);
    assert_eq!(hub.send(hold("a"), TIMEOUT).await, "eu-1 held");
    hub.catch_up();
    (eu, us, hub)
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_found_committed_and_released_at_any_replica() {
    let (eu, us, hub) = held().await;
    let other = Replica::new(&[&eu, &us]);
    other.edit("eu", |eu| eu.spec.cordoned = true);
    assert_eq!(other.send(hold("a"), TIMEOUT).await, "eu-1 held");
    assert_eq!(other.get("a").await, "eu-1 held");
    for replica in [&other, &hub] {
        assert_eq!(replica.commit("a", "eu-1").await, "eu-1");
    }
    assert_eq!(hub.send(hold("a"), TIMEOUT).await, "eu-1");
    assert_eq!((eu.matches(), us.asked()), (1, 0));

    assert_eq!(hub.send(hold("b"), TIMEOUT).await, "eu-2 held");
    assert_eq!(other.release("b").await, "eu-2");
    assert_eq!(hub.commit("b", "eu-2").await, "NOT_FOUND eu=NOT_FOUND");
}

#[tokio::test(start_paused = true)]
async fn a_commit_of_anything_but_a_live_hold_is_not_found() {
    let (eu, _us, hub) = held().await;
    assert_eq!(hub.commit("a", "asia-1").await, "NOT_FOUND");
    assert_eq!(hub.commit("a", "us-1").await, "NOT_FOUND us=NOT_FOUND");
    assert_eq!(hub.commit("a", "eu-2").await, "NOT_FOUND eu=NOT_FOUND");
    sleep(SECOND * 60).await;
    assert_eq!(hub.commit("a", "eu-1").await, "NOT_FOUND eu=NOT_FOUND");
    assert_eq!(eu.state.lock().ready, 5);
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_reply_is_lost_is_neither_moved_nor_taken_back() {
    let (eu, us, hub) = held().await;
    eu.cut(Fault::LoseReplies);
    assert_eq!(hub.commit("a", "eu-1").await, "UNREACHABLE eu=UNREACHABLE");
    // The stream still shows a hold, but this replica knows that it may be a match.
    assert_eq!(
        hub.send(hold("a"), TIMEOUT).await,
        "UNREACHABLE eu=UNREACHABLE"
    );
    eu.heal();
    sleep(SECOND * 90).await;
    assert_eq!(hub.commit("a", "eu-1").await, "eu-1");
    assert_eq!((eu.matches(), us.asked()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_commit_is_repeated_until_its_member_answers() {
    let (eu, _us, hub) = held().await;
    eu.set_fault(Fault::BreakReplies);
    let mend = async {
        sleep(SECOND).await;
        eu.heal();
    };
    assert_eq!(tokio::join!(hub.commit("a", "eu-1"), mend).0, "eu-1");
    assert_eq!(hub.metrics.revocations_pending.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_hold_at_a_dead_member_is_replaced_and_only_one_becomes_a_match() {
    let (eu, us, hub) = held().await;
    sleep(SECOND).await;
    eu.cut(Fault::Swallow);
    assert_eq!(hub.send(hold("a"), TIMEOUT).await, "us-1 held");
    assert_eq!(hub.commit("a", "us-1").await, "us-1");

    eu.heal();
    let other = Replica::new(&[&eu, &us]);
    assert_eq!(other.send(hold("a"), TIMEOUT).await, "us-1");
    assert_eq!(other.get("a").await, "us-1");
    let second = other.commit("a", "eu-1").await;
    assert_eq!(second, "REQUEST_ID_REUSED us=REQUEST_ID_REUSED");
    sleep(SECOND * 60).await;
    assert_eq!((eu.matches(), us.matches()), (0, 1));
    assert_eq!(other.metrics.duplicates.get(), 0);

    eu.set_up(false);
    assert_eq!(other.release("a").await, "us-1");
}

/// The replica's streams show a hold at `eu`. They were lost before `us` made the match.
async fn replaced_unseen() -> (Fake, Fake, Replica) {
    let (eu, us, hub) = held().await;
    let other = Replica::new(&[&eu, &us]);
    other.lose_estimators();
    eu.set_up(false);
    assert_eq!(hub.send(hold("a"), TIMEOUT).await, "us-1 held");
    assert_eq!(hub.commit("a", "us-1").await, "us-1");
    eu.heal();
    (eu, us, other)
}

#[tokio::test(start_paused = true)]
async fn a_get_or_a_release_reaches_a_replacement_that_no_stream_has_shown() {
    let (_eu, _us, hub) = replaced_unseen().await;
    assert_eq!(hub.get("a").await, "us-1");

    let (eu, us, hub) = replaced_unseen().await;
    hub.release("a").await;
    assert_eq!((eu.state.lock().claims.len(), us.matches()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_returns_during_a_call_does_not_hide_the_replacement() {
    let (_eu, _us, hub) = replaced_unseen().await;
    let reconnect = async {
        sleep(ROUND_TRIP / 2).await;
        hub.catch_up();
    };
    assert_eq!(tokio::join!(hub.get("a"), reconnect).0, "us-1");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_lost_during_a_call_does_not_hide_the_replacement() {
    let (_eu, us, hub) = held().await;
    assert_eq!(Replica::new(&[&us]).allocate("a").await, "us-1");
    let disconnect = async {
        sleep(ROUND_TRIP / 2).await;
        hub.lose_estimators();
    };
    assert_eq!(tokio::join!(hub.get("a"), disconnect).0, "us-1");
}

#[tokio::test(start_paused = true)]
async fn a_release_of_a_hold_asks_again_an_unwatched_member_that_refused() {
    for reason in [Reason::Overloaded, Reason::Unreachable] {
        let (_eu, us, hub) = replaced_unseen().await;
        us.set_fault(Fault::Refuse(reason));
        let mend = async {
            sleep(ROUND_TRIP * 2).await;
            us.heal();
        };
        assert_eq!(tokio::join!(hub.release("a"), mend).0, "us-1");
        assert_eq!(us.matches(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_of_a_hold_succeeds_beside_an_unwatched_member_that_stays_broken() {
    let faults: [fn(&Fake); 4] = [
        |us| us.set_up(false),
        |us| us.set_fault(Fault::Swallow),
        |us| us.set_fault(Fault::Refuse(Reason::Unreachable)),
        |us| us.set_fault(Fault::Refuse(Reason::Overloaded)),
    ];
    for fault in faults {
        let (_eu, us, hub) = held().await;
        hub.lose_estimators();
        fault(&us);
        assert_eq!(hub.release("a").await, "eu-1");
    }
}

/// The replica takes `eu` for the id's member, since a commit there never arrived. Its stream
/// shows the match that another replica has since made at `us`.
async fn reused_after_a_lost_commit() -> (Fake, Fake, Replica) {
    let (eu, us, hub) = held().await;
    eu.cut(Fault::Swallow);
    assert_eq!(hub.commit("a", "eu-1").await, "UNREACHABLE eu=UNREACHABLE");
    eu.heal();
    assert_eq!(Replica::new(&[&us]).allocate("a").await, "us-1");
    hub.catch_up();
    (eu, us, hub)
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_never_arrived_does_not_hide_a_match_from_a_get() {
    let (_eu, _us, hub) = reused_after_a_lost_commit().await;
    assert_eq!(hub.get("a").await, "us-1");

    let (_eu, us, hub) = reused_after_a_lost_commit().await;
    sleep(SECOND * 60).await;
    us.set_up(false);
    assert_eq!(hub.get("a").await, "UNREACHABLE us=UNREACHABLE");
}

#[tokio::test(start_paused = true)]
async fn a_get_that_finds_a_committed_hold_waits_for_no_second_match() {
    let members = ["eu", "us", "asia"].map(|name| Fake::new(name, 1));
    let [eu, us, asia] = &members;
    for member in [eu, asia] {
        Replica::new(&[member]).send(hold("a"), TIMEOUT).await;
    }
    let hub = Replica::new(&[eu, us, asia]);
    eu.cut(Fault::Swallow);
    assert_eq!(hub.commit("a", "eu-1").await, "UNREACHABLE eu=UNREACHABLE");
    eu.heal();
    assert_eq!(Replica::new(&[us]).allocate("a").await, "us-1");
    hub.catch_up();
    assert_eq!(Replica::new(&[asia]).commit("a", "asia-1").await, "asia-1");
    us.set_fault(Fault::Swallow);
    assert_eq!(timed(hub.get("a")).await, ("asia-1".into(), ROUND_TRIP));
}

#[tokio::test(start_paused = true)]
async fn a_release_that_finds_only_a_spare_hold_waits_for_the_other() {
    let (eu, us, hub) = held().await;
    eu.set_up(false);
    assert_eq!(hub.send(hold("a"), TIMEOUT).await, "us-1 held");
    eu.heal();
    // Its streams show both holds, and not the commit.
    let other = Replica::new(&[&eu, &us]);
    assert_eq!(hub.commit("a", "eu-1").await, "eu-1");
    eu.set_up(false);
    assert_eq!(other.release("a").await, "UNREACHABLE eu=UNREACHABLE");
    eu.heal();
    assert_eq!(other.release("a").await, "eu-1");
    assert_eq!((eu.matches(), us.state.lock().claims.len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_match_that_is_gone_does_not_excuse_a_silent_hold() {
    let members = ["eu", "us", "asia"].map(|name| Fake::new(name, 1));
    let [eu, us, asia] = &members;
    assert_eq!(Replica::new(&[eu]).allocate("a").await, "eu-1");
    for member in [us, asia] {
        Replica::new(&[member]).send(hold("a"), TIMEOUT).await;
    }
    let hub = Replica::new(&[eu, us, asia]);
    eu.state.lock().claims.clear();
    asia.set_up(false);
    assert_eq!(hub.release("a").await, "UNREACHABLE asia=UNREACHABLE");
}

#[tokio::test(start_paused = true)]
async fn a_match_that_is_gone_does_not_hide_one_that_no_stream_has_shown() {
    // A get would leave a hint for the release, so each has members of its own.
    for is_release in [false, true] {
        let members = ["eu", "us", "asia"].map(|name| Fake::new(name, 1));
        let [eu, us, asia] = &members;
        assert_eq!(Replica::new(&[eu]).allocate("a").await, "eu-1");
        Replica::new(&[us]).send(hold("a"), TIMEOUT).await;
        let hub = Replica::new(&[eu, us, asia]);
        hub.lose_estimators();
        eu.state.lock().claims.clear();
        assert_eq!(Replica::new(&[asia]).allocate("a").await, "asia-1");
        if is_release {
            hub.release("a").await;
            assert_eq!((us.state.lock().claims.len(), asia.matches()), (0, 0));
        } else {
            assert_eq!(hub.get("a").await, "asia-1");
        }
    }
}

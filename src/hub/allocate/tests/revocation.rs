use roadstead_model::allocation::Attempt;

use super::*;

/// `eu` took a server for the id `a` and was not heard, so the caller got one from `us`.
async fn lost_reply() -> (Fake, Fake, Replica) {
    let (eu, us, hub) = world(5, 5);
    eu.cut(Fault::LoseReplies);
    assert_eq!(hub.allocate("a").await, "us-1");
    assert_eq!(eu.matches(), 1);
    (eu, us, hub)
}

/// The member takes a server for the id `a`, and then goes dark before the hub can revoke that.
async fn abandon(hub: &Replica, member: &Fake) {
    member.cut(Fault::LoseReplies);
    let go_dark = async {
        sleep(ROUND_TRIP).await;
        member.set_fault(Fault::Swallow);
    };
    let (said, ()) = tokio::join!(hub.send(request("a"), SECOND / 2), go_dark);
    assert_eq!(said, format!("DEADLINE {}=DEADLINE", member.name));
    sleep(SECOND + ROUND_TRIP).await;
    assert_eq!(member.matches(), 1);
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
}

#[tokio::test(start_paused = true)]
async fn a_retry_goes_to_the_winner_and_not_to_the_abandoned_server() {
    let (eu, us, _hub) = lost_reply().await;
    let other = Replica::new(&[&eu, &us]);
    assert_eq!(other.allocate("a").await, "us-1");
    assert_eq!(other.get("a").await, "us-1");
    sleep(SECOND).await;
    assert_eq!(other.metrics.duplicates.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn another_replica_finishes_the_job_even_after_the_winning_match_ends() {
    let (eu, us, _hub) = lost_reply().await;
    // Only the new replica's link comes back.
    let mut eu_again = Fake::new("eu", 0);
    eu_again.state = eu.state.clone();
    eu_again.set_up(false);
    let other = Replica::new(&[&eu_again, &us]);
    sleep(SECOND).await;
    assert_eq!(other.release("a").await, "us-1");
    other.catch_up();
    sleep(SECOND).await;

    eu_again.heal();
    sleep(SECOND).await;
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_lands_after_its_revocation_is_still_reclaimed() {
    let (eu, _us, hub) = world(5, 5);
    eu.set_fault(Fault::Delay(SECOND * 14));
    assert_eq!(hub.allocate("a").await, "us-1");
    sleep(SECOND * 15).await;
    assert_eq!(eu.state.lock().ready, 4, "the attempt landed");
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_hangs_up_leaks_nothing() {
    let (eu, _us, hub) = world(5, 5);
    let hung_up = tokio::time::timeout(ROUND_TRIP / 2, hub.allocate("a")).await;
    assert!(hung_up.is_err());
    assert_eq!(eu.matches(), 1);
    sleep(SECOND).await;
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_someone_was_told_of_survives_the_revocation() {
    let (eu, _us, _hub) = lost_reply().await;
    eu.set_fault(Fault::None);
    let attempt = Attempt {
        deadline: None,
        id: "through-another-replica".into(),
        expires: jiff::Timestamp::MAX,
        supersedes: Vec::new(),
    };
    eu.allocate(request("a"), attempt).await.unwrap();
    eu.heal();
    sleep(SECOND * 30).await;
    assert_eq!(eu.matches(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_broken_replies_the_only_member_ends_with_one_match() {
    let eu = Fake::new("eu", 100);
    let hub = Replica::new(&[&eu]);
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
    let (_eu, _us, hub) = world(0, 0);
    hub.allocate("a").await;
    hub.get("a").await;
    assert_eq!(hub.metrics.revocations_pending.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_at_another_replica_that_got_the_very_server_keeps_it() {
    let (eu, us, hub) = world(5, 0);
    let mut eu_direct = Fake::new("eu", 0);
    eu_direct.state = eu.state.clone();
    let other = Replica::new(&[&eu_direct, &us]);
    eu.cut(Fault::LoseReplies);
    assert!(hub.allocate("a").await.starts_with("NO_CAPACITY"));

    eu_direct.heal();
    assert_eq!(other.allocate("a").await, "eu-1");
    eu.heal();
    sleep(SECOND * 30).await;
    assert_eq!(
        (hub.metrics.revocations_settled.get(), eu.matches()),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_seat_is_given_back_and_the_other_players_stay() {
    let (eu, us, hub) = world(0, 0);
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
async fn a_callers_retry_supersedes_what_its_first_call_left_behind() {
    let (eu, us, hub) = world(5, 5);
    abandon(&hub, &eu).await;
    assert_eq!(hub.allocate("a").await, "us-1");

    // The first replica never reaches `eu` again.
    let mut eu_again = Fake::new("eu", 0);
    eu_again.state = eu.state.clone();
    eu_again.heal();
    let other = Replica::new(&[&eu_again, &us]);
    assert_eq!(other.allocate("a").await, "us-1");
    sleep(SECOND).await;
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_replica_stands_by_its_answer_when_anothers_abandoned_server_comes_to_light() {
    let (eu, us, hub) = world(5, 5);
    let eu_again = second_link(&eu);
    let other = Replica::new(&[&eu_again, &us]);
    abandon(&hub, &eu).await;
    assert_eq!(other.allocate("a").await, "us-1");
    eu_again.heal();
    for _ in 0..2 {
        other.catch_up();
        sleep(SECOND).await;
        assert_eq!(other.allocate("a").await, "us-1");
        assert_eq!(other.get("a").await, "us-1");
    }
    eu.heal();
    sleep(SECOND * 3).await;
    assert_eq!((eu.matches(), us.matches()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_get_saves_only_the_server_that_it_names() {
    let (eu, us) = (Fake::new("eu", 5), Fake::new("us", 5));
    let us_again = second_link(&us);
    let (hub, other) = (Replica::new(&[&us, &eu]), Replica::new(&[&us_again, &eu]));
    abandon(&hub, &us).await;
    assert_eq!(other.allocate("a").await, "eu-1");
    us_again.heal();
    let third = Replica::new(&[&us_again, &eu]);
    assert_eq!(third.get("a").await, "eu-1");
    us.heal();
    sleep(SECOND * 3).await;
    assert_eq!((eu.matches(), us.matches()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn news_of_an_abandoned_attempt_does_not_erase_the_answer_to_its_retry() {
    let (eu, _us, hub) = world(5, 5);
    abandon(&hub, &eu).await;
    hub.catch_up();
    eu.heal();
    assert_eq!(hub.allocate("a").await, "eu-1");
    sleep(SECOND).await;
    eu.set_up(false);
    let retry = hub.send(request("a"), SECOND).await;
    assert_eq!(retry, "UNREACHABLE eu=UNREACHABLE");
}

#[tokio::test(start_paused = true)]
async fn a_stale_estimate_does_not_hide_an_abandoned_server_that_was_given_out_since() {
    for gets in [true, false] {
        let (eu, us, hub) = world(5, 5);
        let eu_again = second_link(&eu);
        let other = Replica::new(&[&eu_again, &us]);
        abandon(&hub, &eu).await;
        hub.catch_up();
        hub.lose_estimators();
        hub.edit("eu", |eu| eu.spec.cordoned = true);
        eu_again.heal();
        assert_eq!(other.allocate("a").await, "eu-1");
        eu.heal();
        let said = match gets {
            true => hub.get("a").await,
            false => hub.allocate("a").await,
        };
        assert_eq!(said, "eu-1");
    }
}

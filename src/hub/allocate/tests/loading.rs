//! Calls that wait for a game to load its match.

use roadstead_api::{MAX_TIMEOUT, loading};

use super::*;

fn set_loading(member: &Fake, seconds: u32, timeout_seconds: u32) {
    let games = &mut member.state.lock().games;
    (games.load_time, games.load_timeout) = (SECOND * seconds, SECOND * timeout_seconds);
}

#[tokio::test(start_paused = true)]
async fn a_long_load_is_no_stall_and_a_retry_at_another_replica_waits_too() {
    let (eu, us, hub) = world(5, 5).await;
    let other = hub.sibling(&[&second_link(&eu), &second_link(&us)]).await;
    set_loading(&eu, 25, 30);
    let retry = async {
        sleep(SECOND).await;
        other.send(request("a"), SECOND * 60).await
    };
    let first = hub.send(request("a"), SECOND * 60);
    let (first, retry) = tokio::join!(timed(first), timed(retry));
    for (server, took) in [first, retry] {
        assert_eq!((server.as_str(), took.as_secs()), ("eu-1", 25));
    }
    sleep(SECOND * 60).await;
    assert_eq!((eu.matches(), us.asked()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_behind_a_load_get_its_time_at_any_replica() {
    let (eu, us, hub) = world(5, 5).await;
    let other = hub.sibling(&[&second_link(&eu), &second_link(&us)]).await;
    set_loading(&eu, 15, 20);
    let call = async |replica: &Replica, delay| {
        sleep(delay).await;
        loading::scope(Instant::now() + MAX_TIMEOUT, replica.allocate("a")).await
    };
    let calls = [(&hub, Duration::ZERO), (&hub, SECOND), (&other, SECOND)];
    let said = join_all(calls.map(|(replica, delay)| call(replica, delay))).await;
    assert_eq!(said, ["eu-1"; 3]);

    let hold = Request {
        hold_for: Some(SECOND * 30),
        ..request("b")
    };
    hub.send(hold, TIMEOUT).await;
    let commit = || loading::scope(Instant::now() + MAX_TIMEOUT, hub.commit("b", "eu-2"));
    assert_eq!(join_all([commit(), commit()]).await, ["eu-2"; 2]);
}

#[tokio::test(start_paused = true)]
async fn loads_hold_no_permit_and_no_place_in_a_line() {
    let (eu, us, hub) = world(1000, 1000).await;
    set_loading(&eu, 3, 5);
    let burst = (0..1000).map(|n| hub.send(request(&format!("m{n}")), TIMEOUT));
    let (servers, took) = timed(join_all(burst)).await;
    assert!(servers.iter().all(|it| it.starts_with("eu-")));
    assert_eq!((took.as_secs(), us.asked()), (3, 0));

    us.state.lock().ready = 0;
    let waiting = (0..50).map(|n| {
        let request = Request {
            wait_for_capacity: true,
            ..request(&format!("w{n}"))
        };
        loading::scope(Instant::now() + TIMEOUT, hub.send(request, TIMEOUT))
    });
    let refill = async {
        sleep(SECOND).await;
        eu.state.lock().ready = 50;
        hub.catch_up();
    };
    let ((servers, took), ()) = tokio::join!(timed(join_all(waiting)), refill);
    assert!(servers.iter().all(|it| it.starts_with("eu-")));
    assert!(took < SECOND * 6, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_followed_by_another() {
    let (eu, us, hub) = world(5, 5).await;
    set_loading(&eu, 999, 3);
    set_loading(&us, 1, 3);
    let (server, took) = timed(hub.allocate("a")).await;
    assert_eq!((server.as_str(), took.as_secs()), ("us-1", 4));

    set_loading(&us, 999, 3);
    let error = (hub
        .perform(Operation::Allocate(request("b")), TIMEOUT)
        .await)
        .unwrap_err();
    assert_eq!(error.reason, Reason::Deadline);
    assert!(error.message.contains("ended before its game"), "{error}");
    assert!(error.message.contains("was still loading"), "{error}");
    sleep(SECOND).await;
    assert_eq!((eu.matches(), us.matches()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_dies_during_the_load_costs_under_a_second() {
    let (eu, _, hub) = world(5, 5).await;
    set_loading(&eu, 8, 9);
    let cut = async {
        sleep(SECOND * 2).await;
        eu.cut(Fault::Swallow);
    };
    let ((server, took), ()) = tokio::join!(timed(hub.allocate("a")), cut);
    assert_eq!((server.as_str(), took.as_secs()), ("us-1", 2));
    eu.heal();
    sleep(SECOND * 3).await;
    assert_eq!(eu.matches(), 0);
}

#[tokio::test(start_paused = true)]
async fn only_a_call_without_a_timeout_gets_the_load_timeout_on_top() {
    for (load, latest, expected, seconds) in [
        (15, MAX_TIMEOUT, "eu-1", 15),
        (15, TIMEOUT, "DEADLINE eu=DEADLINE", 10),
        (15, SECOND * 12, "DEADLINE eu=DEADLINE", 12),
        (999, MAX_TIMEOUT, "DEADLINE eu=DEADLINE", 30),
    ] {
        let eu = Fake::new("eu", 5);
        let hub = Replica::new(&[&eu]).await;
        set_loading(&eu, load, 20);
        let call = loading::scope(Instant::now() + latest, hub.allocate("a"));
        let (told, took) = timed(call).await;
        assert_eq!((told.as_str(), took.as_secs()), (expected, seconds));
        sleep(SECOND).await;
        assert_eq!(eu.matches(), usize::from(expected == "eu-1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_does_not_wait_and_its_commit_does() {
    let (eu, _, hub) = world(5, 5).await;
    for (id, server, load, expected, seconds) in [
        ("a", "eu-1", 2, "eu-1", 2),
        ("b", "eu-2", 999, "NOT_FOUND", 3),
    ] {
        set_loading(&eu, load, 3);
        let hold = Request {
            hold_for: Some(SECOND * 30),
            ..request(id)
        };
        let (held, took) = timed(hub.send(hold, TIMEOUT)).await;
        assert_eq!((held, took.as_secs()), (format!("{server} held"), 0));
        let (told, took) = timed(hub.commit(id, server)).await;
        assert_eq!((told.as_str(), took.as_secs()), (expected, seconds));
    }
}

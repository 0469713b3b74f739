use super::*;

fn hold(request_id: &str) -> Request {
    Request {
        hold_for: Some(SECOND * 60),
        ..request(request_id)
    }
}

/// `eu` holds a server for the id `a`.
async fn held() -> (Fake, Fake, Replica) {
    let (eu, us, hub) = world(5, 5).await;
    assert_eq!(hub.send(hold("a"), TIMEOUT).await, "eu-1 held");
    (eu, us, hub)
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_found_committed_and_released_at_any_replica() {
    let (eu, us, hub) = held().await;
    let other = hub.sibling(&[&eu, &us]).await;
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
    assert_eq!(hub.commit("b", "eu-2").await, "NOT_FOUND");
}

#[tokio::test(start_paused = true)]
async fn a_commit_of_anything_but_a_live_hold_is_not_found() {
    let (eu, _us, hub) = held().await;
    assert_eq!(hub.commit("a", "asia-1").await, "NOT_FOUND");
    assert_eq!(hub.commit("a", "us-1").await, "NOT_FOUND");
    assert_eq!(hub.commit("a", "eu-2").await, "NOT_FOUND");
    assert_eq!(hub.get("a").await, "eu-1 held");
    sleep(SECOND * 60).await;
    assert_eq!(hub.commit("a", "eu-1").await, "NOT_FOUND");
    assert_eq!(eu.state.lock().ready, 5);
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_reply_is_lost_is_neither_moved_nor_taken_back() {
    let (eu, us, hub) = held().await;
    eu.cut(Fault::LoseReplies);
    assert_eq!(hub.commit("a", "eu-1").await, "UNREACHABLE eu=UNREACHABLE");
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
async fn a_hold_at_a_dead_member_gets_no_second_server() {
    let (eu, us, hub) = held().await;
    eu.cut(Fault::Swallow);
    let retry = hub.send(hold("a"), TIMEOUT).await;
    assert_eq!((&*retry, us.calls()), ("UNREACHABLE eu=UNREACHABLE", 0));
    eu.heal();
    assert_eq!(hub.commit("a", "eu-1").await, "eu-1");
}

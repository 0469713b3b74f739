use super::*;
use crate::allocate::allocator::MAX_CALLS;
use crate::members::throttle::{MAX_IN_FLIGHT, MIN_WINDOW};

fn in_studio(request_id: &str) -> Request {
    Request {
        namespace: "studio".into(),
        ..request(request_id)
    }
}

/// One member, and a second namespace.
async fn tenants(ready: u32) -> (Fake, Replica) {
    let eu = Fake::new("eu", ready);
    let hub = Replica::new(&[&eu]).await;
    hub.set_policy("studio", json!({"targets": [{"cluster": "eu"}]}));
    (eu, hub)
}

#[tokio::test(start_paused = true)]
async fn concurrent_requests_do_not_spend_the_same_server() {
    let (eu, us, hub) = world(10, 10).await;
    let burst = (0..20).map(|id| hub.send(request(&id.to_string()), TIMEOUT));
    assert_eq!(timed(join_all(burst)).await.1, ROUND_TRIP);
    assert_eq!(
        [eu.asked(), eu.matches(), us.asked(), us.matches()],
        [10; 4]
    );

    // The estimates are still frozen, so only time can end these deductions.
    (eu.state.lock().ready, us.state.lock().ready) = (1, 1);
    hub.release("19").await;
    assert_eq!(hub.allocate("freed").await, "us-11");
    hub.release("freed").await;
    sleep(SECOND * 4).await;
    assert_eq!(
        timed(hub.allocate("later")).await,
        ("eu-11".into(), ROUND_TRIP)
    );
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_fails_spends_nothing() {
    let (eu, _us, hub) = world(1, 5).await;
    eu.set_fault(Fault::Refuse(Reason::Unreachable));
    assert_eq!(hub.allocate("a").await, "us-1");
    eu.heal();
    assert_eq!(hub.allocate("b").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn the_first_priority_fills_and_the_overflow_splits_by_weight() {
    let members = [
        ("metal", 100),
        ("big", 4000),
        ("small", 4000),
        ("drained", 10),
    ];
    let members = members.map(|(name, ready)| Fake::new(name, ready));
    let hub = Replica::new(&members.each_ref()).await;
    let policy = |drained: u32| {
        json!({"targets": [
            {"cluster": "drained", "priority": 0, "weight": drained},
            {"cluster": "metal", "priority": 1},
            {"cluster": "big", "priority": 2, "weight": 3},
            {"cluster": "small", "priority": 2, "weight": 1},
        ]})
    };
    hub.set_policy("games", policy(1));
    assert_eq!(hub.allocate("running").await, "drained-1");
    hub.set_policy("games", policy(0));
    for ids in [0..100, 100..4100] {
        assert_eq!(members[1].matches() + members[2].matches(), 0);
        join_all(ids.map(|id| hub.send(request(&id.to_string()), TIMEOUT))).await;
    }
    let [metal, big, small, drained] = members.each_ref().map(Fake::matches);
    assert_eq!((metal, big + small, drained), (100, 4000, 1));
    assert!((2880..=3120).contains(&big), "{big}");
    assert_eq!(hub.allocate("running").await, "drained-1");
}

#[tokio::test(start_paused = true)]
async fn three_replicas_with_lagging_streams_give_out_every_server_once() {
    let (eu, us) = (Fake::new("eu", 2000), Fake::new("us", 2000));
    let (members, first) = ([&eu, &us], Replica::new(&[&eu, &us]).await);
    let hubs = [
        first.sibling(&members).await,
        first.sibling(&members).await,
        first,
    ];
    let client = async |client: usize| {
        let mut told = Vec::new();
        for turn in 0..80 {
            told.push(hubs[client % 3].allocate(&format!("{client}.{turn}")).await);
        }
        told
    };
    let told = join_all((0..50).map(client)).await.concat();
    assert_eq!(std::collections::HashSet::<_>::from_iter(told).len(), 4000);
    assert_eq!(eu.matches() + us.matches(), 4000);
    assert!(hubs[0].allocate("last").await.starts_with("NO_CAPACITY"));
}

#[tokio::test(start_paused = true)]
async fn past_its_limit_a_namespace_is_refused_at_once_and_another_is_served() {
    let (eu, hub) = tenants(10_000).await;
    eu.set_fault(Fault::Slow(SECOND));
    let flood = (0..MAX_CALLS / 2).map(|id| hub.send(request(&id.to_string()), TIMEOUT));
    let latecomers = async {
        sleep(ROUND_TRIP).await;
        let surplus = hub.perform(Operation::Allocate(request("surplus")), TIMEOUT);
        let (refusal, took) = timed(surplus).await;
        let refusal = refusal.unwrap_err();
        assert_eq!((refusal.reason, took), (Reason::Overloaded, Duration::ZERO));
        assert_eq!(refusal.retry_after, Some(SECOND));
        hub.send(in_studio("a"), TIMEOUT).await
    };
    let served = tokio::join!(join_all(flood), latecomers).1;
    assert_eq!(served, format!("eu-{}", MAX_IN_FLIGHT + 1));
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_owes_too_many_revocations_loses_none_and_delays_no_other() {
    let (eu, hub) = tenants(20_000).await;
    let hang_up = async |request| {
        let _ = tokio::time::timeout(ROUND_TRIP / 2, hub.send(request, TIMEOUT)).await;
    };
    // The revocations get no answer, and so pile up.
    eu.set_fault(Fault::Swallow);
    for batch in 0..41 {
        join_all((0..250).map(|id| hang_up(request(&format!("{batch}.{id}"))))).await;
    }
    assert_eq!(eu.asked(), 10_000);
    eu.heal();
    hang_up(in_studio("a")).await;
    assert_eq!(eu.matches(), 1);

    sleep(ROUND_TRIP * 3).await;
    assert_eq!(eu.matches(), 0);
    assert_eq!(hub.metrics.revocations_pending.get(), 10_001);
}

#[tokio::test(start_paused = true)]
async fn at_any_rate_an_allocation_takes_one_round_trip_and_waits_for_no_timer() {
    for per_second in [1, 100, 500] {
        let (eu, _us, hub) = world(per_second, 0).await;
        let paced = (0..per_second).map(async |id| {
            sleep(SECOND * id / per_second).await;
            timed(hub.allocate(&id.to_string())).await.1
        });
        let took = join_all(paced).await;
        assert_eq!(took, vec![ROUND_TRIP; per_second as usize]);
        assert_eq!([eu.asked(), eu.matches()], [per_second as usize; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_would_be_late_gets_only_a_few_such_requests_at_once() {
    let (eu, hub) = tenants(1000).await;
    let served = async |name: &str, timeout, make: fn(&str) -> Request| {
        let calls = (0..100).map(|id| hub.send(make(&format!("{name}-{id}")), timeout));
        let told = join_all(calls).await;
        told.iter().filter(|it| it.starts_with("eu-")).count()
    };
    assert_eq!(served("early", SECOND, request).await, 100);
    eu.set_fault(Fault::Busy(SECOND));
    assert_eq!(
        hub.send(request("a"), SECOND).await,
        "OVERLOADED eu=OVERLOADED"
    );
    eu.heal();

    assert_eq!(served("b", SECOND, request).await, MIN_WINDOW);
    assert_eq!(served("c", SECOND, request).await, MIN_WINDOW * 5 / 4);
    assert_eq!(served("early", SECOND, request).await, 100, "retries");
    assert_eq!(served("d", SECOND, in_studio).await, 100);
    assert_eq!(served("patient", SECOND * 5, request).await, 100);
    sleep(SECOND).await;
    assert_eq!(served("e", SECOND, request).await, 100);
}

#[tokio::test(start_paused = true)]
async fn overload_spills_to_a_member_with_the_fleet_and_spares_one_without() {
    for (has_fleet, expected) in [
        (true, "us-1"),
        (false, "OVERLOADED eu=OVERLOADED us=NOT_FOUND"),
    ] {
        let (eu, us, hub) = world(10, 10).await;
        if !has_fleet {
            us.state.lock().lacks_fleet = true;
            hub.catch_up();
        }
        eu.set_fault(Fault::Busy(SECOND));
        assert_eq!(hub.allocate("a").await, expected);
        assert_eq!(us.asked(), usize::from(has_fleet));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_finds_its_server_at_a_busy_member() {
    let (eu, us, hub) = world(10, 10).await;
    assert_eq!(hub.sibling(&[&eu, &us]).await.allocate("a").await, "eu-1");
    eu.set_fault(Fault::Busy(SECOND));
    assert_eq!(hub.allocate("b").await, "us-1");
    eu.heal();
    assert_eq!(hub.allocate("a").await, "eu-1");
}

#[tokio::test(start_paused = true)]
async fn a_flood_waits_at_the_hub_and_what_would_be_late_never_reaches_the_member() {
    let (eu, hub) = tenants(10_000).await;
    eu.set_fault(Fault::Slow(SECOND * 3 / 10));
    let flood = (0..3000).map(|id| timed(hub.send(request(&id.to_string()), SECOND * 2)));
    let outcomes = join_all(flood).await;
    let (refused, served): (Vec<_>, Vec<_>) =
        (outcomes.iter()).partition(|(told, _)| told.starts_with("OVERLOADED"));
    assert_eq!(
        [served.len(), eu.asked(), eu.matches()],
        [4 * MAX_IN_FLIGHT; 3]
    );
    assert!(refused.iter().all(|(_, took)| *took <= SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_spills_new_requests_but_no_retry() {
    let (eu, us, hub) = world(10_000, 10_000).await;
    assert_eq!(hub.sibling(&[&eu, &us]).await.allocate("a").await, "eu-1");
    eu.set_fault(Fault::Slow(SECOND * 3 / 10));
    let flood = (0..4000).map(|id| hub.send(request(&id.to_string()), TIMEOUT));
    let latecomers = async {
        sleep(SECOND / 2).await;
        let ids = ["a", "new"].map(|id| hub.send(request(id), SECOND * 2));
        join_all(ids).await
    };
    let told = tokio::join!(join_all(flood), latecomers).1;
    assert_eq!(told[0], "eu-1");
    assert!(told[1].starts_with("us-"), "{told:?}");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_down_is_no_reason_to_ask_a_busy_one_again() {
    let (eu, us, hub) = world(1000, 10).await;
    us.set_up(false);
    eu.set_fault(Fault::Busy(SECOND));
    hub.send(request("a"), SECOND).await;
    eu.heal();
    join_all((0..100).map(|id| hub.send(request(&id.to_string()), SECOND))).await;
    assert_eq!(eu.asked(), 1 + MIN_WINDOW);
}

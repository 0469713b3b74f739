use std::sync::Arc;

use roadstead_model::allocation::Player;
use tokio::task::JoinHandle;

use super::*;

fn patient(request_id: impl ToString) -> Request {
    Request {
        wait_for_capacity: true,
        ..request(&request_id.to_string())
    }
}

/// Two members with nothing Ready, and room for this many more.
async fn idle(eu_room: u32, us_room: u32) -> (Fake, Fake, Arc<Replica>) {
    let (eu, us, hub) = world(0, 0).await;
    (eu.state.lock().room, us.state.lock().room) = (eu_room, us_room);
    hub.catch_up();
    (eu, us, Arc::new(hub))
}

async fn line_up(
    hub: &Arc<Replica>,
    requests: impl IntoIterator<Item = Request>,
) -> Vec<JoinHandle<String>> {
    let spawn = |request| {
        let hub = hub.clone();
        tokio::spawn(async move { hub.send(request, SECOND * 30).await })
    };
    let calls = requests.into_iter().map(spawn).collect();
    sleep(ROUND_TRIP * 5).await;
    calls
}

#[tokio::test(start_paused = true)]
async fn demand_goes_to_the_first_member_with_room_and_stays_there() {
    for (eu_room, expected) in [(20, (10, 0)), (4, (4, 6)), (0, (0, 10))] {
        let (eu, us, hub) = idle(eu_room, 20).await;
        line_up(&hub, (0..10).map(patient)).await;
        for _ in 0..40 {
            assert_eq!((eu.demand(), us.demand()), expected);
            sleep(SECOND / 2).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_another_member_can_serve_raises_no_demand() {
    let (eu, us, hub) = idle(5, 5).await;
    us.state.lock().ready = 1;
    assert_eq!(hub.send(patient("a"), TIMEOUT).await, "us-1");
    assert_eq!(eu.demand(), 0);
}

#[tokio::test(start_paused = true)]
async fn seven_of_ten_are_served_in_order_and_three_who_left_hold_nothing() {
    let (eu, us, hub) = idle(20, 20).await;
    let mut calls = line_up(&hub, (0..10).map(patient)).await;
    [7, 3, 0]
        .into_iter()
        .for_each(|at| calls.remove(at).abort());
    sleep(SECOND * 5).await;
    assert_eq!((eu.demand(), us.demand()), (7, 0));

    eu.state.lock().ready = 10;
    hub.catch_up();
    let (told, took) = timed(join_all(calls)).await;
    let told: Vec<_> = told.into_iter().flatten().collect();
    assert_eq!(told.join(" "), "eu-1 eu-2 eu-3 eu-4 eu-5 eu-6 eu-7");
    assert!(took <= ROUND_TRIP * 10, "{took:?}");
    sleep(SECOND * 3).await;
    assert_eq!((eu.matches(), eu.demand()), (7, 0));
}

#[tokio::test(start_paused = true)]
async fn demand_leaves_a_member_that_dies_or_cannot_grow() {
    for dies in [true, false] {
        let (eu, us, hub) = idle(5, 5).await;
        line_up(&hub, (0..3).map(patient)).await;
        match dies {
            true => eu.cut(Fault::Swallow),
            false => eu.state.lock().room = 0,
        }
        hub.catch_up();
        sleep(SECOND * 4).await;
        assert_eq!((eu.demand(), us.demand()), (0, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn without_estimators_demand_widens_and_the_line_is_still_served() {
    let (eu, us, hub) = idle(5, 5).await;
    hub.lose_estimators();
    let calls = line_up(&hub, (0..2).map(patient)).await;
    sleep(SECOND * 4).await;
    assert_eq!((eu.demand(), us.demand()), (2, 0));
    sleep(SECOND * 3).await;
    assert_eq!((eu.demand(), us.demand()), (2, 2));

    us.state.lock().ready = 2;
    let (told, took) = timed(join_all(calls)).await;
    assert_eq!(Vec::from_iter(told.into_iter().flatten()), ["us-1", "us-2"]);
    assert!(took < SECOND / 2, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn players_who_can_use_only_a_full_region_hold_up_no_others() {
    let (_eu, us, hub) = idle(0, 0).await;
    hub.set_policy(
        "games",
        json!({"targets": [{"clusterSelector": {}}], "maxLatencyMs": 100}),
    );
    let mut european = patient("european");
    european.players = vec![Player {
        latency_ms: [("EU".into(), 20), ("US".into(), 150)].into(),
        ..Default::default()
    }];
    let mut calls = line_up(&hub, [european, patient("anywhere")]).await;
    us.state.lock().ready = 2;
    assert_eq!(calls.remove(1).await.unwrap(), "us-1");
    let refused = calls.remove(0).await.unwrap();
    assert_eq!(refused, "NO_CAPACITY eu=NO_CAPACITY us=LATENCY_TOO_HIGH");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_stuck_does_not_keep_the_line_from_another() {
    let (eu, us, hub) = idle(5, 5).await;
    us.set_fault(Fault::Swallow);
    let mut calls = line_up(&hub, [patient("a")]).await;
    sleep(SECOND * 4).await;
    assert_eq!(eu.demand(), 1);
    eu.state.lock().ready = 1;
    let (told, took) = timed(calls.remove(0)).await;
    assert_eq!(told.unwrap(), "eu-1");
    assert!(took < SECOND / 2, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_a_fleet_that_does_not_exist() {
    let (_eu, _us, hub) = idle(5, 5).await;
    let mut typo = patient("a");
    typo.fleet = Some("typo".into());
    let expected = "NOT_FOUND eu=NOT_FOUND us=NOT_FOUND";
    assert_eq!(
        timed(hub.send(typo, TIMEOUT)).await,
        (expected.into(), ROUND_TRIP * 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_brief_wait_behind_others_costs_the_only_member_with_the_fleet_one_call() {
    let asked_with = async |waiters: usize| {
        let (eu, us, hub) = idle(500, 0).await;
        us.state.lock().lacks_fleet = true;
        hub.catch_up();
        line_up(&hub, [patient("front")]).await;
        join_all((0..waiters).map(|id| hub.send(patient(id), SECOND * 2))).await;
        sleep(SECOND * 2 * u32::from(waiters == 0)).await;
        assert_eq!(eu.demand(), 1 + waiters);
        eu.asked() + us.asked()
    };
    assert_eq!(asked_with(100).await, asked_with(0).await + 100);
}

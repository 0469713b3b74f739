use std::sync::Arc;
use std::sync::atomic::Ordering;

use roadstead_model::allocation::Attempt;
use roadstead_platform::telemetry::Ops;

use super::fake_store::HubCluster;
use super::*;
use crate::request_ids::{JournalEntry, JournalPage};

/// Makes a match as a hub without this store would.
async fn match_at(member: &Fake, request_id: &str, attempt_id: &str) {
    let attempt = Attempt {
        id: attempt_id.into(),
        ..Attempt::unrecorded()
    };
    member.allocate(request(request_id), attempt).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_their_transactions() {
    let (_eu, _us, hub) = world(200, 0).await;
    let count = || hub.connections.transactions.load(Ordering::Relaxed);
    let before = count();
    join_all((0..200).map(|id| hub.send(request(&id.to_string()), TIMEOUT))).await;
    sleep(ROUND_TRIP * 2).await;
    assert_eq!(hub.stored_keys().len(), 200);
    assert!(count() - before < 10, "{}", count() - before);
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_company_where_they_would_queue_but_not_for_distance() {
    for (first_delay, is_paced) in [(Duration::ZERO, true), (SECOND / 10, false)] {
        let (eu, _us, hub) = world(201, 0).await;
        eu.set_fault(Fault::Slow(first_delay));
        hub.allocate("first").await;
        eu.set_fault(Fault::Slow(SECOND / 10));
        hub.allocate("second").await;
        let count = || hub.connections.transactions.load(Ordering::Relaxed);
        let before = count();
        let times = join_all((0..199).map(async |id| {
            sleep(Duration::from_millis(id * 3)).await;
            timed(hub.allocate(&id.to_string())).await.1
        }));
        let added = times.await.into_iter().max().unwrap() - SECOND / 10 - ROUND_TRIP;
        let transactions = count() - before;
        assert_eq!(transactions < 60, is_paced, "{transactions}");
        assert_eq!(added > ROUND_TRIP, is_paced, "{added:?}");
        assert!(added <= ROUND_TRIP * 4 && eu.matches() == 201, "{added:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_store_only_calls_without_an_id_are_served_and_those_are_found_later() {
    let (eu, us, hub) = world(0, 5).await;
    hub.cut_from_store(true);
    let mut made_up = Vec::new();
    for longest in [SECOND * 3, Duration::ZERO] {
        let (served, took) = timed(hub.perform(Operation::Allocate(without_id()), TIMEOUT)).await;
        made_up.push(served.unwrap());
        assert_eq!(took, ROUND_TRIP);
        let (said, took) = timed(hub.allocate("a")).await;
        assert!(said == "UNREACHABLE" && took <= longest, "{said} {took:?}");
    }
    assert_eq!(
        timed(hub.get("a")).await,
        ("UNREACHABLE".into(), Duration::ZERO)
    );

    eu.state.lock().ready = 5;
    let other = hub.sibling(&[&eu, &us]).await;
    for allocation in made_up {
        let (id, server) = (&allocation.request_id, allocation.game_server);
        assert_eq!(other.allocate(id).await, server);
        assert_eq!(other.get(id).await, server);
        assert_eq!(other.release(id).await, server);
        assert_eq!(other.get(id).await, "NOT_FOUND");
    }
    assert_eq!((eu.calls(), us.matches()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_ids_member_is_known_before_its_reply_is_stored() {
    let (_eu, _us, hub) = world(5, 0).await;
    let meanwhile = async {
        sleep(ROUND_TRIP).await;
        hub.request_ids.member_of(&request("a").key()).await
    };
    let member = tokio::join!(hub.allocate("a"), meanwhile).1;
    assert_eq!(member.unwrap().unwrap(), "eu");
}

#[tokio::test(start_paused = true)]
async fn a_replica_without_the_store_still_revokes() {
    let (eu, _us, hub) = world(5, 0).await;
    eu.set_fault(Fault::Slow(SECOND));
    let cut = async {
        sleep(ROUND_TRIP).await;
        hub.cut_from_store(true);
    };
    assert_eq!(tokio::join!(hub.allocate("a"), cut).0, "UNREACHABLE");
    sleep(SECOND * 2).await;
    assert_eq!((eu.asked(), eu.matches()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_wiped_foreign_or_restored_is_rebuilt_before_it_denies_an_id() {
    let foreign = world(1, 1).await.2;
    foreign.allocate("a").await;
    sleep(SECOND).await;
    for (fault, restarts) in [
        ("wiped", false),
        ("wiped", true),
        ("foreign", false),
        ("foreign", true),
        ("restored", false),
    ] {
        let (eu, us, mut hub) = world(0, 5).await;
        let cluster = hub.connections.cluster.clone();
        let backup = cluster.etcd.backup();
        assert_eq!(hub.allocate("a").await, "us-1");
        eu.state.lock().ready = 5;
        sleep(SECOND).await;
        match fault {
            "wiped" => cluster.etcd.wipe(),
            "foreign" => (cluster.etcd).restore(foreign.connections.cluster.etcd.backup()),
            _ => {
                cluster.etcd.restore(backup);
                sleep(SECOND / 4).await;
            }
        }
        if restarts {
            drop(hub);
            hub = Replica::start(cluster, &[&eu, &us]).await;
        }
        hub.catch_up();
        assert_eq!(hub.allocate("a").await, "us-1", "{fault} {restarts}");
        sleep(SECOND * 100).await;
        assert_eq!((&*hub.get("a").await, eu.matches()), ("us-1", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_waits_for_a_dark_member_unless_an_operator_says_not_to() {
    let (_eu, us, hub) = world(1, 5).await;
    assert_eq!(
        [hub.allocate("a").await, hub.allocate("b").await],
        ["eu-1", "us-1"]
    );
    sleep(SECOND).await;
    us.set_up(false);
    hub.connections.cluster.etcd.wipe();
    assert_eq!(hub.get("b").await, "UNREACHABLE us=UNREACHABLE");
    assert_eq!(hub.request_ids.awaited_members(), ["us"]);

    hub.edit("us", |us| us.skips_rebuild = true);
    assert_eq!(
        [hub.get("a").await, hub.get("b").await],
        ["eu-1", "NOT_FOUND"]
    );
    us.heal();
    sleep(SECOND * 2).await;
    assert_eq!(hub.get("b").await, "us-1");
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_waits_until_a_member_without_a_status_has_been_looked_for() {
    let (_eu, _us, hub) = world(1, 5).await;
    assert_eq!(
        [hub.allocate("a").await, hub.allocate("b").await],
        ["eu-1", "us-1"]
    );
    sleep(SECOND).await;
    hub.edit("us", |us| us.endpoints.clear());
    hub.connections.cluster.etcd.wipe();
    assert_eq!(hub.get("b").await, "UNREACHABLE us=UNREACHABLE");

    let not_found = serde_json::json!([{"type": "Ready", "status": "False", "reason": "NoEndpoint",
        "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"}]);
    let conditions = serde_json::from_value(not_found).unwrap();
    hub.edit("us", |us| us.conditions = conditions);
    assert_eq!(hub.get("c").await, "NOT_FOUND");

    hub.edit("us", |us| us.endpoints.push("in-memory".into()));
    assert_eq!(hub.allocate("b").await, "UNREACHABLE us=UNREACHABLE");
    sleep(SECOND).await;
    assert_eq!(hub.allocate("b").await, "us-1");
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_prefers_the_later_of_two_servers() {
    let (eu, us) = (Fake::new("eu", 5), Fake::new("us", 5));
    for (id, first, second) in [("a", &eu, &us), ("b", &us, &eu)] {
        match_at(first, id, "01").await;
        match_at(second, id, "02").await;
    }
    let hub = Replica::new(&[&eu, &us]).await;
    assert_eq!([hub.get("a").await, hub.get("b").await], ["us-1", "eu-2"]);
    sleep(SECOND * 100).await;
    assert_eq!((eu.matches(), us.matches()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_adopts_matches_while_old_replicas_run_and_finishes_their_revocations() {
    let (eu, us) = (Fake::new("eu", 5), Fake::new("us", 5));
    match_at(&eu, "a", "ff").await;
    match_at(&us, "a", "00").await;
    let cluster = Arc::new(HubCluster::default());
    cluster.has_old_replica.store(true, Ordering::Relaxed);
    cluster.pages.lock().push(JournalPage {
        name: "page".into(),
        entries: vec![JournalEntry {
            member: "eu".into(),
            namespace: "games".into(),
            request_id: "a".into(),
            attempt: "ff".into(),
            expires: jiff::Timestamp::UNIX_EPOCH,
        }],
    });
    let hub = Replica::start(cluster.clone(), &[&eu, &us]).await;
    assert_eq!(hub.allocate("a").await, "us-1");
    sleep(SECOND).await;
    assert_eq!((eu.matches(), cluster.pages.lock().len()), (0, 0));

    match_at(&us, "last", "01").await;
    cluster.has_old_replica.store(false, Ordering::Relaxed);
    sleep(SECOND * 3).await;
    assert_eq!(hub.allocate("last").await, "us-2");

    // From here on, a member's word binds no id.
    match_at(&us, "taken", "02").await;
    sleep(SECOND * 100).await;
    assert_eq!(hub.allocate("taken").await, "eu-2");
}

#[tokio::test(start_paused = true)]
async fn a_full_store_fails_only_new_ids() {
    let (eu, _us, hub) = world(5, 0).await;
    assert_eq!(hub.allocate("a").await, "eu-1");
    sleep(SECOND).await;
    (hub.connections.cluster.is_full).store(true, Ordering::Relaxed);
    let new = join_all((0..200).map(async |id| {
        sleep(Duration::from_millis(id)).await;
        hub.allocate(&id.to_string()).await
    }));
    let others = async {
        sleep(SECOND).await;
        assert_eq!([hub.get("a").await, hub.release("a").await], ["eu-1"; 2]);
        sleep(ROUND_TRIP * 2).await;
        assert_eq!(hub.stored_keys(), [""; 0]);
    };
    assert_eq!(tokio::join!(new, others).0, ["UNREACHABLE"; 200]);
    eu.set_fault(Fault::Slow(SECOND * 2));
    assert_eq!(hub.send(without_id(), TIMEOUT).await, "eu-2");
}

#[tokio::test(start_paused = true)]
async fn a_call_without_an_id_outlasts_the_death_of_the_store() {
    let (eu, _us, hub) = world(5, 0).await;
    eu.set_fault(Fault::Slow(SECOND / 5));
    let cut = async {
        sleep(SECOND / 10).await;
        hub.cut_from_store(true);
    };
    let said = tokio::join!(hub.send(without_id(), SECOND * 2), cut).0;
    sleep(SECOND * 30).await;
    assert_eq!((&*said, eu.matches()), ("eu-2", 1));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_outlived_a_rollback_is_rebuilt_before_a_new_replica_is_ready() {
    let (eu, us, hub) = world(5, 5).await;
    let cluster = hub.connections.cluster.clone();
    drop(hub);
    cluster.has_old_replica.store(true, Ordering::Relaxed);
    match_at(&us, "a", "01").await;
    us.set_up(false);
    let (hub, ops) = (Replica::start(cluster, &[&eu, &us]).await, Ops::new());
    let ready = || tokio::time::timeout(SECOND * 60, hub.request_ids.wait_while_upgrading(&ops));
    assert!(ready().await.is_err());
    us.heal();
    assert!(ready().await.is_ok());
    assert_eq!(hub.allocate("a").await, "us-1");
}

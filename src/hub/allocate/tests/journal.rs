use k8s_openapi::api::core::v1::ConfigMap;
use roadstead_platform::cluster::Change;

use super::*;
use crate::members::directory::Federation;
use crate::members::throttle::MAX_IN_FLIGHT;

const MILLISECOND: Duration = Duration::from_millis(1);

/// The only member takes servers, and its replies are lost.
fn deaf_world() -> (Fake, Replica) {
    let eu = Fake::new("eu", 1000);
    let hub = Replica::new(&[&eu]);
    eu.set_fault(Fault::LoseReplies);
    (eu, hub)
}

/// How long after its deadline the caller is refused.
async fn lateness(hub: &Replica, id: &str) -> Duration {
    let (said, took) = timed(hub.send(request(id), SECOND)).await;
    assert_eq!(said, "DEADLINE eu=DEADLINE");
    took - SECOND
}

/// The pages of a replica that never reaches `eu` again, and another link to `eu`, which is down.
async fn orphaned_pages() -> (Vec<ConfigMap>, Fake) {
    let (eu, hub) = deaf_world();
    let go_dark = async {
        sleep(ROUND_TRIP).await;
        eu.set_fault(Fault::Swallow);
    };
    tokio::join!(lateness(&hub, "a"), go_dark);
    eu.set_up(false);
    assert_eq!(eu.matches(), 1);
    (hub.fake_pages.pages(), second_link(&eu))
}

#[tokio::test(start_paused = true)]
async fn calls_that_give_up_on_nothing_store_nothing() {
    let (_eu, _us, hub) = world(1, 0);
    assert_eq!(hub.allocate("a").await, "eu-1");
    assert_eq!(hub.get("a").await, "eu-1");
    assert!(hub.allocate("b").await.starts_with("NO_CAPACITY"));
    assert_eq!(hub.release("a").await, "eu-1");
    sleep(SECOND * 60).await;
    assert_eq!(hub.fake_pages.pages(), []);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_waits_for_its_entry_but_not_for_long() {
    for (write, late, stored) in [(30, 30, 1), (1500, 200, 0)] {
        let (_eu, hub) = deaf_world();
        hub.fake_pages.0.lock().delay = MILLISECOND * write;
        assert_eq!(lateness(&hub, "a").await, MILLISECOND * late);
        assert_eq!(hub.fake_pages.pages().len(), stored);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_a_server_does_not_wait_for_the_entry() {
    let (eu, _us, hub) = world(5, 5);
    hub.fake_pages.0.lock().delay = SECOND;
    eu.cut(Fault::LoseReplies);
    let (said, took) = timed(hub.allocate("a")).await;
    assert_eq!((&*said, took), ("us-1", MILLISECOND * 750 + ROUND_TRIP));
    sleep(SECOND).await;
    assert_eq!(hub.fake_pages.pages().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn while_writes_fail_nobody_waits_and_the_entries_are_stored_afterwards() {
    let (_eu, hub) = deaf_world();
    hub.fake_pages.0.lock().delay = MILLISECOND * 30;
    hub.fake_pages.0.lock().is_down = true;
    assert_eq!(lateness(&hub, "a").await, MILLISECOND * 30);
    assert_eq!(lateness(&hub, "b").await, Duration::ZERO);
    assert_eq!(hub.metrics.revocations_unstored.get(), 2);

    hub.fake_pages.0.lock().is_down = false;
    hub.journal.flush(SECOND).await;
    assert_eq!(hub.metrics.revocations_unstored.get(), 0);
    assert!(!hub.fake_pages.pages().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_forgotten_with_its_entries() {
    let (eu, hub) = deaf_world();
    hub.fake_pages.0.lock().delay = MILLISECOND * 30;
    hub.fake_pages.0.lock().is_down = true;
    lateness(&hub, "a").await;
    eu.heal();
    sleep(SECOND * 30).await;

    hub.fake_pages.0.lock().is_down = false;
    eu.set_fault(Fault::LoseReplies);
    assert_eq!(lateness(&hub, "b").await, MILLISECOND * 30);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_stops_first_stores_what_a_hang_up_left() {
    let (_eu, _us, hub) = world(5, 5);
    hub.fake_pages.0.lock().delay = SECOND;
    let hung_up = tokio::time::timeout(ROUND_TRIP / 2, hub.allocate("a")).await;
    assert!(hung_up.is_err());
    hub.revocations.flush(SECOND * 2).await;
    assert_eq!(hub.fake_pages.pages().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_burst_shares_pages() {
    let (_eu, hub) = deaf_world();
    let ids = Vec::from_iter((0..MAX_IN_FLIGHT).map(|id| id.to_string()));
    join_all(ids.iter().map(|id| lateness(&hub, id))).await;
    assert_eq!(hub.metrics.revocations_unstored.get(), 0);
    let pages = hub.fake_pages.pages().len();
    assert!((1..=2).contains(&pages), "{pages}");
}

#[tokio::test(start_paused = true)]
async fn a_full_journal_leaves_entries_in_memory_until_they_are_settled_or_there_is_room() {
    let (eu, hub) = deaf_world();
    hub.journal.note_pages(511);
    for id in ["fits", "settled"] {
        assert_eq!(lateness(&hub, id).await, Duration::ZERO);
    }
    assert_eq!(hub.metrics.revocations_unstored.get(), 1);
    eu.heal();
    sleep(SECOND * 30).await;
    assert_eq!(hub.metrics.revocations_unstored.get(), 0);

    eu.set_fault(Fault::LoseReplies);
    lateness(&hub, "later").await;
    assert_eq!(hub.fake_pages.pages().len(), 1);
    hub.journal.note_pages(0);
    hub.journal.flush(SECOND).await;
    assert_eq!(hub.fake_pages.pages().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_page_is_finished_by_any_replica_and_only_once_its_member_has_confirmed() {
    let (mut pages, eu) = orphaned_pages().await;
    for (name, format) in [("a-later", "2"), ("a-broken", "1")] {
        let page = json!({"metadata": {"name": name}, "data": {"format": format, "entries": "{"}});
        pages.insert(0, serde_json::from_value(page).unwrap());
    }
    let other = Replica::new(&[&eu]);
    let (mut reader, federation) = (other.reader(), other.federation.borrow().clone());
    reader.change(Change::Listed(pages.clone()));
    assert!(reader.pass(&Federation::default()).is_empty());
    for _ in 0..2 {
        assert!(reader.pass(&federation).is_empty());
        sleep(SECOND * 3600).await;
    }

    eu.heal();
    sleep(SECOND * 30).await;
    assert_eq!(eu.matches(), 0);
    reader.change(Change::Listed(pages));
    assert_eq!(reader.pass(&federation), ["page-0"]);
    assert_eq!(other.fake_pages.pages(), [], "it is not stored again");
}

#[tokio::test(start_paused = true)]
async fn the_page_of_a_removed_member_is_counted_and_finished() {
    let (pages, _eu) = orphaned_pages().await;
    let other = Replica::new(&[]);
    let mut reader = other.reader();
    reader.change(Change::Listed(pages));
    sleep(SECOND * 60).await;
    assert_eq!(reader.pass(&Federation::default()), ["page-0"]);
    assert_eq!(other.metrics.revocations_dropped.get(), 1);
}

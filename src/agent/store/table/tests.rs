use futures::FutureExt;
use roadstead_model::fixtures::{request, server};
use roadstead_model::resources::game_server::State;

use super::*;

fn key() -> ServerKey {
    ServerKey::new("default", "a")
}

fn at(version: u32, state: State) -> GameServer {
    let mut server = server("a", state);
    server.metadata.resource_version = Some(version.to_string());
    server
}

fn allocate() -> Edit {
    Arc::new(|server| {
        if server.state() != State::Ready {
            return Err(Refusal::Unavailable);
        }
        server.enter(State::Allocated);
        Ok(())
    })
}

struct Standalone;

impl FleetRules for Standalone {}

fn offers(table: &Table) -> bool {
    table
        .choose(&request("match"), &Standalone, |_, _| true)
        .is_some()
}

#[test]
fn a_lagging_watch_does_not_offer_a_taken_server_again() {
    let mut table = Table::default();
    table.observe(at(8, State::Ready));
    let receipt = table.change(&key(), allocate());
    assert!(!offers(&table) && table.settled(&key()).is_none());
    let batch = table.next_batch(&key(), None).unwrap();
    table.settle(&key(), batch, Ok(Arc::new(at(10, State::Allocated))));
    assert_eq!(
        receipt.outcome().now_or_never().unwrap().unwrap().state(),
        State::Allocated
    );
    table.observe(at(9, State::Ready));
    table.relist(vec![at(9, State::Ready).into()]);
    assert!(!offers(&table));
}

#[test]
fn a_denied_write_puts_the_server_back() {
    let mut table = Table::default();
    table.observe(at(1, State::Ready));
    table.change(&key(), allocate());
    let batch = table.next_batch(&key(), None).unwrap();
    table.settle(&key(), batch, Err(ChangeError::Denied("quota".into())));
    assert!(offers(&table) && table.next_batch(&key(), None).is_none());
}

#[test]
fn after_a_conflict_the_change_is_judged_against_what_was_found() {
    let mut table = Table::default();
    table.observe(at(5, State::Ready));
    table.change(&key(), allocate());
    let batch = table.next_batch(&key(), None).unwrap();
    table.refresh(&key(), &batch.base, Some(at(2, State::Reserved)));
    let batch = table.next_batch(&key(), None).unwrap();
    assert_eq!(batch.verdicts, [Err(Refusal::Unavailable.into())]);
    assert_eq!(batch.result, at(2, State::Reserved));
}

#[test]
fn a_list_removes_what_vanished_but_not_what_we_are_creating() {
    let mut table = Table::default();
    table.observe(at(1, State::Ready));
    let subscriber = table.subscribe(&key()).unwrap();
    let mut new = server("b", State::Starting);
    (new.metadata.uid, new.metadata.resource_version) = (None, None);
    table.create(new);
    table.relist(Vec::new());
    assert_eq!(table.keys().map(|key| &key.name).collect::<Vec<_>>(), ["b"]);
    assert!(subscriber.has_changed().is_err());
}

#[test]
fn changes_do_not_pass_to_a_new_server_of_the_same_name() {
    let mut table = Table::default();
    table.observe(at(1, State::Ready));
    let receipt = table.change(&key(), allocate());
    let mut namesake = at(3, State::Ready);
    namesake.metadata.uid = Some("another".into());
    table.observe(namesake);
    table.forget(&at(2, State::Ready));
    assert_eq!(
        receipt.outcome().now_or_never(),
        Some(Err(ChangeError::Gone))
    );
    assert!(offers(&table));
}

#[test]
fn a_refusal_that_rests_on_a_denied_write_is_not_passed_on() {
    let mut table = Table::default();
    table.observe(at(1, State::Ready));
    let [_, second] = [(); 2].map(|()| table.change(&key(), allocate()));
    let batch = table.next_batch(&key(), None).unwrap();
    let denied = ChangeError::Denied("quota".into());
    table.settle(&key(), batch, Err(denied.clone()));
    assert_eq!(second.outcome().now_or_never().unwrap().err(), Some(denied));
}

#[test]
fn the_projection_has_each_queued_change_once_whatever_is_stored_meanwhile() {
    let mut table = Table::default();
    table.observe(at(1, State::Ready));
    let join = |table: &mut Table, players: &str| {
        for player in players.chars() {
            let edit = move |it: &mut GameServer| {
                it.status_mut().players.push(player.into());
                Ok(())
            };
            table.change(&key(), Arc::new(edit));
        }
        table.projected(&key()).unwrap().status().players.concat()
    };
    assert_eq!(join(&mut table, "abcd"), "abcd");
    let batch = table.next_batch(&key(), Some(2)).unwrap();
    assert_eq!(join(&mut table, "e"), "abcde");
    table.settle(&key(), batch, Err(ChangeError::Denied("quota".into())));
    assert_eq!(join(&mut table, "fgh"), "cdefgh");
    let mut newer = at(2, State::Ready);
    newer.status_mut().players = vec!["x".into()];
    table.observe(newer);
    assert_eq!(join(&mut table, "ijk"), "xcdefghijk");
}

#[test]
fn the_newest_version_counts_writes_and_deletions() {
    let mut table = Table::default();
    table.observe(at(1, State::Ready));
    table.change(&key(), allocate());
    let batch = table.next_batch(&key(), None).unwrap();
    table.settle(&key(), batch, Ok(Arc::new(at(4, State::Allocated))));
    table.observe(at(3, State::Ready));
    assert_eq!(table.newest_version(), 4);
    table.forget(&at(6, State::Shutdown));
    assert_eq!(table.newest_version(), 6);
}

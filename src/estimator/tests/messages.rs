//! Checks the size, the pace and the content of single messages.

use prost::Message;
use tonic::Code;

use super::*;
use crate::publisher::{BACKLOG, MESSAGE_BYTES};

fn empty_member() -> UpdatePublisher {
    let publisher = UpdatePublisher::default();
    show_servers(&publisher, Change::Listed(Vec::new()));
    show_fleets(&publisher, Change::Listed(Vec::new()));
    publisher
}

#[test]
fn a_large_generation_comes_in_bounded_messages() {
    let publisher = empty_member();
    let mut early = Reader::new(&publisher);
    let servers = (0..8000).map(ready_server).collect();
    show_servers(&publisher, Change::Listed(servers));
    let mut late = Reader::new(&publisher);
    for reader in [&mut early, &mut late] {
        let updates = reader.catch_up();
        assert!(updates.iter().filter(|update| update.more).count() >= 2);
        assert!(
            updates
                .iter()
                .all(|update| update.encoded_len() < 2 * MESSAGE_BYTES)
        );
        assert_eq!(reader.view.pools.len(), 8000);
    }
}

#[test]
fn a_slow_reader_is_dropped_and_holds_nobody_up() {
    let publisher = empty_member();
    let (mut slow, mut quick) = (Reader::new(&publisher), Reader::new(&publisher));
    slow.catch_up();
    for number in 0..=BACKLOG {
        show_servers(&publisher, Change::Applied(ready_server(number)));
        publisher.publish();
        quick.catch_up();
    }
    assert_eq!(quick.view.pools.len(), BACKLOG + 1);
    let rest: Vec<_> = slow.updates.collect().now_or_never().unwrap();
    let codes = rest.into_iter().map(|update| update.unwrap_err().code());
    assert_eq!(Vec::from_iter(codes), [Code::ResourceExhausted]);
}

#[tokio::test(start_paused = true)]
async fn heartbeats_flow_while_nothing_changes() {
    let publisher = UpdatePublisher::default();
    let mut reader = Reader::new(&publisher);
    reader.catch_up();
    let _ = tokio::time::timeout(std::time::Duration::from_millis(3500), publisher.run()).await;
    let heartbeat = Update {
        has_attributes: true,
        ..Update::default()
    };
    assert_eq!(reader.catch_up(), vec![heartbeat; 3]);
}

#[test]
fn one_more_seat_is_one_more_claim_however_many_there_are() {
    let lobby = |seats: usize| {
        let claim = |id: usize| json!({"requestId": id.to_string(), "fingerprint": "f"});
        let claims: Vec<_> = (0..seats).map(claim).collect();
        let counters = json!({"seats": {"count": seats, "capacity": 1000}});
        let status =
            json!({"state": "Allocated", "address": "a", "claims": claims, "counters": counters});
        let labels = Labels::from([("last".into(), seats.to_string())]);
        Change::Applied(server("games", "lobby", labels, status))
    };
    let publisher = empty_member();
    show_servers(&publisher, lobby(300));
    let mut reader = Reader::new(&publisher);
    reader.catch_up();
    show_servers(&publisher, lobby(301));
    publisher.publish();
    let [delta] = &reader.catch_up()[..] else {
        panic!("not one message");
    };
    assert!(delta.encoded_len() < 100, "{delta:?}");
    assert_eq!(delta.claims[0].request_id, "300");
}

#[test]
fn a_fleet_has_room_up_to_its_maximum_unless_its_servers_fail() {
    for (allocated, reason, expected) in [
        (3, "Filling", 7),
        (12, "AtMaxReplicas", 0),
        (3, "Unschedulable", 0),
    ] {
        let mut fleet = Fleet::new("arena", Default::default());
        fleet.spec.max_replicas = 10;
        let ready = json!({
            "type": "Ready", "status": "False", "reason": reason, "message": "",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let status = json!({"allocated": allocated, "conditions": [ready]});
        fleet.status = serde_json::from_value(status).unwrap();
        let publisher = empty_member();
        show_fleets(&publisher, Change::Applied(fleet));
        let told = &Reader::new(&publisher).catch_up()[0].fleets[0];
        assert_eq!((told.room, &*told.labels[FLEET_LABEL]), (expected, "arena"));
    }
}

use State::{Allocated, Held, Ready, Reserved, Shutdown, Starting, Unhealthy};
use kube::ResourceExt;
use roadstead_proto::sidecar::{self as proto, call};
use serde_json::json;

use super::wire::BadCall;
use super::*;
use crate::resources::game_server::Claim;

fn server(state: State, stamp: Option<&str>) -> GameServer {
    let mut server = GameServer::default();
    server.status_mut().state = Some(state);
    server.status_mut().sdk_sequence = 5;
    if matches!(state, Allocated | Held) {
        server.status_mut().claims.push(Claim::default());
    }
    let stamp = stamp.map(|stamp| (LAST_ALLOCATED_ANNOTATION.to_owned(), stamp.to_owned()));
    server.annotations_mut().extend(stamp);
    server
}

fn ready(seen: Option<&str>) -> Action {
    Action::Ready {
        seen_allocation: seen.map(str::to_owned),
    }
}

fn allocate() -> Action {
    let at = Timestamp::UNIX_EPOCH;
    Action::Allocate { at }
}

fn reserve(seen: Option<&str>) -> Action {
    Action::Reserve {
        seen_allocation: seen.map(str::to_owned),
        until: Some(Timestamp::UNIX_EPOCH),
    }
}

fn counter_change(capacity: Option<i64>, count: Option<i64>, diff: i64) -> Action {
    let name = "seats".into();
    Action::Counter(CounterChange {
        name,
        capacity,
        count,
        diff,
    })
}

fn list_change(change: serde_json::Value) -> Action {
    let mut change = change;
    change["name"] = json!("players");
    Action::List(serde_json::from_value(change).unwrap())
}

#[test]
fn a_call_moves_the_server_once() {
    let table = [
        (Starting, None, ready(None), Ready),
        (Reserved, None, ready(None), Ready),
        (Allocated, Some("a"), ready(Some("a")), Ready),
        (Allocated, Some("a"), ready(None), Allocated),
        (Allocated, Some("b"), ready(Some("a")), Allocated),
        (Held, None, ready(None), Held),
        (Held, None, allocate(), Held),
        (Held, None, reserve(None), Held),
        (Allocated, Some("a"), allocate(), Allocated),
        (Allocated, Some("a"), reserve(Some("a")), Reserved),
        (Allocated, Some("a"), reserve(None), Allocated),
        (Ready, None, reserve(None), Reserved),
        (Shutdown, None, allocate(), Shutdown),
        (Shutdown, None, ready(None), Shutdown),
        (Unhealthy, None, ready(None), Unhealthy),
        (Starting, None, Action::Shutdown, Shutdown),
        (Allocated, Some("a"), Action::Shutdown, Shutdown),
        (Unhealthy, None, Action::Shutdown, Unhealthy),
        (Allocated, Some("a"), Action::Unhealthy, Unhealthy),
        (Shutdown, None, Action::Unhealthy, Shutdown),
    ];
    for (from, stamp, action, to) in table {
        let call = Call {
            sequence: 6,
            action,
            unsold_at: None,
        };
        let mut once = server(from, stamp);
        apply_call(&mut once, &call);
        assert_eq!(once.state(), to, "{call:?} from {from:?}");
        let claimed = !once.status().claims.is_empty();
        assert_eq!(
            claimed,
            matches!(to, Allocated | Held),
            "{call:?} from {from:?}"
        );

        let mut twice = once.clone();
        apply_call(&mut twice, &call);
        assert_eq!(twice, once, "{call:?} from {from:?}");
    }
}

#[test]
fn a_resent_ready_does_not_free_a_server_allocated_since() {
    let call = Call {
        sequence: 6,
        action: ready(None),
        unsold_at: None,
    };
    let mut server = server(Starting, None);
    apply_call(&mut server, &call);
    server.enter(Allocated);
    apply_call(&mut server, &call);
    assert_eq!(server.state(), Allocated);
}

#[test]
fn a_call_that_is_overruled_is_still_recorded() {
    let mut server = server(Allocated, Some("a"));
    apply_call(
        &mut server,
        &Call {
            sequence: 9,
            action: ready(None),
            unsold_at: None,
        },
    );
    assert_eq!(server.status().sdk_sequence, 9);
}

#[test]
fn calls_survive_the_wire() {
    for action in [
        ready(None),
        ready(Some("a")),
        Action::Shutdown,
        Action::Unhealthy,
        allocate(),
        reserve(Some("a")),
        Action::Label {
            key: "k".into(),
            value: "v".into(),
        },
        Action::Annotation {
            key: "k".into(),
            value: "v".into(),
        },
        counter_change(Some(0), None, -1),
        list_change(json!({"values": [], "add": ""})),
        Action::Players(vec!["a".into()]),
    ] {
        let call = Call {
            sequence: 1,
            action,
            unsold_at: Some(3),
        };
        assert_eq!(Call::try_from(proto::Call::from(call.clone())), Ok(call));
    }
}

#[test]
fn a_bad_call_names_its_field() {
    let shutdown = Some(call::Action::Shutdown(proto::Shutdown {}));
    for (sequence, action, error) in [
        (0, shutdown.clone(), BadCall::Sequence),
        (u64::MAX, shutdown, BadCall::Sequence),
        (1, None, BadCall::Action),
    ] {
        assert_eq!(
            Call::try_from(proto::Call {
                sequence,
                action,
                unsold_at: None
            }),
            Err(error)
        );
    }
}

#[test]
fn a_game_that_allocates_itself_ends_its_reservation_and_is_stamped() {
    let mut server = server(Ready, None);
    reserve(None).apply(&mut server).unwrap();
    assert_eq!(server.status().reserved_until, Some(Timestamp::UNIX_EPOCH));
    allocate().apply(&mut server).unwrap();
    assert_eq!(server.status().reserved_until, None);
    assert_eq!(server.last_allocated(), Some("1970-01-01T00:00:00Z"));
    assert!(server.status().shared);
}

/// Of five seats, two are taken and one more, that of `h`, is held.
fn with_a_held_seat() -> GameServer {
    let status = json!({
        "state": "Allocated",
        "counters": {"seats": {"count": 3, "capacity": 5}},
        "lists": {"players": {"values": ["a", "h", "b"], "capacity": 4}},
        "claims": [{
            "requestId": "r", "fingerprint": "", "hold": {"expires": "2030-01-01T00:00:00Z"},
            "seats": {"counters": {"seats": {"added": 1}}, "lists": {"players": {"added": ["h"]}}},
        }],
    });
    serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap()
}

#[test]
fn a_counter_keeps_its_held_seats_and_is_never_oversold() {
    for (change, stored) in [
        (counter_change(None, None, 2), Some(5)),
        (counter_change(None, None, 3), None),
        (counter_change(None, None, i64::MAX), None),
        (counter_change(None, None, i64::MIN), Some(1)),
        (counter_change(None, Some(0), 0), Some(1)),
        (counter_change(None, Some(5), 0), Some(5)),
        (counter_change(Some(2), None, 0), Some(2)),
        (counter_change(Some(-1), None, 0), None),
    ] {
        let mut server = with_a_held_seat();
        let applied = change.apply(&mut server).is_ok();
        let count = server.status().counters["seats"].count;
        assert_eq!(applied.then_some(count), stored, "{change:?}");
        assert!(applied || server == with_a_held_seat());
    }
}

#[test]
fn a_list_keeps_its_held_seats_and_is_never_oversold() {
    for (change, stored) in [
        (json!({"add": "c"}), Some("ahbc")),
        (json!({"add": "h"}), None),
        (json!({"capacity": 3, "add": "c"}), None),
        (json!({"remove": "a"}), Some("hb")),
        (json!({"remove": "h"}), Some("ahb")),
        (json!({"remove": "gone"}), Some("ahb")),
        (json!({"values": ["c"]}), Some("ch")),
        (json!({"values": ["c", "d", "e", "f"]}), Some("cdeh")),
        (json!({"capacity": 1}), Some("h")),
    ] {
        let mut server = with_a_held_seat();
        let applied = list_change(change.clone()).apply(&mut server).is_ok();
        let values = server.status().lists["players"].values.concat();
        assert_eq!(applied.then_some(&*values), stored, "{change}");
        assert!(applied || server == with_a_held_seat());
    }
}

//! Checks which calls the outbox keeps, and how it numbers them.

use kube::ResourceExt;
use roadstead_model::resources::game_server::{LAST_ALLOCATED_ANNOTATION, State};
use roadstead_model::sdk::{LEVEL, apply_call};

use super::*;

const READY: Action = Action::Ready {
    seen_allocation: None,
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn handled(handled: u64) -> CallProgress {
    CallProgress {
        handled,
        level: LEVEL,
        ..CallProgress::default()
    }
}

fn first(outbox: &Outbox) -> &Call {
    outbox.calls().next().unwrap()
}

fn note(key: &str, value: &str) -> Action {
    Action::Annotation {
        key: key.into(),
        value: value.into(),
    }
}

fn seats(count: Option<i64>, diff: i64) -> Action {
    Action::Counter(CounterChange {
        name: "seats".into(),
        capacity: None,
        count,
        diff,
    })
}

#[test]
fn only_a_pointless_call_is_dropped() {
    use Action::{Shutdown, Unhealthy};
    let allocate = || Action::Allocate { at: at(1) };
    let (set, add) = (|count| seats(Some(count), 0), |diff| seats(None, diff));
    for (calls, left) in [
        (vec![READY; 1000], vec![READY]),
        (vec![READY, Shutdown, READY], vec![Shutdown]),
        (vec![Shutdown, Unhealthy], vec![Shutdown]),
        (vec![Unhealthy, READY], vec![Unhealthy]),
        (vec![READY, allocate(), READY], vec![allocate(), READY]),
        (
            vec![note("a", "1"), note("b", "1"), note("a", "2"), Shutdown],
            vec![note("b", "1"), note("a", "2"), Shutdown],
        ),
        (
            vec![set(1), set(2), add(1), add(1), set(3), set(4)],
            vec![set(2), add(1), add(1), set(4)],
        ),
    ] {
        let mut outbox = Outbox::default();
        for action in calls {
            outbox.push(action, at(1)).unwrap();
        }
        let actions: Vec<_> = outbox.calls().map(|call| call.action.clone()).collect();
        assert_eq!(actions, left);
    }
}

#[test]
fn a_full_outbox_keeps_what_it_has_and_still_takes_a_shutdown() {
    let big = "x".repeat(MAX_BYTES / 10);
    let by_count = (0..MAX_CALLS + 5).map(|_| seats(None, 1));
    let by_size = (0..20).map(|key| note(&key.to_string(), &big));
    for (actions, capacity) in [
        (by_count.collect::<Vec<_>>(), MAX_CALLS),
        (by_size.collect(), 9),
    ] {
        let mut outbox = Outbox::default();
        let taken = (actions.into_iter()).flat_map(|action| outbox.push(action, at(1)));
        assert_eq!(taken.count(), capacity);
        outbox.push(Action::Shutdown, at(1)).unwrap();
        assert_eq!(outbox.len(), capacity + 1);
    }
}

#[test]
fn an_acknowledgement_does_not_cover_a_later_call() {
    let (mut outbox, server) = (Outbox::default(), GameServer::default());
    outbox.settle(&server, &handled(0));
    outbox.push(READY, at(2)).unwrap();
    let sent = first(&outbox).sequence;
    outbox.push(Action::Shutdown, at(1)).unwrap();
    outbox.settle(&server, &handled(sent));
    let shutdown = first(&outbox).sequence;
    outbox.settle(&server, &handled(shutdown));
    assert_eq!(outbox.len(), 0);
}

#[test]
fn a_restarted_sidecar_outnumbers_its_predecessor() {
    // What is stored, what a lagging replica reports, and the clock.
    for (stored, reported, now) in [(5_000, 0, at(6)), (5_000, 5_000, at(1))] {
        let mut outbox = Outbox::default();
        outbox.push(READY, now).unwrap();
        let mut server = GameServer::default();
        server.status_mut().sdk_sequence = reported;
        outbox.settle(&server, &handled(0));
        assert!(first(&outbox).sequence > stored);
    }
}

#[test]
fn a_ready_frees_only_a_match_that_began_well_before_it() {
    let (before, within_skew, after) = (at(40), at(95), at(101));
    for (allocated, state) in [
        (before, State::Ready),
        (within_skew, State::Allocated),
        (after, State::Allocated),
    ] {
        let mut outbox = Outbox::default();
        outbox.push(READY, at(100)).unwrap();
        let mut server = GameServer::default();
        server.enter(State::Allocated);
        let annotations = server.annotations_mut();
        annotations.insert(LAST_ALLOCATED_ANNOTATION.into(), allocated.to_string());
        outbox.settle(&server, &handled(0));
        apply_call(&mut server, first(&outbox));
        assert_eq!(server.state(), state, "allocated at {allocated}");
    }
}

#[test]
fn nothing_waits_for_a_server_that_has_ended() {
    let (mut outbox, mut server) = (Outbox::default(), GameServer::default());
    outbox.push(READY, at(1)).unwrap();
    server.end(State::Shutdown, "Released", None);
    outbox.settle(&server, &handled(0));
    outbox.push(Action::Shutdown, at(2)).unwrap();
    assert_eq!(outbox.len(), 0);
}

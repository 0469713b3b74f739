use State::{Allocated, Held, Ready, Reserved, Shutdown, Starting, Unhealthy};
use kube::ResourceExt;

use super::*;
use crate::resources::game_server::{Claim, LAST_ALLOCATED_ANNOTATION};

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

#[test]
fn a_call_moves_the_server_once() {
    let table = [
        (Starting, None, ready(None), Ready),
        (Reserved, None, ready(None), Ready),
        (Allocated, Some("a"), ready(Some("a")), Ready),
        (Allocated, Some("a"), ready(None), Allocated),
        (Allocated, Some("b"), ready(Some("a")), Allocated),
        (Held, None, ready(None), Held),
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
    ] {
        let call = Call {
            sequence: 1,
            action,
        };
        assert_eq!(Call::try_from(wire::Call::from(call.clone())), Ok(call));
    }
}

#[test]
fn a_bad_call_names_its_field() {
    let shutdown = Some(call::Action::Shutdown(wire::Shutdown {}));
    for (sequence, action, error) in [
        (0, shutdown.clone(), BadCall::Sequence),
        (u64::MAX, shutdown, BadCall::Sequence),
        (1, None, BadCall::Action),
    ] {
        assert_eq!(Call::try_from(wire::Call { sequence, action }), Err(error));
    }
}

use kube::ResourceExt;
use roadstead_model::claims::{self, FencedAttempt};
use roadstead_model::fixtures::{attempt, held, request, seat, shared_server};
use roadstead_model::matches::LIMIT_REASONS;
use roadstead_model::resources::game_server::DRAIN_ANNOTATION;
use roadstead_model::sdk::{Action, Call, CounterChange, apply_call};
use serde_json::{Value, json};

use super::*;

const GRACE: SignedDuration = SignedDuration::from_secs(5);

/// Plays one event each second, and says at which seconds the server's situation changed.
///
/// `a` allocates, `h` holds, `c` commits and `j` joins without a seat. The game says `l` for
/// loaded, `+` or `-` for a player, `*` for one who comes and goes, `r` for Ready, `A` for Allocate
/// and `x` for Shutdown. At `?` the sidecar is silent, and at `.` nothing happens.
fn story(limits: Value, events: &str) -> String {
    let mut server = shared_server("a", 8);
    server.spec.own.match_limits = serde_json::from_value(limits).unwrap();
    let (mut told, mut last) = (Vec::new(), String::new());
    let mut due = None;
    for (event, second) in events.chars().zip(0..) {
        let now = Timestamp::from_second(second).unwrap();
        let before = server.clone();
        happen(&mut server, event, now);
        let observation = Observation {
            now,
            heard: (event != '?').then_some(now),
            grace: GRACE,
        };
        // As in the controller, only a change or the time that was asked for brings another look.
        if server != before || due.is_some_and(|at| at <= now) {
            due = enforce(&mut server, observation);
        }
        let mut again = server.clone();
        enforce(&mut again, observation);
        assert_eq!(again, server, "a second look changed it");
        let situation = situation(&server);
        if situation != last {
            told.push(format!("{second} {situation}"));
            last = situation;
        }
    }
    told.join(", ")
}

fn happen(server: &mut GameServer, event: char, time: Timestamp) {
    let fenced = FencedAttempt {
        attempt: attempt("x"),
        epoch: 1,
        time,
    };
    let count = |diff| {
        Action::Counter(CounterChange {
            name: "seats".into(),
            diff,
            ..CounterChange::default()
        })
    };
    let mut join = seat("other");
    join.counters.clear();
    let actions = match event {
        'a' => return claims::take(server, &request("match"), &fenced).unwrap(),
        'h' => return claims::take(server, &held(request("match")), &fenced).unwrap(),
        'c' => return claims::commit(server, "match", &fenced).unwrap(),
        'j' => return claims::take(server, &join, &fenced).unwrap(),
        'l' | 'u' => vec![Action::Annotation {
            key: "loaded".into(),
            value: (event == 'l').to_string(),
        }],
        '+' => vec![count(1)],
        '-' => vec![count(-1)],
        '*' => vec![count(1), count(-1)],
        'r' => vec![Action::Ready {
            seen_allocation: server.last_allocated().map(Into::into),
        }],
        'A' => vec![Action::Allocate { at: time }],
        'x' => vec![Action::Shutdown],
        _ => Vec::new(),
    };
    for action in actions {
        let call = Call {
            sequence: server.status().sdk_sequence + 1,
            action,
            unsold_at: None,
        };
        apply_call(server, &call).unwrap().unwrap();
    }
}

fn situation(server: &GameServer) -> String {
    let is_draining = server.annotations().get(DRAIN_ANNOTATION);
    assert_eq!(is_draining.is_some(), server.warning().is_some());
    match (server.warning(), &server.status().reason) {
        (Some(_), _) if server.is_joinable() => panic!("it sells seats after its warning"),
        (Some(warning), _) => format!("warned of {:?}", warning.limit),
        (_, Some(reason)) => reason.clone(),
        _ if server.is_loading() => "loading".into(),
        _ => format!("{:?}", server.state()),
    }
}

#[test]
fn a_match_loads_once_and_in_time() {
    for (events, expected) in [
        ("a.l......", "0 loading, 2 Allocated"),
        ("a....", "0 loading, 3 NotLoaded"),
        ("a???", "0 loading, 3 NotLoaded"),
        ("la...", "0 Ready, 1 loading, 4 NotLoaded"),
        ("au..", "0 loading, 3 NotLoaded"),
        ("alu......", "0 loading, 1 Allocated"),
        ("h....c.l", "0 Held, 5 loading, 7 Allocated"),
        ("alj......", "0 loading, 1 Allocated"),
        ("a.j.", "0 loading, 3 NotLoaded"),
        ("A.j.....", "0 Allocated"),
        (
            "alra.l",
            "0 loading, 1 Allocated, 2 Ready, 3 loading, 5 Allocated",
        ),
    ] {
        let limits = json!({"loadTimeoutSeconds": 3});
        assert_eq!(story(limits, events), expected, "{events}");
    }
}

#[test]
fn an_empty_match_is_warned_and_then_ended() {
    for (events, expected) in [
        ("a.........", "3 warned of Empty, 8 Empty"),
        ("A.........", "3 warned of Empty, 8 Empty"),
        ("a.+.....-...", "11 warned of Empty"),
        ("a.*.....", "5 warned of Empty"),
        ("a.j.....", "5 warned of Empty"),
        ("a....+.......", "3 warned of Empty, 5 Allocated"),
        ("a...x", "3 warned of Empty, 4 Empty"),
        ("a.x", "2 GameShutdown"),
        ("a??????????+....", ""),
        ("a?????????......", "10 warned of Empty, 15 Empty"),
        ("a...????????.", "3 warned of Empty, 12 Empty"),
        (
            "a...r...a...",
            "3 warned of Empty, 4 Ready, 8 Allocated, 11 warned of Empty",
        ),
    ] {
        let limits = json!({"emptySeconds": 3, "players": {"counter": "seats"}});
        let expected = format!("0 Allocated, {expected}");
        assert_eq!(story(limits, events), expected.trim_end_matches(", "));
    }
}

#[test]
fn the_limits_work_together() {
    let players = json!({"counter": "seats"});
    for (limits, events, expected) in [
        (
            json!({"maxSeconds": 3}),
            "a+????????",
            "0 Allocated, 3 warned of TooLong, 8 TooLong",
        ),
        (
            json!({"maxSeconds": 3}),
            "h..c.ra...x",
            "0 Held, 3 Allocated, 5 Ready, 6 Allocated, 9 warned of TooLong, 10 TooLong",
        ),
        (
            json!({"maxSeconds": 4, "emptySeconds": 2, "players": players}),
            "a....+..",
            "0 Allocated, 2 warned of Empty, 4 warned of TooLong, 7 TooLong",
        ),
        (
            json!({"loadTimeoutSeconds": 9, "emptySeconds": 2, "players": players}),
            "a....l..",
            "0 loading, 5 Allocated, 7 warned of Empty",
        ),
        (
            json!({"emptySeconds": 1, "players": {"list": "absent"}}),
            "a.........",
            "0 Allocated",
        ),
        (Value::Null, "a.........", "0 Allocated"),
    ] {
        assert_eq!(story(limits, events), expected, "{events}");
    }
}

#[test]
fn each_reason_has_its_outcome() {
    let limits = [
        json!({"emptySeconds": 1, "players": {"counter": "seats"}}),
        json!({"maxSeconds": 1}),
        json!({"loadTimeoutSeconds": 1}),
    ];
    for (limits, (reason, _)) in limits.into_iter().zip(LIMIT_REASONS) {
        assert!(story(limits, "a.......").ends_with(reason), "{reason}");
    }
}

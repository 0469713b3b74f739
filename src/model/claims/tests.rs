use proptest::prelude::*;

use super::*;
use crate::allocation::{List, ListAction, Session};
use crate::fixtures::{attempt, held, request, seat, seeded, server, shared_server};
use crate::resources::game_server::NOT_REACHABLE;
use crate::sdk::{Action, CounterChange};

fn fenced(id: &str, epoch: u64) -> FencedAttempt {
    FencedAttempt {
        attempt: attempt(id),
        epoch,
        time: Timestamp::UNIX_EPOCH,
    }
}

fn taken() -> GameServer {
    let mut server = server("a", State::Ready);
    take(&mut server, &request("match"), &fenced("first", 1)).unwrap();
    server
}

#[test]
fn only_an_available_server_is_taken() {
    use State::*;
    for state in [Starting, Held, Reserved, Allocated, Unhealthy, Shutdown] {
        let mut it = server("a", state);
        assert_eq!(
            take(&mut it, &request("match"), &fenced("first", 1)),
            Err(Refusal::Unavailable)
        );
        assert_eq!(it, server("a", state));
    }
    assert_eq!(
        take(&mut taken(), &request("other"), &fenced("x", 1)),
        Err(Refusal::Unavailable)
    );
}

#[test]
fn taking_twice_is_taking_once_and_another_body_is_refused() {
    let mut again = taken();
    take(&mut again, &request("match"), &fenced("first", 1)).unwrap();
    let mut other = request("match");
    other
        .metadata
        .annotations
        .insert("map".into(), "dust".into());
    assert_eq!(
        take(&mut again, &other, &fenced("second", 1)),
        Err(Refusal::IdReused)
    );
    assert_eq!(again, taken());
    assert!(covers(&again, "match", "first"));
}

#[test]
fn a_server_is_reclaimed_only_when_every_attempt_is_revoked() {
    let mut server = taken();
    disclose(&mut server, "match", None, &fenced("second", 1)).unwrap();
    revoke(&mut server, |it| it.id == "first");
    assert_eq!(server.state(), State::Allocated);
    revoke(&mut server, |it| it.id == "second");
    assert_eq!(
        (server.state(), server.status().reason.as_deref()),
        (State::Shutdown, Some("Reclaimed"))
    );
}

#[test]
fn a_server_with_connected_players_is_not_reclaimed_but_can_be_released() {
    let mut server = taken();
    server.status_mut().players.push("ana".into());
    revoke(&mut server, |it| it.id == "first");
    assert_eq!(server.state(), State::Allocated);
    release(&mut server, "match", Timestamp::MAX).unwrap();
    assert_eq!(server.state(), State::Shutdown);
}

#[test]
fn a_claim_with_unlisted_attempts_is_never_reclaimed() {
    let mut server = taken();
    for number in 0..100 {
        disclose(&mut server, "match", None, &fenced(&number.to_string(), 1)).unwrap();
    }
    assert_eq!(server.live_claims()[0].attempts.len(), MAX_ATTEMPTS);
    revoke(&mut server, |_| true);
    assert!(covers(&server, "match", "99"));
}

#[test]
fn revoking_spares_a_game_that_allocated_itself() {
    let mut own = server("a", State::Allocated);
    revoke(&mut own, |_| true);
    assert_eq!(own.state(), State::Allocated);
}

#[test]
fn only_an_unseen_attempt_of_an_earlier_epoch_is_late() {
    let (ready, taken) = (server("a", State::Ready), taken());
    assert_eq!(late_attempts(Some(&ready), &taken, 2).len(), 1);
    assert_eq!(late_attempts(Some(&ready), &taken, 1), []);
    assert_eq!(late_attempts(Some(&taken), &taken, 2), []);
}

#[test]
fn release_ends_only_the_request_s_own_server() {
    let mut server = taken();
    let (before, after) = (Timestamp::MIN, Timestamp::MAX);
    assert_eq!(release(&mut server, "other", after), Ok(()));
    assert_eq!(
        release(&mut server, "match", before),
        Err(Refusal::NewerMatch)
    );
    assert_eq!(server, taken());
    for _ in 0..2 {
        assert_eq!(release(&mut server, "match", after), Ok(()));
        assert_eq!(server.state(), State::Shutdown);
    }
}

fn at(second: i64, id: &str) -> FencedAttempt {
    FencedAttempt {
        time: Timestamp::from_second(second).unwrap(),
        ..fenced(id, 1)
    }
}

/// Each request's attempt has its id.
fn with(mut server: GameServer, requests: &[Request]) -> GameServer {
    for request in requests {
        take(&mut server, request, &fenced(&request.request_id, 1)).unwrap();
    }
    server
}

fn seats(server: &GameServer) -> (State, i64) {
    (server.state(), server.status().counters["seats"].count)
}

#[test]
fn a_seat_counts_once_and_is_never_oversold() {
    let mut server = with(shared_server("a", 2), &[seat("x"), seat("y"), seat("x")]);
    let before = server.clone();
    assert_eq!(seats(&server), (State::Allocated, 2));
    assert_eq!(
        take(&mut server, &seat("z"), &fenced("z", 1)),
        Err(Refusal::Unavailable)
    );
    assert_eq!(server, before);
}

#[test]
fn release_undoes_a_seat_and_shuts_down_only_a_server_that_was_not_shared() {
    let mut own = with(shared_server("a", 4), &[seat("x")]);
    release(&mut own, "x", Timestamp::MAX).unwrap();
    assert_eq!(own.state(), State::Shutdown);

    let mut shared = with(shared_server("a", 4), &[seat("x"), seat("y")]);
    for (id, left) in [("x", 1), ("x", 1), ("y", 0)] {
        release(&mut shared, id, Timestamp::MAX).unwrap();
        assert_eq!(seats(&shared), (State::Allocated, left));
    }
}

#[test]
fn giving_back_the_only_seat_spares_a_server_with_other_players() {
    use State::{Allocated, Shutdown};
    type Step = fn(&mut GameServer);
    fn change(server: &mut GameServer, count: Option<i64>, diff: i64) {
        let change = CounterChange {
            name: "seats".into(),
            capacity: None,
            count,
            diff,
        };
        Action::Counter(change).apply(server).unwrap();
    }
    fn list(server: &mut GameServer, name: &str) {
        let (capacity, values) = (8, vec!["ana".into(), "bo".into()]);
        (server.status_mut().lists).insert(name.into(), List { capacity, values });
    }
    let (nothing, add_two): (Step, Step) = (|_| {}, |it| change(it, None, 2));
    let come_and_go: Step = |it| [1, 0].into_iter().for_each(|n| change(it, Some(n), 0));
    let endings: [Step; 2] = [
        |server| release(server, "x", Timestamp::MAX).unwrap(),
        |server| revoke(server, |it| it.id == "x"),
    ];
    // What the game does while it is idle, and then during the match.
    let games: [(Step, Request, Step, State); 12] = [
        (nothing, seat("x"), nothing, Shutdown),
        (nothing, seat("x"), add_two, Allocated),
        (add_two, seat("x"), nothing, Shutdown),
        (add_two, seat("x"), add_two, Allocated),
        (nothing, seat("x"), |it| change(it, Some(1), 0), Allocated),
        (nothing, seat("x"), |it| change(it, Some(0), 0), Shutdown),
        (nothing, seat("x"), come_and_go, Shutdown),
        (|it| list(it, "players"), seat("x"), nothing, Allocated),
        (nothing, seat("x"), |it| list(it, "players"), Allocated),
        (nothing, seat("x"), |it| list(it, "maps"), Shutdown),
        (nothing, request("x"), |it| change(it, Some(2), 0), Shutdown),
        (nothing, request("x"), |it| list(it, "players"), Shutdown),
    ];
    for (row, (prepare, request, play, expected)) in games.into_iter().enumerate() {
        for end in endings {
            let mut server = shared_server("a", 8);
            prepare(&mut server);
            let mut server = with(server, std::slice::from_ref(&request));
            play(&mut server);
            let (_, before) = seats(&server);
            end(&mut server);
            assert_eq!(server.state(), expected, "row {row}");
            assert!(server.live_claims().is_empty());
            assert!(expected == Shutdown || seats(&server).1 == before - 1);
        }
    }
}

#[test]
fn what_a_list_had_before_the_match_is_no_player_and_what_takes_its_place_is() {
    for (other, expected) in [("bot", State::Shutdown), ("bo", State::Allocated)] {
        let lobby = |values: &[&str]| {
            let values = values.iter().map(ToString::to_string).collect();
            [(
                "lobby".into(),
                List {
                    capacity: 4,
                    values,
                },
            )]
            .into()
        };
        let action = ListAction {
            add_values: vec!["ana".into()],
            delete_values: Vec::new(),
            capacity: None,
        };
        let (mut server, mut party) = (server("a", State::Ready), request("x"));
        server.status_mut().lists = lobby(&["bot"]);
        party.lists.insert("lobby".into(), action);
        let mut server = with(server, &[party]);
        server.status_mut().lists = lobby(&[other, "ana"]);
        release(&mut server, "x", Timestamp::MAX).unwrap();
        assert_eq!(server.state(), expected);
    }
}

#[test]
fn a_seat_in_a_match_that_the_game_began_never_ends_it() {
    let mut own = shared_server("a", 4);
    own.enter(State::Allocated);
    let mut server = with(own, &[seat("x"), held(seat("y"))]);
    revoke(&mut server, |it| it.id == "x");
    expire(&mut server, Timestamp::MAX);
    assert_eq!(seats(&server), (State::Allocated, 0));
}

#[test]
fn a_player_whom_the_game_counted_outlasts_the_request_that_was_there_then() {
    let mut server = with(shared_server("a", 4), &[seat("x")]);
    let counters = &mut server.status_mut().claims[0].seats.counters;
    counters.get_mut("seats").unwrap().recounted = true;
    let mut server = with(server, &[seat("y")]);
    revoke(&mut server, |it| it.id == "x");
    release(&mut server, "y", Timestamp::MAX).unwrap();
    assert_eq!(server.state(), State::Allocated);
}

#[test]
fn a_hold_that_ends_in_any_way_leaves_only_its_ending() {
    let endings: [fn(&mut GameServer); 4] = [
        |server| expire(server, at(30, "").time),
        |server| revoke(server, |it| it.id == "x"),
        |server| release(server, "x", Timestamp::MAX).unwrap(),
        |server| commit(server, "x", &at(30, "late")).unwrap(),
    ];
    let ready = shared_server("a", 4);
    for before in [ready.clone(), with(ready, &[seat("first")])] {
        for end in endings {
            let mut server = with(before.clone(), &[held(seat("x"))]);
            assert_eq!(seats(&server).1, seats(&before).1 + 1);
            assert_eq!(server.as_game_sees_it(), before);
            expire(&mut server, at(29, "").time);
            assert!(covers(&server, "x", "x"));
            end(&mut server);
            assert_eq!(server.status_mut().ended_claims.drain(..).len(), 1);
            assert_eq!(server, before);
        }
    }
}

#[test]
fn a_commit_shows_its_own_hold_for_good() {
    let mut server = with(shared_server("a", 4), &[held(seat("x")), held(seat("y"))]);
    assert_eq!(seats(&server), (State::Held, 2));
    commit(&mut server, "y", &at(29, "commit")).unwrap();
    let seen = server.as_game_sees_it();
    assert_eq!(seats(&seen), (State::Allocated, 1));
    assert_eq!(
        (&*seen.labels()["map"], &*seen.annotations()["rules"]),
        ("dust", "none")
    );

    commit(&mut server, "y", &at(99, "commit")).unwrap();
    expire(&mut server, Timestamp::MAX);
    server.status_mut().ended_claims.clear();
    assert_eq!(server, seen);
    let late = commit(&mut server, "x", &at(1, "c"));
    assert_eq!(late, Err(Refusal::Unavailable));
}

#[test]
fn nobody_joins_a_withheld_server_or_one_that_is_held_whole() {
    let mut withheld = with(shared_server("a", 4), &[seat("x")]);
    withheld.status_mut().withheld = Some(NOT_REACHABLE.into());
    for mut server in [withheld, with(shared_server("a", 4), &[held(request("x"))])] {
        assert_eq!(
            take(&mut server, &seat("y"), &fenced("y", 1)),
            Err(Refusal::Unavailable)
        );
    }
}

#[test]
fn only_a_playfab_game_stores_the_session() {
    let session = Some(Session {
        cookie: "c".into(),
        initial_players: vec!["a".into()],
    });
    let request = Request {
        session: session.clone(),
        ..request("x")
    };
    for (sdk, stored) in [(Sdk::PlayFab, session), (Sdk::Agones, None)] {
        let mut server = server("a", State::Ready);
        server.spec.own.sdk = Some(sdk);
        let server = with(server, std::slice::from_ref(&request));
        assert_eq!(server.live_claims()[0].session, stored);
    }
}

#[test]
fn a_claim_that_an_earlier_release_stored_is_still_read() {
    let stored = serde_json::json!({
        "requestId": "match", "fingerprint": "f", "expires": "2030-01-01T00:00:10Z",
        "supersedes": [{"member": "us", "attempt": "a", "expires": "2030-01-01T00:00:00Z"}],
        "attempts": [],
    });
    let ours: Claim = serde_json::from_value(stored.clone()).unwrap();
    let at_agones: crate::resources::agones::Claim = serde_json::from_value(stored).unwrap();
    assert_eq!([ours.request_id, at_agones.request_id], ["match"; 2]);
}

#[test]
fn large_holds_cannot_outgrow_the_object() {
    let mut server = shared_server("a", 100);
    let taken = (0..100).take_while(|n| {
        let mut request = held(seat(&n.to_string()));
        request.metadata.annotations = [("a".into(), "x".repeat(100_000))].into();
        take(&mut server, &request, &fenced("x", 1)).is_ok()
    });
    assert_eq!(taken.count(), 6);
}

proptest! {
    #![proptest_config(seeded())]

    /// Each step runs twice, as after a write whose reply was lost.
    #[test]
    fn the_count_is_the_number_of_claims(steps in prop::collection::vec((0..6u8, "[a-e]"), 1..40)) {
        let mut server = shared_server("a", 3);
        for (second, (kind, id)) in (0..).step_by(7).zip(steps) {
            let fenced = at(second, &id);
            for _ in 0..2 {
                let before = server.clone();
                let outcome = match kind {
                    0 => take(&mut server, &seat(&id), &fenced),
                    1 | 2 => take(&mut server, &held(seat(&id)), &fenced),
                    3 => commit(&mut server, &id, &fenced),
                    4 => release(&mut server, &id, fenced.time),
                    _ => {
                        revoke(&mut server, |it| it.id == id);
                        Ok(())
                    }
                };
                prop_assert!(outcome.is_ok() || server == before);
                let playing = before.live_claims().iter().filter(|it| it.hold.is_none());
                if playing.into_iter().any(|it| it.request_id != id) {
                    prop_assert_eq!(server.state(), State::Allocated);
                }
            }
            if server.state().is_final() {
                break;
            }
            for it in [&server, &server.as_game_sees_it()] {
                prop_assert_eq!(seats(it).1, it.live_claims().len() as i64);
                prop_assert!(seats(it).1 <= 3);
            }
        }
    }
}

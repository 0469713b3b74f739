use super::*;

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("games", name)
}

fn placeholder(number: u32) -> RoomPod {
    let slot = Slot {
        reservation: "launch".into(),
        uid: "abcde".into(),
        number,
    };
    RoomPod {
        key: key(&slot.pod_name()),
        uid: format!("uid-{number}"),
        version: 1,
        created: jiff::Timestamp::UNIX_EPOCH,
        role: Role::Placeholder {
            fleet: "arena".into(),
            shape: "small".into(),
            kept: None,
        },
        slot: Some(slot),
        node: "node-1".into(),
        stage: Stage::Bound,
        preempts_below: None,
    }
}

fn taker(name: &str, of: u32, stage: Stage, version: u128) -> RoomPod {
    let pod = placeholder(of);
    RoomPod {
        key: key(name),
        uid: format!("uid-{name}"),
        role: Role::Taker {
            placeholder: pod.key.name.clone(),
        },
        stage,
        version,
        ..pod
    }
}

fn board(pods: impl Into<Vec<RoomPod>>) -> Board {
    let mut board = Board::default();
    board.relist(pods.into(), Instant::now());
    board
}

fn claim_at(board: &mut Board, server: &str, now: Instant) -> Option<u32> {
    let claim = board.claim(&key(server), &key("arena"), "small", |_| true, now)?;
    Some(claim.slot?.number)
}

fn claim(board: &mut Board, server: &str) -> Option<u32> {
    claim_at(board, server, Instant::now())
}

#[test]
fn a_placeholder_has_one_owner_until_its_claim_lapses() {
    let mut board = board([placeholder(0), placeholder(1)]);
    let got = ["a", "b", "a", "c"].map(|server| claim(&mut board, server));
    assert_eq!(got, [Some(0), Some(1), Some(0), None]);
    assert_eq!(
        claim_at(&mut board, "c", Instant::now() + CLAIM_LIFE),
        Some(0)
    );
}

#[test]
fn only_room_of_the_right_fleet_and_size_on_a_usable_node_is_given() {
    for (fleet, shape, usable) in [
        ("other", "small", true),
        ("arena", "large", true),
        ("arena", "small", false),
    ] {
        let mut board = board([placeholder(0)]);
        let claim = board.claim(&key("a"), &key(fleet), shape, |_| usable, Instant::now());
        assert!(claim.is_none(), "{fleet} {shape} {usable}");
    }
    let mut board = board([placeholder(0)]);
    board.mark_released(&placeholder(0).key);
    assert_eq!(claim(&mut board, "a"), None);
}

#[test]
fn a_new_leader_learns_every_owner_from_the_pods() {
    let gated = taker("a", 0, Stage::Gated, 1);
    let bound = taker("b", 1, Stage::Bound, 1);
    let mut board = board([
        placeholder(0),
        placeholder(1),
        placeholder(2),
        gated,
        bound.clone(),
    ]);
    assert_eq!(
        [claim(&mut board, "c"), claim(&mut board, "d")],
        [Some(2), None]
    );
    board.observe(bound, Instant::now());
    assert_eq!(
        board.matched(&key("launch"), "abcde", [1, 7].into()),
        [1, 7].into()
    );
    assert_eq!(
        board.mark_released(&key("a")),
        None,
        "a server is never released"
    );
}

#[test]
fn a_taker_that_goes_unbound_frees_its_placeholder_and_matches_nothing() {
    let (mut board, now) = (board([placeholder(0)]), Instant::now());
    claim(&mut board, "a");
    board.observe(taker("a", 0, Stage::Nominated, 2), now);
    board.observe(taker("a", 0, Stage::Gated, 1), now);
    assert_eq!(board.get(&key("a")).unwrap().pod.stage, Stage::Nominated);
    board.forget(&key("a"), now);
    board.learn(taker("a", 0, Stage::Queued, 3), now);
    assert_eq!(claim(&mut board, "b"), Some(0));
    assert!(
        board
            .matched(&key("launch"), "abcde", Slots::new())
            .is_empty()
    );
}

#[test]
fn a_placeholder_that_a_finalizer_keeps_holds_up_no_hand_over_for_long() {
    let (mut board, name) = (board([placeholder(0)]), placeholder(0).key);
    let deletion = Instant::now() + LINGER;
    assert!(board.is_in_the_way(&name, deletion));
    let deleted = RoomPod {
        stage: Stage::Ended,
        version: 2,
        ..placeholder(0)
    };
    board.observe(deleted, deletion);
    assert!(board.is_in_the_way(&name, deletion));
    assert!(!board.is_in_the_way(&name, deletion + LINGER));
}

#[test]
fn two_servers_do_not_bring_one_port_to_a_node() {
    let mut board = board([placeholder(0), placeholder(1)]);
    claim(&mut board, "a");
    claim(&mut board, "b");
    assert_eq!(board.book_ports(&key("a"), vec![1], vec![9]), Ok(()));
    assert_eq!(
        board.book_ports(&key("b"), vec![1], vec![9]),
        Err(vec![9, 1])
    );
    assert_eq!(board.book_ports(&key("b"), vec![2], vec![9]), Ok(()));
}

#[test]
fn a_placeholder_goes_ahead_only_when_no_hand_over_frees_quota() {
    let (mut board, start) = (board([placeholder(0), placeholder(1)]), Instant::now());
    claim(&mut board, "a");
    assert_eq!(board.note_refusal(&key("a"), start), Refused::Wait);
    let later = start + QUOTA_PATIENCE;
    board.observe(taker("b", 1, Stage::Gated, 1), later);
    assert_eq!(board.note_refusal(&key("a"), later), Refused::Wait);
    let verdict = board.note_refusal(&key("a"), later + QUOTA_PATIENCE);
    assert_eq!(verdict, Refused::Release(placeholder(0).key));
    board.forget(&placeholder(0).key, later);
    assert_eq!(claim(&mut board, "a"), Some(0));
}

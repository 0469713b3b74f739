use super::*;

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("games", name)
}

fn placeholder(number: u32) -> TrackedPod {
    let slot = Slot {
        reservation: "launch".into(),
        uid: "abcde".into(),
        number,
    };
    TrackedPod {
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
        stage: PodStage::Bound,
        preempts_below: None,
    }
}

fn incoming(name: &str, of: u32, stage: PodStage, version: u128) -> TrackedPod {
    let pod = placeholder(of);
    TrackedPod {
        key: key(name),
        uid: format!("uid-{name}"),
        role: Role::IncomingPod {
            placeholder: pod.key.name.clone(),
        },
        stage,
        version,
        ..pod
    }
}

fn tracker(pods: impl Into<Vec<TrackedPod>>) -> PlaceholderTracker {
    let mut tracker = PlaceholderTracker::default();
    tracker.relist(pods.into(), Instant::now());
    tracker
}

fn claim_at(tracker: &mut PlaceholderTracker, server: &str, now: Instant) -> Option<u32> {
    let assignment =
        tracker.assign_placeholder(&key(server), &key("arena"), "small", |_| true, now)?;
    Some(assignment.slot?.number)
}

fn assign(tracker: &mut PlaceholderTracker, server: &str) -> Option<u32> {
    claim_at(tracker, server, Instant::now())
}

#[test]
fn a_placeholder_has_one_owner_until_its_claim_lapses() {
    let mut tracker = tracker([placeholder(0), placeholder(1)]);
    let got = ["a", "b", "a", "c"].map(|server| assign(&mut tracker, server));
    assert_eq!(got, [Some(0), Some(1), Some(0), None]);
    assert_eq!(
        claim_at(&mut tracker, "c", Instant::now() + ASSIGNMENT_LIFE),
        Some(0)
    );
}

#[test]
fn only_a_placeholder_of_the_right_fleet_and_size_on_a_usable_node_is_given() {
    for (fleet, shape, usable) in [
        ("other", "small", true),
        ("arena", "large", true),
        ("arena", "small", false),
    ] {
        let mut tracker = tracker([placeholder(0)]);
        let assignment =
            tracker.assign_placeholder(&key("a"), &key(fleet), shape, |_| usable, Instant::now());
        assert!(assignment.is_none(), "{fleet} {shape} {usable}");
    }
    let mut tracker = tracker([placeholder(0)]);
    tracker.mark_released(&placeholder(0).key);
    assert_eq!(assign(&mut tracker, "a"), None);
}

#[test]
fn a_new_leader_learns_every_owner_from_the_pods() {
    let gated = incoming("a", 0, PodStage::Gated, 1);
    let bound = incoming("b", 1, PodStage::Bound, 1);
    let mut tracker = tracker([
        placeholder(0),
        placeholder(1),
        placeholder(2),
        gated,
        bound.clone(),
    ]);
    assert_eq!(
        [assign(&mut tracker, "c"), assign(&mut tracker, "d")],
        [Some(2), None]
    );
    tracker.observe(bound, Instant::now());
    assert_eq!(
        tracker.matched(&key("launch"), "abcde", [1, 7].into()),
        [1, 7].into()
    );
    assert_eq!(
        tracker.mark_released(&key("a")),
        None,
        "a server is never released"
    );
}

#[test]
fn an_incoming_pod_that_goes_unbound_frees_its_placeholder_and_matches_nothing() {
    let (mut tracker, now) = (tracker([placeholder(0)]), Instant::now());
    assign(&mut tracker, "a");
    tracker.observe(incoming("a", 0, PodStage::Nominated, 2), now);
    tracker.observe(incoming("a", 0, PodStage::Gated, 1), now);
    assert_eq!(
        tracker.get(&key("a")).unwrap().pod.stage,
        PodStage::Nominated
    );
    tracker.forget(&key("a"), now);
    tracker.learn(incoming("a", 0, PodStage::Queued, 3), now);
    assert_eq!(assign(&mut tracker, "b"), Some(0));
    assert!(
        tracker
            .matched(&key("launch"), "abcde", Slots::new())
            .is_empty()
    );
}

#[test]
fn a_placeholder_that_a_finalizer_keeps_holds_up_no_hand_over_for_long() {
    let (mut tracker, name) = (tracker([placeholder(0)]), placeholder(0).key);
    let deletion = Instant::now() + LINGER;
    assert!(tracker.is_in_the_way(&name, deletion));
    let deleted = TrackedPod {
        stage: PodStage::Ended,
        version: 2,
        ..placeholder(0)
    };
    tracker.observe(deleted, deletion);
    assert!(tracker.is_in_the_way(&name, deletion));
    assert!(!tracker.is_in_the_way(&name, deletion + LINGER));
}

#[test]
fn two_servers_do_not_bring_one_port_to_a_node() {
    let mut tracker = tracker([placeholder(0), placeholder(1)]);
    assign(&mut tracker, "a");
    assign(&mut tracker, "b");
    assert_eq!(tracker.assign_ports(&key("a"), vec![1], vec![9]), Ok(()));
    assert_eq!(
        tracker.assign_ports(&key("b"), vec![1], vec![9]),
        Err(vec![9, 1])
    );
    assert_eq!(tracker.assign_ports(&key("b"), vec![2], vec![9]), Ok(()));
}

#[test]
fn a_placeholder_goes_ahead_only_when_no_hand_over_frees_quota() {
    let (mut tracker, start) = (tracker([placeholder(0), placeholder(1)]), Instant::now());
    assign(&mut tracker, "a");
    assert_eq!(tracker.note_refusal(&key("a"), start), QuotaAction::Wait);
    let later = start + QUOTA_WAIT;
    tracker.observe(incoming("b", 1, PodStage::Gated, 1), later);
    assert_eq!(tracker.note_refusal(&key("a"), later), QuotaAction::Wait);
    let verdict = tracker.note_refusal(&key("a"), later + QUOTA_WAIT);
    assert_eq!(verdict, QuotaAction::Release(placeholder(0).key));
    tracker.forget(&placeholder(0).key, later);
    assert_eq!(assign(&mut tracker, "a"), Some(0));
}

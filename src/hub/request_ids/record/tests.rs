use super::State::{Abandoned, Disclosed, Open, Overdue, Unsure};
use super::*;

fn attempt(id: &str, state: State) -> StoredAttempt {
    StoredAttempt {
        id: id.into(),
        state,
        member: "eu".into(),
        namespace: "games".into(),
        expires: Some(Timestamp::UNIX_EPOCH),
        game_server: None,
        load_seconds: None,
    }
}

/// The attempts are named a, b and so on.
fn record(states: &[State]) -> Record {
    let named = ('a'..).zip(states);
    let attempts = named.map(|(id, state)| attempt(&id.to_string(), *state));
    Record {
        attempts: attempts.collect(),
    }
}

fn states(record: &Record) -> Vec<State> {
    record.attempts.iter().map(|it| it.state).collect()
}

#[test]
fn the_strongest_and_latest_attempt_binds_the_id() {
    for (stored, expected) in [
        (&[][..], Binding::Free),
        (&[Abandoned], Binding::Free),
        (&[Abandoned, Overdue], Binding::Busy),
        (&[Unsure, Open], Binding::Busy),
        (&[Unsure, Unsure], Binding::Unsure(attempt("b", Unsure))),
        (&[Disclosed, Open], Binding::Bound(attempt("a", Disclosed))),
    ] {
        assert_eq!(record(stored).binding(), expected, "{stored:?}");
    }
}

#[test]
fn an_attempt_opens_only_on_a_free_id_or_to_resolve_the_unsure_one() {
    for (stored, id, resolves, expected) in [
        (&[][..], "z", None, true),
        (&[Abandoned], "z", None, true),
        (&[Abandoned; MAX_ATTEMPTS], "0", None, false),
        (&[Open], "z", None, false),
        (&[Overdue], "z", None, false),
        (&[Disclosed], "z", None, false),
        (&[Unsure], "z", None, false),
        (&[Unsure], "z", Some("a"), true),
        (&[Unsure, Unsure], "z", Some("a"), false),
        (&[], "z", Some("a"), false),
        // These repeat a write whose answer was lost.
        (&[Open], "a", None, true),
        (&[Unsure], "a", None, false),
        (&[Abandoned], "a", None, false),
    ] {
        let mut after = record(stored);
        let opened = after.open(&attempt(id, Open), resolves);
        assert_eq!(opened, expected, "{stored:?} {id} {resolves:?}");
        assert!(opened || after == record(stored));
    }
}

#[test]
fn a_silent_replica_loses_its_attempt_and_only_an_overdue_one_is_revoked() {
    let mut taken = record(&[Open, Overdue, Disclosed]);
    taken.take_over();
    assert_eq!(states(&taken), [Unsure, Abandoned, Disclosed]);
    for id in ["a", "b", "c", "z"] {
        assert!(!taken.set_in_flight(&attempt(id, Open), Open), "{id}");
    }
}

#[test]
fn a_fact_may_come_late_and_twice() {
    let closed = |state| Fact::Closed(attempt("a", state));
    for (stored, fact, expected) in [
        (&[Open][..], Fact::Gone("a".into()), &[][..]),
        (&[Open], closed(Disclosed), &[Disclosed]),
        (&[Unsure], closed(Disclosed), &[Disclosed]),
        (&[], closed(Disclosed), &[Disclosed]),
        (&[Abandoned], closed(Disclosed), &[Abandoned]),
        (&[Overdue], closed(Abandoned), &[Abandoned]),
        (&[Unsure], Fact::Resolved("a".into()), &[Abandoned]),
        (&[Disclosed], Fact::Resolved("a".into()), &[Disclosed]),
    ] {
        let mut after = record(stored);
        for _ in 0..2 {
            after.apply(&fact);
            assert_eq!(states(&after), expected, "{stored:?} {fact:?}");
        }
    }
}

#[test]
fn a_claim_is_adopted_unless_it_is_known_or_abandoned_and_is_never_revoked() {
    for (stored, listed, is_adopted) in [
        (&[][..], "y z", true),
        (&[], "", true),
        (&[Disclosed], "a z", false),
        (&[Open], "a z", false),
        (&[Abandoned], "a", false),
        (&[Abandoned], "a z", true),
    ] {
        let listed = Vec::from_iter(listed.split_whitespace().map(String::from));
        let found = StoredAttempt {
            expires: None,
            ..attempt("z", Unsure)
        };
        let mut after = record(stored);
        after.adopt(&found, &listed);
        after.adopt(&found, &listed);
        let added = after.attempts.len() - stored.len();
        assert_eq!(added, usize::from(is_adopted), "{stored:?} {listed:?}");
        after.apply(&Fact::Resolved("z".into()));
        assert_eq!(after, record(stored));
    }
}

#[test]
fn the_stored_form_stays_readable() {
    let stored = r#"{"later": 1, "attempts": [{"id": "a", "state": "Disclosed", "member": "eu",
        "namespace": "games", "expires": "1970-01-01T00:00:00Z", "gameServer": "arena-1"}]}"#;
    let mut expected = record(&[Disclosed]);
    expected.attempts[0].game_server = Some("arena-1".into());
    assert_eq!(serde_json::from_str::<Record>(stored).unwrap(), expected);
}

#[test]
fn a_later_attempt_has_a_greater_id() {
    let at = |ms| new_attempt_id(Timestamp::from_millisecond(ms).unwrap());
    let ids = [0, 15, 16, 1_800_000_000_000, 1_800_000_000_001].map(at);
    assert!(ids.is_sorted() && ids.iter().all(|it| it.len() == 24));
}

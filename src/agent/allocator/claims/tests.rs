use super::*;
use crate::agent::fixtures::{attempt, request, server};

fn stamp(id: &str, epoch: u64) -> Stamp {
    Stamp {
        attempt: attempt(id),
        epoch,
        time: Timestamp::UNIX_EPOCH,
    }
}

fn taken() -> GameServer {
    let mut server = server("a", State::Ready);
    take(&mut server, &request("match"), &stamp("first", 1)).unwrap();
    server
}

#[test]
fn only_an_available_server_is_taken() {
    use State::*;
    for state in [Starting, Held, Reserved, Allocated, Unhealthy, Shutdown] {
        let mut it = server("a", state);
        assert_eq!(
            take(&mut it, &request("match"), &stamp("first", 1)),
            Err(Refusal::Unavailable)
        );
        assert_eq!(it, server("a", state));
    }
    assert_eq!(
        take(&mut taken(), &request("other"), &stamp("x", 1)),
        Err(Refusal::Unavailable)
    );
}

#[test]
fn taking_twice_is_taking_once_and_another_body_is_refused() {
    let mut again = taken();
    take(&mut again, &request("match"), &stamp("first", 1)).unwrap();
    let mut other = request("match");
    other
        .metadata
        .annotations
        .insert("map".into(), "dust".into());
    assert_eq!(
        take(&mut again, &other, &stamp("second", 1)),
        Err(Refusal::IdReused)
    );
    assert_eq!(again, taken());
    assert!(covers(&again, "match", "first"));
}

#[test]
fn a_server_is_reclaimed_only_when_every_attempt_is_revoked() {
    let mut server = taken();
    disclose(&mut server, "match", None, &stamp("second", 1)).unwrap();
    revoke(&mut server, |it| it.id == "first");
    assert_eq!(server.state(), State::Allocated);
    revoke(&mut server, |it| it.id == "second");
    assert_eq!(
        (server.state(), server.status().reason.as_deref()),
        (State::Shutdown, Some("Reclaimed"))
    );
}

#[test]
fn a_claim_with_unlisted_attempts_is_never_reclaimed() {
    let mut server = taken();
    for number in 0..100 {
        disclose(&mut server, "match", None, &stamp(&number.to_string(), 1)).unwrap();
    }
    assert_eq!(server.live_claims()[0].attempts.len(), MOST_ATTEMPTS);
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
    assert_eq!(
        release(&mut server, "other", after),
        Err(Refusal::Unavailable)
    );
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

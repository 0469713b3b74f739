//! The hard cases of lost replies, each in the one order of events that makes it hard.

mod cluster;

use futures::FutureExt;
use kube::ResourceExt;

use self::cluster::{Cluster, Fault, Leader};
use super::*;
use crate::agent::fixtures::{attempt, held, request, seat, server, shared_server};
use crate::agent::liveness::Lease;
use crate::resources::game_server::State::{Allocated, Held, Ready, Shutdown};
use crate::resources::server_spec::Sdk;

fn two_servers() -> Cluster {
    Cluster::new([shared_server("a", 300), shared_server("b", 300)])
}

async fn allocate(ledger: &Ledger<'_>, request: Request, id: &str) -> Result<String, Error> {
    let (request, attempt) = (Arc::new(request), attempt(id));
    let (stored, _) = ledger.allocate(&request, &attempt, |_| None).await;
    stored.map(|server| server.name_any())
}

fn key() -> Key {
    request("match").key()
}

fn reason<T>(outcome: Result<T, Error>) -> Option<Reason> {
    match outcome {
        Err(Error::Refused(refusal)) => Some(refusal.reason),
        _ => None,
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_that_overtakes_its_attempt_stops_it() {
    let cluster = two_servers();
    let leader = cluster.elect();
    leader.ledger().revoke(&key(), "slow".into()).await.unwrap();
    let slow = allocate(&leader.ledger(), request("match"), "slow").await;
    assert_eq!(
        (reason(slow), cluster.writes()),
        (Some(Reason::Deadline), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_has_expired_takes_nothing() {
    let cluster = two_servers();
    let stale = Attempt {
        expires: Timestamp::UNIX_EPOCH,
        ..attempt("stale")
    };
    let request = Arc::new(request("match"));
    let (stored, _) = cluster
        .elect()
        .ledger()
        .allocate(&request, &stale, |_| None)
        .await;
    assert_eq!(
        (reason(stored), cluster.writes()),
        (Some(Reason::Deadline), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_a_retry_was_given_outlives_the_revocation() {
    let cluster = two_servers();
    let leader = cluster.elect();
    let ledger = leader.ledger();
    for id in ["lost", "retry"] {
        assert_eq!(allocate(&ledger, request("match"), id).await.unwrap(), "a");
    }
    ledger.revoke(&key(), "lost".into()).await.unwrap();
    assert_eq!(cluster.states(), [(Allocated, 0), (Ready, 0)]);
}

#[tokio::test(start_paused = true)]
async fn revocation_undoes_a_seat_frees_a_hold_and_shuts_down_a_match() {
    for (lost, expected) in [
        (seat("match"), [(Allocated, 1), (Ready, 0)]),
        (held(request("match")), [(Allocated, 1), (Ready, 0)]),
        (request("match"), [(Allocated, 1), (Shutdown, 0)]),
    ] {
        let cluster = two_servers();
        let leader = cluster.elect();
        let ledger = leader.ledger();
        allocate(&ledger, seat("other"), "heard").await.unwrap();
        allocate(&ledger, lost, "lost").await.unwrap();
        assert_ne!(cluster.states(), expected);
        ledger.revoke(&key(), "lost".into()).await.unwrap();
        assert_eq!(cluster.states(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_stays_on_its_server_while_the_write_is_in_doubt() {
    for fault in [Fault::LoseRequest, Fault::LoseReply] {
        let cluster = two_servers();
        let leader = cluster.elect();
        let ledger = leader.ledger();
        cluster.fail_next([fault; 3]);
        let retry = async {
            cluster.failed().await;
            allocate(&ledger, seat("match"), "retry").await
        };
        let (first, retry) = tokio::join!(allocate(&ledger, seat("match"), "first"), retry);
        assert_eq!([first.unwrap(), retry.unwrap()], ["a", "a"]);
        assert_eq!(cluster.states(), [(Allocated, 1), (Ready, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_read_does_not_disown_a_write_that_landed() {
    let cluster = two_servers();
    let leader = cluster.elect();
    cluster.fail_next([Fault::LoseReply]);
    cluster.refuse_next_read();
    let given = allocate(&leader.ledger(), seat("match"), "first").await;
    assert_eq!(given.unwrap(), "a");
    assert_eq!(cluster.states(), [(Allocated, 1), (Ready, 0)]);
}

#[tokio::test(start_paused = true)]
async fn an_id_stays_on_a_server_that_is_full_for_a_moment() {
    let cluster = two_servers();
    let leader = cluster.elect();
    let ledger = leader.ledger();
    let count = |count| {
        cluster.edit("a", |it| {
            it.status_mut().counters.get_mut("seats").unwrap().count = count
        });
    };
    cluster.fail_next([Fault::Delay]);
    let retry = async {
        cluster.failed().await;
        count(300);
        cluster.catch_up(&leader).await;
        let freed = async {
            cluster.rest().await;
            count(299);
            cluster.deliver();
        };
        tokio::join!(allocate(&ledger, seat("match"), "retry"), freed).0
    };
    let (first, retry) = tokio::join!(allocate(&ledger, seat("match"), "first"), retry);
    assert_eq!([first.unwrap(), retry.unwrap()], ["a", "a"]);
    assert_eq!(cluster.states(), [(Allocated, 300), (Ready, 0)]);
    assert_eq!(leader.ledger().memory.pins.servers(&key()), []);
}

/// Releases the match, or revokes the attempt `first`.
async fn end(ledger: &Ledger<'_>, releases: bool) -> Result<(), Error> {
    match releases {
        true => ledger.release(&key(), Timestamp::now()).await.map(drop),
        false => ledger.revoke(&key(), "first".into()).await,
    }
}

/// If the leader died before the write, nothing would end the match again.
#[tokio::test(start_paused = true)]
async fn a_repeated_release_or_revocation_waits_for_the_first_ones_write() {
    for (releases, in_a_new_term) in [(true, false), (false, false), (true, true), (false, true)] {
        let cluster = two_servers();
        let mut leader = cluster.elect();
        let ledger = leader.ledger();
        allocate(&ledger, request("match"), "first").await.unwrap();
        cluster.fail_next([Fault::Delay]);
        assert!(end(&ledger, releases).now_or_never().is_none());
        if in_a_new_term {
            leader = cluster.elect_again(leader);
        }
        let ledger = leader.ledger();
        let repeated = cluster.answered_after_delivery(end(&ledger, releases));
        assert_eq!(repeated.await, Ok(()));
        assert_eq!(cluster.states(), [(Shutdown, 0), (Ready, 0)]);
        assert_eq!(reason(end(&ledger, true).await), Some(Reason::NotFound));
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_gets_no_second_server_until_the_end_of_its_first_is_stored() {
    for releases in [true, false] {
        let cluster = two_servers();
        let leader = cluster.elect();
        let ledger = leader.ledger();
        allocate(&ledger, request("match"), "first").await.unwrap();
        cluster.fail_next([Fault::Delay]);
        assert!(end(&ledger, releases).now_or_never().is_none());
        let retry = cluster.answered_after_delivery(allocate(&ledger, request("match"), "retry"));
        assert_eq!(retry.await.unwrap(), "b");
        assert_eq!(cluster.states(), [(Shutdown, 0), (Allocated, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_waits_for_the_undoing_of_a_late_write() {
    let cluster = two_servers();
    let (former, leader) = (cluster.elect(), cluster.elect());
    let late = Stamp {
        attempt: attempt("first"),
        epoch: former.ledger().epoch,
        time: Timestamp::now(),
    };
    cluster.edit("a", |it| {
        claims::take(it, &request("match"), &late).unwrap()
    });
    cluster.fail_next([Fault::Delay]);
    cluster.catch_up(&leader).await;
    let ledger = leader.ledger();
    let revoked = cluster.answered_after_delivery(end(&ledger, false));
    assert_eq!(revoked.await, Ok(()));
    assert_eq!(cluster.states(), [(Shutdown, 0), (Ready, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_former_leaders_late_write_is_never_answered_and_is_undone() {
    for (request, left) in [
        (request("match"), Shutdown),
        (held(request("match")), Ready),
    ] {
        let cluster = two_servers();
        let former = cluster.elect();
        let ledger = former.ledger();
        cluster.fail_next([Fault::Delay]);
        let succession = async {
            cluster.failed().await;
            let successor = cluster.elect();
            cluster.deliver();
            successor
        };
        let (late, successor) = tokio::join!(allocate(&ledger, request, "late"), succession);
        assert!(matches!(late, Err(Error::Unknown(_))), "{late:?}");
        assert_ne!(cluster.states()[0].0, Ready);
        cluster.catch_up(&successor).await;
        assert_eq!(cluster.states(), [(left, 0), (Ready, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_races_expiry_has_one_outcome() {
    for commit_lands_first in [true, false] {
        let cluster = two_servers();
        let former = cluster.elect();
        let ledger = former.ledger();
        allocate(&ledger, held(request("match")), "hold")
            .await
            .unwrap();
        cluster.fail_next([Fault::Delay]);
        let (key, first) = (key(), attempt("first"));
        let succession = async {
            cluster.failed().await;
            let successor = cluster.elect();
            if commit_lands_first {
                cluster.deliver();
                cluster.rest().await;
            }
            let expiry: Edit = Arc::new(|server| {
                claims::expire(server, Timestamp::MAX);
                Ok(())
            });
            let (ledger, server) = (successor.ledger(), ServerKey::new("default", "a"));
            ledger.store.transact(|table| table.change(&server, expiry));
            let retry = ledger.commit(&key, "a", &attempt("retry")).await;
            cluster.deliver();
            retry
        };
        let (first, retry) = tokio::join!(ledger.commit(&key, "a", &first), succession);
        assert!(matches!(first, Err(Error::Unknown(_))));
        let expected = match commit_lands_first {
            true => (true, None, Allocated),
            false => (false, Some(Reason::NotFound), Ready),
        };
        assert_eq!(
            (retry.is_ok(), reason(retry), cluster.states()[0].0),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_expires_the_holds_that_are_due() {
    let hold = |name: &str, time| {
        let mut server = shared_server(name, 4);
        let stamp = Stamp {
            attempt: attempt(name),
            epoch: 0,
            time,
        };
        claims::take(&mut server, &held(seat(name)), &stamp).unwrap();
        server
    };
    let cluster = Cluster::new([hold("a", Timestamp::UNIX_EPOCH), hold("b", Timestamp::MAX)]);
    let leader = cluster.elect();
    assert!(leader.ledger().expire_holds().now_or_never().is_none());
    cluster.rest().await;
    assert_eq!(cluster.states(), [(Ready, 0), (Held, 1)]);
}

#[tokio::test(start_paused = true)]
async fn seats_share_a_write_and_yield_to_what_the_game_stored_first() {
    let cluster = two_servers();
    let leader = cluster.elect();
    let ledger = leader.ledger();
    cluster.edit("a", |it| {
        it.status_mut().counters.get_mut("seats").unwrap().count = 5
    });
    let ids: Vec<String> = (0..301).map(|n| n.to_string()).collect();
    let seats = join_all(ids.iter().map(|id| allocate(&ledger, seat(id), id)));
    let servers = tokio::task::unconstrained(seats).await;
    let on_a = servers.iter().filter(|it| it.as_deref() == Ok("a")).count();
    assert_eq!(
        (on_a, cluster.states()),
        (295, vec![(Allocated, 300), (Allocated, 6)])
    );
    assert!(cluster.writes() < 20, "{}", cluster.writes());
}

#[tokio::test(start_paused = true)]
async fn a_request_behind_others_finds_its_server_and_takes_none() {
    let cluster = two_servers();
    let leader = cluster.elect();
    let ledger = leader.ledger();
    let behind = || Request {
        behind_others: true,
        ..request("match")
    };
    assert_eq!(
        reason(allocate(&ledger, behind(), "1").await),
        Some(Reason::NoCapacity)
    );
    allocate(&ledger, request("match"), "2").await.unwrap();
    assert_eq!(allocate(&ledger, behind(), "3").await.unwrap(), "a");
}

#[test]
fn of_servers_with_one_id_those_of_the_latest_leader_stay() {
    for (epochs, expected) in [
        ([1, 2, 1], [Shutdown, Allocated, Shutdown]),
        ([2, 2, 1], [Allocated, Allocated, Shutdown]),
    ] {
        let (mut table, names) = (Table::default(), ["a", "b", "c"]);
        for (name, epoch) in names.into_iter().zip(epochs) {
            let stamp = Stamp {
                attempt: attempt(name),
                epoch,
                time: Timestamp::UNIX_EPOCH,
            };
            let mut server = server(name, Ready);
            claims::take(&mut server, &request("match"), &stamp).unwrap();
            table.create(server);
        }
        Memory::new(Pins::default()).undo_unanswered(&mut table);
        let state = |name| {
            table
                .projected(&ServerKey::new("default", name))
                .unwrap()
                .state()
        };
        assert_eq!(names.map(state), expected);
    }
}

fn lobby() -> Cluster {
    let mut lobby = shared_server("a", 2);
    lobby.spec.own.sdk = Some(Sdk::Agones);
    lobby.enter(Allocated);
    Cluster::new([lobby])
}

fn hear(leader: &Leader, confirmed: i64) {
    let heard = Instant::now();
    (leader.liveness.sidecars).renew("uid-a", Lease { heard, confirmed });
}

#[tokio::test(start_paused = true)]
async fn a_server_is_offered_only_while_its_sidecar_is_heard() {
    let mut ready = shared_server("a", 2);
    ready.spec.own.sdk = Some(Sdk::Agones);
    let leader = Cluster::new([ready]).elect();
    let refusal = async || reason(allocate(&leader.ledger(), request("match"), "x").await);
    assert_eq!(refusal().await, Some(Reason::Unreachable));
    hear(&leader, 0);
    tokio::time::sleep(SIDECARS_RETURN).await;
    assert_eq!(refusal().await, Some(Reason::NoCapacity));
    hear(&leader, 0);
    assert_eq!(
        allocate(&leader.ledger(), request("match"), "x")
            .await
            .unwrap(),
        "a"
    );
}

#[tokio::test(start_paused = true)]
async fn seats_stand_once_the_sidecar_confirms_them_and_are_given_back_if_it_does_not() {
    let cluster = lobby();
    let leader = cluster.elect();
    hear(&leader, 0);
    let confirm = async {
        cluster.rest().await;
        hear(&leader, 1);
    };
    let ledger = leader.ledger();
    let (first, ()) = tokio::join!(allocate(&ledger, seat("match"), "x"), confirm);
    assert_eq!(first.unwrap(), "a");

    let second = allocate(&ledger, seat("other"), "y").await;
    assert_eq!(reason(second), Some(Reason::Unreachable));
    assert_eq!(cluster.states(), [(Allocated, 1)]);
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert!(ledger.get(&key(), &attempt("z")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_confirmation_does_not_count_for_seats_that_gave_way_at_another_replica() {
    let cluster = lobby();
    let leader = cluster.elect();
    hear(&leader, 0);
    let game = async {
        cluster.rest().await;
        cluster.edit("a", |server| {
            server.status_mut().claims.clear();
            server.status_mut().counters.get_mut("seats").unwrap().count = 2;
        });
        hear(&leader, 2);
        cluster.rest().await;
        cluster.catch_up(&leader).await;
    };
    let ledger = leader.ledger();
    let (outcome, ()) = tokio::join!(allocate(&ledger, seat("match"), "x"), game);
    assert_eq!(reason(outcome), Some(Reason::NoCapacity));
}

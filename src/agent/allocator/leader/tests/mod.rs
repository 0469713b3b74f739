//! The hard cases of lost replies, each in the one order of events that makes it hard.

pub mod cluster;
mod liveness;
mod repeats;

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use jiff::Timestamp;
use roadstead_model::allocation::{Key, Reason};
use roadstead_model::claims::{self, Edit, FencedAttempt};
use roadstead_model::fixtures::{attempt, held, request, seat, server, shared_server};
use roadstead_model::resources::game_server::State::{Allocated, Held, Ready, Shutdown};
use roadstead_model::resources::server_spec::Sdk;

use self::cluster::{Cluster, Fault, Leader};
use super::choose::SIDECAR_RECONNECT_GRACE;
use super::pending_claims::PendingClaims;
use super::state::AllocatorState;
use super::*;
use crate::keys::ServerKey;
use crate::liveness::SidecarLease;

fn two_servers() -> Cluster {
    Cluster::new([shared_server("a", 300), shared_server("b", 300)])
}

async fn allocate(
    allocator: &LeaderAllocator,
    request: Request,
    id: &str,
) -> Result<String, Error> {
    let allocation = allocator.allocate(request, &attempt(id)).await?;
    Ok(allocation.game_server)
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
    leader
        .allocator()
        .revoke(&key(), "slow".into())
        .await
        .unwrap();
    let slow = allocate(leader.allocator(), request("match"), "slow").await;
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
    let leader = cluster.elect();
    let stored = leader.allocator().allocate(request("match"), &stale).await;
    assert_eq!(
        (reason(stored), cluster.writes()),
        (Some(Reason::Deadline), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_a_retry_was_given_outlives_the_revocation() {
    let cluster = two_servers();
    let leader = cluster.elect();
    let allocator = leader.allocator();
    for id in ["lost", "retry"] {
        assert_eq!(
            allocate(allocator, request("match"), id).await.unwrap(),
            "a"
        );
    }
    allocator.revoke(&key(), "lost".into()).await.unwrap();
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
        let allocator = leader.allocator();
        allocate(allocator, seat("other"), "heard").await.unwrap();
        allocate(allocator, lost, "lost").await.unwrap();
        assert_ne!(cluster.states(), expected);
        allocator.revoke(&key(), "lost".into()).await.unwrap();
        assert_eq!(cluster.states(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_stays_on_its_server_while_the_write_is_in_doubt() {
    for fault in [Fault::LoseRequest, Fault::LoseReply] {
        let cluster = two_servers();
        let leader = cluster.elect();
        let allocator = leader.allocator();
        cluster.fail_next([fault; 3]);
        let retry = async {
            cluster.failed().await;
            allocate(allocator, seat("match"), "retry").await
        };
        let (first, retry) = tokio::join!(allocate(allocator, seat("match"), "first"), retry);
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
    let given = allocate(leader.allocator(), seat("match"), "first").await;
    assert_eq!(given.unwrap(), "a");
    assert_eq!(cluster.states(), [(Allocated, 1), (Ready, 0)]);
}

#[tokio::test(start_paused = true)]
async fn an_id_stays_on_a_server_that_is_full_for_a_moment() {
    let cluster = two_servers();
    let leader = cluster.elect();
    let allocator = leader.allocator();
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
        tokio::join!(allocate(allocator, seat("match"), "retry"), freed).0
    };
    let (first, retry) = tokio::join!(allocate(allocator, seat("match"), "first"), retry);
    assert_eq!([first.unwrap(), retry.unwrap()], ["a", "a"]);
    assert_eq!(cluster.states(), [(Allocated, 300), (Ready, 0)]);
    assert_eq!(leader.allocator().state.pending_claims.servers(&key()), []);
}

/// Releases the match, or revokes the attempt `first`.
async fn end(allocator: &LeaderAllocator, releases: bool) -> Result<(), Error> {
    match releases {
        true => allocator.release(&key(), Timestamp::now()).await.map(drop),
        false => allocator.revoke(&key(), "first".into()).await,
    }
}

/// If the leader died before the write, nothing would end the match again.
#[tokio::test(start_paused = true)]
async fn a_repeated_release_or_revocation_waits_for_the_first_ones_write() {
    for (releases, in_a_new_term) in [(true, false), (false, false), (true, true), (false, true)] {
        let cluster = two_servers();
        let mut leader = cluster.elect();
        let allocator = leader.allocator();
        allocate(allocator, request("match"), "first")
            .await
            .unwrap();
        cluster.fail_next([Fault::Delay]);
        assert!(end(allocator, releases).now_or_never().is_none());
        if in_a_new_term {
            leader = cluster.elect_again(leader);
        }
        let allocator = leader.allocator();
        let repeated = cluster.answered_after_delivery(end(allocator, releases));
        assert_eq!(repeated.await, Ok(()));
        assert_eq!(cluster.states(), [(Shutdown, 0), (Ready, 0)]);
        assert_eq!(reason(end(allocator, true).await), Some(Reason::NotFound));
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_gets_no_second_server_until_the_end_of_its_first_is_stored() {
    for releases in [true, false] {
        let cluster = two_servers();
        let leader = cluster.elect();
        let allocator = leader.allocator();
        allocate(allocator, request("match"), "first")
            .await
            .unwrap();
        cluster.fail_next([Fault::Delay]);
        assert!(end(allocator, releases).now_or_never().is_none());
        let retry = cluster.answered_after_delivery(allocate(allocator, request("match"), "retry"));
        assert_eq!(retry.await.unwrap(), "b");
        assert_eq!(cluster.states(), [(Shutdown, 0), (Allocated, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_waits_for_the_undoing_of_a_late_write() {
    let cluster = two_servers();
    let (former, leader) = (cluster.elect(), cluster.elect());
    let late = FencedAttempt {
        attempt: attempt("first"),
        epoch: former.allocator().epoch,
        time: Timestamp::now(),
    };
    cluster.edit("a", |it| {
        claims::take(it, &request("match"), &late).unwrap()
    });
    cluster.fail_next([Fault::Delay]);
    cluster.catch_up(&leader).await;
    let allocator = leader.allocator();
    let revoked = cluster.answered_after_delivery(end(allocator, false));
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
        let allocator = former.allocator();
        cluster.fail_next([Fault::Delay]);
        let succession = async {
            cluster.failed().await;
            let successor = cluster.elect();
            cluster.deliver();
            successor
        };
        let (late, successor) = tokio::join!(allocate(allocator, request, "late"), succession);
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
        let allocator = former.allocator();
        allocate(allocator, held(request("match")), "hold")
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
            let (allocator, server) = (successor.allocator(), ServerKey::new("default", "a"));
            allocator
                .store
                .transact(|table| table.change(&server, expiry));
            let retry = allocator.commit(&key, "a", &attempt("retry")).await;
            cluster.deliver();
            retry
        };
        let (first, retry) = tokio::join!(allocator.commit(&key, "a", &first), succession);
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
        let fenced = FencedAttempt {
            attempt: attempt(name),
            epoch: 0,
            time,
        };
        claims::take(&mut server, &held(seat(name)), &fenced).unwrap();
        server
    };
    let cluster = Cluster::new([hold("a", Timestamp::UNIX_EPOCH), hold("b", Timestamp::MAX)]);
    let leader = cluster.elect();
    assert!(leader.allocator().expire_holds().now_or_never().is_none());
    cluster.rest().await;
    assert_eq!(cluster.states(), [(Ready, 0), (Held, 1)]);
}

#[tokio::test(start_paused = true)]
async fn seats_share_a_write_and_yield_to_what_the_game_stored_first() {
    let cluster = two_servers();
    let leader = cluster.elect();
    let allocator = leader.allocator();
    cluster.edit("a", |it| {
        it.status_mut().counters.get_mut("seats").unwrap().count = 5
    });
    let ids: Vec<String> = (0..301).map(|n| n.to_string()).collect();
    let seats = join_all(ids.iter().map(|id| allocate(allocator, seat(id), id)));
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
    let allocator = leader.allocator();
    let behind = || Request {
        behind_others: true,
        ..request("match")
    };
    assert_eq!(
        reason(allocate(allocator, behind(), "1").await),
        Some(Reason::NoCapacity)
    );
    allocate(allocator, request("match"), "2").await.unwrap();
    assert_eq!(allocate(allocator, behind(), "3").await.unwrap(), "a");
}

#[test]
fn of_servers_with_one_id_those_of_the_latest_leader_stay() {
    for (epochs, expected) in [
        ([1, 2, 1], [Shutdown, Allocated, Shutdown]),
        ([2, 2, 1], [Allocated, Allocated, Shutdown]),
    ] {
        let (mut table, names) = (Table::default(), ["a", "b", "c"]);
        for (name, epoch) in names.into_iter().zip(epochs) {
            let fenced = FencedAttempt {
                attempt: attempt(name),
                epoch,
                time: Timestamp::UNIX_EPOCH,
            };
            let mut server = server(name, Ready);
            claims::take(&mut server, &request("match"), &fenced).unwrap();
            table.create(server);
        }
        AllocatorState::new(PendingClaims::default()).undo_unanswered(&mut table);
        let state = |name| {
            table
                .projected(&ServerKey::new("default", name))
                .unwrap()
                .state()
        };
        assert_eq!(names.map(state), expected);
    }
}

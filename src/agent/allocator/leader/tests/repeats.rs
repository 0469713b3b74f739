//! Calls that repeat an attempt whose reply a caller has had.

use roadstead_model::allocation::Earlier;

use super::*;

fn repeating(id: Option<&str>) -> Attempt {
    let earlier = Earlier {
        attempt: id.map(Into::into),
        game_server: None,
    };
    Attempt {
        repeats: Some(earlier),
        ..attempt("fresh")
    }
}

async fn repeat(leader: &Leader, operation: Operation, id: &str) -> Result<String, Option<Reason>> {
    let attempt = repeating(Some(id));
    match leader.allocator().perform(&operation, &attempt).await {
        Ok(allocation) => Ok(allocation.game_server),
        failed => Err(reason(failed)),
    }
}

fn retry() -> Operation {
    Operation::Allocate(request("match"))
}

fn get() -> Operation {
    Operation::Get(key())
}

fn commit() -> Operation {
    Operation::Commit {
        key: key(),
        cluster: String::new(),
        game_server: "a".into(),
    }
}

/// By the clock, this release was sent before any match began.
fn release() -> Operation {
    Operation::Release {
        key: key(),
        sent: Timestamp::UNIX_EPOCH,
    }
}

/// The server `a` has the request, from the attempt `first`.
async fn allocated(request: Request) -> (Cluster, Leader) {
    let cluster = two_servers();
    let leader = cluster.elect();
    let server = allocate(leader.allocator(), request, "first").await;
    assert_eq!(server.unwrap(), "a");
    (cluster, leader)
}

const NOT_FOUND: Result<String, Option<Reason>> = Err(Some(Reason::NotFound));
const NO_CAPACITY: Result<String, Option<Reason>> = Err(Some(Reason::NoCapacity));

#[tokio::test(start_paused = true)]
async fn a_repeat_writes_nothing_in_any_term() {
    let (cluster, _) = allocated(request("match")).await;
    let leader = cluster.elect();
    for operation in [retry(), get(), commit()] {
        let any = repeating(None);
        let found = leader.allocator().perform(&operation, &any).await;
        assert_eq!(found.unwrap().game_server, "a");
        assert_eq!(repeat(&leader, operation, "first").await.unwrap(), "a");
    }
    let another = repeat(&leader, Operation::Allocate(seat("match")), "first").await;
    assert_eq!(another, Err(Some(Reason::RequestIdReused)));
    assert_eq!(cluster.writes(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_claim_of_another_attempt_is_neither_returned_nor_touched() {
    let (cluster, leader) = allocated(held(seat("match"))).await;
    assert_eq!(repeat(&leader, retry(), "other").await, NO_CAPACITY);
    for operation in [get(), commit(), release()] {
        assert_eq!(repeat(&leader, operation, "other").await, NOT_FOUND);
    }
    assert_eq!(cluster.writes(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_kept_claim_answers_for_its_own_server_and_not_to_a_reminder() {
    let (cluster, leader) = allocated(request("match")).await;
    cluster.edit("a", |it| it.status_mut().claims[0].kept = true);
    assert_eq!(repeat(&leader, retry(), "unlisted").await, NO_CAPACITY);
    for (server, operation, is_found) in [("b", release(), false), ("a", retry(), true)] {
        let mut attempt = repeating(Some("unlisted"));
        attempt.repeats.as_mut().unwrap().game_server = Some(server.into());
        let outcome = leader.allocator().perform(&operation, &attempt).await;
        assert_eq!(outcome.is_ok(), is_found);
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_ends_its_match_whatever_the_clocks_say_and_spares_the_next() {
    let (cluster, leader) = allocated(request("match")).await;
    cluster.fail_next([Fault::LoseReply]);
    assert_eq!(repeat(&leader, release(), "first").await.unwrap(), "a");
    assert_eq!(repeat(&leader, retry(), "first").await, NO_CAPACITY);
    let next = allocate(leader.allocator(), request("match"), "second");
    next.await.unwrap();
    assert_eq!(repeat(&leader, release(), "first").await, NOT_FOUND);
    assert_eq!(cluster.states(), [(Shutdown, 0), (Allocated, 0)]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_waits_for_the_write_that_ends_the_claim() {
    for (operation, expected) in [
        (get(), NOT_FOUND),
        (retry(), NO_CAPACITY),
        (commit(), NOT_FOUND),
        (release(), Ok("a".into())),
    ] {
        let (cluster, leader) = allocated(request("match")).await;
        cluster.fail_next([Fault::Delay]);
        assert!(repeat(&leader, release(), "first").now_or_never().is_none());
        let answer = cluster.answered_after_delivery(repeat(&leader, operation, "first"));
        assert_eq!(answer.await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_former_leader_neither_confirms_nor_denies() {
    let (cluster, former) = allocated(request("match")).await;
    cluster.elect();
    for id in ["other", "first"] {
        for operation in [retry(), get(), commit(), release()] {
            assert_eq!(repeat(&former, operation, id).await, Err(None));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_match_that_ended_before_the_watch_showed_it_is_not_returned() {
    let (cluster, leader) = allocated(request("match")).await;
    cluster.edit("a", |it| it.end(Shutdown, "GameShutdown", None));
    assert_eq!(repeat(&leader, get(), "first").await, NOT_FOUND);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_has_expired_is_ended_before_it_is_denied() {
    for operation in [get(), commit()] {
        let (cluster, leader) = allocated(held(request("match"))).await;
        cluster.edit("a", |it| {
            it.status_mut().claims[0].hold.as_mut().unwrap().expires = Timestamp::UNIX_EPOCH;
        });
        assert_eq!(repeat(&leader, operation, "first").await, NOT_FOUND);
        assert_eq!(cluster.states(), [(Ready, 0); 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeat_does_not_rely_on_a_read_from_before_it_came() {
    let (cluster, leader) = allocated(request("match")).await;
    cluster.delay_next_read();
    let after_the_end = async {
        cluster.rest().await;
        cluster.edit("a", |it| it.enter(Ready));
        (cluster.answered_after_delivery(repeat(&leader, get(), "first"))).await
    };
    let (_, late) = tokio::join!(repeat(&leader, get(), "first"), after_the_end);
    assert_eq!(late, NOT_FOUND);
}

#[tokio::test(start_paused = true)]
async fn a_silent_sidecar_does_not_cost_a_repeat_its_seats() {
    let (cluster, leader) = allocated(seat("match")).await;
    cluster.edit("a", |it| it.status_mut().claims[0].generation = Some(99));
    for operation in [get(), Operation::Allocate(seat("match"))] {
        assert_eq!(repeat(&leader, operation, "first").await.unwrap(), "a");
    }
    assert_eq!(cluster.states()[0], (Allocated, 1));
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_after_its_leaders_term_stands() {
    let (cluster, former) = allocated(held(request("match"))).await;
    let attempts = cluster.claim("a").attempts;
    cluster.fail_next([Fault::Delay]);
    let succession = async {
        cluster.failed().await;
        let successor = cluster.elect();
        cluster.deliver();
        successor
    };
    let (late, successor) = tokio::join!(repeat(&former, commit(), "first"), succession);
    assert_eq!(late, Err(None));
    cluster.catch_up(&successor).await;
    assert_eq!(repeat(&successor, commit(), "first").await.unwrap(), "a");
    assert_eq!(cluster.states()[0].0, Allocated);
    assert_eq!(cluster.claim("a").attempts, attempts);
}

#[tokio::test(start_paused = true)]
async fn a_late_write_that_is_being_undone_is_not_returned() {
    let (cluster, former) = allocated(seat("other")).await;
    let leader = cluster.elect();
    let late = FencedAttempt {
        attempt: attempt("late"),
        epoch: former.allocator().epoch,
        time: Timestamp::now(),
    };
    cluster.edit("a", |it| claims::take(it, &seat("match"), &late).unwrap());
    cluster.fail_next([Fault::Delay]);
    cluster.catch_up(&leader).await;
    let (operation, any) = (get(), repeating(None));
    let answer = cluster.answered_after_delivery(leader.allocator().perform(&operation, &any));
    assert_eq!(reason(answer.await), Some(Reason::NotFound));
}

#[tokio::test(start_paused = true)]
async fn an_id_that_another_namespace_is_just_taking_is_refused() {
    let cluster = two_servers();
    let leader = cluster.elect();
    let allocator = leader.allocator();
    let elsewhere = |id| Request {
        namespace: "studio".into(),
        other_namespaces: vec!["default".into()],
        ..request(id)
    };
    cluster.fail_next([Fault::Delay]);
    let first = allocate(allocator, request("match"), "first");
    assert!(first.now_or_never().is_none());
    let refused = allocate(allocator, elsewhere("match"), "second").await;
    assert_eq!(reason(refused), Some(Reason::RequestIdReused));
    let unrelated = allocate(allocator, elsewhere("other"), "third").await;
    assert_eq!(reason(unrelated), Some(Reason::NotFound));
}

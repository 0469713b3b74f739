use roadstead_model::claims::{self, FencedAttempt};
use roadstead_model::fixtures::{attempt, held, request, seat, server, shared_server};
use roadstead_model::sdk::Action;
use roadstead_proto::v1::Match;

use super::*;
use crate::cause::Cause;
use crate::watched::pods::{Deletion, GameExit, PodSummary};

type Change<T> = fn(&mut T);

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn with(mut server: GameServer, requests: &[roadstead_model::allocation::Request]) -> GameServer {
    for request in requests {
        let fenced = FencedAttempt {
            attempt: attempt(&request.request_id),
            epoch: 1,
            time: at(0),
        };
        claims::take(&mut server, request, &fenced).unwrap();
    }
    server
}

fn written(before: &GameServer, edit: impl FnOnce(&mut GameServer)) -> Arc<GameServer> {
    let mut after = before.clone();
    edit(&mut after);
    after.stamp_endings(before, at(100));
    Arc::new(after)
}

fn taken(endings: &Endings) -> Vec<Match> {
    let page = endings.0.state.lock().outbox.page();
    page.into_iter().filter_map(|it| it.r#match).collect()
}

fn ready_again(server: &mut GameServer) {
    let seen_allocation = server.last_allocated().map(str::to_owned);
    Action::Ready { seen_allocation }.apply(server).unwrap();
}

#[test]
fn every_claim_that_ends_has_one_ending() {
    let whole = with(server("s", State::Ready), &[request("a")]);
    let hold = with(server("s", State::Ready), &[held(request("a"))]);
    let seats = [seat("a"), seat("b"), held(seat("c"))];
    let seats = with(shared_server("s", 9), &seats);
    let release: Change<GameServer> = |it| claims::release(it, "a", at(1)).unwrap();
    let revoke: Change<GameServer> = |it| claims::revoke(it, |attempt| attempt.id == "a");
    let expire: Change<GameServer> = |it| claims::expire(it, at(99));
    let shut_down: Change<GameServer> = |it| Action::Shutdown.apply(it).unwrap();
    let delete: Change<GameServer> = |it| {
        it.metadata.deletion_timestamp = serde_json::from_value(at(9).to_string().into()).ok();
    };
    let release_and_end: Change<GameServer> = |it| {
        claims::release(it, "a", at(1)).unwrap();
        it.end(State::Shutdown, "Empty", None);
    };
    let next_match: Change<GameServer> = |it| {
        ready_again(it);
        *it = with(it.clone(), &[request("b")]);
    };
    let by_hand: Change<GameServer> = |it| it.status_mut().state = Some(State::Shutdown);
    for (before, edit, expected) in [
        (&whole, release, "a RELEASED"),
        (&whole, revoke, "a RECLAIMED"),
        (&whole, expire, ""),
        (&whole, shut_down, "a COMPLETED"),
        (&whole, ready_again, "a COMPLETED"),
        (&whole, next_match, "a COMPLETED"),
        (&whole, delete, "a DELETED"),
        (&whole, by_hand, "a COMPLETED"),
        (&hold, release, "a RELEASED"),
        (&hold, revoke, "a RECLAIMED"),
        (&hold, expire, "a HOLD_EXPIRED"),
        (&seats, release, "a RELEASED"),
        (&seats, revoke, "a RECLAIMED"),
        (&seats, expire, "c HOLD_EXPIRED"),
        (&seats, release_and_end, "a RELEASED, b EMPTY, c EMPTY"),
        (&seats, delete, "a DELETED, b DELETED, c DELETED"),
    ] {
        let (endings, after) = (Endings::default(), written(before, edit));
        endings.note(Some(before), &after);
        let mut found = taken(&endings);
        found.sort_by(|a, b| a.request_id.cmp(&b.request_id));
        let found = (found.iter()).map(|it| format!("{} {}", it.request_id, it.outcome));
        assert_eq!(Vec::from_iter(found).join(", "), expected);

        let later = written(&after, |it| it.status_mut().sdk_sequence += 1);
        assert_eq!(record::ended_between(Some(&after), &later, at(100)), []);
    }
}

#[test]
fn a_replica_that_has_just_started_finds_the_recent_endings() {
    let before = with(server("s", State::Ready), &[request("a")]);
    let after = written(&before, ready_again);
    let found = |second| record::ended_between(None, &after, at(second)).len();
    assert_eq!((found(101), found(9999)), (1, 0));
}

#[test]
fn an_ending_has_the_games_own_annotations_up_to_a_size() {
    let mut before = with(server("s", State::Ready), &[request("a")]);
    for (key, value) in [("replay", "x".repeat(5000)), ("result", "3:1".into())] {
        let key = key.into();
        let action = Action::Annotation { key, value };
        action.apply(&mut before).unwrap();
    }
    let endings = Endings::default();
    endings.note(Some(&before), &written(&before, ready_again));
    let annotations = Vec::from_iter(taken(&endings).remove(0).annotations);
    assert_eq!(
        annotations,
        [("agones.dev/sdk-result".into(), "3:1".into())]
    );
}

fn exit(pod: &mut PodSummary, code: i32, second: i64) {
    let cause = Cause::new(if code == 0 { "Completed" } else { "Crashed" }, None);
    (pod.ending, pod.finished) = (Some((State::Unhealthy, cause.clone())), true);
    pod.exit = Some(Box::new(GameExit {
        code,
        time: Some(at(second)),
        cause,
        log_tail: "log".into(),
    }));
}

fn stop(pod: &mut PodSummary, code: i32, second: i64) {
    exit(pod, code, second);
    (pod.stop_requested, pod.deadline_exceeded) = (true, true);
}

fn delete(pod: &mut PodSummary, reason: &str) {
    let (deadline, cause) = (at(130), Cause::new(reason, None));
    pod.deletion = Some(Deletion { deadline, cause });
}

/// Each server ends at second 100. A question mark stands for a provisional verdict.
#[test]
fn the_pod_tells_how_a_server_ended() {
    use State::{Shutdown, Unhealthy};
    const SILENT: &str = "MissedHealthPings";
    let runs: Change<PodSummary> = |_| {};
    let crashed: Change<PodSummary> = |it| exit(it, 139, 99);
    let shown_late: Change<PodSummary> = |it| {
        exit(it, 139, 105);
        it.stop_requested = true;
    };
    let deleted_by_us: Change<PodSummary> = |it| {
        exit(it, 143, 100);
        delete(it, "PodDeleted");
    };
    let evicted: Change<PodSummary> = |it| delete(it, "Evicted");
    for (state, reason, withheld, change, expected) in [
        (Shutdown, "GameShutdown", "", runs, "COMPLETED"),
        (Shutdown, "GameShutdown", "", deleted_by_us, "COMPLETED"),
        (
            Shutdown,
            "GameShutdown",
            "PodStopping",
            deleted_by_us,
            "DELETED",
        ),
        (Shutdown, "GameShutdown", "NodeCordoned", evicted, "EVICTED"),
        (Shutdown, "Completed", "", runs, "COMPLETED 0"),
        (Shutdown, "TooLong", "", deleted_by_us, "TOO_LONG"),
        (Unhealthy, "NotLoaded", "", runs, "NOT_LOADED ?"),
        (
            Unhealthy,
            "NotLoaded",
            "",
            |it| stop(it, 143, 101),
            "NOT_LOADED log",
        ),
        (
            Unhealthy,
            SILENT,
            "",
            |it| exit(it, 0, 100),
            "UNHEALTHY log",
        ),
        (Unhealthy, "Crashed", "", crashed, "CRASHED 139 log"),
        (Unhealthy, "OOMKilled", "", crashed, "CRASHED 139 log"),
        (Unhealthy, "Crashed", "", runs, "CRASHED ?"),
        (Unhealthy, SILENT, "", runs, "UNHEALTHY ?"),
        (Unhealthy, SILENT, "", crashed, "CRASHED 139 log"),
        (Unhealthy, SILENT, "", shown_late, "CRASHED 139 log"),
        (Unhealthy, SILENT, "", |it| stop(it, 1, 85), "CRASHED 1 log"),
        (Unhealthy, SILENT, "", |it| exit(it, 0, 85), "COMPLETED 0"),
        (
            Unhealthy,
            SILENT,
            "",
            |it| stop(it, 143, 99),
            "UNHEALTHY log",
        ),
        (Unhealthy, SILENT, "", deleted_by_us, "UNHEALTHY log"),
        (Unhealthy, SILENT, "", evicted, "EVICTED"),
        (Unhealthy, "PodDeleted", "", deleted_by_us, "DELETED log"),
        (Unhealthy, "Preempted", "", runs, "EVICTED"),
        (Unhealthy, "Evicted", "NodeNotReady", evicted, "NODE_LOST"),
        (Unhealthy, "NodeShutdown", "", runs, "NODE_LOST"),
        (Unhealthy, "ContainerStatusUnknown", "", runs, "NODE_LOST"),
    ] {
        let server = written(&server("s", State::Allocated), |it| {
            it.status_mut().withheld = Some(withheld.into());
            it.end(state, reason, None);
        });
        let mut pod = PodSummary::default();
        change(&mut pod);
        let verdict = outcome::verdict(&server, None, Some(&pod));
        let code = verdict.exit_code.map(|it| it.to_string());
        let doubt = if verdict.is_provisional { "?" } else { "" };
        let words = [
            verdict.outcome,
            &code.unwrap_or_default(),
            &verdict.log_tail,
            doubt,
        ]
        .join(" ");
        let words = Vec::from_iter(words.split_whitespace()).join(" ");
        assert_eq!(words, expected, "{reason} {pod:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_match_is_listed_as_live_until_its_ending_can_be_taken() {
    let store = Store::new(kube::Client::new(axum::Router::new(), "default"));
    let (endings, name) = (Endings::default(), "eu".to_owned());
    let membership = watch::Sender::new(Membership {
        name,
        ..Membership::default()
    });
    endings.listen_to(&store, membership.subscribe());
    let numbered = |it: usize| with(server(&format!("s{it}"), State::Ready), &[request("a")]);
    store.transact(|table| (0..2500).for_each(|it| table.observe(numbered(it))));
    assert!(endings.live_matches(&store, "").is_err());
    endings.0.state.lock().is_loaded = true;
    let count = || {
        let first = endings.live_matches(&store, "").unwrap();
        let second = (endings.live_matches(&store, &first.next_page_token)).unwrap();
        assert_eq!(second.next_page_token, "");
        first.matches.len() + second.matches.len()
    };

    // The pods are never listed, so the failure waits as long as it may.
    let fail = |it: usize| written(&numbered(it), |it| Action::Unhealthy.apply(it).unwrap());
    store.transact(|table| table.observe(fail(7)));
    assert_eq!((count(), taken(&endings).len()), (2500, 0));
    let _ = tokio::time::timeout(MAX_POD_WAIT + POD_POLL * 2, endings.await_pods()).await;
    assert_eq!((count(), taken(&endings).len()), (2499, 1));

    membership.send_replace(Membership::default());
    store.transact(|table| table.observe(fail(8)));
    assert_eq!((count(), taken(&endings).len()), (2498, 1));
}

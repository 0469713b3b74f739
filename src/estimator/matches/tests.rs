use futures::FutureExt;
use serde_json::json;

use super::endings::MAX_ENDINGS;
use super::ledger::{MAX_REQUESTS_PER_SERVER, PAGE_SIZE};
use super::observation::MAX_ANNOTATION_BYTES;
use super::*;

/// The words are a state, a request id, and any of the flags that are tested below.
fn server(name: &str, words: &str) -> (ObjectKey, ServerObservation) {
    let words: Vec<_> = words.split(' ').collect();
    let has = |flag| words.contains(&flag);
    let deletion = ["Released", "Reclaimed"].into_iter().find(|it| has(it));
    let claim = json!({
        "requestId": words[1], "fingerprint": "f", "deletion": deletion,
        "since": "2030-01-01T00:00:00Z", "expires": "2030-01-01T00:00:10Z",
        "attempts": if has("revoked") { vec![] } else { vec!["a"] },
    });
    let second = match () {
        () if has("later") => 50,
        () if has("soon") => 2,
        () => 1,
    };
    let server = json!({
        "metadata": {
            "uid": if has("recreated") { "2" } else { "1" },
            "deletionTimestamp": has("deleting").then_some("2030-01-01T00:01:00Z"),
            "labels": {"agones.dev/fleet": "arena", "agones.dev/gameserverset": "arena-x"},
            "annotations": {
                "agones.dev/last-allocated": format!("2030-01-01T00:00:{second:02}Z"),
                "agones.dev/sdk-large": "x".repeat(MAX_ANNOTATION_BYTES),
                "agones.dev/sdk-result": "3:1",
                "agones.dev/sdk-version": "1.50.0",
                "roadstead.dev/claim": claim.to_string(),
            },
        },
        "status": {"state": words[0], "nodeName": "metal"},
    });
    let seen = ServerObservation::of(&serde_json::from_value(server).unwrap());
    (ObjectKey::new("games", name), seen)
}

fn watching() -> Matches {
    let matches = Matches::default();
    matches.observe(Change::Listed(Vec::new()));
    matches
}

fn take(matches: &Matches, stored: &[Ending]) -> Vec<Ending> {
    let request = TakeEndingsRequest {
        stored: stored.iter().map(|it| it.id.clone()).collect(),
        without_waiting: true,
    };
    matches.take_endings(request).now_or_never().unwrap()
}

#[test]
fn each_way_of_ending_has_its_outcome() {
    for (steps, expected) in [
        ("", "a live"),
        ("Shutdown a, gone Shutdown a", "a COMPLETED"),
        ("RequestReady a, Ready a", "a COMPLETED"),
        ("Unhealthy a, Shutdown a", "a UNHEALTHY"),
        ("Allocated a deleting", "a DELETED"),
        ("gone Allocated a", "a DELETED"),
        ("Allocated a Released", "a live"),
        (
            "Allocated a Released, gone Allocated a Released",
            "a RELEASED",
        ),
        ("Allocated a Released, Shutdown a Released", "a COMPLETED"),
        ("gone Allocated a Reclaimed", "a RECLAIMED"),
        ("Allocated a revoked", "a RECLAIMED"),
        ("Ready a, Allocated b", "a COMPLETED, b live"),
        // A caller of Agones takes the server, which still has the old claim.
        ("Ready a, Allocated a soon", "a COMPLETED"),
        // Others join the match.
        ("Allocated a later", "a live"),
        ("Allocated b", "a live, b live"),
        ("Allocated b, Allocated b revoked", "b RECLAIMED, a live"),
        ("Allocated b, Shutdown b", "a COMPLETED, b COMPLETED"),
        // The watch has had a gap.
        ("Allocated b, list Allocated b", "a live, b live"),
        ("list Unhealthy a", "a UNHEALTHY"),
        ("list Allocated a soon", "a live"),
        ("list Allocated a later", "a UNKNOWN"),
        ("list Allocated b soon", "a UNKNOWN, b live"),
        ("list Ready a recreated", "a UNKNOWN"),
        ("empty", "a UNKNOWN"),
    ] {
        let matches = watching();
        matches.observe(Change::Applied(server("s", "Allocated a")));
        for step in steps.split_terminator(", ") {
            matches.observe(match step.split_once(' ') {
                Some(("gone", words)) => Change::Deleted(server("s", words)),
                Some(("list", words)) => Change::Listed(vec![server("s", words)]),
                Some(_) => Change::Applied(server("s", step)),
                None => Change::Listed(Vec::new()),
            });
        }
        let ended = take(&matches, &[]).into_iter().filter_map(|it| it.r#match);
        let ended = ended.map(|it| format!("{} {}", it.request_id, it.outcome));
        let live = matches.live("").unwrap().matches.into_iter();
        let all = ended.chain(live.map(|it| format!("{} live", it.request_id)));
        assert_eq!(Vec::from_iter(all).join(", "), expected, "{steps}");
    }
}

#[test]
fn an_ending_is_the_live_match_with_its_outcome_and_the_games_annotations() {
    let matches = watching();
    matches.observe(Change::Applied(server("s", "Allocated a")));
    let mut expected = json!({
        "requestId": "a", "namespace": "games", "state": "ALLOCATED", "fleet": "arena",
        "revision": "arena-x", "gameServer": "s", "nodeName": "metal",
        "startTime": "2030-01-01T00:00:00+00:00",
    });
    assert_eq!(json!(matches.live("").unwrap().matches), json!([expected]));
    matches.observe(Change::Applied(server("s", "Shutdown a")));
    let mut ended = take(&matches, &[]).remove(0).r#match.unwrap();
    assert!(ended.end_time.take().is_some());
    expected["state"] = json!("ENDED");
    expected["outcome"] = json!("COMPLETED");
    expected["message"] = json!("the game shut down");
    expected["annotations"] = json!({"agones.dev/sdk-result": "3:1"});
    assert_eq!(json!(ended), expected);
}

#[test]
fn nothing_is_listed_while_the_watch_is_lost_and_pages_cover_every_match() {
    let matches = Matches::default();
    assert_eq!(matches.live(""), None);
    let servers = (0..=PAGE_SIZE).map(|it| server(&it.to_string(), "Allocated a"));
    matches.observe(Change::Listed(servers.collect()));
    let first = matches.live("").unwrap();
    let last = matches.live(&first.next_page_token).unwrap();
    assert_eq!((first.matches.len(), last.matches.len()), (PAGE_SIZE, 1));
    assert!(last.next_page_token.is_empty() && !first.matches.contains(&last.matches[0]));
    matches.observe(Change::Lost("cut".into()));
    assert_eq!(matches.live(""), None);
}

#[test]
fn endings_stay_until_they_are_stored_and_memory_is_bounded() {
    let matches = watching();
    for id in 0..MAX_REQUESTS_PER_SERVER + MAX_ENDINGS + 5 {
        matches.observe(Change::Applied(server("s", &format!("Allocated {id}"))));
    }
    assert_eq!(
        matches.live("").unwrap().matches.len(),
        MAX_REQUESTS_PER_SERVER
    );
    let mut batch = take(&matches, &[]);
    assert_eq!(batch, take(&matches, &[]));
    assert_eq!(batch[0].r#match.as_ref().unwrap().request_id, "5");
    let mut count = 0;
    while !batch.is_empty() {
        count += batch.len();
        batch = take(&matches, &batch);
    }
    assert_eq!(count, MAX_ENDINGS);
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_an_ending_but_not_for_ever() {
    let matches = watching();
    assert_eq!(matches.take_endings(Default::default()).await, []);
    let mut waiting = pin!(matches.take_endings(Default::default()));
    matches.observe(Change::Applied(server("s", "Allocated a")));
    assert_eq!((&mut waiting).now_or_never(), None);
    matches.observe(Change::Applied(server("s", "Shutdown a")));
    assert_eq!(waiting.now_or_never().unwrap().len(), 1);
}

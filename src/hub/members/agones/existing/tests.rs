//! Checks what each call asks of the member's API server.

use axum::extract::Path;
use axum::routing::get;
use axum::{Json, Router};
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::members::agones::tests::{attempt, request};

/// The request id has the server `old` from the attempt `first`, and `new` from `second`.
struct Cluster {
    claims: ExistingClaims,
    calls: Arc<Mutex<Vec<String>>>,
}

fn server(name: &str) -> Option<serde_json::Value> {
    let (id, expires) = match name {
        "old" => ("first", "2030-01-01T00:00:10Z"),
        "new" => ("second", "2030-01-01T00:00:20Z"),
        _ => return None,
    };
    let claim = Claim {
        expires: expires.parse().unwrap(),
        ..claims::new(&request(), &attempt(id))
    };
    let annotations = json!({
        "agones.dev/last-allocated": expires,
        "roadstead.dev/claim": claim.to_annotation(),
    });
    let metadata = json!({"namespace": "games", "name": name, "annotations": annotations});
    Some(json!({"metadata": metadata, "status": {"state": "Allocated"}}))
}

impl Cluster {
    fn new() -> Self {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let (lists, others) = (calls.clone(), calls.clone());
        let list = move |uri: Uri| async move {
            // A list that names a version may come from a cache that lags.
            assert!(!uri.query().unwrap().contains("resourceVersion"));
            lists.lock().push("LIST".to_owned());
            Json(json!({"metadata": {}, "items": [server("new"), server("old")]}))
        };
        let one = move |method: Method, Path(name): Path<String>| async move {
            others.lock().push(format!("{method} {name}"));
            let missing = json!({"status": "Failure", "reason": "NotFound", "code": 404});
            (server(&name).map(Json)).ok_or((StatusCode::NOT_FOUND, Json(missing)))
        };
        let path = "/apis/agones.dev/v1/namespaces/games/gameservers";
        let api = Router::new()
            .route(path, get(list))
            .route(&format!("{path}/{{name}}"), axum::routing::any(one));
        let servers = Servers::with_client(kube::Client::new(api, "games"));
        let claims = ExistingClaims::new("eu", servers, Arc::new(true.into()), Counter::default());
        Self { claims, calls }
    }

    /// Describes the outcome, and the requests that were made since the last one.
    fn saw(&self, outcome: Result<Allocation, Error>) -> String {
        let answer = match outcome {
            Ok(allocation) => allocation.game_server,
            Err(Error::Refused(refusal)) => format!("{:?}", refusal.reason),
            Err(unknown) => panic!("{unknown}"),
        };
        let calls = std::mem::take(&mut *self.calls.lock());
        format!("{answer}: {}", calls.join(", "))
    }
}

fn earlier(attempt: Option<&str>, game_server: Option<&str>) -> Earlier {
    Earlier {
        attempt: attempt.map(Into::into),
        game_server: game_server.map(Into::into),
    }
}

fn repeating(earlier: Earlier) -> Attempt {
    Attempt {
        repeats: Some(earlier),
        ..attempt("fresh")
    }
}

#[tokio::test]
async fn a_repeat_finds_only_the_claim_of_its_attempt_and_writes_nothing() {
    let cluster = Cluster::new();
    for (id, name, expected) in [
        (Some("first"), Some("old"), "old: GET old"),
        (Some("first"), None, "old: LIST"),
        (None, None, "new: LIST"),
        (Some("first"), Some("new"), "NotFound: GET new"),
        (Some("first"), Some("gone"), "NotFound: GET gone"),
        (Some("other"), None, "NotFound: LIST"),
    ] {
        let (request, earlier) = (request(), earlier(id, name));
        let retried = cluster.claims.retry(&request, &earlier).await;
        let retried = retried.and_then(|it| it.ok_or_else(not_found));
        assert_eq!(cluster.saw(retried), expected);
        let (key, attempt) = (request.key(), repeating(earlier));
        assert_eq!(
            cluster.saw(cluster.claims.get(&key, &attempt).await),
            expected
        );
    }
}

#[tokio::test]
async fn a_reminder_costs_nothing_and_another_request_under_the_id_is_refused() {
    let cluster = Cluster::new();
    let request = Request {
        behind_others: true,
        fleet: Some("lobby".into()),
        ..request()
    };
    let (reminder, retry) = (
        earlier(Some("never"), None),
        earlier(Some("first"), Some("old")),
    );
    assert_eq!(cluster.claims.retry(&request, &reminder).await, Ok(None));
    let reused = cluster.claims.retry(&request, &retry).await;
    assert_eq!(
        cluster.saw(reused.map(Option::unwrap)),
        "RequestIdReused: GET old"
    );
}

#[tokio::test]
async fn a_get_that_repeats_nothing_is_recorded_on_the_preferred_or_latest_claim() {
    let cluster = Cluster::new();
    let found = cluster.claims.get(&request().key(), &attempt("get")).await;
    assert_eq!(cluster.saw(found), "new: LIST, PATCH new");
    for (prefers, expected) in [
        ("first", "old: LIST, PATCH old"),
        ("gone", "new: LIST, LIST, PATCH new"),
    ] {
        let attempt = Attempt {
            prefers: Some(prefers.into()),
            ..attempt("get")
        };
        let found = cluster.claims.get(&request().key(), &attempt).await;
        assert_eq!(cluster.saw(found), expected);
    }
}

#[tokio::test]
async fn a_commit_does_not_deny_a_live_match() {
    let (cluster, key) = (Cluster::new(), request().key());
    let attempt = repeating(earlier(Some("first"), Some("old")));
    for (name, expected) in [("old", "old: GET old"), ("new", "NotFound: GET old")] {
        let committed = cluster.claims.commit(&key, name, &attempt).await;
        assert_eq!(cluster.saw(committed), expected);
    }
}

#[tokio::test]
async fn a_release_or_a_revocation_deletes_only_the_server_of_its_attempt() {
    let (cluster, key) = (Cluster::new(), request().key());
    for (id, name, expected) in [
        ("first", Some("old"), "old: GET old, PATCH old, DELETE old"),
        ("first", None, "old: LIST, PATCH old, DELETE old"),
        ("other", None, "NotFound: LIST"),
    ] {
        let released = cluster.claims.release(&key, &earlier(Some(id), name)).await;
        assert_eq!(cluster.saw(released), expected);
    }
    cluster.claims.revoke(&key, "first").await.unwrap();
    assert_eq!(*cluster.calls.lock(), ["LIST", "PATCH old", "DELETE old"]);
    assert_eq!(cluster.claims.abandoned.get(), 1);
}

use axum::body::{Body, to_bytes};
use roadstead_platform::transport::Peer;
use tower::ServiceExt;

use super::*;
use crate::gate::MAX_BODY_BYTES;

const ALLOCATIONS: &str = "/v1/namespaces/games/allocations";

fn call(method: &str, path: &str, body: impl Into<Body>) -> http::Request<Body> {
    let head = http::Request::builder().method(method).uri(path);
    head.header("authorization", "Bearer matchmaker")
        .body(body.into())
        .unwrap()
}

async fn send(router: &Router, request: http::Request<Body>) -> (u16, Value) {
    let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
    assert_eq!(head.headers["content-type"], "application/json");
    let body: Value = serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap();
    let says_when = body["details"][1].get("retryDelay").is_some();
    assert_eq!(head.headers.contains_key("retry-after"), says_when);
    (head.status.as_u16(), body)
}

async fn allocate(router: &Router, body: Value) -> (u16, Value) {
    send(router, call("POST", ALLOCATIONS, body.to_string())).await
}

#[tokio::test]
async fn allocates_finds_and_releases() {
    let (router, _) = start();
    let mut reply = json!({
        "requestId": "match-81", "state": "ALLOCATED", "cluster": "eu", "gameServer": "arena-x7k2p",
        "address": "203.0.113.7", "ports": [{"name": "game", "port": 7031}],
    });
    let request = json!({"requestId": "match-81", "fleet": "arena"});
    assert_eq!(allocate(&router, request).await, (200, reply.clone()));
    let path = format!("{ALLOCATIONS}/match-81");
    assert_eq!(
        send(&router, call("GET", &path, "")).await,
        (200, reply.clone())
    );
    reply["state"] = json!("RELEASED");
    assert_eq!(send(&router, call("DELETE", &path, "")).await, (200, reply));
}

#[tokio::test]
async fn a_commit_names_its_server_and_needs_the_right_to_allocate() {
    let (router, _) = start();
    let path = format!("{ALLOCATIONS}/match-81:commit");
    let commit = || call("POST", &path, r#"{"cluster": "us", "gameServer": "b"}"#);
    let (status, reply) = send(&router, commit()).await;
    let named = json!([reply["requestId"], reply["cluster"], reply["gameServer"]]);
    assert_eq!((status, named), (200, json!(["match-81", "us", "b"])));

    let (mut by_viewer, token) = (commit(), "Bearer viewer".parse().unwrap());
    by_viewer.headers_mut().insert("authorization", token);
    assert_eq!(send(&router, by_viewer).await.0, 403);
}

#[tokio::test]
async fn null_means_unset_and_a_missing_id_is_made_up() {
    let (router, _) = start();
    let request =
        json!({"requestId": null, "selectors": [{"matchExpressions": null}], "fleet": null});
    let (_, first) = allocate(&router, request.clone()).await;
    let (status, second) = allocate(&router, request).await;
    assert_eq!(status, 200, "{second}");
    assert_ne!(first["requestId"], second["requestId"]);
}

#[tokio::test]
async fn errors_are_google_statuses() {
    let (router, _) = start();
    for (reason, code, status, retry) in ERRORS {
        let mut details = vec![json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": reason, "domain": "roadstead.dev", "metadata": {"eu": "full"},
        })];
        details.extend(retry.then(
            || json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1s"}),
        ));
        assert_eq!(
            allocate(&router, json!({"requestId": reason, "fleet": "arena"})).await,
            (
                status,
                json!({"code": code, "message": "as asked", "details": details})
            ),
        );
    }
}

#[tokio::test]
async fn a_bad_body_names_its_field_and_reaches_no_allocator() {
    let (router, allocator) = start();
    let too_large = format!(r#"{{"fleet": "a"}}{}"#, " ".repeat(MAX_BODY_BYTES));
    for (body, field) in [
        ("", "body"),
        (r#"{"fleet": "#, "body"),
        (r#"{"fleet": "a"} x"#, "body"),
        (r#"["fleet"]"#, "body"),
        (r#"{"fleet": "a", "fleet": "b"}"#, "body"),
        (&"[".repeat(100_000), "body"),
        (&too_large, "body"),
        ("{}", "fleet"),
        (r#"{"fleet": 7}"#, "fleet"),
        (r#"{"fleet": "a", "flet": "b"}"#, "flet"),
        (r#"{"selectors": [{"labels": {}}]}"#, "selectors[0].labels"),
        (
            r#"{"selectors": [{"matchLabels": {"a": null}}]}"#,
            "selectors[0].matchLabels.a",
        ),
        (r#"{"fleet": "a", "namespace": "other"}"#, "namespace"),
        (r#"{"fleet": "a", "timeout": "soon"}"#, "timeout"),
        (r#"{"fleet": "a", "timeout": "0s"}"#, "timeout"),
        (r#"{"fleet": "a", "timeout": "-1s"}"#, "timeout"),
        (r#"{"fleet": "a", "timeout": "301s"}"#, "timeout"),
    ] {
        let (status, error) = send(&router, call("POST", ALLOCATIONS, body.to_owned())).await;
        let named = &error["details"][1]["fieldViolations"][0]["field"];
        assert_eq!((status, named), (400, &json!(field)), "{error}");
    }
    assert!(allocator.calls.lock().is_empty());
}

#[tokio::test]
async fn a_body_may_fill_the_limit() {
    let request = r#"{"fleet": "a"}"#;
    let body = " ".repeat(MAX_BODY_BYTES - request.len()) + request;
    assert_eq!(
        send(&start().0, call("POST", ALLOCATIONS, body)).await.0,
        200
    );
}

#[tokio::test]
async fn a_bad_url_gets_a_json_error() {
    let (router, allocator) = start();
    for (method, path, status) in [
        ("GET", "/", 404),
        ("GET", ALLOCATIONS, 405),
        ("PUT", "/v1/namespaces/games/allocations/a", 405),
        ("POST", "/v1/namespaces/games/allocations?dryRun=true", 400),
        ("POST", "/v1/namespaces/Games/allocations", 400),
        ("GET", "/v1/namespaces/games/allocations/%FF", 400),
        ("DELETE", "/v1/namespaces/games/allocations/a%2Fb", 400),
    ] {
        let (got, error) = send(&router, call(method, path, r#"{"fleet": "a"}"#)).await;
        assert_eq!(got, status, "{method} {path}: {error}");
    }
    assert!(allocator.calls.lock().is_empty());
}

#[tokio::test]
async fn a_caller_needs_credentials_and_the_verb_in_the_namespace() {
    let (router, allocator) = start();
    let member_of = |group: &str| Peer::Caller {
        name: "ada".into(),
        groups: vec![group.into()],
    };
    let cases = [
        (Peer::Anonymous, None, "GET", "games", 401),
        (Peer::Untrusted, None, "GET", "games", 401),
        (Peer::Hub, None, "GET", "games", 401),
        (
            Peer::Anonymous,
            Some("Bearer stranger"),
            "GET",
            "games",
            401,
        ),
        (
            Peer::Anonymous,
            Some("Basic matchmaker"),
            "GET",
            "games",
            401,
        ),
        (
            Peer::Untrusted,
            Some("bearer matchmaker"),
            "DELETE",
            "games",
            200,
        ),
        (
            Peer::Anonymous,
            Some("Bearer matchmaker"),
            "DELETE",
            "other",
            403,
        ),
        (Peer::Anonymous, Some("Bearer viewer"), "GET", "games", 200),
        (
            Peer::Anonymous,
            Some("Bearer viewer"),
            "DELETE",
            "games",
            403,
        ),
        (Peer::Anonymous, Some("Bearer viewer"), "POST", "games", 403),
        (member_of("studio"), None, "POST", "games", 200),
        (
            member_of("visitors"),
            Some("Bearer matchmaker"),
            "POST",
            "games",
            403,
        ),
    ];
    for (peer, authorization, method, namespace, status) in cases {
        let id = if method == "POST" { "" } else { "/a" };
        let path = format!("/v1/namespaces/{namespace}/allocations{id}");
        let mut request = call(method, &path, r#"{"fleet": "a"}"#);
        request.headers_mut().clear();
        if let Some(value) = authorization {
            request
                .headers_mut()
                .insert("authorization", value.parse().unwrap());
        }
        request.extensions_mut().insert(peer.clone());
        let (got, body) = send(&router, request).await;
        assert_eq!(
            got, status,
            "{peer:?} {authorization:?} {method} {path}: {body}"
        );
        assert_eq!(
            allocator.calls.lock().drain(..).count(),
            usize::from(status == 200)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_is_the_earliest_given() {
    let (router, allocator) = start();
    for (timeout, grpc_timeout, millis) in [
        (None, None, 10_000),
        (Some("1.5s"), None, 1500),
        (Some("60s"), Some("2S"), 2000),
        (Some("1s"), Some("1M"), 1000),
        (None, Some("300m"), 300),
        (None, Some("99999999H"), 10_000),
    ] {
        let body = json!({"requestId": "silent", "fleet": "a", "timeout": timeout});
        let mut request = call("POST", ALLOCATIONS, body.to_string());
        if let Some(value) = grpc_timeout {
            request
                .headers_mut()
                .insert("grpc-timeout", value.parse().unwrap());
        }
        assert_eq!(send(&router, request).await.0, 504);
        assert_eq!(
            allocator.calls.lock().pop(),
            Some(Duration::from_millis(millis))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_ends_is_refused() {
    let chunk = || Ok::<_, std::io::Error>(vec![b' '; 1 << 16]);
    let endless = Body::from_stream(futures::stream::repeat_with(chunk));
    let stalled = Body::from_stream(futures::stream::pending::<std::io::Result<Vec<u8>>>());
    for body in [endless, stalled] {
        assert_eq!(
            send(&start().0, call("POST", ALLOCATIONS, body)).await.0,
            400
        );
    }
}

#[tokio::test]
async fn a_wrong_method_is_told_the_right_ones() {
    let (router, _) = start();
    for (method, last, allowed) in [
        ("POST", "a", "GET,HEAD,DELETE"),
        ("PUT", "a", "GET,HEAD,DELETE"),
        ("GET", "a:commit", "POST"),
        ("OPTIONS", "a:commit", "POST"),
    ] {
        let request = call(method, &format!("{ALLOCATIONS}/{last}"), "");
        let answer = tower::ServiceExt::oneshot(router.clone(), request)
            .await
            .unwrap();
        assert_eq!(answer.status(), 405, "{method} {last}");
        assert_eq!(answer.headers()["allow"], allowed, "{method} {last}");
    }
}

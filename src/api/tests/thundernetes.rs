use super::foreign::*;
use super::*;

const PATH: &str = "/api/v1/allocate";
const SESSION: &str = "0C9B2F4E-7a51-4c0e-9d3b-2f6a8e1d4b70";
const OTHER: &str = "11111111-2222-4333-8444-555555555555";

fn shop(seen: &[&'static str], possible: &[&'static str]) -> Shop {
    let server = Allocation {
        labels: pairs(&[("roadstead.dev/build-id", BUILD)]),
        ..server()
    };
    Shop {
        server,
        build_in: (seen.into(), possible.into()),
        ..Shop::default()
    }
}

fn order(session: &str, build: &str, cookie: &str) -> String {
    format!(r#"{{"sessionID": "{session}", "buildID": "{build}", "sessionCookie": "{cookie}"}}"#)
}

/// The status and the body.
async fn send(router: &Router, method: &str, user: &str, body: String) -> (u16, String) {
    let (status, headers, body) = exchange(router, head(method, PATH, user), body).await;
    assert_eq!(headers["access-control-allow-origin"], "*");
    (status, String::from_utf8(body.into()).unwrap())
}

async fn allocate(router: &Router, body: String) -> (u16, String) {
    send(router, "POST", "matchmaker", body).await
}

fn reply(port: u16) -> (u16, String) {
    let text =
        format!(r#"{{"IPV4Address":"203.0.113.7","Ports":"80:{port}","SessionID":"{SESSION}"}}"#);
    (200, text)
}

#[tokio::test]
async fn a_session_gets_one_server_whatever_its_cookie() {
    let (router, shop) = shop(&["games"], &[]).open();
    let body = format!(
        r#"{{"SESSIONid": "{SESSION}", "BuildId": "{}", "sessioncookie": "é",
            "InitialPlayers": ["a", "b"], "region": 1}} and more"#,
        BUILD.to_uppercase()
    );
    assert_eq!(allocate(&router, body).await, reply(7001));
    let seen = shop.last_request();
    assert_eq!((&*seen.namespace, &*seen.request_id), ("games", SESSION));
    assert_eq!(seen.selectors[0].match_labels, shop.server.labels);
    let session = seen.session.unwrap();
    assert_eq!(session.cookie, "é");
    assert_eq!(session.initial_players, ["a", "b"]);

    let bare = json!({"sessionID": SESSION, "buildID": BUILD, "initialPlayers": null});
    for body in [order(SESSION, BUILD, "another"), bare.to_string()] {
        let answer = send(&router, "PATCH", "matchmaker", body).await;
        assert_eq!(answer, reply(7001));
    }
    assert_eq!(shop.given.lock().len(), 1);
}

#[tokio::test]
async fn a_session_is_not_given_another_builds_server_or_a_hold() {
    let (router, shop) = shop(&["games"], &["games"]).open();
    allocate(&router, order(SESSION, BUILD, "a")).await;
    assert_eq!(allocate(&router, order(SESSION, OTHER, "a")).await.0, 409);
    for (_, allocation) in shop.given.lock().values_mut() {
        allocation.state = State::Held;
    }
    for cookie in ["a", "b"] {
        let (status, _) = allocate(&router, order(SESSION, BUILD, cookie)).await;
        assert_eq!(status, 409);
    }
}

#[tokio::test]
async fn a_session_spills_into_the_next_permitted_namespace_and_stays_there() {
    let (router, shop) = shop(&["another-tenant", "games", "games-2"], &[]).open();
    shop.failures.lock().insert("games", Reason::NoCapacity);
    let body = order(SESSION, BUILD, "");
    assert_eq!(allocate(&router, body.clone()).await, reply(7001));
    shop.failures.lock().clear();
    assert_eq!(allocate(&router, body).await, reply(7001));
    let requests = shop.requests.lock();
    let asked: Vec<&str> = requests.iter().map(|it| &*it.namespace).collect();
    assert_eq!(asked, ["games", "games-2"]);
}

#[tokio::test]
async fn a_session_that_is_sent_twice_at_once_gets_one_server() {
    let (router, shop) = shop(&["another-tenant", "games", "games-2"], &[]).open();
    // One call finds the first namespace full, and the other finds a server there.
    shop.refusals.lock().push(Reason::NoCapacity);
    let call = || allocate(&router, order(SESSION, BUILD, ""));
    assert_eq!(tokio::join!(call(), call()), (reply(7001), reply(7001)));
    assert_eq!(shop.given.lock().len(), 1);
    let last = shop.last_request();
    assert_eq!(last.namespace, "games-2");
    assert_eq!(last.other_namespaces, ["games"]);
}

#[tokio::test(start_paused = true)]
async fn a_session_that_is_refused_and_found_nowhere_is_tried_until_the_deadline() {
    for (refusals, status) in [(3, 200), (1000, 500)] {
        let (router, shop) = shop(&["games", "games-2"], &[]).open();
        *shop.refusals.lock() = vec![Reason::RequestIdReused; refusals];
        assert_eq!(allocate(&router, order(SESSION, BUILD, "")).await.0, status);
        assert!((4..40).contains(&shop.requests.lock().len()));
    }
}

#[tokio::test]
async fn a_repeat_is_found_in_a_namespace_whose_fleets_are_unknown() {
    let (router, shop) = shop(&["games"], &["games-2"]).open();
    allocate(&router, order(SESSION, BUILD, "")).await;
    assert_eq!(shop.last_request().other_namespaces, ["games-2"]);
    let (mut key, given) = shop.given.lock().drain().next().unwrap();
    key.namespace = "games-2".into();
    shop.given.lock().insert(key, given);
    assert_eq!(
        allocate(&router, order(SESSION, BUILD, "")).await,
        reply(7001)
    );
    assert_eq!(shop.requests.lock().len(), 1);
}

#[tokio::test]
async fn only_namespaces_that_the_caller_may_use_are_searched() {
    for (user, seen, possible, expected) in [
        ("matchmaker", vec![], vec![], 404),
        ("matchmaker", vec!["other"], vec!["other"], 404),
        ("matchmaker", vec!["other"], vec!["games"], 200),
        ("viewer", vec!["games"], vec![], 404),
        ("stranger", vec!["games"], vec![], 401),
    ] {
        let (router, shop) = shop(&seen, &possible).open();
        let (status, text) = send(&router, "POST", user, order(SESSION, BUILD, "")).await;
        assert_eq!(status, expected, "{user} {seen:?} {possible:?}");
        assert_eq!(text.starts_with(&format!("{status} - ")), status != 200);
        assert_eq!(shop.requests.lock().is_empty(), status != 200);
    }
}

#[tokio::test]
async fn failures_have_the_statuses_of_thundernetes() {
    use Reason::*;
    for (first, second, status) in [
        (NoCapacity, NoCapacity, 429),
        (NoCapacity, NoPolicy, 429),
        (NoPolicy, NoCapacity, 429),
        (NoPolicy, NoPolicy, 500),
        // The first may have the session, so the second is not asked.
        (Unreachable, NoCapacity, 500),
        (Overloaded, NoCapacity, 500),
        (Deadline, NoCapacity, 500),
    ] {
        let (router, shop) = shop(&["games", "games-2"], &[]).open();
        *shop.failures.lock() = [("games", first), ("games-2", second)].into();
        let answer = allocate(&router, order(SESSION, BUILD, "")).await;
        assert_eq!(answer, (status, format!("{status} - as asked")));
    }
}

#[tokio::test]
async fn bad_input_is_named() {
    let (router, shop) = shop(&["games"], &[]).open();
    let players = json!({"sessionID": SESSION, "buildID": BUILD, "initialPlayers": "a"});
    for (field, body) in [
        ("body", String::new()),
        ("body", "{".into()),
        ("body", "[]".into()),
        ("sessionID", "{}".into()),
        ("sessionID", order(&SESSION.replace('-', ""), BUILD, "")),
        ("sessionID", order(&OTHER.replace("-4", "-1"), BUILD, "")),
        ("buildID", order(SESSION, &OTHER.replace("-8", "-c"), "")),
        ("sessionCookie", order(SESSION, BUILD, &"a".repeat(9000))),
        ("initialPlayers", players.to_string()),
    ] {
        let (status, text) = allocate(&router, body).await;
        assert_eq!(status, 400);
        assert!(text.starts_with(&format!("400 - {field}: ")), "{text}");
    }
    let get = send(&router, "GET", "matchmaker", order(SESSION, BUILD, "")).await;
    assert_eq!(get.0, 400);
    let preflight = send(&router, "OPTIONS", "stranger", order(SESSION, BUILD, "")).await;
    assert_eq!(preflight, (200, String::new()));
    assert!(shop.requests.lock().is_empty());
}

#[tokio::test]
async fn the_reply_has_a_number_that_players_can_reach_and_each_port_once() {
    let public = address("ExternalIP", "203.0.113.7");
    let private = address("InternalIP", "10.0.0.7");
    let name = address("InternalDNS", "node.example");
    for (own, all, expected) in [
        ("198.51.100.1", vec![public.clone()], "198.51.100.1"),
        ("a.example", vec![private.clone(), public], "203.0.113.7"),
        ("a.example", vec![private.clone()], "a.example"),
        ("node.example", vec![name, private], "10.0.0.7"),
    ] {
        let mut shop = shop(&["games"], &[]);
        (shop.server.address, shop.server.addresses) = (own.into(), all);
        let passthrough = Port {
            port: 7002,
            ..Port::default()
        };
        (shop.server.ports).extend([passthrough.clone(), passthrough]);
        let (_, text) = allocate(&shop.open().0, order(SESSION, BUILD, "")).await;
        let reply: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(reply["IPV4Address"], expected);
        assert_eq!(reply["Ports"], "80:7001,7002:7002");
    }
}

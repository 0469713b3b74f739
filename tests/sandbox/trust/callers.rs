//! Each refusal on every route, and the ways in which a matchmaker gets and loses its access.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;
use tonic::Code;

use super::*;

/// The first fields of every request of the API.
#[derive(Clone, prost::Message)]
struct Call {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(string, tag = "2")]
    request_id: String,
    #[prost(string, tag = "3")]
    fleet_or_cluster: String,
    #[prost(string, tag = "4")]
    policy_or_server: String,
}

/// What a route says to a valid request for something that does not exist.
type Answer = (u16, Code);
const UNKNOWN: Answer = (401, Code::Unauthenticated);
const FORBIDDEN: Answer = (403, Code::PermissionDenied);
const ADMITTED: Answer = (404, Code::NotFound);

async fn grpc(api: &Api, token: Option<&str>, path: &str, call: Call) -> Code {
    let mut client = tonic::client::Grpc::new(api.channel().await);
    let mut request = tonic::Request::new(call);
    if let Some(token) = token {
        let header = format!("Bearer {token}").parse().unwrap();
        request.metadata_mut().insert("authorization", header);
    }
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<Call, ()>::default();
    let reply = client.unary(request, path.parse().unwrap(), codec).await;
    reply.map_or_else(|status| status.code(), |_| Code::Ok)
}

async fn every_route_says(
    expected: Answer,
    to: &str,
    api: &Api,
    token: Option<&str>,
    namespace: &str,
) {
    let api = token.map_or_else(|| api.clone(), |token| api.with_token(token));
    let api = api.in_namespace(namespace);
    looking_says(expected, to, &api, token, namespace).await;
    let (allocate, commit) = (
        json!({"fleet": "none"}),
        json!({"cluster": "eu", "gameServer": "none"}),
    );
    for (method, path, body, rpc, [third, fourth]) in [
        (Method::POST, "", Some(&allocate), "Allocate", ["none", ""]),
        (Method::GET, "/id", None, "GetAllocation", ["", ""]),
        (
            Method::POST,
            "/id:commit",
            Some(&commit),
            "Commit",
            ["eu", "none"],
        ),
        (Method::DELETE, "/id", None, "Release", ["", ""]),
    ] {
        let mut request = as_admin(api.request(method, &format!("/allocations{path}")));
        if let Some(body) = body {
            request = request.json(body);
        }
        let reply = Reply::of(request).await.unwrap();
        let call = Call {
            namespace: namespace.into(),
            request_id: "id".into(),
            fleet_or_cluster: third.into(),
            policy_or_server: fourth.into(),
        };
        let code = grpc(
            &api,
            token,
            &format!("/roadstead.v1.AllocationService/{rpc}"),
            call,
        )
        .await;
        assert_eq!(
            (reply.status, code),
            expected,
            "{rpc} at {} to {to}: {}",
            api.url,
            reply.body
        );
    }

    // These each have their own answer for a caller that is let in.
    let refused = Some(expected).filter(|it| *it != ADMITTED);
    let agones = json!({"namespace": namespace});
    let under = |rest: &str| format!("/v1/namespaces/{namespace}/{rest}");
    for (method, path, body, rpc, [second, third]) in [
        (
            Method::POST,
            "/gameserverallocation".into(),
            Some(&agones),
            "allocation.AllocationService/Allocate",
            ["", ""],
        ),
        (
            Method::POST,
            under("allocations:explain"),
            Some(&allocate),
            "roadstead.v1.AllocationService/Explain",
            ["", "none"],
        ),
        (
            Method::GET,
            under("status"),
            None,
            "roadstead.v1.StatusService/GetStatus",
            ["", ""],
        ),
        (
            Method::POST,
            under("estimates"),
            Some(&allocate),
            "roadstead.v1.CapacityService/Estimate",
            ["none", ""],
        ),
    ] {
        let mut request = as_admin(api.request_at(method, &path));
        if let Some(body) = body {
            request = request.json(body);
        }
        let reply = Reply::of(request).await.unwrap();
        let call = Call {
            namespace: namespace.into(),
            request_id: second.into(),
            fleet_or_cluster: third.into(),
            ..Call::default()
        };
        let code = grpc(&api, token, &format!("/{rpc}"), call).await;
        let is_refusal = |it: &Answer| {
            [UNKNOWN, FORBIDDEN]
                .iter()
                .any(|no| no.0 == it.0 || no.1 == it.1)
        };
        let said = Some((reply.status, code)).filter(is_refusal);
        assert_eq!(said, refused, "{rpc} at {} to {to}: {reply:?}", api.url);
    }

    // Thundernetes's call names no namespace, and a build that is not granted does not exist.
    let id = "85ffe8da-c82f-4035-86c5-9d2b5f42d6f0";
    let request = as_admin(api.request_at(Method::POST, "/api/v1/allocate"));
    let reply = Reply::of(request.json(&json!({"buildID": id, "sessionID": id})));
    let status = reply.await.unwrap().status;
    assert_eq!(status == 401, expected == UNKNOWN, "{status} to {to}");

    // Only the cluster's API server may come this way, or say who is asking.
    for group in ["allocation.roadstead.dev", "allocation.agones.dev"] {
        let path = format!("/apis/{group}/v1/namespaces/{namespace}/gameserverallocations");
        let object = crate::aggregated::allocation(group, None, "none");
        let request = as_admin(api.request_at(Method::POST, &path)).json(&object);
        let reply = Reply::of(request).await.unwrap();
        let said = (reply.status, reply.body["reason"].as_str());
        assert_eq!(said, (401, Some("Unauthorized")), "{group} to {to}");
    }
}

/// With the headers by which an API server would name its administrator.
fn as_admin(request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
    (request.header("x-remote-user", "admin")).header("x-remote-group", "system:masters")
}

/// Once a caller is admitted, these two have an answer at a hub and none at an agent.
async fn looking_says(expected: Answer, to: &str, api: &Api, token: Option<&str>, namespace: &str) {
    let explain = api.request(Method::POST, "/allocations:explain");
    for (request, rpc) in [
        (
            explain.json(&json!({"fleet": "none"})),
            "AllocationService/Explain",
        ),
        (
            api.request(Method::GET, "/status"),
            "StatusService/GetStatus",
        ),
    ] {
        let reply = Reply::of(request).await.unwrap();
        let call = Call {
            namespace: namespace.into(),
            fleet_or_cluster: "none".into(),
            ..Call::default()
        };
        let code = grpc(api, token, &format!("/roadstead.v1.{rpc}"), call).await;
        let answer = match (reply.status, code) {
            (200, Code::Ok) | (400, Code::FailedPrecondition) => ADMITTED,
            refusal => refusal,
        };
        assert_eq!(
            answer, expected,
            "{rpc} at {} to {to}: {}",
            api.url, reply.body
        );
    }
}

/// The hub and an agent, each with the cluster whose RBAC it asks.
fn servers(sandbox: &Sandbox) -> [(&'static str, Api); 2] {
    [
        ("hub", sandbox.hub(0)),
        ("eu", sandbox.replica("eu-agent-0")),
    ]
}

async fn is_answered(api: &Api, status: u16) {
    eventually(&format!("{status} from {}", api.url), async || {
        let reply = api.allocate(json!({"fleet": "none"})).await;
        ensure!(reply.status == status, "{reply:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn every_route_refuses_whoever_is_not_a_granted_caller() {
    let sandbox = Sandbox::shared().await;
    let (hub, namespace) = (sandbox.cluster("hub").system(), sandbox.namespace.as_str());
    let trusted = published_ca(&hub).await;
    let ca = Pair::of(&hub.get("Secret", "roadstead-ca").await);
    let of_member = async |member: &str, name: &str| {
        Pair::of(&sandbox.cluster(member).system().get("Secret", name).await)
    };
    let (user, other_members_ca) = (
        ca.issue("user", "granted", 2999),
        of_member("us", "roadstead-agent-ca").await,
    );
    let estimator = Pair::of(&hub.get("Secret", "roadstead-estimator-eu").await);
    let posing_as_hub = other_members_ca.issue("hub.roadstead.internal", "granted", 2999);
    let pairs = [
        ("a granted user", user.clone(), ADMITTED),
        (
            "a user without a grant",
            ca.issue("user", "other", 2999),
            FORBIDDEN,
        ),
        (
            "an expired user",
            ca.issue("user", "granted", 2001),
            UNKNOWN,
        ),
        (
            "a stranger",
            Pair::authority("roadstead-ca").issue("user", "granted", 2999),
            UNKNOWN,
        ),
        (
            "the agent of eu",
            of_member("eu", "roadstead-agent-tls").await,
            UNKNOWN,
        ),
        (
            "the agent of us",
            of_member("us", "roadstead-agent-tls").await,
            UNKNOWN,
        ),
        ("a hub of another member's making", posing_as_hub, UNKNOWN),
        ("an estimator", estimator, UNKNOWN),
    ];
    let foreign_token = granted_token(&sandbox, "us").await;

    for (cluster, api) in servers(&sandbox) {
        grant(sandbox.cluster(cluster), "group", "Group", "granted").await;
        let granted = granted_token(&sandbox, cluster).await;
        let idle = sandbox.cluster(cluster).token("idle").await;
        is_answered(&api.with_token(&granted), ADMITTED.0).await;
        for (who, token, namespace, expected) in [
            (
                "a granted token",
                Some(granted.as_str()),
                namespace,
                ADMITTED,
            ),
            (
                "a token of another namespace",
                Some(granted.as_str()),
                "default",
                FORBIDDEN,
            ),
            (
                "a token without a grant",
                Some(idle.as_str()),
                namespace,
                FORBIDDEN,
            ),
            (
                "another cluster's token",
                Some(foreign_token.as_str()),
                namespace,
                UNKNOWN,
            ),
            ("a made-up token", Some("made-up"), namespace, UNKNOWN),
            ("nobody", None, namespace, UNKNOWN),
        ] {
            every_route_says(expected, who, &api.anonymous(), token, namespace).await;
        }
        for (who, pair, expected) in &pairs {
            let api = api_with(&sandbox, &api.url, &trusted, pair);
            every_route_says(*expected, who, &api, None, namespace).await;
        }
        let api = api_with(&sandbox, &api.url, &trusted, &user);
        every_route_says(
            FORBIDDEN,
            "a user of another namespace",
            &api,
            None,
            "default",
        )
        .await;
    }

    // An API server counts in its own cluster alone, and the user that it names needs a grant.
    for (cluster, expected) in [("hub", [201, 403]), ("eu", [401, 401])] {
        let state = sandbox.dir().join("state").join(cluster);
        let read = |name| std::fs::read_to_string(state.join(name)).unwrap();
        let pair = Pair {
            cert: read("front-proxy.crt"),
            key: read("front-proxy.key"),
        };
        let api = api_with(&sandbox, &sandbox.manifest().hubs[0], &trusted, &pair);
        let group = "allocation.roadstead.dev";
        let path = format!("/apis/{group}/v1/namespaces/{namespace}/gameserverallocations");
        for (users, expected) in ["granted", "other"].into_iter().zip(expected) {
            let request = (api.request_at(Method::POST, &path))
                .header("x-remote-user", "user")
                .header("x-remote-group", users)
                .header("content-type", "application/yaml")
                .body("spec: {required: {matchLabels: {agones.dev/fleet: none}}}");
            let reply = Reply::of(request).await.unwrap();
            assert_eq!(reply.status, expected, "{cluster}, {users}: {reply:?}");
        }
    }

    // The hub's own calls skip RBAC, so none of these may make one.
    let hub_itself = (
        "the hub",
        ca.issue("hub.roadstead.internal", "", 2999),
        ADMITTED,
    );
    for (who, pair, _) in pairs.iter().chain([&hub_itself]) {
        let api = api_with(&sandbox, &sandbox.manifest().agents["eu"], &trusted, pair);
        for rpc in ["Allocate", "Get", "Commit", "Release", "Revoke", "Pulse"] {
            let path = format!("/roadstead.member.v1.MemberService/{rpc}");
            let code = grpc(&api, None, &path, Call::default()).await;
            let expected = if *who == "the hub" {
                Code::Ok
            } else {
                Code::PermissionDenied
            };
            assert_eq!(code, expected, "{rpc} to {who}");
        }
    }
}

#[tokio::test]
async fn a_client_ca_brings_callers_that_need_a_grant_of_their_own() {
    let sandbox = Sandbox::shared().await;
    let (trusted, namespace) = (
        published_ca(sandbox.cluster("hub")).await,
        &sandbox.namespace,
    );
    let ca = Pair::authority("studio");
    // Without a prefix, this name and this group would each be allowed everywhere.
    let pair = ca.issue("matchmaker", "system:masters", 2999);
    for (cluster, api) in servers(&sandbox) {
        let (cluster, api) = (
            sandbox.cluster(cluster),
            api_with(&sandbox, &api.url, &trusted, &pair),
        );
        is_answered(&api, UNKNOWN.0).await;
        cluster
            .system()
            .apply(secret(
                "roadstead-client-ca",
                json!({"studio.crt": ca.cert}),
            ))
            .await;
        is_answered(&api, FORBIDDEN.0).await;
        every_route_says(FORBIDDEN, "a client CA's user", &api, None, namespace).await;
        grant(cluster, "studio", "User", "client-ca:studio.crt:matchmaker").await;
        is_answered(&api, ADMITTED.0).await;
        cluster
            .system()
            .delete("Secret", "roadstead-client-ca")
            .await;
        is_answered(&api, UNKNOWN.0).await;
    }
}

#[tokio::test]
async fn a_credential_is_renewed_by_name_and_withdrawn_for_good() {
    let sandbox = Sandbox::shared().await;
    let folder = tempfile::tempdir().unwrap();
    let (dir, namespace) = (folder.path().join("new"), &sandbox.namespace);
    let issue = async || {
        let flags = [
            "credential",
            "lobby",
            "-n",
            namespace,
            "-o",
            "json",
            "--dir",
        ];
        let made = sandbox
            .cli(&[&flags[..], &[dir.to_str().unwrap()]].concat())
            .await
            .json();
        let read = |name| std::fs::read_to_string(dir.join(name)).unwrap();
        let pair = Pair {
            cert: read("tls.crt"),
            key: read("tls.key"),
        };
        let api = api_with(
            &sandbox,
            &sandbox.manifest().hubs[0],
            &read("ca.crt"),
            &pair,
        );
        is_answered(&api, ADMITTED.0).await;
        (api, made)
    };
    let (first, made) = issue().await;
    let mode = std::fs::metadata(dir.join("tls.key"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
    is_answered(&first.in_namespace("default"), FORBIDDEN.0).await;
    assert_eq!(issue().await.1["user"], made["user"]);

    sandbox
        .cluster("hub")
        .delete("RoleBinding", text(&made["roleBinding"]))
        .await;
    assert_ne!(issue().await.1["user"], made["user"]);
    is_answered(&first, FORBIDDEN.0).await;

    let in_a_member = [
        "credential",
        "lobby",
        "--context",
        "eu",
        "--dir",
        dir.to_str().unwrap(),
    ];
    assert!(sandbox.cli(&in_a_member).await.failure().contains("no hub"));
}

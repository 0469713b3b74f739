//! What someone on call uses: `status`, `explain`, exit codes, traces and the manual.

mod manual;
mod traces;

use std::process::Stdio;

use anyhow::{Context, ensure};
use reqwest::Method;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::*;

/// The words are split at spaces. It works in the test's namespace.
fn command(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = roadstead(words.split(' '));
    command
        .args(["-n", &sandbox.namespace])
        .args(["--server", &sandbox.manifest().hubs[0]])
        .env("KUBECONFIG", sandbox.kubeconfig("hub"));
    command
}

async fn exits(sandbox: &Sandbox, words: &str, code: i32) -> String {
    let output = command(sandbox, words).output().await.unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{words}: {said}");
    said
}

/// Some fields of each item of a list, as in "eu UP, us DOWN".
fn brief(list: &Value, fields: &[&str]) -> String {
    let word = |value: &Value| value.to_string().replace('"', "");
    let item = |item: &Value| Vec::from_iter(fields.iter().map(|it| word(&item[it]))).join(" ");
    Vec::from_iter(list.as_array().into_iter().flatten().map(item)).join(", ")
}

fn has_row(table: &str, words: &[&str]) -> bool {
    let mut lines = table.lines();
    lines.any(|line| Vec::from_iter(line.split_whitespace()).starts_with(words))
}

async fn status_has(api: &Api, list: &str, fields: &[&str], expected: &str) -> Value {
    eventually(&format!("{list} to be {expected}"), async || {
        let status = Reply::of(api.request(Method::GET, "/status")).await?.body;
        ensure!(brief(&status[list], fields) == expected, "{status}");
        Ok(status)
    })
    .await
}

async fn explain(api: &Api, request: &Value) -> Reply {
    let call = api.request(Method::POST, "/allocations:explain");
    Reply::of(call.json(request)).await.unwrap()
}

const COUNTS: [&str; 4] = ["cluster", "ready", "allocated", "room"];

#[tokio::test]
async fn status_shows_each_caller_its_own_fleets_and_their_problems() {
    let sandbox = Sandbox::shared().await;
    let (hub, namespace) = (sandbox.hub(0), sandbox.namespace.as_str());
    let rival = format!("{namespace}-rival");
    sandbox.create_namespace(&rival).await;
    let secret = resource("Fleet", "secret", simulated_fleet(0, 1));
    sandbox
        .cluster("eu")
        .in_namespace(&rival)
        .apply(secret)
        .await;
    tokio::join!(
        sandbox.fleet("eu", "arena", simulated_fleet(1, 1)),
        sandbox.fleet("us", "arena", simulated_fleet(2, 3)),
    );
    let status = status_has(&hub, "fleets", &COUNTS, "eu 1 0 1, us 2 0 3").await;
    let members = brief(
        &status["members"],
        &["name", "region", "health", "estimate"],
    );
    assert_eq!(members, "eu eu-west UP FRESH, us us-east UP FRESH");
    assert!(text(&status["members"][0]["estimateAge"]).ends_with('s'));
    eventually("the estimators to count what fits", async || {
        let status = Reply::of(hub.request(Method::GET, "/status")).await?.body;
        ensure!(status["fleets"][1]["fits"].as_u64() > Some(3), "{status}");
        Ok(())
    })
    .await;
    let table = exits(&sandbox, "status --check", 0).await;
    let row = [namespace, "arena", "us", "2", "0", "3"];
    assert!(
        has_row(&table, &row) && table.ends_with("No problems.\n"),
        "{table}"
    );

    let mut watch = command(&sandbox, "status --watch");
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut watch_prints = async |words: &str| {
        eventually(&format!("the watch to print {words}"), async || {
            while !lines
                .next_line()
                .await?
                .context("it ended")?
                .contains(words)
            {}
            Ok(())
        })
        .await;
    };
    watch_prints("No problems.").await;
    hub.allocate(json!({"fleet": "arena"})).await.ok();
    watch_prints("FLEET_FULL").await;
    status_has(&hub, "fleets", &COUNTS, "eu 0 1 0, us 2 0 3").await;
    let table = exits(&sandbox, "status --check", 8).await;
    let step = format!("in eu: kubectl -n {namespace} describe fleet arena");
    assert!(table.contains(&step) && !table.contains('\x1b'), "{table}");

    for (no_color, coloured) in [("", true), ("1", false)] {
        let status = command(&sandbox, "status");
        let mut terminal = Command::new("python3");
        terminal
            .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
            .arg(status.as_std().get_program())
            .args(status.as_std().get_args())
            .env("KUBECONFIG", sandbox.kubeconfig("hub"))
            .envs([("TERM", "xterm"), ("NO_COLOR", no_color)])
            .envs([("HTTPS_PROXY", ""), ("https_proxy", "")])
            .stdin(Stdio::null());
        let screen = run(&mut terminal).await.ok();
        assert!(screen.contains("FLEET_FULL"), "{screen}");
        assert_eq!(screen.contains('\x1b'), coloured, "{screen:?}");
    }

    status_has(&hub.in_namespace(&rival), "fleets", &["name"], "secret").await;
    let everything = async |api: &Api| Reply::of(api.request_at(Method::GET, "/v1/status")).await;
    assert!(
        everything(&hub)
            .await
            .unwrap()
            .ok()
            .to_string()
            .contains(&rival)
    );
    let tenant = hub.with_token(&sandbox.cluster("hub").token("tenant").await);
    everything(&tenant).await.unwrap().refused(403, "FORBIDDEN");
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "tenant"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "roadstead-allocator"},
        "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": namespace}],
    });
    sandbox.cluster("hub").apply(binding).await;
    let own = eventually("the grant to work", async || {
        let reply = everything(&tenant).await?;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(reply.body)
    })
    .await;
    let fleets = brief(&own["fleets"], &["namespace"]);
    assert_eq!(fleets, format!("{namespace}, {namespace}"));
    assert!(!own.to_string().contains(&rival), "{own}");
}

#[tokio::test]
async fn explain_says_what_allocate_then_does_and_changes_nothing() {
    let sandbox = Sandbox::shared().await;
    let (hub, namespace) = (sandbox.hub(0), sandbox.namespace.as_str());
    let targets = json!([{"cluster": "eu"}, {"cluster": "us"}, {"cluster": "moon"}]);
    let equals = json!({"targets": targets, "order": "Latency", "maxLatencyMs": 100});
    sandbox.policy("equals", equals).await;
    tokio::join!(
        sandbox.fleet("eu", "arena", simulated_fleet(6, 6)),
        sandbox.fleet("us", "arena", simulated_fleet(6, 6)),
        sandbox.fleet("us", "duel", simulated_fleet(1, 1)),
    );
    status_has(&hub, "fleets", &["ready"], "6, 6, 1").await;
    status_has(&hub, "problems", &["reason"], "UNKNOWN_MEMBER").await;

    let near = |eu: u32| {
        let players = json!([{"id": "ana", "latencyMs": {"eu-west": eu, "us-east": 40}}]);
        json!({"fleet": "arena", "policy": "equals", "players": players})
    };
    for (request, order, skipped) in [
        (
            json!({"fleet": "arena"}),
            "eu READY null, us READY PRIORITY",
            "",
        ),
        (
            json!({"fleet": "duel"}),
            "us READY null, eu NO_SUCH_FLEET PROSPECTS",
            "",
        ),
        (
            near(90),
            "us READY null, eu READY LATENCY",
            "moon NOT_REGISTERED",
        ),
        (
            near(101),
            "us READY null",
            "moon NOT_REGISTERED, eu LATENCY_TOO_HIGH",
        ),
    ] {
        let said = explain(&hub, &request).await.ok();
        assert_eq!(
            brief(&said["order"], &["cluster", "reason", "behindBy"]),
            order
        );
        assert_eq!(brief(&said["skipped"], &["cluster", "reason"]), skipped);
    }
    let table = exits(&sandbox, "explain --fleet duel", 0).await;
    assert!(table.contains("would go to us."), "{table}");
    let row = ["2", "eu", "eu-west", "1", "100", "-", "NO_SUCH_FLEET"];
    assert!(has_row(&table, &row), "{table}");
    for member in ["eu", "us"] {
        assert_eq!(sandbox.servers(member, "arena", "Ready").await.len(), 6);
    }

    for id in ["a", "b", "c", "d", "e"] {
        let request = json!({"requestId": id, "fleet": "arena", "policy": "equals"});
        let before = explain(&hub, &request).await.ok();
        assert_eq!(before["order"][1]["behindBy"], "DRAW", "{before}");
        assert!(before["holders"].is_null(), "{before}");
        let given = hub.allocate(request.clone()).await.ok();
        assert_eq!(given["cluster"], before["order"][0]["cluster"], "{before}");
        let after = explain(&hub, &request).await.ok();
        assert_eq!(after["holders"], json!([given["cluster"]]));
    }
    let agent = sandbox.agent("eu").in_namespace(namespace);
    explain(&agent, &near(1)).await.refused(400, "NO_POLICY");

    let bad_token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&bad_token, "made-up").unwrap();
    let as_stranger = format!("status --token-file {}", bad_token.path().display());
    for (words, code) in [
        ("allocate --fleet duel --request-id duel", 0),
        ("status --token-file /nonexistent", 1),
        ("explain", 2),
        ("explain --fleet Arena", 2),
        (as_stranger.as_str(), 3),
        ("explain --fleet arena --policy none", 4),
        ("release none", 4),
        ("allocate --fleet arena --request-id duel", 5),
        ("allocate --fleet duel", 6),
        ("status --tls-server-name another.invalid", 7),
    ] {
        exits(&sandbox, words, code).await;
    }
}

/// One turn with the sandbox serves both halves.
#[tokio::test]
async fn a_request_can_be_followed_and_a_dead_member_is_named() {
    let sandbox = Sandbox::exclusive().await;
    tokio::join!(
        sandbox.fleet("eu", "arena", simulated_fleet(2, 3)),
        sandbox.fleet("us", "arena", simulated_fleet(1, 1)),
    );
    traces::follow_a_request(&sandbox).await;

    sandbox.cut("eu").await;
    let hub = sandbox.hub(1);
    let status = status_has(&hub, "members", &["name", "health"], "eu DOWN, us UP").await;
    let problem = &status["problems"][0];
    assert_eq!(
        brief(&json!([problem]), &["cluster", "reason"]),
        "eu MEMBER_DOWN"
    );
    assert!(text(&problem["nextStep"]).contains("eu"), "{problem}");
    let said = explain(&hub, &json!({"fleet": "arena"})).await.ok();
    assert_eq!(
        brief(&said["order"], &["cluster", "reason"]),
        "us READY, eu DOWN"
    );
}

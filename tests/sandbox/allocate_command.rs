//! `roadstead allocate`, `commit` and `release`.

use std::fs;
use std::path::Path;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use tokio::net::TcpListener;

use crate::harness::*;

fn path(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[tokio::test]
async fn an_administrator_needs_only_a_kubeconfig() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let cli = async |line: &str| {
        let words: Vec<_> = line.split(' ').chain(["-n", &sandbox.namespace]).collect();
        sandbox.cli(&words).await
    };
    let allocate = "allocate -l roadstead.dev/fleet=arena,!retired --request-id match-81 \
                    --label map=dust --annotation rules=a=b --timeout 1m";

    let reply = cli(&format!("{allocate} -o json")).await.json();
    assert_eq!(sandbox.hub(1).get("match-81").await.ok(), reply);
    let name = text(&reply["gameServer"]);
    let metadata = &sandbox.cluster("eu").get("GameServer", name).await["metadata"];
    assert_eq!(metadata["labels"]["map"], "dust");
    assert_eq!(metadata["annotations"]["rules"], "a=b");
    let shown = cli(allocate).await.ok();
    let address = format!("{}:{}", text(&reply["address"]), reply["ports"][0]["port"]);
    assert!(shown.contains(name) && shown.contains(&address), "{shown}");

    for (line, complaint) in [
        ("allocate --fleet arena", "\n  eu: NO_CAPACITY"),
        ("allocate --fleet arena --policy absent", "NO_POLICY"),
        ("allocate --fleet Arena", "INVALID_REQUEST: fleet"),
        ("allocate --fleet arena --label map", "KEY=VALUE"),
        ("allocate --fleet arena --context eu", "--server"),
        ("allocate", "--fleet"),
        ("release match-82", "NOT_FOUND"),
    ] {
        let said = cli(line).await.failure();
        assert!(said.contains(complaint), "{line}: {said}");
    }
    let full = cli("allocate --fleet arena -o json").await;
    let status: Value = serde_json::from_str(&full.stdout).unwrap();
    assert_eq!(
        (full.success, text(&status["details"][0]["reason"])),
        (false, "NO_CAPACITY")
    );

    let released = cli("release match-81 -o yaml").await.ok();
    assert!(released.contains("state: RELEASED"), "{released}");
    sandbox.cluster("eu").gone("GameServer", name).await;
}

#[tokio::test]
async fn seats_are_held_and_committed() {
    let sandbox = Sandbox::shared().await;
    let mut spec = simulated_fleet(2, 2);
    spec["template"]["spec"]["counters"] = json!({"seats": {"capacity": 4}});
    spec["template"]["spec"]["lists"] = json!({"players": {"capacity": 4}});
    sandbox.fleet("eu", "arena", spec).await;
    let cli = async |line: &str| {
        let words: Vec<_> = line.split(' ').chain(["-n", &sandbox.namespace]).collect();
        sandbox.cli(&words).await
    };
    let allocate = "allocate --fleet arena --share --counter seats=2 --wait --hold-for 5m \
                    --player ana:eu-west=20,us-east=110 --preferred-region eu-west";

    let first = format!("{allocate} --list-add players=ana --request-id party -o json");
    let held = cli(&first).await.json();
    assert_eq!(
        (text(&held["state"]), &held["lists"]["players"]["values"]),
        ("HELD", &json!(["ana"]))
    );
    let name = text(&held["gameServer"]);
    let shown = cli(allocate).await.ok();
    for fact in [name, "Expires", "4/4 (seats)"] {
        assert!(shown.contains(fact), "{shown}");
    }
    let commit = format!("commit party --cluster eu --game-server {name} -o json");
    assert_eq!(cli(&commit).await.json()["state"], "ALLOCATED");

    for (flags, complaint) in [
        ("--counter seats", "NAME=NUMBER"),
        ("--player ana", "ID:REGION=MS"),
        ("--hold-for 2h", "3600s"),
        ("--scheduling Random", "NewestNode"),
    ] {
        let said = cli(&format!("allocate --fleet arena {flags}"))
            .await
            .failure();
        assert!(said.contains(complaint), "{flags}: {said}");
    }
}

#[tokio::test]
async fn a_members_kubeconfig_leads_to_its_agent() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("us", "arena", simulated_fleet(1, 1)).await;
    let (namespace, agent) = (&sandbox.namespace, &sandbox.manifest().agents["us"]);
    let line =
        format!("allocate --fleet arena -n {namespace} --context us --server {agent} -o json");
    let reply = sandbox
        .cli(&line.split(' ').collect::<Vec<_>>())
        .await
        .json();
    assert_eq!(
        sandbox
            .agent("us")
            .get(text(&reply["requestId"]))
            .await
            .ok(),
        reply
    );
}

#[tokio::test]
async fn flags_need_no_kubeconfig() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let manifest = sandbox.manifest();
    let allocate = async |server: &str, flags: &[&str]| {
        let mut command =
            roadstead("allocate --fleet arena --request-id match-81 -o json".split(' '));
        command.args([
            "-n",
            &sandbox.namespace,
            "--server",
            server,
            "--ca",
            path(&manifest.ca),
        ]);
        run(command.args(flags)).await
    };
    let (hub, agent) = (&manifest.hubs[1], &manifest.agents["eu"]);
    let certificate = ["--cert", path(&manifest.cert), "--key", path(&manifest.key)];
    let reply = allocate(hub, &certificate).await.json();
    assert_eq!(allocate(agent, &certificate).await.json(), reply);

    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &token,
        sandbox.cluster("hub").token("ungranted").await + "\n",
    )
    .unwrap();
    let misnamed = [&certificate[..], &["--tls-server-name", "elsewhere.test"]].concat();
    for (flags, complaint) in [
        (&["--token-file", path(token.path())][..], "FORBIDDEN"),
        (&misnamed, "not valid for name"),
        (&[], "--kubeconfig"),
    ] {
        let said = allocate(hub, flags).await.failure();
        assert!(said.contains(complaint), "{flags:?}: {said}");
    }
}

/// A proxy that signs in for the command leaves it as a client certificate would: let in by the
/// API server, with no token to show the hub.
#[tokio::test]
async fn a_kubeconfig_without_a_token_borrows_one() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let client = sandbox.cluster("hub").client.clone();
    let forward = move |request: Request| async move {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, 1 << 20).await.unwrap();
        let reply = client.send(Request::from_parts(head, body.into())).await;
        reply.unwrap().map(Body::new)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = json!({
        "current-context": "hub",
        "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "admin", "namespace": sandbox.namespace}}],
        "clusters": [{"name": "hub", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "users": [{"name": "admin", "user": {}}],
    });
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(forward)).into_future());
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    fs::write(&kubeconfig, config.to_string()).unwrap();

    let mut command = roadstead("allocate --fleet arena -o json --kubeconfig".split(' '));
    let reply = run(command.arg(kubeconfig.path())).await.json();
    assert_eq!(
        sandbox.hub(0).get(text(&reply["requestId"])).await.ok(),
        reply
    );
}

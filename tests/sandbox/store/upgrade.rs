//! A federation from before the store, at commit 06f2dbc, starts its first one.

use jiff::{SignedDuration, Timestamp};

use super::*;

const AGENTS: [&str; 4] = ["eu-agent-0", "eu-agent-1", "us-agent-0", "us-agent-1"];
/// What that commit stored for a request that names only the fleet `arena`.
const FINGERPRINT: &str = "wxaLroKIMJf-qEywH8Eo";
const PAGE: &str = "roadstead-revocations-x7k2p";
const PAGE_LABEL: &str = "roadstead.dev/revocations";

fn attempt_id(number: usize) -> String {
    format!("{number:024x}")
}

fn page(name: &str, format: &str, entries: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {PAGE_LABEL: "true"}},
        "immutable": true,
        "data": {"format": format, "entries": entries},
    })
}

/// Allocates a Ready server by writing the claim that the old agent wrote. Returns its name.
async fn write_claim(
    sandbox: &Sandbox,
    member: &str,
    id: &str,
    attempt: usize,
    supersedes: Value,
) -> Value {
    let server = sandbox.servers(member, "arena", "Ready").await.remove(0);
    let name = &server["metadata"]["name"];
    let mut claim = json!({
        "requestId": id,
        "fingerprint": FINGERPRINT,
        "since": Timestamp::now() - SignedDuration::from_mins(2),
        "attempts": [{"id": attempt_id(attempt), "epoch": 1}],
    });
    if !supersedes.is_null() {
        claim["supersedes"] = supersedes;
    }
    let patch = json!({"status": {"state": "Allocated", "claims": [claim]}});
    let cluster = sandbox.cluster(member);
    let stored = cluster.patch("GameServer", text(name), patch.clone()).await;
    assert_eq!(stored["status"]["claims"], patch["status"]["claims"]);
    name.clone()
}

#[tokio::test]
async fn live_matches_are_adopted_and_stored_revocations_are_finished() {
    let sandbox = Sandbox::private(Options {
        bare: true,
        ..Options::default()
    })
    .await;
    let system = sandbox.cluster("hub").system();
    let processes = [&AGENTS[..], &["hub-0", "hub-node", "eu-node", "us-node"]].concat();
    join_all(processes.iter().map(|process| sandbox.start(process))).await;
    tokio::join!(
        sandbox.join("eu"),
        sandbox.join("us"),
        arenas(&sandbox, 4, 2)
    );
    tokio::join!(
        sandbox.stop("hub-0"),
        join_all(AGENTS.map(|it| sandbox.stop(it)))
    );

    // The hub gave up on two attempts at `eu`. One request went on to `us`, and one was refused.
    let expires = Timestamp::now() - SignedDuration::from_mins(1);
    let live = write_claim(&sandbox, "eu", "live", 1, Value::Null).await;
    write_claim(&sandbox, "eu", "moved", 2, Value::Null).await;
    write_claim(&sandbox, "eu", "refused", 3, Value::Null).await;
    let supersedes = json!([{"member": "eu", "attempt": attempt_id(2), "expires": expires}]);
    let moved = write_claim(&sandbox, "us", "moved", 4, supersedes).await;
    let entries = [("moved", 2), ("refused", 3)].map(|(id, attempt)| {
        json!({"member": "eu", "namespace": sandbox.namespace, "requestId": id,
               "attempt": attempt_id(attempt), "expires": expires})
    });
    system
        .apply(page(PAGE, "1", &json!(entries).to_string()))
        .await;
    let unreadable = [("later", "2"), ("broken", "1")];
    for (name, format) in unreadable {
        system.apply(page(name, format, "{")).await;
    }

    let processes = [&AGENTS[..], &["hub-0", "hub-1", "store-0"]].concat();
    join_all(processes.iter().map(|process| sandbox.start(process))).await;
    let (hub, mut answers) = (sandbox.hub(1), Vec::new());
    for (id, server) in [("moved", moved), ("live", live)] {
        let answer = once_reachable(async || hub.allocate(request(id)).await).await;
        assert_eq!(answer["gameServer"], server, "{id}");
        assert_is_known(&sandbox, &answer).await;
        answers.push(answer);
    }
    wait_for_matches(&sandbox, &answers).await;
    system.gone("ConfigMap", PAGE).await;
    sandbox.settled().await;
    hub.get("refused").await.refused(404, "NOT_FOUND");
    assert_matches_last(&sandbox, &answers).await;
    for (name, _) in unreadable {
        assert!(system.find("ConfigMap", name).await.is_some(), "{name}");
    }
}

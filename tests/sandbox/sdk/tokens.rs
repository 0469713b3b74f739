//! A pod's token is good for its own server, and nothing else is.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use crate::harness::*;

const SERVER_LABEL: &str = "roadstead.dev/gameserver";

/// What the kubelet would project into this pod.
async fn token_of(eu: &Cluster, pod: &Value) -> String {
    let meta = &pod["metadata"];
    let bound =
        json!({"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]});
    let body = json!({"spec": {"audiences": ["roadstead.dev/sidecar"], "boundObjectRef": bound}});
    let namespace = text(&meta["namespace"]);
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/default/token");
    let request = http::Request::post(path).header("content-type", "application/json");
    let request = request.body(body.to_string().into_bytes()).unwrap();
    let granted: Value = eu.client.request(request).await.unwrap();
    text(&granted["status"]["token"]).to_owned()
}

/// Runs a sidecar that is set up as the one in `pod`, but with this token and a Shutdown to deliver.
/// Gives the first line that it logs.
async fn shut_down_with(token: &str, pod: &Value) -> (String, tokio::process::Child) {
    let sidecar = &pod["spec"]["initContainers"][0];
    let mut env = sidecar["env"].as_array().unwrap().iter();
    let ca = env.find(|it| it["name"] == "ROADSTEAD_AGENT_CA").unwrap();
    let args = sidecar["args"].as_array().unwrap().iter().map(text);
    let agent = args.skip_while(|&arg| arg != "--agent").nth(1).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let shutdown = json!({
        "call": {"sequence": 1, "action": "Shutdown"},
        "made": "2020-01-01T00:00:00Z", "bytes": 0, "provisional": true,
    });
    let journal = json!({"pending": [shutdown], "last_sequence": 1, "closed": true});
    std::fs::write(folder.path().join("journal"), journal.to_string()).unwrap();
    std::fs::write(folder.path().join("token"), token).unwrap();
    let mut process = roadstead(["sidecar", "--agent", agent, "--ops-listen=127.0.0.1:0"])
        .args(["--grpc-port=0", "--http-port=0"])
        .args(["--token-file=token", "--journal=journal"])
        .current_dir(folder.path())
        .env("ROADSTEAD_AGENT_CA", text(&ca["value"]))
        .env("RUST_LOG", "roadstead_sidecar::link=info")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(process.stderr.as_mut().unwrap()).lines();
    let line = timeout(Duration::from_secs(90), log.next_line()).await;
    let line = line.unwrap().unwrap().unwrap();
    assert!(!line.contains(token));
    (line, process)
}

#[tokio::test]
async fn a_token_is_good_for_the_server_of_its_own_pod_alone() {
    let sandbox = Sandbox::shared().await;
    let eu = sandbox.cluster("eu");
    sandbox.fleet("eu", "arena", process_fleet(2, 2)).await;
    let [ours, theirs] = <[Value; 2]>::try_from(eu.list("Pod", "").await).unwrap();
    let name = |object: &Value| text(&object["metadata"]["name"]).to_owned();
    let untouched = eu.get("GameServer", &name(&ours)).await;

    // Neither is ever scheduled. One has a server's name and labels, but is not that server's pod.
    let mut spec = process_fleet(1, 1)["template"]["spec"].take();
    spec["template"]["spec"]["nodeSelector"] = json!({"roadstead.dev/node": "none"});
    let pod = |name: &str| {
        let metadata = json!({"name": name, "labels": {SERVER_LABEL: name}});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec["template"]["spec"]})
    };
    assert_eq!(ours["metadata"]["labels"][SERVER_LABEL], name(&ours));
    let (stranger, namesake) = (
        eu.apply(pod("stranger")).await,
        eu.apply(pod("taken")).await,
    );
    eu.apply(resource("GameServer", "taken", spec.clone()))
        .await;
    eventually("the agent to know of the server", async || {
        anyhow::ensure!(eu.get("GameServer", "taken").await["status"].is_object());
        Ok(())
    })
    .await;

    for (token, refusal) in [
        ("nonsense".to_owned(), "expected a pod's live token"),
        (eu.token("default").await, "expected a pod's live token"),
        (token_of(eu, &stranger).await, "no game server has the pod"),
        (token_of(eu, &namesake).await, "no game server has the pod"),
    ] {
        let (line, _) = shut_down_with(&token, &ours).await;
        assert!(line.contains(refusal), "{line}");
    }
    let taken = eu.get("GameServer", "taken").await;
    assert!(taken["status"]["sdkSequence"].is_null(), "{taken}");

    let (line, _sidecar) = shut_down_with(&token_of(eu, &theirs).await, &ours).await;
    assert!(line.contains("attached"), "{line}");
    eu.gone("GameServer", &name(&theirs)).await;
    let after = eu.get("GameServer", &name(&ours)).await;
    assert_eq!(after["status"]["state"], "Ready");
    assert_eq!(
        after["status"]["sdkSequence"],
        untouched["status"]["sdkSequence"]
    );
}

//! What `status`, `explain` and a refusal say is true.

use anyhow::ensure;
use futures::future::join_all;
use reqwest::Method;

use crate::harness::*;

async fn status(hub: &Api) -> anyhow::Result<Value> {
    Ok(Reply::of(hub.request(Method::GET, "/status")).await?.body)
}

/// Waits for the fleets' counts, each as "member ready allocated room".
async fn counts_are(hub: &Api, expected: &[&str]) {
    eventually(&format!("the counts to be {expected:?}"), async || {
        let status = status(hub).await?;
        let fleets = status["fleets"].as_array().into_iter().flatten();
        let counts = fleets.map(|it| {
            let (member, ready) = (text(&it["cluster"]), &it["ready"]);
            format!("{member} {ready} {} {}", it["allocated"], it["room"])
        });
        ensure!(Vec::from_iter(counts) == expected, "{status}");
        Ok(())
    })
    .await;
}

fn arena(servers: u32, mode: &str) -> Value {
    let mut spec = simulated_fleet(servers, servers);
    spec["template"]["metadata"] = json!({"labels": {"mode": mode}});
    spec["template"]["spec"]["counters"] = json!({"seats": {"capacity": 4}});
    spec["template"]["spec"]["lists"] = json!({"players": {"capacity": 2}});
    spec
}

fn seats(amount: u32) -> Value {
    json!({"seats": {"action": "Increment", "amount": amount}})
}

/// The estimate that a refusal is worded from may be a moment behind.
async fn refusal_says(hub: &Api, request: &Value, message: &str, members: [&str; 2]) -> Reply {
    eventually(&format!("{request} to be told: {message}"), async || {
        let reply = (hub.allocate(request.clone()).await).refused(429, "NO_CAPACITY");
        let reasons = &reply.detail("ErrorInfo")["metadata"];
        ensure!(reply.body["message"] == message, "{reply:?}");
        ensure!([&reasons["eu"], &reasons["us"]] == members, "{reply:?}");
        Ok(reply)
    })
    .await
}

#[tokio::test]
async fn a_request_that_no_server_could_match_is_not_told_that_members_are_full() {
    const NO_MATCH: &str = "NO_MATCHING_SERVER";
    let sandbox = Sandbox::shared().await;
    let hub = &sandbox.hub(0);
    tokio::join!(
        sandbox.fleet("eu", "arena", arena(1, "duel")),
        sandbox.fleet("us", "arena", arena(1, "race")),
    );
    counts_are(hub, &["eu 1 0 1", "us 1 0 1"]).await;

    let mistakes = [
        (
            json!({"counters": {"seets": {"action": "Increment", "amount": 1}}}),
            "counters[seets]",
            r#"has the counter "seets" (only "seats")"#,
        ),
        (
            json!({"counters": seats(5), "waitForCapacity": true, "timeout": "2s"}),
            "counters[seats]",
            r#"has room for 5 in the counter "seats", whose capacity is 4"#,
        ),
        (
            json!({"selectors": [{"lists": {"player": {"minAvailable": 1}}}]}),
            "selectors[0].lists[player]",
            r#"has the list "player" (only "players")"#,
        ),
        (
            json!({"selectors": [{"matchLabels": {"mode": "dual"}}]}),
            "selectors[0].matchLabels[mode]",
            "has the label mode=dual",
        ),
    ];
    let check = async |(mut request, field, lack): (Value, &str, &str)| {
        request["fleet"] = json!("arena");
        let why = format!("{field}: no server or template of the fleet arena {lack}");
        let message = format!("{why}, in eu and us");
        if request["waitForCapacity"] == true {
            // A request that waits hears last from the one member that it asked to grow.
            let reply = (hub.allocate(request.clone()).await).refused(429, "NO_CAPACITY");
            assert!(text(&reply.body["message"]).starts_with(&why), "{reply:?}");
        } else {
            let reply = refusal_says(hub, &request, &message, [NO_MATCH; 2]).await;
            let violation = &reply.detail("BadRequest")["fieldViolations"][0];
            assert_eq!(violation["field"], field);
            let direct = sandbox.agent("eu").allocate(request.clone()).await;
            let direct = direct.refused(429, "NO_CAPACITY");
            let why = why.replace("server or ", "");
            assert!(text(&direct.body["message"]).ends_with(&why), "{direct:?}");
        }
        let explain = hub.request(Method::POST, "/allocations:explain");
        let explained = Reply::of(explain.json(&request)).await.unwrap().ok();
        let first = &explained["order"][0];
        assert_eq!([&first["reason"], &first["message"]], [NO_MATCH, &why]);
    };
    join_all(mistakes.map(check)).await;
    let missing = hub.allocate(json!({"fleet": "areena"})).await;
    let missing = missing.refused(404, "NOT_FOUND");
    assert_eq!(missing.body["message"], "no member has the fleet areena");

    let duel = json!({"selectors": [{"matchLabels": {"mode": "duel"}}], "counters": seats(4),
        "metadata": {"labels": {"lobby": "7"}}});
    hub.allocate(duel.clone()).await.ok();
    let message = "eu is full; selectors[0].matchLabels[mode]: no server or template in the \
                   namespace has the label mode=duel, in us";
    refusal_says(hub, &duel, message, ["NO_CAPACITY", NO_MATCH]).await;

    // No template has this label, but the full server that was just allocated does.
    let lobby = json!({"gameServerState": "Allocated", "matchLabels": {"lobby": "7"}});
    let join = json!({"fleet": "arena", "selectors": [lobby], "counters": seats(1)});
    let message = "eu is full; selectors[0].matchLabels[lobby]: no server or template of the \
                   fleet arena has the label lobby, in us";
    refusal_says(hub, &join, message, ["NO_CAPACITY", NO_MATCH]).await;

    let any = json!({"fleet": "arena", "counters": seats(1)});
    hub.allocate(any.clone()).await.ok();
    let full = "every member that answered is full";
    refusal_says(hub, &any, full, ["NO_CAPACITY"; 2]).await;
}

/// One turn with the sandbox serves both halves.
#[tokio::test]
async fn status_counts_withheld_matches_and_names_a_dead_api_server() {
    let sandbox = Sandbox::exclusive().await;
    counts_each_match_once(&sandbox).await;
    names_a_dead_api_server(&sandbox).await;
}

async fn counts_each_match_once(sandbox: &Sandbox) {
    let (hub, eu) = (sandbox.hub(0), sandbox.cluster("eu"));
    let mut spec = arena(4, "duel");
    spec["template"]["spec"]["scheduling"] = json!("Packed");
    let federated = json!({"fleet": spec, "policy": "eu"});
    sandbox
        .policy("eu", json!({"targets": [{"cluster": "eu"}]}))
        .await;
    let federated = resource("FederatedFleet", "arena", federated);
    sandbox.cluster("hub").apply(federated).await;
    counts_are(&hub, &["eu 4 0 4"]).await;

    let sharing = json!({"fleet": "arena", "counters": seats(1),
        "selectors": [{"gameServerState": "Allocated"}, {}]});
    let shared = hub.allocate(sharing.clone()).await.ok();
    assert_eq!(
        hub.allocate(sharing).await.ok()["gameServer"],
        shared["gameServer"]
    );
    let alone = hub.allocate(json!({"fleet": "arena"})).await.ok();
    let hold = json!({"fleet": "arena", "counters": seats(1), "holdFor": "300s"});
    hub.allocate(hold).await.ok();
    counts_are(&hub, &["eu 1 2 1"]).await;

    let cordon = async |is_cordoned: bool| {
        for server in [&shared, &alone] {
            let patch = json!({"spec": {"unschedulable": is_cordoned}});
            eu.patch("Node", text(&server["nodeName"]), patch).await;
        }
    };
    cordon(true).await;
    for server in [&shared, &alone] {
        eventually("the match to be withheld", async || {
            let server = eu
                .try_get("GameServer", text(&server["gameServer"]))
                .await?;
            ensure!(server["status"]["withheld"] == "NodeCordoned", "{server}");
            Ok(())
        })
        .await;
    }
    // The estimator has seen the cordon once it shows this later change.
    sandbox.ready_servers("eu", "arena", 1).await;
    eventually("a server on another node", async || {
        let reply = hub.allocate(json!({"fleet": "arena"})).await;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(())
    })
    .await;
    counts_are(&hub, &["eu 0 3 0"]).await;
    eventually("the federated fleet to agree", async || {
        let fleet = sandbox
            .cluster("hub")
            .try_get("FederatedFleet", "arena")
            .await?;
        let counts = ["ready", "allocated", "held"].map(|it| &fleet["status"][it]);
        ensure!(counts == [0, 3, 1], "{fleet}");
        Ok(())
    })
    .await;
    cordon(false).await;
}

async fn names_a_dead_api_server(sandbox: &Sandbox) {
    const DOWN: &str = "HUB_API_SERVER_DOWN";
    let (hub, manifest) = (sandbox.hub(0), sandbox.manifest());
    let is_reported = async |expected: bool| {
        eventually(&format!("{DOWN} to be {expected}"), async || {
            let status = status(&hub).await?;
            ensure!(status["members"].is_array(), "{status}");
            ensure!(
                (status["problems"][0]["reason"] == DOWN) == expected,
                "{status}"
            );
            Ok(())
        })
        .await;
    };
    let [ca, cert, key] =
        [&manifest.ca, &manifest.cert, &manifest.key].map(|it| it.to_str().unwrap());
    let server = ["status", "--server", &manifest.hubs[0]];
    let certificate = [
        &server[..],
        &["--ca", ca, "--cert", cert, "--key", key, "-n"],
    ]
    .concat();
    let known = [&certificate[..], &[&sandbox.namespace]].concat();
    let unknown = [&certificate[..], &["never-asked-about"]].concat();
    let advises = |said: &str| {
        let step = "next: check the API server and etcd";
        assert!(said.contains(DOWN) && said.contains(step), "{said}");
    };
    let check_commands = async || {
        let (bare, with_server, known) = tokio::join!(
            sandbox.cli(&["status"]),
            sandbox.cli(&server),
            sandbox.cli(&known),
        );
        let table = known.ok();
        assert!(table.contains("MEMBER   REGION"), "{table}");
        for said in [table, bare.failure(), with_server.failure()] {
            advises(&said);
        }
    };

    is_reported(false).await;
    // Without its etcd, the API server takes calls and never finishes them.
    sandbox.pause("hub-etcd");
    is_reported(true).await;
    check_commands().await;
    sandbox.kill("hub-apiserver").await;
    sandbox.resume("hub-etcd");
    check_commands().await;
    advises(&sandbox.cli(&unknown).await.failure());
    sandbox.start("hub-apiserver").await;
    is_reported(false).await;
}

//! Matchmakers that were written for Agones and for Thundernetes.

use anyhow::ensure;
use reqwest::Method;

use crate::harness::*;
use crate::sdk::puppet::Puppet;

async fn agones(api: &Api, id: &str, body: &Value) -> Reply {
    let request = api.request_at(Method::POST, "/gameserverallocation");
    let request = request.header("idempotency-key", id).json(body);
    Reply::of(request).await.unwrap()
}

async fn thundernetes(api: &Api, body: &Value) -> Reply {
    let request = api.request_at(Method::POST, "/api/v1/allocate");
    Reply::of(request.json(body)).await.unwrap()
}

#[tokio::test]
async fn an_agones_matchmaker_is_routed_by_the_hub_and_served_by_an_agent() {
    let sandbox = Sandbox::shared().await;
    let mut policy = resource(
        "AllocationPolicy",
        "west",
        json!({"targets": [{"cluster": "us"}]}),
    );
    policy["metadata"]["labels"] = json!({"site": "west"});
    sandbox.cluster("hub").apply(policy).await;
    tokio::join!(
        sandbox.fleet("eu", "arena", simulated_fleet(2, 2)),
        sandbox.fleet("us", "arena", simulated_fleet(1, 1)),
    );
    let request = |fleet: &str, labels: Value| {
        json!({
            "namespace": sandbox.namespace,
            "multiClusterSetting": {"enabled": true, "policySelector": {"matchLabels": labels}},
            "gameServerSelectors": [{"matchLabels": {"agones.dev/fleet": fleet}}],
            "metadata": {"labels": {"map": "dust"}},
        })
    };
    let (hub, west) = (sandbox.hub(0), request("arena", json!({"site": "west"})));
    let first = eventually("the hub to know the policy", async || {
        let reply = agones(&hub, "a", &west).await;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(reply.body)
    })
    .await;
    assert_eq!(first["source"], "us");
    let stored = (sandbox
        .cluster("us")
        .get("GameServer", text(&first["gameServerName"])))
    .await;
    assert_eq!(stored["status"]["state"], "Allocated");
    assert_eq!(stored["metadata"]["labels"]["map"], "dust");
    assert_eq!(
        stored["status"]["ports"][0]["port"],
        first["ports"][0]["port"]
    );
    let again = agones(&hub, "a", &west).await.ok();
    assert_eq!(again["gameServerName"], first["gameServerName"]);
    assert_eq!(agones(&hub, "b", &west).await.status, 429);

    let by_default = agones(&hub, "c", &request("arena", json!({}))).await;
    assert_eq!(by_default.ok()["source"], "eu");
    let agent = sandbox.agent("eu");
    assert_eq!(agones(&agent, "d", &west).await.ok()["source"], "local");
    for api in [&hub, &agent] {
        let missing = agones(api, "e", &request("lobby", json!({}))).await;
        assert_eq!((missing.status, &missing.body["code"]), (429, &json!(8)));
    }
    assert_eq!(
        hub.release("a").await.ok()["gameServer"],
        first["gameServerName"]
    );
}

#[tokio::test]
async fn a_thundernetes_session_reaches_its_game_and_the_next_spills_over() {
    let sandbox = Sandbox::shared().await;
    // Builds are searched in every namespace, so no other scenario may have this one.
    let build = uuid::Uuid::new_v4().to_string();
    let (mut played, mut spare) = (process_fleet(1, 1), simulated_fleet(1, 1));
    (played["buildID"], spare["buildID"]) = (json!(build), json!(build));
    let (game, ()) = tokio::join!(
        Puppet::start_in(&sandbox, played, json!({"sdk": "PlayFab"})),
        sandbox.fleet("us", "arena", spare),
    );
    let path = format!("PATCH /v1/sessionHosts/{}", game.name);
    let beat = async || {
        game.send(&path, json!({"CurrentGameState": "StandingBy"}))
            .await
            .ok()
    };
    beat().await;
    sandbox.ready_servers("eu", "arena", 1).await;

    let session = |n: u8| format!("0c9b2f4e-7a51-4c0e-9d3b-2f6a8e1d4b7{n}");
    let order = |n: u8, cookie: &str| {
        json!({"sessionID": session(n), "buildID": build, "sessionCookie": cookie,
               "initialPlayers": ["a", "b"]})
    };
    let until_served = async |api: &Api, body: Value| {
        eventually("the build and the session to be known", async || {
            let reply = thundernetes(api, &body).await;
            ensure!(reply.status == 200, "{reply:?}");
            Ok(reply.body)
        })
        .await
    };
    let (hub, agent) = (sandbox.hub(0), sandbox.agent("eu"));
    let first = until_served(&agent, order(0, "first")).await;
    let status = game.stored().await["status"].take();
    let ports = format!("7654:{}", status["ports"][0]["port"]);
    assert_eq!(
        first,
        json!({"IPV4Address": status["address"], "Ports": ports, "SessionID": session(0)})
    );
    assert_eq!(thundernetes(&agent, &order(0, "second")).await.ok(), first);
    let told = eventually("the order to start", async || {
        let mut reply = beat().await;
        ensure!(reply["operation"] == "Active", "{reply}");
        Ok(reply["sessionConfig"].take())
    })
    .await;
    assert_eq!(
        told,
        json!({"sessionId": session(0), "sessionCookie": "first", "initialPlayers": ["a", "b"],
               "metadata": {}})
    );

    assert_eq!(thundernetes(&agent, &order(1, "")).await.status, 429);
    let spilled = until_served(&hub, order(1, "first")).await;
    assert_eq!(sandbox.servers("us", "arena", "Allocated").await.len(), 1);
    assert_eq!(thundernetes(&hub, &order(1, "second")).await.ok(), spilled);
    assert_eq!(thundernetes(&hub, &order(2, "")).await.status, 429);
    let unknown = json!({"sessionID": session(3), "buildID": session(4)});
    assert_eq!(thundernetes(&agent, &unknown).await.status, 404);
}

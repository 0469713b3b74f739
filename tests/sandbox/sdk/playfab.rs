//! A PlayFab game, from its configuration file to its session.

use anyhow::ensure;

use super::puppet::Puppet;
use crate::harness::*;

const BUILD: &str = "85ffe8da-c82f-4035-86c5-9d2b5f42d6f6";
const SESSION: &str = "0c9b2f4e-7a51-4c0e-9d3b-2f6a8e1d4b70";

#[tokio::test]
async fn a_playfab_game_stands_by_and_gets_its_session() {
    let sandbox = Sandbox::shared().await;
    let mut fleet = process_fleet(1, 1);
    fleet["buildID"] = json!(BUILD);
    let metadata = json!({"mode": "duel", "odd": "$(POD_IP) \"é\""});
    let fields =
        json!({"sdk": "PlayFab", "playFab": {"titleID": "1E03", "buildMetadata": metadata}});
    let game = Puppet::start_in(&sandbox, fleet, fields).await;
    let env = ["PF_TITLE_ID", "PF_BUILD_ID", "PF_REGION"].map(|name| game.env[name].as_str());
    assert_eq!(env, ["1E03", BUILD, "eu-west"]);
    let config = std::fs::read(&game.env["GSDK_CONFIG_FILE"]).unwrap();
    let config: Value = serde_json::from_slice(&config).unwrap();
    assert_eq!(config["buildMetadata"], metadata);
    assert_eq!(config["heartbeatEndpoint"], game.address());
    assert_eq!(config["logFolder"], game.env["PF_SERVER_LOG_DIRECTORY"]);

    let call = format!("PATCH /v1/sessionHosts/{}", text(&config["sessionHostId"]));
    let beat = async |state: &str, players: Value| {
        let body = json!({"CurrentGameState": state, "CurrentPlayers": players});
        game.send(&call, body).await.ok()
    };
    assert_eq!(
        beat("StandingBy", Value::Null).await["operation"],
        "Continue"
    );
    sandbox.ready_servers("eu", "arena", 1).await;

    let session = json!({"cookie": "secret é", "initialPlayers": ["a", "b"]});
    let request = json!({"requestId": SESSION, "fleet": "arena", "session": session});
    let server = sandbox.hub(0).allocate(request).await.ok();
    assert_eq!(config["publicIpV4Address"], server["address"]);
    assert_eq!(
        config["gameServerConnectionInfo"]["gamePortsConfiguration"],
        json!([{"name": "game", "serverListeningPort": 7654,
                "clientConnectionPort": server["ports"][0]["port"]}])
    );
    let reply = eventually("the order to start", async || {
        let reply = beat("StandingBy", Value::Null).await;
        ensure!(reply["operation"] == "Active", "{reply}");
        Ok(reply)
    })
    .await;
    assert_eq!(
        reply["sessionConfig"],
        json!({"sessionId": SESSION, "sessionCookie": "secret é", "initialPlayers": ["a", "b"],
               "metadata": {}})
    );

    // Twenty heartbeats with one piece of news make one write.
    let generation = async || {
        game.stored().await["metadata"]["generation"]
            .as_u64()
            .unwrap()
    };
    let before = generation().await;
    for _ in 0..20 {
        beat("Active", json!([{"PlayerId": "a"}])).await;
    }
    game.sidecar()
        .await
        .until_it_has("pending_calls", 0.0)
        .await;
    game.until_stored("/status/players", json!(["a"])).await;
    assert_eq!(generation().await, before + 1);

    beat("Terminated", Value::Null).await;
    sandbox.cluster("eu").gone("GameServer", &game.name).await;
}

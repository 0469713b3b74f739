//! Old clients keep their build, and lobbies are told and empty.

use super::*;
use crate::sdk::puppet::Puppet;

/// Seats the player in a match that `selector` finds, or else in a new one.
fn seat(player: &str, mut selector: Value) -> Value {
    selector["gameServerState"] = json!("Allocated");
    json!({"fleet": "arena", "selectors": [selector, {}], "lists": {"players": {"addValues": [player]}}})
}

fn with_player(player: &str) -> Value {
    json!({"lists": {"players": {"containsValue": player}}})
}

async fn until_notice(server: &Value, notice: &str) {
    eventually(notice, async || {
        let answer = try_ask(server, "DRAIN").await?;
        ensure!(answer == notice, "{answer}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn old_clients_keep_their_build_for_a_time_and_nobody_else_gets_it() {
    let sandbox = Sandbox::shared().await;
    let (hub, eu) = (sandbox.hub(0), sandbox.cluster("eu"));
    let spec = |name: &str, buffer, seconds| {
        let mut fleet = simulated_fleet(buffer, 20);
        fleet["template"]["metadata"] = json!({"labels": {"build": name}});
        fleet["keepPrevious"] = json!({"seconds": seconds, "buffer": 2});
        resource("Fleet", "arena", fleet)
    };
    let until_ready = async |expected: Value| {
        eventually("the Ready servers of each revision", async || {
            let status = eu.try_get("Fleet", "arena").await?["status"].take();
            let revisions = status["revisions"].as_array().into_iter().flatten();
            let ready = Value::from_iter(revisions.map(|it| it["ready"].clone()));
            ensure!(
                ready == expected && status["stableRevision"] == status["revision"],
                "{status}"
            );
            Ok(())
        })
        .await;
    };
    eu.apply(spec("old", 3, 600)).await;
    until_ready(json!([3])).await;
    eu.apply(spec("new", 3, 600)).await;
    until_ready(json!([3, 2])).await;

    let of_old_client = json!({"fleet": "arena", "selectors": [{"matchLabels": {"build": "old"}}]});
    assert_eq!(
        build_of(&hub.allocate(of_old_client.clone()).await.ok()),
        "old"
    );
    eu.apply(spec("new", 0, 600)).await;
    until_ready(json!([0, 2])).await;
    (hub.allocate(json!({"fleet": "arena"})).await).refused(429, "NO_CAPACITY");

    eu.apply(spec("new", 1, 1)).await;
    until_ready(json!([1])).await;
    eventually("the old servers to be retired", async || {
        ensure!(sandbox.servers("eu", "arena", "Ready").await.len() == 1);
        Ok(())
    })
    .await;
    hub.allocate(of_old_client)
        .await
        .refused(429, "NO_CAPACITY");
}

#[tokio::test]
async fn an_old_lobby_is_told_and_only_its_own_players_still_reach_it() {
    let sandbox = Sandbox::shared().await;
    let (hub, eu) = (sandbox.hub(0), sandbox.cluster("eu"));
    sandbox.fleet("eu", "arena", build(1, "old", &[])).await;
    let mut first = seat("ana", json!({}));
    first["metadata"] = json!({"labels": {"party": "red"}});
    let lobby = hub.allocate(first).await.ok();
    until_notice(&lobby, "DRAIN").await;

    let mut update = build(1, "new", &[]);
    update["soakSeconds"] = json!(0);
    update["allocationOverflow"] = json!({"labels": {"outdated": "yes"}});
    eu.apply(resource("Fleet", "arena", update)).await;
    until_notice(&lobby, "DRAIN NewRevision").await;
    assert_eq!(eu.list("GameServer", "outdated=yes").await.len(), 1);
    let mut opened = Vec::new();
    for stranger in ["bo", "cy"] {
        opened.push(hub.allocate(seat(stranger, json!({}))).await.ok());
    }
    assert_eq!(build_of(&opened[0]), "new");
    assert_eq!(opened[0]["gameServer"], opened[1]["gameServer"]);
    for (player, selector) in [
        ("di", with_player("ana")),
        ("ed", json!({"matchLabels": {"party": "red"}})),
    ] {
        let joined = hub.allocate(seat(player, selector)).await.ok();
        assert_eq!(joined["gameServer"], lobby["gameServer"]);
    }

    eu.delete("Fleet", "arena").await;
    until_notice(&opened[0], "DRAIN FleetDeleted").await;
}

#[tokio::test]
async fn lobbies_in_a_cordoned_member_or_node_are_told_and_can_be_rejoined() {
    let sandbox = Sandbox::exclusive().await;
    let hub = sandbox.hub(0);
    tokio::join!(
        sandbox.fleet("eu", "arena", build(1, "any", &[])),
        sandbox.fleet("us", "arena", build(1, "any", &[])),
    );
    let lobby = eventually("the hub to see the fleet in eu", async || {
        let server = hub.allocate(seat("ana", with_player("nobody"))).await;
        ensure!(server.body["cluster"] == "eu", "{}", server.body);
        Ok(server.body)
    })
    .await;
    let only_friends_come = async |stranger: &str, friend: &str| {
        let elsewhere = hub.allocate(seat(stranger, json!({}))).await.ok();
        assert_eq!(elsewhere["cluster"], "us");
        let joined = hub.allocate(seat(friend, with_player("ana"))).await.ok();
        assert_eq!(joined["gameServer"], lobby["gameServer"]);
        let follower = seat(&format!("{stranger}-2"), with_player(stranger));
        assert_eq!(hub.allocate(follower).await.ok()["cluster"], "us");
    };

    assert!(
        sandbox
            .cli(&["cordon", "moon"])
            .await
            .failure()
            .contains("not found")
    );
    sandbox.cli(&["cordon", "eu"]).await.ok();
    until_notice(&lobby, "DRAIN MemberLeaving").await;
    only_friends_come("bo", "cy").await;
    sandbox.cli(&["uncordon", "eu"]).await.ok();
    until_notice(&lobby, "DRAIN").await;

    let set_cordon = |is_set| sandbox.cordon_node("eu", text(&lobby["nodeName"]), is_set);
    set_cordon(true).await;
    until_notice(&lobby, "DRAIN NodeCordoned").await;
    sandbox.ready_servers("eu", "arena", 0).await;
    only_friends_come("di", "ed").await;
    set_cordon(false).await;
    until_notice(&lobby, "DRAIN").await;
}

#[tokio::test]
async fn a_playfab_game_hears_the_notice_as_maintenance() {
    let sandbox = Sandbox::shared().await;
    let game = Puppet::start(&sandbox, json!({"sdk": "PlayFab"})).await;
    let path = format!("PATCH /v1/sessionHosts/{}", game.name);
    let beat = async |state: &str| {
        game.send(&path, json!({"CurrentGameState": state}))
            .await
            .ok()
    };
    beat("StandingBy").await;
    sandbox.ready_servers("eu", "arena", 1).await;
    sandbox
        .hub(0)
        .allocate(json!({"fleet": "arena"}))
        .await
        .ok();
    sandbox.cluster("eu").delete("Fleet", "arena").await;
    let time: jiff::Timestamp = eventually("a time of maintenance", async || {
        let reply = beat("Active").await;
        Ok(reply["nextScheduledMaintenanceUtc"]
            .as_str()
            .unwrap_or_default()
            .parse()?)
    })
    .await;
    assert!(time > jiff::Timestamp::now());
}

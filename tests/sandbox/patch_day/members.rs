//! Members that differ.

use super::*;

#[tokio::test]
async fn an_override_changes_one_member_and_a_bad_one_changes_nothing() {
    let sandbox = Sandbox::shared().await;
    let spec = |patch: Value| {
        let overrides = json!([{"cluster": "us", "fleet": patch}]);
        json!({"floor": 1, "fleet": simulated_fleet(2, 9), "overrides": overrides})
    };
    let game =
        json!({"name": "game", "image": "us.example/game:1", "env": [{"name": "A", "value": "1"}]});
    let pod = json!({"template": {"spec": {"containers": [game]}}});
    federate(
        &sandbox,
        spec(json!({"maxReplicas": 3, "template": {"spec": pod}})),
    )
    .await;
    until_phase(&sandbox, "Stable").await;
    let members_differ = async || {
        for (member, region, image, max) in [
            ("eu", "eu-west", "roadstead:sandbox", 9),
            ("us", "us-east", "us.example/game:1", 3),
        ] {
            let cluster = sandbox.cluster(member);
            sandbox.ready_servers(member, "arena", 1).await;
            assert_eq!(
                cluster.get("Fleet", "arena").await["spec"]["maxReplicas"],
                max
            );
            let pods = cluster.list("Pod", "roadstead.dev/fleet=arena").await;
            let game = &pods[0]["spec"]["containers"][0];
            assert_eq!(
                (&game["image"], &game["command"][1]),
                (&json!(image), &json!("demo-game"))
            );
            for (name, value) in [("ROADSTEAD_CLUSTER", member), ("ROADSTEAD_REGION", region)] {
                let variable = json!({"name": name, "value": value});
                assert!(
                    game["env"].as_array().unwrap().contains(&variable),
                    "{game}"
                );
            }
        }
    };
    members_differ().await;

    federate(&sandbox, spec(json!({"maxReplica": 3}))).await;
    let names_field = |it: &Value| {
        let message = condition(it, "Updated")["message"].as_str();
        message.is_some_and(|it| it.contains("spec.overrides[0].fleet.maxReplica: there is no"))
    };
    until(&sandbox, "the field to be named", names_field).await;
    until_problem(&sandbox, "ROLLOUT_HALTED").await;
    members_differ().await;
}

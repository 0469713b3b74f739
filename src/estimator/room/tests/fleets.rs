//! Checks the count for a fleet's servers, with their ports and placeholders.

use roadstead_model::resources::capacity_reservation::PLACEHOLDER_LABEL;
use roadstead_model::resources::game_server::{FLEET_LABEL, SERVER_LABEL};

use super::*;

fn server(name: &str, node: &str, port: u16) -> Value {
    let labels = json!({FLEET_LABEL: "arena", SERVER_LABEL: name});
    let mut pod = with(
        pod(name, node, "1"),
        json!({"metadata": {"labels": labels}}),
    );
    pod["spec"]["containers"][0]["ports"] = json!([{"hostPort": port, "protocol": "UDP"}]);
    pod
}

fn placeholder(name: &str, fleet: &str) -> Value {
    let labels = json!({PLACEHOLDER_LABEL: fleet, FLEET_LABEL: fleet});
    with(pod(name, "a", "1"), json!({"metadata": {"labels": labels}}))
}

fn ports(changes: &[Value]) -> Value {
    let named = changes.iter().zip(0..).map(|(change, number)| {
        with(
            json!({"name": format!("p{number}"), "containerPort": 80}),
            change.clone(),
        )
    });
    json!({"ports": Vec::from_iter(named)})
}

#[test]
fn a_server_is_its_game_and_the_agents_sidecar() {
    let mut cluster = TestCluster::new(&[node("a", "9")], &[]);
    assert_eq!(cluster.servers(json!({})).fits, 9);
    assert_eq!(cluster.servers(json!({"sdk": "None"})).fits, 10);

    assert_eq!(cluster.estimate(None), Err(RoomError::NoSuchFleet));
    let template = json!({"spec": {"template": {"spec": spec("900m")}}});
    let fleet = json!({"spec": {"buffer": 1, "maxReplicas": 5, "template": template}, "status": {"replicas": 2}});
    cluster
        .0
        .fleets
        .apply(applied_entry(&in_games("arena", fleet)));
    let room = cluster.estimate(None).unwrap();
    assert_eq!((room.fits, room.below_max_replicas), (9, Some(3)));

    cluster.0.config_maps.apply(Change::Listed(Vec::new()));
    assert!(matches!(cluster.estimate(None), Err(RoomError::Unknown(_))));
}

#[test]
fn the_agents_ranges_bound_the_servers() {
    let mut cluster = TestCluster::new(
        &[node("a", "99"), node("b", "99")],
        &[server("s", "a", 7004)],
    );
    let (any, block) = (json!({}), json!({"block": "b"}));
    for (server, fits, unmodelled) in [
        (ports(&[json!({})]), 19, ""),
        (ports(&[any.clone(), any.clone()]), 9, ""),
        (ports(&[json!({"protocol": "TCPUDP"})]), 19, ""),
        // The scheduler would allow 20, but the agent gives out a number once for each node.
        (ports(&[json!({"protocol": "TCP"})]), 19, ""),
        (ports(&[any.clone(), json!({"range": "admin"})]), 6, ""),
        (ports(&[json!({"range": "none"})]), 0, ""),
        (
            ports(&[json!({"portPolicy": "Static", "hostPort": 7004})]),
            1,
            "",
        ),
        (
            with(
                ports(&[any]),
                json!({"template": {"spec": {"hostNetwork": true}}}),
            ),
            4,
            "",
        ),
        (
            ports(&[block.clone(), block.clone(), block]),
            5,
            "hostPorts",
        ),
    ] {
        let room = cluster.servers(server.clone());
        assert_eq!(
            (limiting_factor(&room), &*room.unmodelled.concat()),
            ((fits, "hostPorts"), unmodelled),
            "{server}"
        );
    }
    assert_eq!(
        cluster
            .servers(ports(&[json!({"portPolicy": "None"})]))
            .fits,
        197
    );
    cluster.set_node_pool(json!(["pool", "of-no-node"]));
    assert_eq!(cluster.servers(ports(&[json!({})])).fits, 9);
}

#[test]
fn waiting_servers_come_first_and_the_rest_are_stuck() {
    let refused =
        json!({"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}});
    let pods = [
        server("bound", "a", 7000),
        server("new", "", 7001),
        with(server("stuck-1", "", 7002), refused.clone()),
        with(server("stuck-2", "", 7003), refused),
    ];
    // Where the count finds room that the scheduler has not, the scheduler may be right.
    for (cpu, expected) in [
        ("2", (0, 2, 2, "")),
        ("3", (0, 3, 2, "stuckServers")),
        ("6", (2, 4, 2, "stuckServers")),
    ] {
        let room = TestCluster::new(&[node("a", cpu)], &pods).servers(json!({}));
        let stale_reasons = room.unmodelled.concat();
        assert_eq!(
            (room.fits, room.placed, room.stuck, &*stale_reasons),
            expected,
            "{cpu}"
        );
    }
    let larger = json!({"template": {"spec": spec("2")}});
    let room = TestCluster::new(&[node("a", "6")], &pods[..2]).servers(larger);
    assert_eq!((room.fits, &*room.unmodelled.concat()), (1, "pendingPods"));
}

#[test]
fn another_fleets_stuck_server_keeps_its_number() {
    let nowhere = json!({
        "metadata": {"labels": {FLEET_LABEL: "lobby"}},
        "spec": {"nodeSelector": {"no": "node"}},
    });
    let cluster = TestCluster::new(&[node("a", "99")], &[with(server("s", "", 7000), nowhere)]);
    let room = cluster.servers(ports(&[json!({})]));
    assert_eq!(limiting_factor(&room), (9, "hostPorts"));
}

#[test]
fn a_node_whose_servers_the_agent_withholds_takes_only_other_pods() {
    let drain = json!({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]});
    let tolerant = with(spec("1"), json!({"tolerations": [{"operator": "Exists"}]}));
    for of_node in [json!({"unschedulable": true}), drain] {
        let cluster = TestCluster::new(&[with(node("a", "2"), json!({"spec": of_node}))], &[]);
        let room = cluster.servers(json!({"template": {"spec": tolerant}}));
        assert_eq!(limiting_factor(&room), (0, "cordoned"), "{of_node}");
        assert_eq!(cluster.copies_of(tolerant.clone()).fits, 2, "{of_node}");
    }
}

#[test]
fn pod_level_resources_must_cover_the_sidecar_too() {
    let cluster = TestCluster::new(&[node("a", "4")], &[]);
    let limited =
        json!([{"name": "game", "resources": {"requests": {"cpu": 1}, "limits": {"cpu": 3}}}]);
    let refused = (0, "podResources");
    for (pod, expected) in [
        (json!({"resources": {"requests": {"cpu": "1"}}}), (4, "cpu")),
        (json!({"resources": {"requests": {"cpu": "900m"}}}), refused),
        (json!({"resources": {"limits": {"cpu": "900m"}}}), refused),
        (
            json!({"resources": {"limits": {"cpu": "3"}}, "containers": limited}),
            (3, "cpu"),
        ),
        (
            json!({"resources": {"limits": {"cpu": "2"}}, "containers": limited}),
            refused,
        ),
    ] {
        let room = cluster.servers(json!({"template": {"spec": pod}}));
        assert_eq!(limiting_factor(&room), expected, "{pod}");
    }
}

#[test]
fn reserved_room_counts_once_and_only_for_its_fleet() {
    let held = [
        placeholder("h1", "arena"),
        placeholder("h2", "arena"),
        placeholder("h3", "lobby"),
    ];
    let mut cluster = TestCluster::new(&[node("a", "4")], &held);
    let counts = |cluster: &TestCluster| {
        let own = cluster.servers(json!({}));
        (
            own.fits,
            own.reserved,
            own.placed,
            cluster.copies_of(spec("1")).fits,
        )
    };
    assert_eq!(counts(&cluster), (3, 2, 0, 1));

    // A competitor takes the free CPU, and the other cannot have the reserved ones.
    for name in ["rival-1", "rival-2"] {
        cluster
            .0
            .node_cache
            .observe_pods(applied(&pod(name, "", "1")));
    }
    assert_eq!(counts(&cluster), (2, 2, 0, 0));

    let gate = json!({"spec": {"schedulingGates": [{"name": "roadstead.dev/hand-over"}]}});
    cluster
        .0
        .node_cache
        .observe_pods(applied(&with(server("s", "", 7000), gate)));
    assert_eq!(counts(&cluster), (1, 1, 1, 0));
}

#[test]
fn a_placeholders_quota_passes_to_its_fleet() {
    let mut cluster = TestCluster::new(
        &[node("a", "9")],
        &[placeholder("h1", "arena"), placeholder("h2", "lobby")],
    );
    let quota = json!({"spec": {"hard": {"cpu": "2"}}, "status": {"used": {"cpu": "2"}}});
    cluster
        .0
        .admission
        .quotas
        .apply(applied_entry(&in_games("q", quota)));
    assert_eq!(limiting_factor(&cluster.servers(json!({}))), (1, "quota"));
    assert_eq!(limiting_factor(&cluster.copies_of(spec("1"))), (0, "quota"));
}

#[test]
fn a_quota_also_counts_a_servers_other_objects() {
    let mut cluster = TestCluster::new(&[node("a", "9")], &[]);
    let hard = json!({"count/gameservers.roadstead.dev": "5", "services": "2"});
    cluster.0.admission.quotas.apply(applied_entry(&in_games(
        "q",
        json!({"spec": {"hard": hard}}),
    )));
    assert_eq!(limiting_factor(&cluster.servers(json!({}))), (5, "quota"));
    let routed = json!({"ingress": {"mode": "Path", "hosts": ["play.example.com"]}});
    assert_eq!(limiting_factor(&cluster.servers(routed)), (2, "quota"));
}

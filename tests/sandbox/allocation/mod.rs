//! The allocation API as a matchmaker sees it.

mod foreign;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use futures::future::join_all;
use tonic::Code;
use tonic_types::StatusExt;

use crate::harness::v1::allocation_service_client::AllocationServiceClient;
use crate::harness::*;

fn request(id: &str) -> Value {
    json!({"requestId": id, "fleet": "arena"})
}

/// The servers that the API servers hold as Allocated, as (member, name).
async fn allocated(sandbox: &Sandbox) -> BTreeSet<(String, String)> {
    let mut found = BTreeSet::new();
    for &member in sandbox.members() {
        for server in sandbox.servers(member, "arena", "Allocated").await {
            found.insert((member.into(), text(&server["metadata"]["name"]).into()));
        }
    }
    found
}

fn place(reply: &Value) -> (String, String) {
    (
        text(&reply["cluster"]).into(),
        text(&reply["gameServer"]).into(),
    )
}

#[tokio::test]
async fn a_burst_over_both_hubs_gives_each_server_once() {
    let sandbox = Sandbox::exclusive().await;
    tokio::join!(
        sandbox.fleet("eu", "arena", simulated_fleet(100, 100)),
        sandbox.fleet("us", "arena", simulated_fleet(50, 50)),
    );
    let hubs = [sandbox.hub(0), sandbox.hub(1)];
    let ask = |n: usize, hub: usize| {
        let body = json!({"requestId": format!("match-{n}"), "fleet": "arena", "timeout": "60s"});
        hubs[hub % 2].allocate(body)
    };

    // On a busy machine the burst can make a member look dark. Its callers then ask again.
    let (mut served, mut looked_dark) = (BTreeMap::new(), false);
    eventually("every server to be given", async || {
        let waiting = Vec::from_iter((0..200).filter(|n| !served.contains_key(n)));
        let replies = join_all(waiting.iter().map(|&n| ask(n, n))).await;
        for (n, reply) in waiting.into_iter().zip(replies) {
            if reply.status == 200 {
                served.insert(n, reply.body);
                continue;
            }
            let full = reply.refused(429, "NO_CAPACITY");
            let reasons = &full.detail("ErrorInfo")["metadata"];
            looked_dark |= *reasons != json!({"eu": "NO_CAPACITY", "us": "NO_CAPACITY"});
        }
        ensure!(served.len() >= 150 || !looked_dark, "{} are", served.len());
        Ok(())
    })
    .await;
    let places: BTreeSet<_> = served.values().map(place).collect();
    let addresses: BTreeSet<_> = (served.values())
        .map(|reply| format!("{} {}", reply["address"], reply["ports"]))
        .collect();
    assert_eq!(
        (served.len(), places.len(), addresses.len()),
        (150, 150, 150)
    );
    assert_eq!(allocated(&sandbox).await, places);

    // With nothing left to give, each retry at the other hub must find its own server.
    let retries = join_all(served.keys().map(|&n| ask(n, n + 1))).await;
    for (first, retry) in served.values().zip(retries) {
        assert_eq!(retry.ok(), *first);
    }
}

#[tokio::test]
async fn a_retry_anywhere_gets_the_same_server() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(3, 3)).await;
    let hubs = [sandbox.hub(0), sandbox.hub(1)];

    let racing = join_all((0..20).map(|n| hubs[n % 2].allocate(request("match-81")))).await;
    let first = hubs[0].allocate(request("match-81")).await.ok();
    for reply in racing {
        assert_eq!(reply.ok(), first);
    }
    let impatient = json!({"requestId": "match-81", "fleet": "arena", "timeout": "9s"});
    assert_eq!(hubs[1].allocate(impatient).await.ok(), first);
    for replica in ["eu-agent-0", "eu-agent-1"] {
        let direct = sandbox.replica(replica).allocate(request("match-81")).await;
        assert_eq!(direct.ok(), first);
    }
    assert_eq!(allocated(&sandbox).await, [place(&first)].into());
}

#[tokio::test]
async fn an_id_serves_one_request_until_it_is_released() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(2, 2)).await;
    let first = sandbox.hub(0).allocate(request("match-81")).await.ok();

    let other = |field: &str, value: Value| {
        let mut body = request("match-81");
        body[field] = value;
        body
    };
    let relabelled = other("metadata", json!({"labels": {"map": "dust"}}));
    for body in [
        other("fleet", json!("lobby")),
        other(
            "selectors",
            json!([{"matchLabels": {"agones.dev/fleet": "arena"}}]),
        ),
        relabelled.clone(),
    ] {
        for api in [sandbox.hub(0), sandbox.hub(1), sandbox.agent("eu")] {
            api.allocate(body.clone())
                .await
                .refused(409, "REQUEST_ID_REUSED");
        }
    }
    assert_eq!(allocated(&sandbox).await, [place(&first)].into());

    sandbox.hub(1).release("match-81").await.ok();
    let second = sandbox.hub(0).allocate(relabelled).await.ok();
    assert_ne!(second["gameServer"], first["gameServer"]);
}

#[tokio::test]
async fn an_id_belongs_to_its_namespace() {
    let sandbox = Sandbox::shared().await;
    let other = format!("{}-b", sandbox.namespace);
    sandbox.create_namespace(&other).await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let server = sandbox.hub(0).allocate(request("match-81")).await.ok();

    let neighbour = sandbox.hub(0).in_namespace(&other);
    neighbour.get("match-81").await.refused(404, "NOT_FOUND");
    neighbour
        .release("match-81")
        .await
        .refused(404, "NOT_FOUND");
    neighbour
        .allocate(request("match-81"))
        .await
        .refused(404, "NOT_FOUND");
    assert_eq!(sandbox.hub(0).get("match-81").await.ok(), server);
}

#[tokio::test]
async fn selectors_choose_in_order_and_metadata_lands_on_the_server() {
    let sandbox = Sandbox::shared().await;
    let fleet = |mode: &str| {
        let mut spec = simulated_fleet(1, 1);
        spec["template"]["metadata"] = json!({"labels": {"mode": mode}});
        spec
    };
    tokio::join!(
        sandbox.fleet("eu", "arena", fleet("duel")),
        sandbox.fleet("eu", "lobby", fleet("team")),
    );
    let body = json!({
        "selectors": [
            {"matchLabels": {"mode": "race"}},
            {"matchLabels": {"mode": "team"}},
            {"matchExpressions": [{"key": "mode", "operator": "NotIn", "values": ["team"]}]},
        ],
        "metadata": {"labels": {"map": "dust"}, "annotations": {"motd": "<b>\"héllo\"</b>\n"}},
    });
    let hub = sandbox.hub(0);
    for mode in ["team", "duel"] {
        let reply = hub.allocate(body.clone()).await.ok();
        let server = sandbox
            .cluster("eu")
            .get("GameServer", text(&reply["gameServer"]))
            .await;
        let (labels, annotations) = (
            &server["metadata"]["labels"],
            &server["metadata"]["annotations"],
        );
        assert_eq!(
            (text(&labels["mode"]), text(&labels["map"])),
            (mode, "dust")
        );
        assert_eq!(annotations["motd"], body["metadata"]["annotations"]["motd"]);
        assert_eq!(hub.get(text(&reply["requestId"])).await.ok(), reply);
    }
    hub.allocate(body).await.refused(429, "NO_CAPACITY");
}

#[tokio::test]
async fn rest_finds_and_releases_at_a_hub_and_at_an_agent() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("us", "arena", simulated_fleet(2, 2)).await;
    let us = sandbox.cluster("us");
    for (one, other) in [
        (sandbox.hub(0), sandbox.hub(1)),
        (sandbox.replica("us-agent-0"), sandbox.replica("us-agent-1")),
    ] {
        other.get("match-81").await.refused(404, "NOT_FOUND");
        let mut reply = one.allocate(request("match-81")).await.ok();
        let name = text(&reply["gameServer"]).to_owned();
        let stored = &us.get("GameServer", &name).await["status"];
        assert_eq!(
            (text(&reply["state"]), text(&reply["cluster"])),
            ("ALLOCATED", "us")
        );
        for fact in ["/address", "/nodeName", "/ports/0/name", "/ports/0/port"] {
            assert_eq!(reply.pointer(fact).unwrap(), stored.pointer(fact).unwrap());
        }
        assert_eq!(other.get("match-81").await.ok(), reply);

        reply["state"] = json!("RELEASED");
        assert_eq!(other.release("match-81").await.ok(), reply);
        one.get("match-81").await.refused(404, "NOT_FOUND");
        one.release("match-81").await.refused(404, "NOT_FOUND");
        us.gone("GameServer", &name).await;
        us.gone("Pod", &name).await;
    }
}

#[tokio::test]
async fn grpc_allocates_finds_and_releases() {
    let sandbox = Sandbox::shared().await;
    sandbox.fleet("eu", "arena", simulated_fleet(1, 1)).await;
    let mut one = AllocationServiceClient::new(sandbox.hub(0).channel().await);
    let mut other = AllocationServiceClient::new(sandbox.hub(1).channel().await);
    let namespace = sandbox.namespace.clone();
    let ask = v1::AllocateRequest {
        namespace: namespace.clone(),
        fleet: "arena".into(),
        ..Default::default()
    };

    let reply = one.allocate(ask.clone()).await.unwrap().into_inner();
    assert_eq!(
        (reply.state(), &*reply.cluster),
        (v1::allocation::State::Allocated, "eu")
    );
    let over_rest = sandbox.hub(0).get(&reply.request_id).await.ok();
    assert_eq!(over_rest["gameServer"], reply.game_server);

    let full = one.allocate(ask).await.unwrap_err();
    let info = full.get_details_error_info().unwrap();
    assert_eq!(
        (full.code(), &*info.reason),
        (Code::ResourceExhausted, "NO_CAPACITY")
    );
    assert_eq!(
        (&*info.metadata["eu"], &*info.metadata["us"]),
        ("NO_CAPACITY", "NOT_FOUND")
    );
    assert!(full.get_details_retry_info().is_some());

    let request_id = reply.request_id.clone();
    let find = v1::GetAllocationRequest {
        namespace: namespace.clone(),
        request_id: request_id.clone(),
    };
    assert_eq!(
        other
            .get_allocation(find.clone())
            .await
            .unwrap()
            .into_inner(),
        reply
    );
    let released = other
        .release(v1::ReleaseRequest {
            namespace,
            request_id,
        })
        .await
        .unwrap();
    assert_eq!(released.get_ref().state(), v1::allocation::State::Released);
    assert_eq!(
        one.get_allocation(find).await.unwrap_err().code(),
        Code::NotFound
    );
    sandbox
        .cluster("eu")
        .gone("GameServer", &reply.game_server)
        .await;
}

#[tokio::test]
async fn a_missing_fleet_differs_from_a_missing_policy() {
    let sandbox = Sandbox::shared().await;
    let hub = sandbox.hub(0);
    let missing = eventually("the hub to know the default policy", async || {
        let reply = hub.allocate(request("match-81")).await;
        ensure!(reply.reason() != "NO_POLICY", "{}", reply.body);
        Ok(reply)
    })
    .await
    .refused(404, "NOT_FOUND");
    let reasons = json!({"eu": "NOT_FOUND", "us": "NOT_FOUND"});
    assert_eq!(missing.detail("ErrorInfo")["metadata"], reasons);
    let body = json!({"fleet": "arena", "policy": "absent"});
    hub.allocate(body).await.refused(400, "NO_POLICY");
}

//! One fleet on the hub, spread over the members.

use std::time::Duration;

use anyhow::ensure;

use crate::harness::*;

const KIND: &str = "FederatedFleet";

async fn federate(sandbox: &Sandbox, spec: Value) {
    sandbox
        .cluster("hub")
        .apply(resource(KIND, "arena", spec))
        .await;
}

async fn edit(sandbox: &Sandbox, spec: Value) {
    sandbox
        .cluster("hub")
        .patch(KIND, "arena", json!({"spec": spec}))
        .await;
}

/// Waits for a status of the present spec that passes the test.
async fn await_status(sandbox: &Sandbox, what: &str, test: impl Fn(&Value) -> bool) -> Value {
    eventually(what, async || {
        let it = sandbox.cluster("hub").try_get(KIND, "arena").await?;
        let is_current = it["status"]["observedGeneration"] == it["metadata"]["generation"];
        ensure!(is_current && test(&it), "{}", it["status"]);
        Ok(it)
    })
    .await
}

async fn await_reason(sandbox: &Sandbox, kind: &str, reason: &str) -> Value {
    await_status(sandbox, reason, |it| {
        condition(it, kind)["reason"] == reason
    })
    .await
}

fn member<'a>(federated: &'a Value, name: &str) -> &'a Value {
    let mut members = federated["status"]["members"]
        .as_array()
        .into_iter()
        .flatten();
    members
        .find(|it| it["name"] == name)
        .unwrap_or(&Value::Null)
}

async fn await_member(sandbox: &Sandbox, name: &str, reason: &str) {
    await_status(sandbox, reason, |it| member(it, name)["reason"] == reason).await;
}

/// Waits until the Fleets in eu and us have these buffers.
async fn await_buffers(sandbox: &Sandbox, expected: [u32; 2]) {
    eventually(&format!("the buffers {expected:?}"), async || {
        let status = &sandbox.cluster("hub").get(KIND, "arena").await["status"];
        for (name, buffer) in ["eu", "us"].into_iter().zip(expected) {
            let fleet = sandbox
                .cluster(name)
                .find("Fleet", "arena")
                .await
                .unwrap_or_default();
            ensure!(
                fleet["spec"]["buffer"] == buffer,
                "{name} has {}; {status}",
                fleet["spec"]["buffer"]
            );
        }
        Ok(())
    })
    .await;
}

/// A second fleet, without servers. Returns once both members have it.
async fn federate_lobby(sandbox: &Sandbox) {
    let lobby = resource(KIND, "lobby", json!({"fleet": simulated_fleet(0, 1)}));
    sandbox.cluster("hub").apply(lobby).await;
    for name in ["eu", "us"] {
        sandbox.ready_servers(name, "lobby", 0).await;
    }
}

async fn await_no_lobby(sandbox: &Sandbox) {
    sandbox.cluster("hub").gone(KIND, "lobby").await;
    for name in ["eu", "us"] {
        assert_eq!(sandbox.cluster(name).find("Fleet", "lobby").await, None);
    }
}

async fn template_in(sandbox: &Sandbox, member: &str) -> Value {
    sandbox.cluster(member).get("Fleet", "arena").await["spec"]["template"].take()
}

#[tokio::test]
async fn own_hardware_fills_first_and_deletion_drains() {
    let sandbox = Sandbox::shared().await;
    let (hub, eu) = (sandbox.cluster("hub"), sandbox.cluster("eu"));
    sandbox.make_room("eu", &[2, 1]).await;
    sandbox.make_room("us", &[4]).await;
    // The buffer may exceed maxReplicas, which holds for each member.
    let fleet = sandbox.scarce(simulated_fleet(9, 6));
    federate(
        &sandbox,
        json!({"fleet": fleet, "floor": 1, "graceSeconds": 1}),
    )
    .await;
    await_buffers(&sandbox, [3, 4]).await;
    let crowded = await_reason(&sandbox, "Ready", "NoRoom").await;
    assert_eq!(crowded["status"]["unplaced"], 2);
    edit(
        &sandbox,
        json!({"members": [{"cluster": "us", "declaredRoom": 100}]}),
    )
    .await;
    await_buffers(&sandbox, [3, 6]).await;
    edit(&sandbox, json!({"fleet": {"buffer": 3}, "members": null})).await;
    await_buffers(&sandbox, [2, 1]).await;

    eu.patch(
        "Fleet",
        "arena",
        json!({"spec": {"buffer": 0, "maxReplicas": 1}}),
    )
    .await;
    await_buffers(&sandbox, [2, 1]).await;
    sandbox.cluster("us").delete("Fleet", "arena").await;
    await_buffers(&sandbox, [2, 1]).await;

    for id in ["a", "b"] {
        let request =
            json!({"fleet": "arena", "requestId": id, "waitForCapacity": true, "timeout": "60s"});
        sandbox.agent("eu").allocate(request).await.ok();
    }
    await_buffers(&sandbox, [1, 2]).await;
    let sums = |it: &Value| {
        json!(["ready", "allocated", "replicas", "summary"].map(|field| &it["status"][field]))
    };
    let full = await_status(&sandbox, "the sums", |it| {
        sums(it) == json!([3, 2, 5, "eu=1 us=2"])
    })
    .await;
    assert_eq!(member(&full, "eu")["reason"], "Full", "{full}");

    hub.delete(KIND, "arena").await;
    hub.gone(KIND, "arena").await;
    for name in ["eu", "us"] {
        assert_eq!(sandbox.cluster(name).find("Fleet", "arena").await, None);
    }
    eventually("the idle servers to go", async || {
        ensure!(eu.list("GameServer", "").await.len() == 2);
        Ok(())
    })
    .await;
    assert_eq!(sandbox.servers("eu", "arena", "Allocated").await.len(), 2);
}

#[tokio::test]
async fn a_template_goes_member_by_member_and_halts_where_it_fails() {
    let sandbox = Sandbox::shared().await;
    sandbox.make_room("eu", &[2]).await;
    sandbox.make_room("us", &[9]).await;
    let fleet = sandbox.scarce(simulated_fleet(3, 9));
    federate(&sandbox, json!({"fleet": fleet, "graceSeconds": 1})).await;
    await_buffers(&sandbox, [2, 1]).await;
    await_reason(&sandbox, "Ready", "BufferFull").await;
    let first = template_in(&sandbox, "eu").await;

    let pod = |spec: Value| json!({"fleet": {"template": {"spec": {"template": {"spec": spec}}}}});
    edit(&sandbox, pod(json!({"misspelt": true}))).await;
    let halted = await_reason(&sandbox, "Updated", "RolloutHalted").await;
    let message = text(&condition(&halted, "Updated")["message"]);
    assert!(message.starts_with("at us: PodRefused"), "{message}");
    consistently(
        Duration::from_millis(1500),
        "eu keeps its template",
        async || {
            ensure!(template_in(&sandbox, "eu").await == first);
            Ok(())
        },
    )
    .await;
    assert_eq!(sandbox.servers("us", "arena", "Ready").await.len(), 1);

    // The mend has to roll through eu, which is full.
    edit(
        &sandbox,
        pod(json!({"misspelt": null, "hostname": "mended"})),
    )
    .await;
    let done = await_status(&sandbox, "the end of the rollout", |it| {
        let steps = ["eu", "us"].map(|name| &member(it, name)["rollout"]);
        assert!(
            steps[0] == "Outdated" || steps[1] == "Updated",
            "{}",
            it["status"]
        );
        condition(it, "Updated")["status"] == "True"
    });
    done.await;
    assert_ne!(template_in(&sandbox, "eu").await, first);
    await_buffers(&sandbox, [2, 1]).await;
}

#[tokio::test]
async fn a_template_that_fits_nowhere_stays_at_the_member_that_it_has_emptied() {
    let sandbox = Sandbox::shared().await;
    sandbox.make_room("eu", &[2]).await;
    sandbox.make_room("us", &[9]).await;
    let fleet = sandbox.scarce(simulated_fleet(3, 9));
    federate(&sandbox, json!({"fleet": fleet, "graceSeconds": 1})).await;
    await_buffers(&sandbox, [2, 1]).await;
    await_status(&sandbox, "the first template to work", |it| {
        it["status"]["ready"] == 3 && condition(it, "Updated")["status"] == "True"
    })
    .await;
    let first = template_in(&sandbox, "eu").await;

    let pod = json!({"spec": {"nodeSelector": {"pool": "misspelt"}}});
    edit(
        &sandbox,
        json!({"fleet": {"template": {"spec": {"template": pod}}}}),
    )
    .await;
    await_reason(&sandbox, "Updated", "RolloutHalted").await;
    // Each match takes a server of the old build, and the estimate has no room for a new one.
    sandbox.make_room("eu", &[3]).await;
    let request = json!({"fleet": "arena", "waitForCapacity": true, "timeout": "60s"});
    sandbox.agent("us").allocate(request).await.ok();
    await_status(&sandbox, "us to lose its share", |it| {
        member(it, "us")["share"] == 0
    })
    .await;
    await_buffers(&sandbox, [3, 1]).await;
    consistently(
        Duration::from_secs(2),
        "eu keeps its template",
        async || {
            ensure!(template_in(&sandbox, "eu").await == first);
            Ok(())
        },
    )
    .await;
}

#[tokio::test]
async fn no_fleet_changes_without_estimators_even_under_a_new_leader() {
    let sandbox = Sandbox::exclusive().await;
    sandbox.make_room("eu", &[2]).await;
    sandbox.make_room("us", &[9]).await;
    let fleet = sandbox.scarce(simulated_fleet(5, 9));
    federate(&sandbox, json!({"fleet": fleet, "graceSeconds": 1})).await;
    await_buffers(&sandbox, [2, 3]).await;
    await_reason(&sandbox, "Ready", "BufferFull").await;
    // On a busy machine a new leader may be slow to reach a member.
    edit(&sandbox, json!({"graceSeconds": 600})).await;
    await_status(&sandbox, "the longer grace", |_| true).await;
    let generations = async || {
        let mut all = Vec::new();
        for name in ["eu", "us"] {
            let mut fleet = sandbox.cluster(name).get("Fleet", "arena").await;
            all.push(fleet["metadata"]["generation"].take());
        }
        all
    };
    let before = generations().await;
    let is_blind = |it: &Value| {
        let reasons = ["eu", "us"].map(|name| &member(it, name)["reason"]);
        reasons.iter().all(|it| **it == "CapacityUnknown")
    };

    federate_lobby(&sandbox).await;

    // The estimators are pods of this node.
    sandbox.stop("hub-node").await;
    await_status(&sandbox, "the estimates to be missed", is_blind).await;
    tokio::join!(sandbox.stop("hub-0"), sandbox.stop("hub-1"));
    edit(&sandbox, json!({"graceSeconds": 601})).await;
    sandbox.cluster("hub").delete(KIND, "lobby").await;
    tokio::join!(sandbox.start("hub-0"), sandbox.start("hub-1"));
    let blind = await_status(&sandbox, "a new leader's status", is_blind).await;
    assert_eq!(blind["status"]["summary"], "eu=2 us=3");
    await_no_lobby(&sandbox).await;
    assert_eq!(generations().await, before);
}

#[tokio::test]
async fn only_the_hubs_own_fleets_follow_the_policy() {
    let sandbox = Sandbox::shared().await;
    let (hub, eu, us) = (
        sandbox.cluster("hub"),
        sandbox.cluster("eu"),
        sandbox.cluster("us"),
    );
    let mut wrong = json!({"fleet": simulated_fleet(1, 1)});
    wrong["fleet"]["autoscaling"] = json!({"counter": {"key": "seats", "bufferSize": 1}});
    let refusal = hub
        .try_apply(resource(KIND, "arena", wrong))
        .await
        .unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("spec.fleet.autoscaling.counter.key"),
        "{refusal}"
    );

    let foreign = eu
        .apply(resource("Fleet", "arena", simulated_fleet(0, 1)))
        .await;
    federate(
        &sandbox,
        json!({"policy": "even", "fleet": simulated_fleet(4, 9)}),
    )
    .await;
    await_reason(&sandbox, "Ready", "PolicyNotFound").await;
    let targets = json!([{"cluster": "eu", "weight": 3}, {"cluster": "us", "weight": 1}]);
    sandbox.policy("even", json!({"targets": targets})).await;
    await_member(&sandbox, "eu", "NameTaken").await;
    await_buffers(&sandbox, [0, 4]).await;
    assert_eq!(eu.get("Fleet", "arena").await["spec"], foreign["spec"]);
    eu.delete("Fleet", "arena").await;
    await_buffers(&sandbox, [3, 1]).await;

    sandbox
        .policy("even", json!({"targets": [{"cluster": "eu"}]}))
        .await;
    us.gone("Fleet", "arena").await;
    sandbox.ready_servers("eu", "arena", 4).await;
    await_status(&sandbox, "us to be forgotten", |it| {
        member(it, "us").is_null()
    })
    .await;
    // Somebody copies the hub's Fleet, marks and all.
    let original = eu.get("Fleet", "arena").await;
    let mut copy = resource("Fleet", "arena", simulated_fleet(0, 1));
    for marks in ["labels", "annotations"] {
        copy["metadata"][marks] = original["metadata"][marks].clone();
    }
    us.apply(copy).await;
    sandbox.ready_servers("us", "arena", 0).await;
    hub.delete(KIND, "arena").await;
    hub.gone(KIND, "arena").await;
    assert_eq!(eu.find("Fleet", "arena").await, None);
    assert!(us.find("Fleet", "arena").await.is_some());
}

#[tokio::test]
async fn shares_leave_a_cordoned_or_lost_member_and_come_back() {
    let sandbox = Sandbox::exclusive().await;
    let (hub, us) = (sandbox.cluster("hub"), sandbox.cluster("us"));
    federate(
        &sandbox,
        json!({"fleet": simulated_fleet(3, 9), "floor": 1, "graceSeconds": 600}),
    )
    .await;
    await_buffers(&sandbox, [2, 1]).await;
    let change = async |name: &str, spec: Value| {
        hub.patch("MemberCluster", name, json!({"spec": spec}))
            .await;
    };
    change("eu", json!({"cordoned": true})).await;
    await_buffers(&sandbox, [0, 3]).await;
    change("eu", json!({"cordoned": false})).await;
    await_buffers(&sandbox, [2, 1]).await;

    federate_lobby(&sandbox).await;
    sandbox.cut("eu").await;
    hub.delete(KIND, "lobby").await;
    us.gone("Fleet", "lobby").await;
    await_member(&sandbox, "eu", "Unreachable").await;
    await_buffers(&sandbox, [2, 1]).await;
    edit(&sandbox, json!({"graceSeconds": 1})).await;
    await_buffers(&sandbox, [2, 3]).await;
    edit(&sandbox, json!({"graceSeconds": 600})).await;
    await_status(&sandbox, "the longer grace", |_| true).await;
    let waiting = hub.find(KIND, "lobby").await;
    assert!(waiting.is_some(), "the deletion waits for eu");
    sandbox.heal("eu").await;
    await_member(&sandbox, "eu", "Returning").await;
    await_no_lobby(&sandbox).await;
    await_buffers(&sandbox, [2, 3]).await;
    edit(&sandbox, json!({"graceSeconds": 1})).await;
    await_buffers(&sandbox, [2, 1]).await;

    // The mapping is undone before anything is asserted, since the harness would not undo it.
    let mapped = format!("{}-mapped", sandbox.namespace);
    us.create_namespace(&mapped).await;
    change("us", json!({"namespaces": {(&sandbox.namespace): mapped}})).await;
    let moved = async {
        await_status(&sandbox, "the mapping", |it| {
            member(it, "us")["namespace"] == mapped
        })
        .await;
        [
            us.find("Fleet", "arena").await,
            us.in_namespace(&mapped).find("Fleet", "arena").await,
        ]
    };
    let moved = tokio::time::timeout(Duration::from_secs(60), moved).await;
    change("us", json!({"namespaces": null})).await;
    assert_eq!(moved.unwrap().map(|it| it.is_some()), [false, true]);
    await_buffers(&sandbox, [2, 1]).await;

    let agones = json!({"provider": "Agones", "kubeconfigSecretRef": {"name": "none"}});
    hub.apply(resource("MemberCluster", "agones", agones)).await;
    let everybody = json!({"targets": [{"cluster": "us"}, {"clusterSelector": {}}]});
    sandbox.policy("default", everybody).await;
    let passed_over = await_member(&sandbox, "agones", "AgonesMember");
    let passed_over = tokio::time::timeout(Duration::from_secs(60), passed_over).await;
    hub.delete("MemberCluster", "agones").await;
    hub.gone("MemberCluster", "agones").await;
    passed_over.expect("the status names the Agones member");
    await_buffers(&sandbox, [2, 1]).await;

    // A member that has left keeps its Fleet, and holds up no deletion.
    hub.delete("MemberCluster", "us").await;
    await_member(&sandbox, "us", "NotRegistered").await;
    hub.delete(KIND, "arena").await;
    hub.gone(KIND, "arena").await;
    sandbox.ready_servers("us", "arena", 1).await;
}

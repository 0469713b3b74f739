//! Waits until an allocation in a member would succeed. If it never would, the error quotes the
//! logs of the processes at fault.

use anyhow::ensure;
use serde_json::Value;

use super::objects::{DEMO_BUFFER, DEMO_FLEET, DEMO_NAMESPACE};
use crate::federation::Federation;
use crate::layout::ClusterLayout;
use crate::logs::log_tail;
use crate::probe;

pub async fn wait_for_member(
    federation: &Federation,
    member: &ClusterLayout,
) -> anyhow::Result<()> {
    let (name, hub) = (&member.name, &federation.layout.hub);
    let fleet = format!("/apis/roadstead.dev/v1/namespaces/{DEMO_NAMESPACE}/fleets/{DEMO_FLEET}");
    let fleet_ready = probe::until(|| async {
        let status = status_at(&federation.plane(member).client, &fleet).await?;
        ensure!(
            status["ready"].as_u64() >= Some(DEMO_BUFFER),
            "its status is {status}"
        );
        Ok(())
    });
    fleet_ready.await.map_err(|error| {
        error_with_replica_logs(
            federation,
            member,
            format!("the fleet in {name} is not ready: {error:#}"),
        )
    })?;

    let registration = format!("/apis/roadstead.dev/v1/memberclusters/{name}");
    let routable = probe::until(|| async {
        let status = status_at(&federation.plane(hub).client, &registration).await?;
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        ensure!(
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            "its status is {status}"
        );
        for replica in &hub.replicas {
            let metrics = probe::get(replica.ops, "/metrics").await?;
            for gauge in ["member_up", "estimate_fresh"] {
                let wanted = format!("roadstead_hub_{gauge}{{member=\"{name}\"}} 1");
                ensure!(
                    metrics.lines().any(|line| line == wanted),
                    "{} lacks {wanted}",
                    replica.name
                );
            }
        }
        Ok(())
    });
    routable.await.map_err(|error| {
        error_with_replica_logs(
            federation,
            hub,
            format!("the hub cannot use {name}: {error:#}"),
        )
    })
}

/// Either replica may be the leader, so both logs are shown.
fn error_with_replica_logs(
    federation: &Federation,
    cluster: &ClusterLayout,
    what: String,
) -> anyhow::Error {
    let logs = cluster
        .replicas
        .iter()
        .map(|replica| federation.directory.log(&replica.name));
    anyhow::anyhow!(
        "{what}{}",
        logs.map(|log| log_tail(&log)).collect::<String>()
    )
}

async fn status_at(client: &kube::Client, path: &str) -> anyhow::Result<Value> {
    let mut object: Value = client
        .request(http::Request::get(path).body(Vec::new())?)
        .await?;
    Ok(object["status"].take())
}

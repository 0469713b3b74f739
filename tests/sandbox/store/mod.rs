//! One request id gets one server, whatever happens to the hubs, the members and the store.

mod etcd;
mod outages;
mod rebuild;
mod reclaiming;
mod request_ids;
mod space;
mod upgrade;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;

use crate::harness::*;

/// This is longer than a replica takes to abandon the attempt of one that has died.
const LONG_ENOUGH_TO_RECLAIM: Duration = Duration::from_secs(5);

fn request(id: &str) -> Value {
    json!({"fleet": "arena", "requestId": id})
}

/// A request that gives up soon, for where a refusal is expected.
fn brief_request(id: &str) -> Value {
    json!({"fleet": "arena", "requestId": id, "timeout": "2s"})
}

fn hubs(sandbox: &Sandbox) -> [Api; 2] {
    [sandbox.hub(0), sandbox.hub(1)]
}

/// Fleets that are never refilled. `eu` comes first, so that no hub sees `us` ready without it.
async fn arenas(sandbox: &Sandbox, eu: u32, us: u32) {
    sandbox.fleet("eu", "arena", simulated_fleet(eu, eu)).await;
    sandbox.fleet("us", "arena", simulated_fleet(us, us)).await;
}

/// Repeats a call while the hub says that it cannot know. Any other refusal is a failure.
async fn once_reachable(call: impl AsyncFn() -> Reply) -> Value {
    let answer = eventually("an answer", async || {
        let reply = call().await;
        ensure!(reply.reason() != "UNREACHABLE", "{}", reply.body);
        Ok(reply)
    });
    answer.await.ok()
}

/// Checks that a get and a retry at each replica give this answer again.
async fn assert_is_known(sandbox: &Sandbox, answer: &Value) {
    let id = text(&answer["requestId"]);
    for hub in hubs(sandbox) {
        assert_eq!(once_reachable(async || hub.get(id).await).await, *answer);
        let retry = once_reachable(async || hub.allocate(request(id)).await);
        assert_eq!(retry.await, *answer);
    }
}

/// Succeeds if the Allocated servers of every member are those of these answers and no others.
async fn matches_are(sandbox: &Sandbox, answers: &[Value]) -> anyhow::Result<()> {
    let told: BTreeSet<_> = answers.iter().map(|it| text(&it["gameServer"])).collect();
    assert_eq!(told.len(), answers.len(), "{answers:?}");
    let lists = (sandbox.members().iter()).map(|it| sandbox.servers(it, "arena", "Allocated"));
    let servers = join_all(lists).await.concat();
    let stored: BTreeSet<_> = (servers.iter())
        .map(|it| text(&it["metadata"]["name"]))
        .collect();
    ensure!(stored == told, "{stored:?} is not {told:?}");
    Ok(())
}

async fn wait_for_matches(sandbox: &Sandbox, answers: &[Value]) {
    let check = async || matches_are(sandbox, answers).await;
    eventually("the members to agree with the answers", check).await;
}

async fn assert_matches_last(sandbox: &Sandbox, answers: &[Value]) {
    let check = async || matches_are(sandbox, answers).await;
    consistently(LONG_ENOUGH_TO_RECLAIM, "the matches go on", check).await;
}

//! A revocation outlives every hub replica.

use anyhow::ensure;

use super::assert_matches;
use crate::harness::*;

const PAGES: &str = "roadstead.dev/revocations=true";

/// Leaves a server allocated in `eu` whose caller was refused, and `eu` cut off.
async fn refuse_a_caller(sandbox: &Sandbox) {
    let hub = sandbox.hub(0);
    let attempts = async || {
        let metrics = sandbox.metrics("hub-0").await;
        metrics.sum("roadstead_hub_attempts_total", &[("member", "eu")])
    };
    // The request must arrive before the hub has noticed the cut, which on a slow machine it may
    // not. This call opens the connection and fills the cache of permissions.
    hub.get("unknown").await.refused(404, "NOT_FOUND");
    for _ in 0..5 {
        let before = attempts().await;
        sandbox.cut_replies("eu").await;
        let request = json!({"fleet": "arena", "requestId": "lost"});
        hub.allocate(request).await.refused(429, "NO_CAPACITY");
        if attempts().await > before {
            return;
        }
        sandbox.heal("eu").await;
        sandbox.settled().await;
    }
    panic!("no request reached eu before the hub had marked it down");
}

#[tokio::test]
async fn a_refused_callers_server_is_reclaimed_though_both_hubs_were_killed() {
    let sandbox = Sandbox::exclusive().await;
    let system = sandbox.cluster("hub").system();
    sandbox.fleet("eu", "arena", simulated_fleet(2, 2)).await;
    // `us` is full, so no winning attempt records the lost one.
    sandbox.fleet("us", "arena", simulated_fleet(0, 1)).await;
    let live = super::insist(&sandbox.hub(0), "live").await;
    let strangers = [("later", "2"), ("broken", "1")];
    for (name, format) in strangers {
        system
            .apply(json!({
                "apiVersion": "v1", "kind": "ConfigMap",
                "metadata": {"name": name, "labels": {"roadstead.dev/revocations": "stranger"}},
                "data": {"format": format, "entries": "{"},
            }))
            .await;
    }

    refuse_a_caller(&sandbox).await;
    tokio::join!(sandbox.kill("hub-0"), sandbox.kill("hub-1"));
    assert!(!system.list("ConfigMap", PAGES).await.is_empty());
    sandbox.heal("eu").await;
    eventually("the lost attempt to have a server", async || {
        let servers = sandbox.servers("eu", "arena", "Allocated").await;
        ensure!(servers.len() == 2, "{servers:?}");
        Ok(())
    })
    .await;

    sandbox.start("hub-1").await;
    eventually("the pages to go", async || {
        let pages = system.list("ConfigMap", PAGES).await;
        ensure!(pages.is_empty(), "{pages:?}");
        Ok(())
    })
    .await;
    assert_matches(&sandbox, &[live]).await;
    // This fails if the hub has deleted one.
    for (name, _) in strangers {
        system.delete("ConfigMap", name).await;
    }
}

//! What an allocation costs the API server. `hack/bench` measures how long it takes.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

use crate::harness::*;

/// The API server's own count of the requests for single servers: writes, then reads.
async fn requests(cluster: &Cluster) -> [f64; 2] {
    let scrape = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let metrics = Metrics(cluster.client.request_text(scrape).await.unwrap());
    let count = |verb| {
        let labels = [("resource", "gameservers"), ("verb", verb)];
        metrics.sum("apiserver_request_total", &labels)
    };
    [count("PUT") + count("PATCH") + count("APPLY"), count("GET")]
}

#[tokio::test]
async fn at_any_rate_an_allocation_is_one_write_and_no_read() {
    let sandbox = Sandbox::exclusive().await;
    // Requests for each second, and how many are sent. The first finds the system idle.
    let loads = [(1, 2), (100, 20), (500, 40)];
    let total = loads.iter().map(|(_, count)| count).sum();
    // The fleet is at its maximum, so that no refill adds to the count.
    let fleet = simulated_fleet(total, total);
    sandbox.fleet("eu", "arena", fleet).await;
    let (hub, member) = (sandbox.hub(0), sandbox.cluster("eu"));

    let mut servers = BTreeSet::new();
    for (per_second, count) in loads {
        let [writes, reads] = requests(member).await;
        let paced = (0..count).map(async |number| {
            tokio::time::sleep(Duration::from_secs(1) * number / per_second).await;
            let reply = hub.allocate(json!({"fleet": "arena"})).await.ok();
            text(&reply["gameServer"]).to_owned()
        });
        servers.extend(join_all(paced).await);
        // The API server counts a request after it has answered.
        let expected = [writes + f64::from(count), reads];
        eventually("one write for each allocation", async || {
            let counted = requests(member).await;
            anyhow::ensure!(counted == expected, "{counted:?}, not {expected:?}");
            Ok(())
        })
        .await;
    }
    assert_eq!(servers.len(), total as usize);
}

use super::*;

#[tokio::test]
async fn an_address_blip_touches_no_match() {
    let sandbox = Sandbox::shared().await;
    let pool = Pool::new(&sandbox);
    let (internal, external) = (("InternalIP", "10.0.0.1"), PUBLIC[0]);
    let dns = ("ExternalDNS", "n1.example.com");
    let node = pool.add_node("a", &[internal, external]).await;
    pool.add_fleet(1, pool.server()).await;
    pool.run_until_available(1).await;
    let live = allocate(&sandbox).await;
    let idle = pool.run_until_available(1).await.remove(0);

    for (addresses, drift) in [
        (vec![internal], json!("AddressGone")),
        (vec![external, internal], Value::Null),
        (vec![external, dns], json!("OtherPreferred")),
    ] {
        pool.set_addresses(&node, &addresses).await;
        let server = eventually(&format!("the drift {drift}"), async || {
            let server = pool.eu.try_get("GameServer", &live).await?;
            ensure!(
                condition(&server, "AddressDrift")["reason"] == drift,
                "{server}"
            );
            Ok(server)
        })
        .await;
        assert_eq!(server["status"]["state"], "Allocated");
        assert_eq!(server["status"]["address"], external.1);
    }
    status_with(pool.eu, name(&idle), "address", json!(dns.1)).await;
    pool.remove_nodes().await;
}

#[tokio::test]
async fn typed_addresses_and_an_override_reach_the_caller() {
    let sandbox = Sandbox::shared().await;
    let pool = Pool::new(&sandbox);
    let node = pool.add_node("a", &[("InternalIP", "fd00::1")]).await;
    pool.add_fleet(1, pool.server()).await;
    let server = pool.run_until_available(1).await.remove(0);
    assert_eq!(server["status"]["address"], "fd00::1");

    let annotate = json!({"metadata": {"annotations": {"roadstead.dev/address": "2001:db8::1"}}});
    let node = pool.eu.patch("Node", &node, annotate).await;
    let status = status_with(pool.eu, name(&server), "address", json!("2001:db8::1")).await;
    assert_eq!(status["nodeCreated"], node["metadata"]["creationTimestamp"]);
    let reply = sandbox
        .hub(0)
        .allocate(json!({"fleet": "arena"}))
        .await
        .ok();
    assert_eq!(reply["address"], "2001:db8::1");
    let expected = json!([
        {"type": "ExternalIP", "address": "2001:db8::1"},
        {"type": "InternalIP", "address": "fd00::1"},
    ]);
    assert_eq!(reply["addresses"], expected);
    pool.remove_nodes().await;
}

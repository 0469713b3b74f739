//! A hub with Secrets as cert-manager writes them and an etcd of the operator's own, in one cluster
//! and namespace with an agent.

use std::fs::File;

use roadstead_platform::transport::pki::{Authority, Identity, STORE_SECRET};

use super::*;

fn free_address() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().to_string()
}

/// Installs a hub's resources in `eu`, and returns the path of its account's kubeconfig.
async fn install_hub(sandbox: &Sandbox) -> String {
    let cluster = sandbox.cluster("eu").system();
    cluster
        .apply_yaml(&sandbox.cli(&["crds", "hub"]).await.ok())
        .await;
    cluster
        .apply_yaml(include_str!("../../../rbac/hub.yaml"))
        .await;
    let mut file: Value =
        serde_json::from_slice(&std::fs::read(sandbox.kubeconfig("eu")).unwrap()).unwrap();
    file["users"][0]["user"]["token"] = cluster.token("roadstead-hub").await.into();
    let path = sandbox.dir().join("own-hub.kubeconfig");
    std::fs::write(&path, file.to_string()).unwrap();
    let policy = resource(
        "AllocationPolicy",
        "default",
        json!({"targets": [{"cluster": "here"}]}),
    );
    eventually("the hub's resources", async || {
        sandbox.cluster("eu").try_apply(policy.clone()).await
    })
    .await;
    path.to_str().unwrap().to_owned()
}

/// Starts the sandbox's store under a CA that the hub does not have, and puts the Secret `etcd` for
/// its clients in `eu`. Returns its address.
async fn start_own_etcd(sandbox: &Sandbox) -> &str {
    let authority = Authority::generate("etcd").unwrap();
    for (cluster, name, identity) in [
        ("hub", STORE_SECRET, Identity::Store),
        ("eu", "etcd", Identity::Hub),
    ] {
        let issued = authority.issue(identity, &["127.0.0.1".into()]).unwrap();
        let data =
            json!({"ca.crt": authority.cert_pem(), "tls.crt": issued.cert, "tls.key": issued.key});
        sandbox
            .cluster(cluster)
            .system()
            .apply(secret(name, data))
            .await;
    }
    sandbox.start("store-0").await;
    sandbox.manifest().store["store-0"].trim_start_matches("https://")
}

#[tokio::test]
async fn a_hub_beside_an_agent_follows_cert_manager_and_uninstalls_cleanly() {
    let options = Options {
        members: vec!["eu"],
        bare: true,
        ..Default::default()
    };
    let sandbox = Sandbox::private(options).await;
    let cluster = sandbox.cluster("eu").system();
    let kubeconfig = install_hub(&sandbox).await;
    let etcd = start_own_etcd(&sandbox).await;
    let (listen, ops) = (free_address(), free_address());
    let pod = json!({"imagePullSecrets": [{"name": "registry"}], "nodeSelector": {"roadstead.dev/node": "process"}});
    let mut hub = roadstead([
        "hub",
        "--kubeconfig",
        &kubeconfig,
        "--listen",
        &listen,
        "--ops-listen",
        &ops,
    ])
    .args([
        "--ca-secret=ca",
        "--serving-secret=serving",
        "--estimator-image=any",
    ])
    .args(["--store", etcd, "--store-secret=etcd"])
    .arg(format!("--estimator-pod={pod}"))
    .stderr(File::create(sandbox.dir().join("logs/own-hub.log")).unwrap())
    .spawn()
    .unwrap();
    let (url, ops) = (format!("https://{listen}"), format!("http://{ops}"));

    let (ca, public) = (Pair::rsa_authority("first"), Pair::authority("public"));
    cluster.apply(ca.secret("ca")).await;
    cluster
        .apply(public.issue("127.0.0.1", "", 2998).secret("serving"))
        .await;
    tokio::join!(sandbox.start("eu-node"), sandbox.start("eu-agent-0"));
    sandbox
        .cli(&["join", "here", "--context", "eu", "--member-context", "eu"])
        .await
        .ok();
    sandbox.fleet("eu", "arena", simulated_fleet(1, 2)).await;
    gauge_is(&ops, "roadstead_hub_member_up", &[("member", "here")], 1).await;
    gauge_is(
        &ops,
        "roadstead_hub_estimate_fresh",
        &[("member", "here")],
        1,
    )
    .await;
    let estimator = cluster.get("Deployment", "roadstead-estimator-here").await;
    assert_eq!(
        estimator["spec"]["template"]["spec"]["imagePullSecrets"],
        pod["imagePullSecrets"]
    );

    let token = granted_token(&sandbox, "eu").await;
    let caller = || api_with(&sandbox, &url, &public.cert, &public).with_token(&token);
    let request = json!({"fleet": "arena", "requestId": "match"});
    let first = eventually("the hub to serve", async || {
        let request = caller()
            .request(reqwest::Method::POST, "/allocations")
            .json(&request);
        let reply = Reply::of(request).await?;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(reply.body)
    })
    .await;
    let round = async || assert_eq!(caller().allocate(request.clone()).await.ok(), first);
    let renewals = async {
        let (new_ca, serving) = (
            Pair::authority("second"),
            public.issue("127.0.0.1", "", 2999),
        );
        for (name, new) in [("ca", &new_ca), ("serving", &serving)] {
            cluster
                .patch("Secret", name, json!({"stringData": {"tls.crt": new.cert}}))
                .await;
        }
        eventually("the half-written pairs to be noticed", async || {
            let log = sandbox.log("own-hub");
            ensure!(
                log.contains("does not belong") && log.contains("not a usable pair"),
                "{log}"
            );
            Ok(())
        })
        .await;
        round().await;

        let mut renewed = new_ca.secret("ca");
        renewed["metadata"]["annotations"] = json!({"roadstead.dev/overlap": "0s"});
        cluster.apply(renewed).await;
        cluster.apply(serving.secret("serving")).await;
        let gauge = "roadstead_hub_serving_certificate_expiry_timestamp_seconds";
        gauge_is(&ops, gauge, &[], serving.expiry()).await;
        eventually("the agent to trust the new CA alone", async || {
            let delivered = cluster.get("Secret", "roadstead-agent-tls").await;
            let (_, pem) = x509_parser::pem::parse_x509_pem(new_ca.cert.as_bytes())?;
            let bundle = decoded(&delivered, "ca.crt");
            let bundle = x509_parser::pem::Pem::iter_from_buffer(bundle.as_bytes());
            ensure!(bundle.map(|it| it.unwrap().contents).eq([pem.contents]));
            Ok(())
        })
        .await;
    };
    under_load(&round, renewals).await;
    for name in ["roadstead-ca", STORE_SECRET] {
        assert_eq!(cluster.find("Secret", name).await, None);
    }

    let federated = json!({"policy": "none", "fleet": simulated_fleet(0, 0)});
    let tenant = sandbox.cluster("eu");
    tenant
        .apply(resource("FederatedFleet", "left", federated))
        .await;
    eventually("the hub's finalizer", async || {
        ensure!(tenant.get("FederatedFleet", "left").await["metadata"]["finalizers"].is_array());
        Ok(())
    })
    .await;

    hub.kill().await.unwrap();
    sandbox
        .cli(&["hub", "--uninstall", "--kubeconfig", &kubeconfig])
        .await
        .ok();
    for kind in ["Deployment", "Service", "Secret"] {
        assert_eq!(cluster.find(kind, "roadstead-estimator-here").await, None);
    }
    cluster.delete("MemberCluster", "here").await;
    assert_eq!(cluster.find("MemberCluster", "here").await, None);
    tenant.delete("FederatedFleet", "left").await;
    assert_eq!(tenant.find("FederatedFleet", "left").await, None);
}

//! A load balancer that forgets a connection tells neither end.

use std::fs;
use std::net::SocketAddr;

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::harness::*;

/// Once the switch is off, open connections freeze for good, and new ones wait until it is on.
async fn forgetful_proxy(backend: SocketAddr) -> (SocketAddr, watch::Sender<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let (switch, is_on) = watch::channel(true);
    tokio::spawn(async move {
        loop {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut is_on = is_on.clone();
            tokio::spawn(async move {
                let _ = is_on.wait_for(|on| *on).await.map(drop);
                let mut server = TcpStream::connect(backend).await.unwrap();
                tokio::select! {
                    _ = copy_bidirectional(&mut client, &mut server) => {}
                    _ = is_on.changed() => std::future::pending().await,
                }
            });
        }
    });
    (address, switch)
}

/// Every role watches through the same code. An estimator is the one that can run as a spare.
#[tokio::test]
async fn a_frozen_watch_is_flagged_as_stale_and_replaced() {
    let sandbox = Sandbox::shared().await;
    let kubeconfig = fs::read_to_string(sandbox.kubeconfig("eu")).unwrap();
    let mut kubeconfig: Value = serde_json::from_str(&kubeconfig).unwrap();
    let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
    let backend = text(server).trim_start_matches("https://").parse().unwrap();
    let (proxy, switch) = forgetful_proxy(backend).await;
    *server = format!("https://{proxy}").into();

    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let hub = sandbox.cluster("hub").system();
    let secret = hub.get("Secret", "roadstead-estimator-eu").await;
    for name in ["ca.crt", "tls.crt", "tls.key"] {
        let pem = STANDARD.decode(text(&secret["data"][name])).unwrap();
        fs::write(dir.path().join(name), pem).unwrap();
    }
    // Nothing else listens at this address, so the port stays free.
    let free = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let ops = free.local_addr().unwrap();
    drop(free);
    let _estimator = roadstead(["estimator", "--member=eu", "--kubeconfig=kubeconfig"])
        .args(["--tls-dir=.", "--listen=127.0.0.1:0"])
        .arg(format!("--ops-listen={ops}"))
        .current_dir(dir.path())
        .stderr(fs::File::create(sandbox.dir().join("logs/spare-estimator.log")).unwrap())
        .spawn()
        .unwrap();
    let until_fresh_is = async |wanted: f64| {
        eventually(&format!("freshness {wanted}"), async || {
            let metrics = Metrics::scrape(&format!("http://{ops}")).await?;
            ensure!(metrics.sum("roadstead_estimator_fresh", &[]) == wanted);
            Ok(())
        })
        .await;
    };

    until_fresh_is(1.0).await;
    switch.send_replace(false);
    until_fresh_is(0.0).await;
    switch.send_replace(true);
    until_fresh_is(1.0).await;
}

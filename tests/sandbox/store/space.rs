//! A store member that runs out of space makes room again with nobody's help.

use std::net::TcpListener;

use roadstead_platform::transport::pki::{Authority, Identity};
use roadstead_proto::etcd::{PutRequest, RequestOp, TxnRequest, request_op};
use roadstead_sandbox::Binaries;

use super::*;

const QUOTA: usize = 4 << 20;

fn put(size: usize) -> TxnRequest {
    let put = PutRequest {
        key: "key".into(),
        value: vec![0; size],
    };
    TxnRequest {
        success: vec![RequestOp {
            request: Some(request_op::Request::RequestPut(put)),
        }],
        ..Default::default()
    }
}

#[tokio::test]
async fn a_store_that_history_has_filled_is_compacted_and_takes_writes_again() {
    install_crypto();
    let (folder, authority) = (
        tempfile::tempdir().unwrap(),
        Authority::generate("test").unwrap(),
    );
    let own = authority
        .issue(Identity::Store, &["127.0.0.1".into()])
        .unwrap();
    let ca = authority.cert_pem();
    for (name, text) in [
        ("ca.crt", ca),
        ("tls.crt", &own.cert),
        ("tls.key", &own.key),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [client, peer, ops] = listeners.map(|it| it.local_addr().unwrap());
    let etcd = Binaries::obtain(&mut |_| {}).await.unwrap().etcd;
    let _member = roadstead(["store", "--name=only", "--data-dir=data", "--tls-dir=."])
        .args([
            format!("--peers=only={peer}"),
            format!("--listen={client}"),
            format!("--peer-listen={peer}"),
            format!("--ops-listen={ops}"),
            format!("--etcd={}", etcd.display()),
            format!("--quota={QUOTA}"),
        ])
        .args(["--", "--auto-compaction-retention=5s", "--log-level=fatal"])
        .current_dir(&folder)
        .spawn()
        .unwrap();
    let as_hub = || authority.issue(Identity::Hub, &[]).ok();
    let connect = async || etcd::connect(&format!("https://{client}"), ca, as_hub()).await;
    let mut store = eventually("the store", connect).await;

    eventually("the store to fill", async || {
        let refusal = store.txn(put(QUOTA / 8)).await.err().map(|it| it.code());
        ensure!(
            refusal == Some(tonic::Code::ResourceExhausted),
            "{refusal:?}"
        );
        Ok(())
    })
    .await;
    eventually("a defragmentation", async || {
        let metrics = Metrics::scrape(&format!("http://{ops}")).await?;
        ensure!(metrics.sum("roadstead_store_defragmentations_total", &[]) > 0.0);
        Ok(())
    })
    .await;
    eventually("a write", async || Ok(store.txn(put(1)).await?)).await;
}

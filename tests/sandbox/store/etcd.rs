//! Only a hub may connect to the store. The other scenarios read it as a hub would.

use roadstead_platform::transport::pki::{Authority, Credentials, Identity};
use roadstead_proto::etcd::kv_client::KvClient;
use roadstead_proto::etcd::{RangeRequest, RequestOp, TxnRequest, request_op, response_op};
use tonic::transport::{self, Certificate, Channel, ClientTlsConfig};

use super::*;

async fn issue(sandbox: &Sandbox, identity: Identity) -> Credentials {
    let hub = sandbox.cluster("hub").client.clone();
    let authority = Authority::load_or_create(hub, "roadstead-system", "roadstead-ca").await;
    authority.unwrap().issue(identity, &[]).unwrap()
}

pub async fn connect(
    url: &str,
    ca: &str,
    client: Option<Credentials>,
) -> anyhow::Result<KvClient<Channel>> {
    let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
    if let Some(Credentials { cert, key }) = client {
        tls = tls.identity(transport::Identity::from_pem(cert, key));
    }
    let endpoint = Channel::from_shared(url.to_owned())?.tls_config(tls)?;
    Ok(KvClient::new(endpoint.connect().await?))
}

/// Lists every key in the store.
async fn keys(sandbox: &Sandbox, client: Option<Credentials>) -> anyhow::Result<Vec<String>> {
    let ca = std::fs::read_to_string(&sandbox.manifest().ca)?;
    let mut store = connect(&sandbox.manifest().store["store-0"], &ca, client).await?;
    let everything = RangeRequest {
        key: vec![0],
        range_end: vec![0],
        ..Default::default()
    };
    let read = TxnRequest {
        success: vec![RequestOp {
            request: Some(request_op::Request::RequestRange(everything)),
        }],
        ..Default::default()
    };
    let mut reply = store.txn(read).await?.into_inner();
    let Some(response_op::Response::ResponseRange(range)) = reply.responses.remove(0).response
    else {
        panic!("the reply is not a range");
    };
    let keys = range.kvs.iter().map(|it| String::from_utf8_lossy(&it.key));
    Ok(keys.map(String::from).collect())
}

/// Whether the store has a record of this id in the test's namespace.
pub async fn has_record(sandbox: &Sandbox, id: &str) -> bool {
    let as_hub = issue(sandbox, Identity::Hub).await;
    let keys = keys(sandbox, Some(as_hub)).await.unwrap();
    let suffix = format!("/{}/{id}", sandbox.namespace);
    keys.iter().any(|key| key.ends_with(&suffix))
}

#[tokio::test]
async fn only_a_hubs_certificate_is_admitted() {
    let sandbox = Sandbox::shared().await;
    let read = |path| std::fs::read_to_string(path).unwrap();
    let matchmaker = Credentials {
        cert: read(&sandbox.manifest().cert),
        key: read(&sandbox.manifest().key),
    };
    assert!(keys(&sandbox, Some(matchmaker)).await.is_err());
    assert!(keys(&sandbox, None).await.is_err());
    for identity in [
        Identity::Caller(Identity::Hub.server_name()),
        Identity::Agent("eu".into()),
        Identity::Estimator("eu".into()),
    ] {
        let client = issue(&sandbox, identity.clone()).await;
        assert!(keys(&sandbox, Some(client)).await.is_err(), "{identity:?}");
    }
    let as_hub = issue(&sandbox, Identity::Hub).await;
    assert!(!keys(&sandbox, Some(as_hub)).await.unwrap().is_empty());
}

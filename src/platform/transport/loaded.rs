//! How the hub learns which version of its files an estimator is using.

use anyhow::ensure;
use aws_lc_rs::digest::{SHA256, digest};
use axum::routing::get;
use axum::{Extension, Json};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tonic::transport::Channel;
use tower::ServiceExt;

use super::Peer;

const PATH: &str = "/loaded";
const MAX_REPLY_BYTES: usize = 1024;

/// Digests of what is in use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadedVersions {
    /// This digest covers the certificate and the CAs.
    pub tls: String,
    pub kubeconfig: String,
}

impl LoadedVersions {
    pub fn digest(parts: &[&[u8]]) -> String {
        URL_SAFE_NO_PAD.encode(digest(&SHA256, &parts.concat()))
    }

    pub fn routes(current: watch::Receiver<Self>) -> axum::Router {
        let answer = move |Extension(peer): Extension<Peer>| {
            std::future::ready(match peer {
                Peer::Hub => Ok(Json(current.borrow().clone())),
                _ => Err(StatusCode::FORBIDDEN),
            })
        };
        axum::Router::new().route(PATH, get(answer))
    }

    pub async fn ask(channel: Channel) -> anyhow::Result<Self> {
        let request = http::Request::get(PATH).body(tonic::body::Body::empty())?;
        let reply = channel.oneshot(request).await?;
        ensure!(reply.status().is_success(), "it said {}", reply.status());
        let body = axum::body::Body::new(reply.into_body());
        let bytes = axum::body::to_bytes(body, MAX_REPLY_BYTES).await?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

#[cfg(test)]
mod tests {
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::transport::pki::{Authority, Identity};
    use crate::transport::{ServerTls, connect, serve};

    #[tokio::test]
    async fn only_the_hub_is_told() {
        let (ca, own) = (
            Authority::generate("ca").unwrap(),
            Identity::Estimator("eu".into()),
        );
        let tls = ServerTls::default();
        (tls.set_federation(ca.issue(own.clone(), &[]).unwrap(), ca.cert_pem())).unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let loaded = watch::Sender::<LoadedVersions>::default();
        let routes = LoadedVersions::routes(loaded.subscribe());
        tokio::spawn(serve(listener, tls, routes, CancellationToken::new()));
        loaded.send_modify(|loaded| loaded.tls = "new".into());

        let ask = async |identity: Identity| {
            let credentials = ca.issue(identity, &[]).unwrap();
            let name = own.server_name();
            LoadedVersions::ask(
                connect(&address, &name, ca.cert_pem(), Some(&credentials)).unwrap(),
            )
            .await
        };
        assert_eq!(ask(Identity::Hub).await.unwrap().tls, "new");
        let refusal = ask(Identity::Caller("lobby".into())).await.unwrap_err();
        assert_eq!(refusal.to_string(), "it said 403 Forbidden");
    }
}

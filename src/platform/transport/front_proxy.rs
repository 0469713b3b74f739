//! The cluster's API server as a client, which passes on its users' requests and names them in
//! headers. It is known by what it publishes in a ConfigMap, as to any extension server.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::{Peer, UserHeaders, peer, pki};

#[derive(Clone, Debug)]
pub(super) struct FrontProxy {
    verifier: Arc<dyn ClientCertVerifier>,
    /// These are the allowed common names. If there are none, every client of the CA is allowed.
    names: Vec<String>,
    headers: Arc<UserHeaders>,
}

impl FrontProxy {
    /// Reads the ConfigMap's data. Returns `None` if the cluster has no front proxy.
    pub(super) fn read(data: &BTreeMap<String, String>) -> anyhow::Result<Option<Self>> {
        let Some(ca) = data.get("requestheader-client-ca-file") else {
            return Ok(None);
        };
        let list = |key: &str| {
            let key = format!("requestheader-{key}");
            let text = data.get(&key).filter(|text| !text.is_empty());
            let list = text.map_or(Ok(None), |text| serde_json::from_str(text));
            let list: Option<Vec<String>> = list.with_context(|| format!("{key} is not a list"))?;
            anyhow::Ok(list.unwrap_or_default())
        };
        let (roots, provider) = (pki::roots(ca)?.into(), default_provider().into());
        Ok(Some(Self {
            verifier: WebPkiClientVerifier::builder_with_provider(roots, provider).build()?,
            names: list("allowed-names")?,
            headers: Arc::new(UserHeaders {
                name: list("username-headers")?,
                uid: list("uid-headers")?,
                groups: list("group-headers")?,
                extra_prefixes: list("extra-headers-prefix")?,
            }),
        }))
    }

    pub(super) fn identify(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
    ) -> Option<Peer> {
        (self
            .verifier
            .verify_client_cert(leaf, rest, UnixTime::now()))
        .ok()?;
        let is_listed = matches!(peer::caller(leaf), Some(Peer::Caller { name, .. }) if self.names.contains(&name));
        (is_listed || self.names.is_empty()).then(|| Peer::ApiServer(self.headers.clone()))
    }
}

#[cfg(test)]
mod tests {
    use time::Duration;

    use super::*;
    use crate::transport::ServerTls;
    use crate::transport::pki::{Authority, Identity};

    #[test]
    fn the_api_server_needs_the_ca_and_an_allowed_name() {
        let [ca, stranger] = [(); 2].map(|()| Authority::generate("front").unwrap());
        let tls = ServerTls::default();
        let allow = |names: &str| {
            let data = [("client-ca-file", ca.cert_pem()), ("allowed-names", names)];
            let data = data.map(|(key, text)| (format!("requestheader-{key}"), text.to_owned()));
            tls.set_front_proxy(&data.into())
        };
        let counts = |ca: &Authority, name: &str, minutes| {
            let life = Duration::minutes(minutes);
            let pair = ca.issue_for(life, Identity::Caller(name.into()), &[]);
            let chain = pki::certificates(&pair.unwrap().cert).unwrap();
            matches!(tls.identify(&chain), Peer::ApiServer(_))
        };
        assert!(!counts(&ca, "proxy", 9));
        allow(r#"["proxy"]"#).unwrap();
        allow("proxy").unwrap_err();
        assert!(counts(&ca, "proxy", 9));
        assert!(!counts(&ca, "proxy", -9));
        assert!(!counts(&ca, "kubelet", 9));
        assert!(!counts(&stranger, "proxy", 9));
        allow("[]").unwrap();
        assert!(counts(&ca, "kubelet", 9));
        tls.set_front_proxy(&BTreeMap::new()).unwrap();
        assert!(!counts(&ca, "proxy", 9));
    }
}

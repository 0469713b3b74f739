//! Further CAs that an operator trusts to vouch for callers, and for nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::{Peer, pki};
use crate::cluster::secret_text;

/// This Secret is in the namespace of a hub or an agent. Each key holds one or more certificates.
pub(super) const SECRET: &str = "roadstead-client-ca";

/// The CAs are indexed by their keys in the Secret.
#[derive(Debug, Default)]
pub(super) struct ClientCas(BTreeMap<String, ClientCa>);

#[derive(Clone, Debug)]
struct ClientCa {
    certificates: Vec<CertificateDer<'static>>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl ClientCa {
    fn new(pem: &str) -> anyhow::Result<Self> {
        let (roots, provider) = (pki::roots(pem)?.into(), default_provider().into());
        Ok(Self {
            certificates: pki::certificates(pem)?,
            verifier: WebPkiClientVerifier::builder_with_provider(roots, provider).build()?,
        })
    }

    /// Agones's manual has callers sign their own certificates and list them as CAs. A verifier
    /// refuses a CA as a client, so a certificate that is listed itself needs only to be current.
    fn vouches(&self, leaf: &CertificateDer<'_>, rest: &[CertificateDer<'_>]) -> bool {
        if self.certificates.iter().any(|it| **it == **leaf) {
            let parsed = x509_parser::parse_x509_certificate(leaf);
            return parsed.is_ok_and(|(_, parsed)| parsed.validity().is_valid());
        }
        (self
            .verifier
            .verify_client_cert(leaf, rest, UnixTime::now()))
        .is_ok()
    }
}

impl ClientCas {
    /// A key that cannot be read keeps what it held before.
    pub(super) fn updated(&self, secret: &Secret) -> Self {
        let read = |key: &String| {
            let ca = secret_text(secret, key).and_then(ClientCa::new);
            let ca = ca.inspect_err(|error| {
                tracing::warn!(
                    key,
                    cause = format!("{error:#}"),
                    "ignored a key of {SECRET}"
                );
            });
            Some((key.clone(), ca.ok().or_else(|| self.0.get(key).cloned())?))
        };
        let keys = secret.data.iter().flat_map(BTreeMap::keys);
        Self(keys.filter_map(read).collect())
    }

    pub(super) fn identify(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
    ) -> Option<Peer> {
        let (key, _) = self.0.iter().find(|(_, ca)| ca.vouches(leaf, rest))?;
        Some(Peer::of_client_ca(key, leaf))
    }
}

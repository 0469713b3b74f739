//! Certificate authorities, and the identities that they vouch for.

mod authority;
mod keyring;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use rcgen::ExtendedKeyUsagePurpose;
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

pub use self::authority::{Authority, get_or_create, new_key};
pub use self::keyring::{KEYRING_SECRET, Keyring};
use crate::cluster::secret_text;

/// Roles' names end in this. It never resolves: it is only matched against certificates.
const DOMAIN: &str = "roadstead.internal";
/// This stands between the number of a generation and a role's name.
const GENERATION: &str = ".generation.";
/// The name that a cluster's API server expects of the hub or the agent behind our APIServices.
pub const KUBERNETES_API_HOST: &str = "roadstead-kubernetes-api.roadstead-system.svc";
/// The hub's leader keeps the store's certificate, its key and the CAs to trust in this Secret.
pub const STORE_SECRET: &str = "roadstead-store";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Hub,
    /// The agent of the named member, as the hub and callers see it.
    Agent(String),
    /// The estimator of the named member.
    Estimator(String),
    /// A Kubernetes user name.
    Caller(String),
    /// An agent, as its own sidecars and replicas see it.
    Local,
    /// Any member of the store, as the hub and the other members see it.
    Store,
}

impl Identity {
    /// The name that a client expects of this server. A caller has only its user name.
    pub fn server_name(&self) -> String {
        match self {
            Self::Hub => format!("hub.{DOMAIN}"),
            Self::Agent(member) => format!("{member}.agent.{DOMAIN}"),
            Self::Estimator(member) => format!("{member}.estimator.{DOMAIN}"),
            Self::Local => format!("local.agent.{DOMAIN}"),
            Self::Store => format!("store.{DOMAIN}"),
            Self::Caller(name) => name.clone(),
        }
    }

    /// The name that this server also has after a hub's takeover, and that only it can show then.
    pub fn server_name_in(&self, generation: u64) -> String {
        match generation {
            0 => self.server_name(),
            _ => format!("{generation}{GENERATION}{}", self.server_name()),
        }
    }

    /// A key that is kept in a member must be good for nothing but serving as that member.
    fn purposes(&self) -> Vec<ExtendedKeyUsagePurpose> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        match self {
            Self::Hub | Self::Local | Self::Store => vec![ServerAuth, ClientAuth],
            Self::Agent(_) | Self::Estimator(_) => vec![ServerAuth],
            Self::Caller(_) => vec![ClientAuth],
        }
    }

    /// Extra hosts can come from a member's own Service, so none may be another role's name.
    fn hosts(&self, extra: &[String]) -> Vec<String> {
        if let Self::Caller(_) = self {
            return Vec::new();
        }
        let names_a_role = |host: &str| {
            let host = host.trim_end_matches('.').to_ascii_lowercase();
            host.ends_with(&format!(".{DOMAIN}")) || host == KUBERNETES_API_HOST
        };
        let extra = extra.iter().filter(|host| !names_a_role(host)).cloned();
        let aggregated =
            matches!(self, Self::Hub | Self::Local).then(|| KUBERNETES_API_HOST.into());
        (std::iter::once(self.server_name()).chain(aggregated))
            .chain(extra)
            .collect()
    }
}

/// A certificate chain and its private key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub cert: String,
    pub key: String,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Credentials(..)")
    }
}

impl Credentials {
    pub fn from_secret(secret: &Secret) -> anyhow::Result<Self> {
        Ok(Self {
            cert: secret_text(secret, "tls.crt")?.into(),
            key: secret_text(secret, "tls.key")?.into(),
        })
    }

    /// Checks that these are a pair, which `ca_pem` issued for this server. Their dates are not
    /// judged: that is for the clients' clocks.
    pub fn verify(&self, ca_pem: &str, server: &Identity) -> anyhow::Result<()> {
        let chain = self.certified_key()?;
        let (leaf, rest) = chain
            .cert
            .split_first()
            .context("there is no certificate")?;
        let end = expiry(&self.cert).context("the certificate is malformed")?;
        let last_moment = UnixTime::since_unix_epoch(Duration::from_secs(end.unsigned_abs()));
        let (roots, provider) = (roots(ca_pem)?.into(), default_provider().into());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider).build()?;
        let name = ServerName::try_from(server.server_name())?;
        (verifier.verify_server_cert(leaf, rest, &name, &[], last_moment))
            .context("the CA does not vouch for the certificate")?;
        Ok(())
    }

    pub(super) fn certified_key(&self) -> anyhow::Result<Arc<CertifiedKey>> {
        let (chain, key) = self.parse()?;
        let pair = CertifiedKey::from_der(chain, key, &default_provider());
        Ok(pair
            .context("the certificate and the key are not a usable pair")?
            .into())
    }

    pub(super) fn parse(
        &self,
    ) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        // The parser's error can quote the key.
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok();
        let key = key.context("the private key is not in PEM form")?;
        Ok((certificates(&self.cert)?, key))
    }
}

pub fn to_pem(der: &[u8]) -> String {
    let lines: String = (der.chunks(48))
        .map(|line| STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

/// True in the last third of a certificate's life, and for one that cannot be read.
pub fn needs_renewal(cert_pem: &str, now: Timestamp) -> bool {
    validity(cert_pem).is_none_or(|(start, end)| now.as_second() >= end - (end - start) / 3)
}

/// When the first certificate expires, in Unix seconds.
pub fn expiry(cert_pem: &str) -> Option<i64> {
    validity(cert_pem).map(|(_, end)| end)
}

/// When the first certificate became valid, in Unix seconds.
pub fn start(cert_pem: &str) -> Option<i64> {
    validity(cert_pem).map(|(start, _)| start)
}

/// Each certificate of a bundle, or none if it cannot be read.
pub fn split(bundle_pem: &str) -> Vec<String> {
    let all = certificates(bundle_pem).unwrap_or_default();
    all.iter().map(|der| to_pem(der)).collect()
}

/// The generation of hubs that issued the first certificate. The caller must verify that.
pub fn generation(cert_pem: &str) -> u64 {
    CertificateDer::from_pem_slice(cert_pem.as_bytes()).map_or(0, |der| generation_of(&der))
}

pub(super) fn generation_of(certificate: &CertificateDer<'_>) -> u64 {
    let read = || {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let names = parsed.subject_alternative_name().ok()??.value;
        names.general_names.iter().find_map(|name| match name {
            GeneralName::DNSName(name) if name.ends_with(&format!(".{DOMAIN}")) => {
                name.split_once(GENERATION)?.0.parse().ok()
            }
            _ => None,
        })
    };
    read().unwrap_or(0)
}

/// True if both bundles can be read and have no certificate in common.
pub fn share_no_certificate(bundle_pem: &str, other_pem: &str) -> bool {
    match (certificates(bundle_pem), certificates(other_pem)) {
        (Ok(ours), Ok(theirs)) => !ours.iter().any(|it| theirs.contains(it)),
        _ => false,
    }
}

fn validity(cert_pem: &str) -> Option<(i64, i64)> {
    let der = CertificateDer::from_pem_slice(cert_pem.as_bytes()).ok()?;
    let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok()?;
    let span = parsed.validity();
    Some((span.not_before.timestamp(), span.not_after.timestamp()))
}

pub(super) fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .context("the certificate is not in PEM form")
}

pub(super) fn roots(ca_pem: &str) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(ca_pem).context("cannot read the CA")? {
        roots.add(certificate).context("cannot read the CA")?;
    }
    Ok(roots)
}

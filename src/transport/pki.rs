//! Certificate authorities, and the identities that they vouch for.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::{Duration, OffsetDateTime};

/// Roles' names end in this. It never resolves: it is only matched against certificates.
const DOMAIN: &str = "roadstead.internal";
const AUTHORITY_LIFETIME: Duration = Duration::days(3650);
/// Renewal starts with a third left, so a member outlasts a month without its hub.
const LIFETIME: Duration = Duration::days(90);
/// A peer whose clock is behind must accept a new certificate.
const BACKDATE: Duration = Duration::hours(1);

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
}

impl Identity {
    /// The name that a client expects of this server. A caller has only its user name.
    pub fn server_name(&self) -> String {
        match self {
            Self::Hub => format!("hub.{DOMAIN}"),
            Self::Agent(member) => format!("{member}.agent.{DOMAIN}"),
            Self::Estimator(member) => format!("{member}.estimator.{DOMAIN}"),
            Self::Local => format!("local.agent.{DOMAIN}"),
            Self::Caller(name) => name.clone(),
        }
    }

    /// A key that is kept in a member must be good for nothing but serving as that member.
    fn purposes(&self) -> Vec<ExtendedKeyUsagePurpose> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        match self {
            Self::Hub | Self::Local => vec![ServerAuth, ClientAuth],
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
            host.ends_with(&format!(".{DOMAIN}"))
        };
        let extra = extra.iter().filter(|host| !names_a_role(host)).cloned();
        std::iter::once(self.server_name()).chain(extra).collect()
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
    pub(super) fn parse(
        &self,
    ) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        // The parser's error can quote the key.
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok();
        let key = key.context("the private key is not in PEM form")?;
        Ok((certificates(&self.cert)?, key))
    }
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    cert: String,
    key: String,
}

impl Authority {
    pub fn generate(name: &str) -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        let mut params = params(name, Vec::new(), AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Self::from_pem(&params.self_signed(&key)?.pem(), &key.serialize_pem())
    }

    /// The first certificate signs. Any others are trusted too, which lets a CA be replaced.
    pub fn from_pem(cert: &str, key: &str) -> anyhow::Result<Self> {
        let pair = KeyPair::from_pem(key).ok();
        let pair = pair.context("the CA's key is not an RSA, ECDSA or Ed25519 key in PEM form")?;
        let der = CertificateDer::from_pem_slice(cert.as_bytes()).ok();
        let der = der.context("the CA's certificate is not in PEM form")?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&der)
            .context("the CA's certificate is malformed")?;
        ensure!(parsed.is_ca(), "the CA's certificate lacks CA:TRUE");
        ensure!(
            *parsed.public_key().subject_public_key.data == *pair.der_bytes(),
            "the CA's key does not belong to its certificate"
        );
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&der, pair)?,
            cert: cert.into(),
            key: key.into(),
        })
    }

    /// Reads the CA from a TLS Secret, which the first replica to find it missing creates.
    pub async fn load_or_create(
        client: kube::Client,
        namespace: &str,
        secret_name: &str,
    ) -> anyhow::Result<Self> {
        let secrets = Api::<Secret>::namespaced(client, namespace);
        let load = async {
            if let Some(secret) = secrets.get_opt(secret_name).await? {
                return Self::from_secret(&secret);
            }
            let fresh = Self::generate(secret_name)?;
            let secret = fresh.to_secret(secret_name);
            match secrets.create(&PostParams::default(), &secret).await {
                Ok(_) => Ok(fresh),
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    Self::from_secret(&secrets.get(secret_name).await?)
                }
                Err(error) => Err(error.into()),
            }
        };
        load.await
            .with_context(|| format!("cannot load the CA in Secret {namespace}/{secret_name}"))
    }

    fn from_secret(secret: &Secret) -> anyhow::Result<Self> {
        let text = |key: &str| {
            let bytes = secret.data.as_ref().and_then(|data| data.get(key));
            let bytes = bytes.with_context(|| format!("it has no {key}"))?;
            str::from_utf8(&bytes.0).with_context(|| format!("{key} is not text"))
        };
        Self::from_pem(text("tls.crt")?, text("tls.key")?)
    }

    fn to_secret(&self, name: &str) -> Secret {
        let data = [("tls.crt", self.cert_pem()), ("tls.key", self.key_pem())]
            .map(|(key, pem)| (key.to_owned(), ByteString(pem.into())));
        Secret {
            metadata: ObjectMeta {
                name: Some(name.into()),
                ..Default::default()
            },
            type_: Some("kubernetes.io/tls".into()),
            data: Some(data.into()),
            ..Default::default()
        }
    }

    pub fn cert_pem(&self) -> &str {
        &self.cert
    }

    pub fn key_pem(&self) -> &str {
        &self.key
    }

    /// `extra_hosts` are further DNS names or IP addresses at which a server is dialled.
    pub fn issue(&self, identity: Identity, extra_hosts: &[String]) -> anyhow::Result<Credentials> {
        let key = KeyPair::generate()?;
        let hosts = identity.hosts(extra_hosts);
        let mut params = params(&identity.server_name(), hosts, LIFETIME)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = identity.purposes();
        params.use_authority_key_identifier_extension = true;
        Ok(Credentials {
            cert: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn params(name: &str, hosts: Vec<String>, lifetime: Duration) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts).context("a host name is not ASCII")?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATE;
    params.not_after = now + lifetime;
    Ok(params)
}

/// True in the last third of a certificate's life, and for one that cannot be read.
pub fn needs_renewal(cert_pem: &str, now: Timestamp) -> bool {
    validity(cert_pem).is_none_or(|(start, end)| now.as_second() >= end - (end - start) / 3)
}

/// When the first certificate expires, in Unix seconds.
pub fn expiry(cert_pem: &str) -> Option<i64> {
    validity(cert_pem).map(|(_, end)| end)
}

/// True if both bundles can be read and have no certificate in common.
pub fn are_strangers(bundle_pem: &str, other_pem: &str) -> bool {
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

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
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

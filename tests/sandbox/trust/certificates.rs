//! Certificates as another PKI would make them.

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::*;

#[derive(Clone, PartialEq)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

impl Pair {
    pub fn of(secret: &Value) -> Self {
        Self {
            cert: decoded(secret, "tls.crt"),
            key: decoded(secret, "tls.key"),
        }
    }

    pub fn authority(name: &str) -> Self {
        Self::authority_with(name, &KeyPair::generate().unwrap())
    }

    /// With cert-manager's default key: RSA, in PKCS#1 form.
    pub fn rsa_authority(name: &str) -> Self {
        const PKCS8_HEADER: usize = 26;
        let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        let lines = key.serialized_der()[PKCS8_HEADER..].chunks(48);
        let body: String = lines.map(|line| STANDARD.encode(line) + "\n").collect();
        let label = "RSA PRIVATE KEY";
        Self {
            key: format!("-----BEGIN {label}-----\n{body}-----END {label}-----\n"),
            ..Self::authority_with(name, &key)
        }
    }

    fn authority_with(name: &str, key: &KeyPair) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self {
            cert: params.self_signed(key).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// For `name` as a user and as a host, until the start of `year`.
    pub fn issue(&self, name: &str, group: &str, year: i32) -> Self {
        let issuer = Issuer::from_ca_cert_pem(&self.cert, KeyPair::from_pem(&self.key).unwrap());
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().unwrap();
        Self {
            cert: params.signed_by(&key, &issuer.unwrap()).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    pub fn expiry(&self) -> i64 {
        let (_, pem) = x509_parser::pem::parse_x509_pem(self.cert.as_bytes()).unwrap();
        pem.parse_x509().unwrap().validity().not_after.timestamp()
    }

    pub fn secret(&self, name: &str) -> Value {
        let mut secret = secret(name, json!({"tls.crt": self.cert, "tls.key": self.key}));
        secret["type"] = "kubernetes.io/tls".into();
        secret
    }
}

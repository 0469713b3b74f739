//! Who is at the other end of a connection.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use x509_parser::extensions::GeneralName;

use super::pki::Identity;

/// An extension of every request that [`super::serve`] hands on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    /// The federation's CA vouches for the hub's name.
    Hub,
    /// This member's own CA vouches for another replica of its agent.
    Replica,
    /// A CA vouches for a user: the common name, with organizations as groups.
    Caller { name: String, groups: Vec<String> },
    /// This cluster's API server, which names a user in these headers.
    ApiServer(Arc<UserHeaders>),
    /// No certificate was shown.
    Anonymous,
    /// The certificate is expired, not for a client, or from another CA.
    Untrusted,
}

/// The headers in which the API server names a user.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct UserHeaders {
    pub name: Vec<String>,
    pub uid: Vec<String>,
    pub groups: Vec<String>,
    pub extra_prefixes: Vec<String>,
}

impl Peer {
    /// Reads a certificate that the federation's CA has verified.
    pub(super) fn of_federation(certificate: &CertificateDer<'_>) -> Self {
        if names(certificate, &Identity::Hub) {
            return Self::Hub;
        }
        caller(certificate).unwrap_or(Self::Untrusted)
    }

    /// Reads a certificate that the member's own CA has verified.
    pub(super) fn of_local(certificate: &CertificateDer<'_>) -> Self {
        match names(certificate, &Identity::Local) {
            true => Self::Replica,
            false => caller(certificate).unwrap_or(Self::Untrusted),
        }
    }

    /// Reads a certificate that the client CA under `key` has verified. That CA is not the
    /// cluster's, so the names that it vouches for get a prefix, and it cannot grant a group such
    /// as system:masters.
    pub(super) fn of_client_ca(key: &str, certificate: &CertificateDer<'_>) -> Self {
        let group = format!("client-ca:{key}");
        let name = match caller(certificate) {
            Some(Self::Caller { name, .. }) => format!("{group}:{name}"),
            _ => group.clone(),
        };
        Self::Caller {
            name,
            groups: vec![group],
        }
    }
}

/// Only an exact subject alternative name identifies a role. A wildcard or a common name does not.
fn names(certificate: &CertificateDer<'_>, role: &Identity) -> bool {
    let Ok((_, parsed)) = x509_parser::parse_x509_certificate(certificate) else {
        return false;
    };
    let Ok(Some(names)) = parsed.subject_alternative_name() else {
        return false;
    };
    let wanted = role.server_name();
    let mut names = names.value.general_names.iter();
    names.any(|name| matches!(name, GeneralName::DNSName(name) if *name == wanted))
}

pub(super) fn caller(certificate: &CertificateDer<'_>) -> Option<Peer> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let subject = parsed.subject();
    let name = subject.iter_common_name().next()?.as_str().ok()?.to_owned();
    let groups = subject.iter_organization();
    let groups = groups.filter_map(|group| Some(group.as_str().ok()?.to_owned()));
    (!name.is_empty()).then(|| Peer::Caller {
        name,
        groups: groups.collect(),
    })
}

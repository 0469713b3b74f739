//! The CA that signs for a federation, and those that are trusted while one replaces another.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;

use super::{Authority, roots};
use crate::cluster::secret_text;

/// This Secret is in the hub's namespace. The hub's leader writes it, and every replica follows it.
pub const KEYRING_SECRET: &str = "roadstead-trust";
const NEXT: &str = "next.crt";
const PREVIOUS: &str = "previous.crt";
const SINCE: &str = "since";

#[derive(Clone, PartialEq)]
pub struct Keyring {
    pub signer: Arc<Authority>,
    /// The certificate of the CA that is about to sign.
    pub next: Option<String>,
    /// The certificate of the CA that signed before.
    pub previous: Option<String>,
    /// When any of those last changed.
    pub since: Timestamp,
}

impl Keyring {
    pub fn new(signer: Authority) -> Self {
        Self {
            signer: Arc::new(signer),
            next: None,
            previous: None,
            since: Timestamp::now(),
        }
    }

    /// The certificates to trust, the signer's first.
    pub fn trusted(&self) -> impl Iterator<Item = &str> {
        let others = [&self.next, &self.previous].into_iter().flatten();
        std::iter::once(self.signer.cert_pem()).chain(others.map(String::as_str))
    }

    pub fn bundle(&self) -> String {
        self.trusted().collect()
    }

    pub fn from_secret(secret: &Secret) -> anyhow::Result<Self> {
        let optional = |key| secret_text(secret, key).ok().map(str::to_owned);
        let keyring = Self {
            signer: Arc::new(Authority::from_secret(secret)?),
            next: optional(NEXT),
            previous: optional(PREVIOUS),
            since: secret_text(secret, SINCE)?.parse()?,
        };
        keyring.trusted().try_for_each(|ca| roots(ca).map(drop))?;
        Ok(keyring)
    }

    pub fn to_secret(&self) -> Secret {
        let mut secret = self.signer.to_secret(KEYRING_SECRET);
        let others = [
            (NEXT, self.next.clone()),
            (PREVIOUS, self.previous.clone()),
            (SINCE, Some(self.since.to_string())),
        ];
        let entry =
            |(key, text): (&str, Option<String>)| Some((key.into(), ByteString(text?.into())));
        (secret.data.get_or_insert_default()).extend(others.into_iter().filter_map(entry));
        secret
    }
}

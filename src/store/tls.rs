//! Reads the certificate files, which the hub's leader issues and a kubelet refreshes.

use std::fs;
use std::path::Path;

use anyhow::Context;
use roadstead_platform::transport::pki::{Credentials, Identity};

pub const CA: &str = "ca.crt";
pub const CERT: &str = "tls.crt";
pub const KEY: &str = "tls.key";

#[derive(Clone)]
pub struct TlsFiles {
    pub ca: String,
    pub credentials: Credentials,
}

impl TlsFiles {
    /// Fails unless the three fit together, as they may not while they are being replaced.
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let read = |name| {
            let path = folder.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let ca = read(CA)?;
        let credentials = Credentials {
            cert: read(CERT)?,
            key: read(KEY)?,
        };
        credentials.verify(&ca, &Identity::Store)?;
        Ok(Self { ca, credentials })
    }
}

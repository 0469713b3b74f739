//! Opens connections to agents and estimators with this replica's certificate.

use std::sync::Arc;

use kube::Client;
use roadstead_platform::transport;
use roadstead_platform::transport::pki::{Credentials, Identity, Keyring};
use tonic::transport::Channel;

use super::tunnel::AgentPod;

#[derive(Clone)]
pub struct Dialer {
    pub keyring: Arc<Keyring>,
    pub credentials: Credentials,
}

impl Dialer {
    pub fn new(keyring: Arc<Keyring>, hosts: &[String]) -> anyhow::Result<Self> {
        Ok(Self {
            credentials: keyring.signer.issue(Identity::Hub, hosts)?,
            keyring,
        })
    }

    pub fn dial(&self, address: &str, peer: &Identity) -> anyhow::Result<Channel> {
        let ca = self.keyring.bundle();
        transport::connect(address, &peer.server_name(), &ca, Some(&self.credentials))
    }

    pub fn tunnel(&self, api: Client, pod: AgentPod, peer: &Identity) -> anyhow::Result<Channel> {
        let (ca, name) = (self.keyring.bundle(), peer.server_name());
        let open = move || pod.clone().forward(api.clone());
        transport::connect_over(open, &name, &name, &ca, Some(&self.credentials))
    }
}

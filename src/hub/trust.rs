//! The federation's CA, and this replica's own certificate.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use super::tunnel::AgentPod;
use crate::cluster;
use crate::resources::member_cluster::HUB_CA;
use crate::transport::pki::{self, Authority, Credentials, Identity};
use crate::transport::{self, ServerTls};

const RENEWAL_CHECK: Duration = Duration::from_secs(3600);
const REPUBLISH: Duration = Duration::from_secs(60);
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

/// What this replica dials other roles with.
#[derive(Clone)]
pub struct Dialer {
    authority: Arc<Authority>,
    credentials: Credentials,
}

impl Dialer {
    pub fn new(authority: Arc<Authority>, hosts: &[String]) -> anyhow::Result<Self> {
        Ok(Self {
            credentials: authority.issue(Identity::Hub, hosts)?,
            authority,
        })
    }

    pub fn dial(&self, address: &str, peer: &Identity) -> anyhow::Result<Channel> {
        let ca = self.authority.cert_pem();
        transport::connect(address, &peer.server_name(), ca, Some(&self.credentials))
    }

    pub fn tunnel(&self, api: Client, pod: AgentPod, peer: &Identity) -> anyhow::Result<Channel> {
        let (ca, name) = (self.authority.cert_pem(), peer.server_name());
        let open = move || pod.clone().forward(api.clone());
        transport::connect_over(open, &name, &name, ca, Some(&self.credentials))
    }
}

/// Loads the CA and publishes its certificate for callers. It tries until that works, and
/// `/readyz` fails meanwhile.
pub async fn establish(client: &Client, namespace: &str) -> anyhow::Result<Arc<Authority>> {
    let establish = async || {
        let authority = Authority::load_or_create(client.clone(), namespace, HUB_CA).await?;
        publish(client, namespace, &authority).await?;
        anyhow::Ok(Arc::new(authority))
    };
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(Duration::from_secs(5))
        .with_jitter()
        .without_max_times();
    (async || timeout(REQUEST_DEADLINE, establish()).await?)
        .retry(pauses)
        .notify(|error, _| tracing::warn!(error = format!("{error:#}"), "waiting for the CA"))
        .await
}

async fn publish(client: &Client, namespace: &str, authority: &Authority) -> kube::Result<()> {
    let mut map = ConfigMap::default();
    map.metadata.name = Some(HUB_CA.into());
    map.data = Some([("ca.crt".into(), authority.cert_pem().into())].into());
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let params = PatchParams::apply(cluster::FIELD_MANAGER).force();
    maps.patch(HUB_CA, &params, &Patch::Apply(map)).await?;
    Ok(())
}

/// Puts the ConfigMap back if it is deleted or edited. Never returns.
pub async fn keep_published(client: &Client, namespace: &str, authority: &Authority) {
    loop {
        if let Ok(Err(error)) =
            timeout(REQUEST_DEADLINE, publish(client, namespace, authority)).await
        {
            tracing::warn!(error = cluster::describe(&error), "cannot publish the CA");
        }
        sleep(REPUBLISH).await;
    }
}

/// Each replica issues its own, so the key never leaves its memory.
pub struct Certificate {
    hosts: Vec<String>,
    tls: ServerTls,
    dialer: watch::Sender<Dialer>,
    expiry: Gauge,
}

impl Certificate {
    pub fn issue(
        authority: Arc<Authority>,
        hosts: Vec<String>,
        expiry: Gauge,
    ) -> anyhow::Result<Self> {
        let dialer = Dialer {
            credentials: authority.issue(Identity::Hub, &hosts)?,
            authority,
        };
        let certificate = Self {
            hosts,
            tls: ServerTls::default(),
            dialer: watch::Sender::new(dialer.clone()),
            expiry,
        };
        certificate.install(dialer)?;
        Ok(certificate)
    }

    pub fn tls(&self) -> ServerTls {
        self.tls.clone()
    }

    pub fn dialer(&self) -> watch::Receiver<Dialer> {
        self.dialer.subscribe()
    }

    /// Never returns.
    pub async fn keep_renewed(&self) {
        loop {
            sleep(RENEWAL_CHECK).await;
            if let Err(error) = self.renew_if_due(Timestamp::now()) {
                tracing::error!(error = format!("{error:#}"), "cannot renew the certificate");
            }
        }
    }

    fn renew_if_due(&self, now: Timestamp) -> anyhow::Result<()> {
        let mut dialer = self.dialer.borrow().clone();
        if pki::needs_renewal(&dialer.credentials.cert, now) {
            dialer.credentials = dialer.authority.issue(Identity::Hub, &self.hosts)?;
            self.install(dialer)?;
            tracing::info!("renewed the certificate");
        }
        Ok(())
    }

    fn install(&self, dialer: Dialer) -> anyhow::Result<()> {
        let (credentials, ca) = (&dialer.credentials, dialer.authority.cert_pem());
        self.tls.set_federation(credentials.clone(), ca)?;
        self.expiry.set(pki::expiry(&credentials.cert).unwrap_or(0));
        self.dialer.send_replace(dialer);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_hear_of_a_renewal_and_of_nothing_else() {
        let authority = Arc::new(Authority::generate("ca").unwrap());
        let certificate = Certificate::issue(authority, Vec::new(), Gauge::default()).unwrap();
        let dialer = certificate.dialer();
        let first = dialer.borrow().credentials.clone();
        certificate.renew_if_due(Timestamp::now()).unwrap();
        assert!(!dialer.has_changed().unwrap());

        let expiry = Timestamp::from_second(certificate.expiry.get()).unwrap();
        certificate.renew_if_due(expiry).unwrap();
        assert!(dialer.has_changed().unwrap());
        assert_ne!(dialer.borrow().credentials, first);
    }
}

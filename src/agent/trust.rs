//! The agent's two certificates: one from the hub, and one from a CA of its own, which serves its
//! sidecars and replicas so that the member works without a hub.

use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::cluster::{self, Change};
use crate::transport::pki::{self, Authority, Credentials, Identity};
use crate::transport::{self, ServerTls};

const OWN_CA_SECRET: &str = "roadstead-agent-ca";
const HUB_ISSUED_SECRET: &str = "roadstead-agent-tls";
const RENEWAL_CHECK: Duration = Duration::from_secs(3600);

/// What the hub calls this cluster. Empty until it has joined one.
#[derive(Clone, Default)]
pub struct Membership {
    pub name: String,
    pub region: String,
}

pub struct Trust {
    pub tls: ServerTls,
    pub membership: watch::Sender<Membership>,
    authority: Authority,
    own: Mutex<Credentials>,
    hosts: Vec<String>,
    secrets: Api<Secret>,
}

impl Trust {
    /// `hosts` are the further names in the agent's own certificate.
    pub async fn load(
        client: kube::Client,
        namespace: &str,
        hosts: Vec<String>,
    ) -> anyhow::Result<Self> {
        let authority = Authority::load_or_create(client.clone(), namespace, OWN_CA_SECRET).await?;
        let own = authority.issue(Identity::Local, &hosts)?;
        let tls = ServerTls::default();
        tls.set_local(own.clone(), authority.cert_pem())?;
        Ok(Self {
            tls,
            membership: watch::Sender::default(),
            authority,
            own: Mutex::new(own),
            hosts,
            secrets: Api::namespaced(client, namespace),
        })
    }

    pub fn own_ca_pem(&self) -> &str {
        self.authority.cert_pem()
    }

    pub fn connect_to_replica(&self, address: &str) -> anyhow::Result<tonic::transport::Channel> {
        // The channel may outlive the certificate in use now, so it gets a new one.
        let credentials = self.authority.issue(Identity::Local, &[])?;
        transport::connect(
            address,
            &Identity::Local.server_name(),
            self.own_ca_pem(),
            Some(&credentials),
        )
    }

    /// Keeps both certificates current. Runs until dropped.
    pub async fn maintain(&self) {
        let config = Config::default().fields(&format!("metadata.name={HUB_ISSUED_SECRET}"));
        let mut changes = cluster::watch(self.secrets.clone(), config);
        let mut checks = tokio::time::interval(RENEWAL_CHECK);
        loop {
            let outcome = tokio::select! {
                Some(change) = changes.next() => match change {
                    Change::Listed(mut all) => self.adopt(all.pop()),
                    Change::Applied(secret) => self.adopt(Some(secret)),
                    Change::Deleted(_) => self.adopt(None),
                    Change::Lost(_) => Ok(()),
                },
                _ = checks.tick() => self.renew(),
            };
            if let Err(error) = outcome {
                tracing::warn!(
                    cause = format!("{error:#}"),
                    "keeping the last good certificate"
                );
            }
        }
    }

    fn adopt(&self, secret: Option<Secret>) -> anyhow::Result<()> {
        // `join` creates it empty, for the hub to fill.
        let Some(secret) =
            secret.filter(|it| it.data.as_ref().is_some_and(|data| !data.is_empty()))
        else {
            self.tls.clear_federation();
            self.membership.send_replace(Membership::default());
            return Ok(());
        };
        let text = |key: &str| {
            let bytes = secret.data.as_ref().and_then(|data| data.get(key));
            (bytes.and_then(|bytes| String::from_utf8(bytes.0.clone()).ok()))
                .with_context(|| format!("Secret {HUB_ISSUED_SECRET} has no PEM under {key}"))
        };
        let credentials = Credentials {
            cert: text("tls.crt")?,
            key: text("tls.key")?,
        };
        self.tls.set_federation(credentials, &text("ca.crt")?)?;
        let note = |key: &str| secret.annotations().get(key).cloned().unwrap_or_default();
        let membership = Membership {
            name: note("roadstead.dev/member"),
            region: note("roadstead.dev/region"),
        };
        self.membership.send_replace(membership);
        Ok(())
    }

    fn renew(&self) -> anyhow::Result<()> {
        let mut own = self.own.lock();
        if pki::needs_renewal(&own.cert, jiff::Timestamp::now()) {
            let renewed = self.authority.issue(Identity::Local, &self.hosts)?;
            self.tls.set_local(renewed.clone(), self.own_ca_pem())?;
            *own = renewed;
        }
        Ok(())
    }
}

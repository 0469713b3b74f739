//! The agent's two certificates: one from the hub, and one from a CA of its own, which serves its
//! sidecars and replicas so that the member works without a hub.

use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_model::resources::member_cluster::{
    AGENT_CA, AGENT_TLS_SECRET, CORDONED_ANNOTATION, MEMBER_ANNOTATION, REGION_ANNOTATION,
};
use roadstead_platform::cluster::{secret_text, watch_secret, with_deadline};
use roadstead_platform::telemetry::Ops;
use roadstead_platform::transport::pki::{self, Authority, Credentials, Identity};
use roadstead_platform::transport::{self, ServerTls};
use tokio::sync::watch;

const RENEWAL_CHECK: Duration = Duration::from_secs(3600);
const DEADLINE: Duration = Duration::from_secs(10);

/// What the hub calls this cluster. Empty until it has joined one.
#[derive(Clone, Default)]
pub struct Membership {
    pub name: String,
    pub region: String,
    /// The hub sends it no new matches, because it is cordoned.
    pub is_cordoned: bool,
}

pub struct Trust {
    pub tls: ServerTls,
    pub membership: watch::Sender<Membership>,
    authority: Authority,
    own: Mutex<Credentials>,
    hosts: Vec<String>,
    secrets: Api<Secret>,
    expiries: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl Trust {
    /// `hosts` are the further names in the agent's own certificate.
    pub async fn load(
        client: kube::Client,
        namespace: &str,
        hosts: Vec<String>,
    ) -> anyhow::Result<Self> {
        let authority = Authority::load_or_create(client.clone(), namespace, AGENT_CA).await?;
        let own = authority.issue(Identity::Local, &hosts)?;
        let tls = ServerTls::default();
        tls.set_local(own.clone(), authority.cert_pem())?;
        let trust = Self {
            tls,
            membership: watch::Sender::default(),
            authority,
            own: Mutex::new(own),
            hosts,
            secrets: Api::namespaced(client, namespace),
            expiries: Family::default(),
        };
        trust.note_expiry("local_ca", trust.own_ca_pem());
        // Both are loaded before this replica is ready, so that neither the hub nor a caller is
        // turned away.
        warn_of(trust.adopt(trust.secrets.get_opt(AGENT_TLS_SECRET).await?));
        warn_of(
            trust
                .tls
                .load_client_cas(&trust.secrets)
                .await
                .map_err(Into::into),
        );
        Ok(trust)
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

    pub fn register(&self, ops: &Ops) {
        let help = "When a certificate expires: the hub's for this agent, its own, or its own CA's";
        ops.register(
            "agent_certificate_expiry_timestamp_seconds",
            help,
            self.expiries.clone(),
        );
    }

    /// Keeps both certificates and the client CAs current. Runs until dropped.
    pub async fn maintain(&self) {
        let mut versions = watch_secret(&self.secrets, AGENT_TLS_SECRET);
        let mut checks = tokio::time::interval(RENEWAL_CHECK);
        let renew = async {
            loop {
                warn_of(tokio::select! {
                    Some(secret) = versions.next() => self.adopt(secret),
                    _ = checks.tick() => self.renew().and(self.extend_own_ca().await),
                });
            }
        };
        tokio::join!(renew, self.tls.follow_client_cas(&self.secrets));
    }

    /// Follows the agent's own CA as it is stored, so that replicas agree on it after a renewal.
    pub fn own_ca_versions(&self) -> BoxStream<'static, String> {
        let read = |secret: Option<Secret>| {
            let stored = Authority::from_secret(&secret?).ok()?;
            Some(stored.cert_pem().to_owned())
        };
        (watch_secret(&self.secrets, AGENT_CA))
            .filter_map(move |secret| std::future::ready(read(secret)))
            .boxed()
    }

    fn adopt(&self, secret: Option<Secret>) -> anyhow::Result<()> {
        // `join` creates it empty, for the hub to fill.
        let Some(secret) =
            secret.filter(|it| it.data.as_ref().is_some_and(|data| !data.is_empty()))
        else {
            self.tls.clear_federation();
            self.expiries.remove(&[("certificate", "federation")]);
            self.membership.send_replace(Membership::default());
            return Ok(());
        };
        let note = |key: &str| secret.annotations().get(key).cloned().unwrap_or_default();
        let membership = Membership {
            name: note(MEMBER_ANNOTATION),
            region: note(REGION_ANNOTATION),
            is_cordoned: note(CORDONED_ANNOTATION) == "true",
        };
        // A member whose certificate has expired has still joined, and must keep its endings.
        if self.membership.borrow().name.is_empty() {
            self.membership.send_replace(membership.clone());
        }
        let (credentials, ca) = (
            Credentials::from_secret(&secret)?,
            secret_text(&secret, "ca.crt")?,
        );
        credentials.verify(ca, &Identity::Agent(membership.name.clone()))?;
        self.tls.set_federation(credentials.clone(), ca)?;
        self.note_expiry("federation", &credentials.cert);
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
        self.note_expiry("local", &own.cert);
        Ok(())
    }

    /// The key stays, because running game pods hold a copy of the CA. Our own roles do not heed a
    /// CA's dates, so only the Secret, from which callers take it, needs the new certificate.
    async fn extend_own_ca(&self) -> anyhow::Result<()> {
        let mut secret = with_deadline(DEADLINE, self.secrets.get(AGENT_CA)).await?;
        let stored = Authority::from_secret(&secret)?;
        self.note_expiry("local_ca", stored.cert_pem());
        if !pki::needs_renewal(stored.cert_pem(), jiff::Timestamp::now()) {
            return Ok(());
        }
        let extended = stored.extended(AGENT_CA).context(AGENT_CA)?;
        secret.data = extended.to_secret(AGENT_CA).data;
        let params = PostParams::default();
        with_deadline(DEADLINE, self.secrets.replace(AGENT_CA, &params, &secret)).await?;
        self.note_expiry("local_ca", extended.cert_pem());
        tracing::info!("renewed the agent's own CA");
        Ok(())
    }

    fn note_expiry(&self, certificate: &'static str, pem: &str) {
        let gauge = self.expiries.get_or_create(&[("certificate", certificate)]);
        gauge.set(pki::expiry(pem).unwrap_or(0));
    }
}

fn warn_of(outcome: anyhow::Result<()>) {
    if let Err(error) = outcome {
        let cause = format!("{error:#}");
        tracing::warn!(cause, "keeping the last good certificate");
    }
}
